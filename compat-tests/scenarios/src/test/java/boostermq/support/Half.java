package boostermq.support;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.io.IOException;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageAccessor;
import org.apache.rocketmq.common.message.MessageClientIDSetter;
import org.apache.rocketmq.common.message.MessageDecoder;
import org.apache.rocketmq.remoting.protocol.RemotingCommand;

/** An open transaction as a producer knows it: from the reply to its send, or from a check. */
public record Half(Topic topic, String group, String id, long queueOffset, long logOffset) {
    public static final int COMMIT = 8;
    public static final int ROLLBACK = 12;

    /** Sends a half message to queue 0, with further properties as names and values in turn. */
    public static Half send(Topic topic, String group, String body, String... more) throws Exception {
        String id = MessageClientIDSetter.createUniqID();
        var properties = new HashMap<>(Map.of("TRAN_MSG", "true", "PGROUP", group, "UNIQ_KEY", id));
        for (int n = 0; n < more.length; n += 2) {
            properties.put(more[n], more[n + 1]);
        }
        Request request = Requests.send(topic, 0, body, properties).with("producerGroup", group).with("sysFlag", 4);

        Reply reply = topic.broker().call(request).succeeded();

        assertEquals(id, reply.field("transactionId"));
        long logOffset = MessageDecoder.decodeMessageId(reply.field("msgId")).getOffset();
        return new Half(topic, group, id, reply.number("queueOffset"), logOffset);
    }

    /** Through the stock producer, because {@link #send} wants a reply field that 4.9.7 lacks. */
    public static Half produce(Topic topic, String group, String body) throws Exception {
        Message message = topic.messageWith("TRAN_MSG", true, body);
        MessageAccessor.putProperty(message, "PGROUP", group);
        SendResult sent = topic.send(0, message);
        return new Half(topic, group, sent.getMsgId(), sent.getQueueOffset(), Messages.logOffset(sent));
    }

    /** A connection that gets the checks of this producer group. */
    public static Connection producer(Broker broker, String group) throws IOException {
        Connection connection = broker.connect();
        connection.call(Requests.producerHeartbeat(Names.unique("client"), group)).succeeded();
        return connection;
    }

    /** Waits for a check of this transaction, and passes over those of others. */
    public RemotingCommand nextCheck(Connection producer) throws IOException {
        return nextCheckOfNone(List.of(), producer);
    }

    /** The same, but fails at a check of any of those. */
    public RemotingCommand nextCheckOfNone(List<Half> decided, Connection producer) throws IOException {
        var watch = Stopwatch.start();
        while (watch.millis() < Await.PATIENCE.toMillis()) {
            RemotingCommand check = producer.nextRequest();
            assertEquals(Code.CHECK_TRANSACTION_STATE, check.getCode());
            String asked = check.getExtFields().get("transactionId");
            assertTrue(decided.stream().noneMatch(half -> half.id.equals(asked)), "a decided one is open again");
            if (id.equals(asked)) {
                return check;
            }
        }
        throw new AssertionError("no check of " + this);
    }

    public Request ending(int decision) {
        return new Request(Code.END_TRANSACTION)
                .with("topic", topic.name())
                .with("producerGroup", group)
                .with("tranStateTableOffset", queueOffset)
                .with("commitLogOffset", logOffset)
                .with("commitOrRollback", decision)
                .with("fromTransactionCheck", false)
                .with("msgId", id)
                .with("transactionId", id);
    }

    /** A check may name a later copy of the half message, so the answer repeats the check's offsets. */
    public Request answering(RemotingCommand check, int decision) {
        return ending(decision)
                .with("tranStateTableOffset", check.getExtFields().get("tranStateTableOffset"))
                .with("commitLogOffset", check.getExtFields().get("commitLogOffset"))
                .with("fromTransactionCheck", true);
    }

    /** Stock clients send this one way. Asking for a reply tells a scenario that the broker is done. */
    public Reply end(int decision) throws IOException {
        return topic.broker().call(ending(decision));
    }

    /** All that has been committed to the topic so far. It adds a plain message, so call it once. */
    public static List<String> committedTo(Topic topic) throws Exception {
        long end = topic.append(0, topic.message("end")).getQueueOffset();
        return Messages.bodies(topic.read(0).subList(0, (int) end));
    }
}
