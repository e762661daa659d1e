package boostermq.support;

import static java.nio.charset.StandardCharsets.UTF_8;
import static org.junit.jupiter.api.Assertions.assertEquals;

import java.io.IOException;
import java.util.ArrayList;
import java.util.List;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.client.producer.SendStatus;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageAccessor;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.common.message.MessageQueue;

/** A topic on one broker, with short ways to fill it and to see what it holds. */
public record Topic(Broker broker, String name) {
    public static final int READ = 4;
    public static final int WRITE = 2;

    public static Topic retriesOf(Broker broker, String group) {
        return new Topic(broker, "%RETRY%" + group);
    }

    public static Topic deadLettersOf(Broker broker, String group) {
        return new Topic(broker, "%DLQ%" + group);
    }

    /** The topic of this name on another broker. */
    public Topic on(Broker other) {
        return new Topic(other, name);
    }

    public MessageQueue queue(int id) {
        return new MessageQueue(name, broker.name(), id);
    }

    public Message message(String body) {
        return new Message(name, body.getBytes(UTF_8));
    }

    public Message tagged(String tag, String body) {
        return new Message(name, tag, body.getBytes(UTF_8));
    }

    public Message delayed(int level, String body) {
        Message message = message(body);
        message.setDelayTimeLevel(level);
        return message;
    }

    public Message timed(long dueEpochMillis, String body) {
        return messageWith("TIMER_DELIVER_MS", dueEpochMillis, body);
    }

    /** A message with one property, which may be one that the client reserves. */
    public Message messageWith(String property, Object value, String body) {
        Message message = message(body);
        MessageAccessor.putProperty(message, property, String.valueOf(value));
        return message;
    }

    /** Sends with the stock producer. Java may answer before the queue shows the message. */
    public SendResult send(int queue, Message message) throws Exception {
        SendResult result = broker.producer().send(message, queue(queue));
        assertEquals(SendStatus.SEND_OK, result.getSendStatus());
        return result;
    }

    /** Sends, and waits until the queue shows the message. */
    public SendResult append(int queue, Message message) throws Exception {
        SendResult result = send(queue, message);
        awaitEnd(queue, result.getQueueOffset() + 1);
        return result;
    }

    /** Sends the bodies in order, and waits until the queue shows them. */
    public void fill(int queue, List<String> bodies) throws Exception {
        long end = 0;
        for (String body : bodies) {
            end = send(queue, message(body)).getQueueOffset() + 1;
        }
        awaitEnd(queue, end);
    }

    /** The offset that the queue's next message will get. */
    public long end(int queue) throws IOException {
        return broker.call(Requests.maxOffset(this, queue)).succeeded().number("offset");
    }

    public void awaitEnd(int queue, long atLeast) throws Exception {
        Await.until(queue(queue) + " to reach " + atLeast, () -> end(queue) >= atLeast);
    }

    /** Waits for that many messages, and fails if the queue holds more. */
    public List<MessageExt> awaitExactly(int queue, int count) throws Exception {
        awaitEnd(queue, count);
        List<MessageExt> messages = read(queue);
        assertEquals(count, messages.size(), () -> queue(queue) + " holds " + Messages.bodies(messages));
        return messages;
    }

    /** All that the queue holds now. */
    public List<MessageExt> read(int queue) throws IOException {
        var messages = new ArrayList<MessageExt>();
        try (var connection = broker.connect()) {
            while (true) {
                // Every broker has this group from its start.
                Reply reply = connection.call(Requests.pull("TOOLS_CONSUMER", this, queue, messages.size()));
                if (reply.code() == Status.PULL_NOT_FOUND) {
                    return messages;
                }
                messages.addAll(reply.succeeded().messages());
                assertEquals(messages.size(), reply.number("nextBeginOffset"));
            }
        }
    }

    /** The group's stored offset, or -1 if the broker has none to give. */
    public long offsetOf(String group, int queue) throws IOException {
        Reply reply = broker.call(Requests.queryOffset(group, this, queue));
        return reply.code() == Status.QUERY_NOT_FOUND ? -1 : reply.succeeded().number("offset");
    }

    public void commit(String group, int queue, long offset) throws IOException {
        broker.call(Requests.updateOffset(group, this, queue, offset)).succeeded();
    }

    public boolean hasRoute() throws IOException {
        String nameserver = broker.admin().getNamesrvAddr();
        return Connection.callOnce(nameserver, Requests.route(name)).code() == Status.SUCCESS;
    }

    /** After a restart. A connection that a client began while a container was down takes seconds to fail. */
    @SuppressWarnings("deprecation")
    public void awaitReconnection() throws Exception {
        awaitRoute();
        Await.answer("the admin client to connect", () -> broker.admin().maxOffset(queue(0)));
        Await.answer("the producer to connect", () -> broker.producer().maxOffset(queue(0)));
    }

    public void awaitRoute() throws Exception {
        Await.until("a route to " + name, this::hasRoute);
    }
}
