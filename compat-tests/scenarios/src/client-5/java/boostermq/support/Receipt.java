package boostermq.support;

import static boostermq.support.Messages.bodies;
import static boostermq.support.Messages.body;

import java.io.IOException;
import java.util.List;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.remoting.protocol.header.ExtraInfoUtil;

/** A popped message, with the handle that the stock client built for it. */
public record Receipt(Popper popper, MessageExt message, String handle) {
    public static List<String> bodies(List<Receipt> receipts) {
        return receipts.stream().map(Receipt::body).toList();
    }

    public String body() {
        return Messages.body(message);
    }

    public long popTime() {
        return ExtraInfoUtil.getPopTime(parts());
    }

    public long deadline() {
        return popTime() + ExtraInfoUtil.getInvisibleTime(parts());
    }

    public String[] parts() {
        return ExtraInfoUtil.split(handle);
    }

    /** The topic that holds the record, which is a retry topic if the message has returned. */
    public Topic source() {
        Topic topic = popper.topic();
        return new Topic(topic.broker(), ExtraInfoUtil.getRealTopic(parts(), topic.name(), popper.group()));
    }

    public Request request(int code) {
        return new Request(code)
                .with("consumerGroup", popper.group())
                .with("topic", source().name())
                .with("queueId", ExtraInfoUtil.getQueueId(parts()))
                .with("offset", ExtraInfoUtil.getQueueOffset(parts()))
                .with("extraInfo", handle);
    }

    public Reply ack() throws IOException {
        return popper.topic().broker().call(request(Code.ACK_MESSAGE));
    }

    public Request hiding(long millis) {
        return request(Code.CHANGE_MESSAGE_INVISIBLETIME).with("invisibleTime", millis);
    }

    /** Changes the invisible time, and builds the new handle as the stock client does. */
    public Receipt hideFor(long millis) throws IOException {
        Reply reply = popper.topic().broker().call(hiding(millis)).succeeded();
        long offset = ExtraInfoUtil.getQueueOffset(parts());
        String renewed = ExtraInfoUtil.buildExtraInfo(
                offset,
                reply.number("popTime"),
                reply.number("invisibleTime"),
                (int) reply.number("reviveQid"),
                source().name(),
                popper.topic().broker().name(),
                ExtraInfoUtil.getQueueId(parts()),
                offset);
        return new Receipt(popper, message, renewed);
    }
}
