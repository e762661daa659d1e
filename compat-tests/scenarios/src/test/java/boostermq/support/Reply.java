package boostermq.support;

import static java.nio.charset.StandardCharsets.UTF_8;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertNotNull;

import java.nio.ByteBuffer;
import java.util.List;
import org.apache.rocketmq.common.message.MessageDecoder;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.remoting.protocol.RemotingCommand;

/** A server's answer, as the stock client decodes it. */
public record Reply(RemotingCommand command) {
    public int code() {
        return command.getCode();
    }

    public Reply expect(int status) {
        assertEquals(status, code(), command::toString);
        return this;
    }

    public Reply succeeded() {
        return expect(Status.SUCCESS);
    }

    /** The header field, or null. */
    public String field(String name) {
        return command.getExtFields() == null ? null : command.getExtFields().get(name);
    }

    public long number(String name) {
        assertNotNull(field(name), () -> name + " in " + command);
        return Long.parseLong(field(name));
    }

    public String text() {
        assertNotNull(command.getBody(), () -> "the body of " + command);
        return new String(command.getBody(), UTF_8);
    }

    public Json json() {
        return Json.parse(succeeded().text());
    }

    public List<MessageExt> messages() {
        byte[] records = command.getBody();
        return records == null ? List.of() : MessageDecoder.decodes(ByteBuffer.wrap(records));
    }

    /** The bodies of the messages of a successful reply. */
    public List<String> bodies() {
        return Messages.bodies(succeeded().messages());
    }
}
