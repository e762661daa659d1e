package boostermq.support;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.nio.ByteBuffer;
import org.apache.rocketmq.common.MQVersion;
import org.apache.rocketmq.remoting.protocol.RemotingCommand;
import org.apache.rocketmq.remoting.protocol.SerializeType;

/** A request put together field by field, and encoded by the stock client. */
public final class Request {
    private final RemotingCommand command;

    public Request(int code) {
        command = RemotingCommand.createRequestCommand(code, null);
        command.setVersion(MQVersion.CURRENT_VERSION);
    }

    public Request with(String field, Object value) {
        command.addExtField(field, String.valueOf(value));
        return this;
    }

    public Request body(byte[] body) {
        command.setBody(body);
        return this;
    }

    public Request body(String body) {
        return body(body.getBytes(UTF_8));
    }

    public Request header(SerializeType type) {
        command.setSerializeTypeCurrentRPC(type);
        return this;
    }

    public Request version(int version) {
        command.setVersion(version);
        return this;
    }

    public Request oneWay() {
        command.markOnewayRPC();
        return this;
    }

    public int opaque() {
        return command.getOpaque();
    }

    /** The whole frame, length included. */
    public byte[] frame() {
        ByteBuffer encoded = command.encode();
        byte[] frame = new byte[encoded.remaining()];
        encoded.get(frame);
        return frame;
    }
}
