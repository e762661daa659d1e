package boostermq.handover;

import static boostermq.support.Messages.bodies;
import static boostermq.support.Messages.body;
import static boostermq.support.Messages.numbered;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import boostermq.support.Code;
import boostermq.support.Connection;
import boostermq.support.Messages;
import boostermq.support.Names;
import boostermq.support.Reply;
import boostermq.support.Request;
import boostermq.support.Requests;
import boostermq.support.Topic;
import java.io.IOException;
import java.util.ArrayList;
import java.util.List;
import java.util.stream.Stream;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;

/** Messages in two queues that every broker of a journey appends to, found by offset, tag, id and key. */
final class StoredMessages implements Cargo {
    private static final int MESSAGES = 90;
    private static final String PADDING = " ".repeat(1500);
    private static final List<String> TAGS = List.of("red", "green", "blue");

    private record Sent(String key, String tag, SendResult result) {}

    private final Topic topic;
    private final boolean hasAddresses;
    private final List<Sent> sent = new ArrayList<>();
    private final List<String> batch = numbered(Names.unique("batch"), 5);
    private long batchOffset;
    private boolean keysMayBeLost;

    /** @param hasAddresses whether Java runs with {@code enableConsumeQueueExt} */
    StoredMessages(Topic topic, boolean hasAddresses) {
        this.topic = topic;
        this.hasAddresses = hasAddresses;
    }

    @Override
    public void load() throws Exception {
        long end = topic.end(0);
        for (String key : numbered(Names.unique("key"), MESSAGES)) {
            String tag = TAGS.get(sent.size() % TAGS.size());
            Message message = topic.tagged(tag, key + PADDING);
            message.setKeys(key);
            sent.add(new Sent(key, tag, topic.send(0, message)));
        }
        assertEquals(end, sent.get(0).result().getQueueOffset());
    }

    @Override
    public void arm(Hop hop) throws Exception {
        List<Message> messages = batch.stream().map(topic::message).toList();
        batchOffset = topic.broker().producer().send(messages, topic.queue(1)).getQueueOffset();
    }

    @Override
    public void check(Hop hop) throws Exception {
        List<MessageExt> stored = topic.read(0);
        for (Sent one : sent) {
            MessageExt message = stored.get((int) one.result().getQueueOffset());
            assertEquals(one.key() + PADDING, body(message));
            assertEquals(one.result().getOffsetMsgId(), Messages.offsetId(message));
        }
        assertEquals(batch, bodies(topic.read(1)).stream().skip(batchOffset).limit(batch.size()).toList());
        checkTagFilter(hop);
        checkLookups(hop);
    }

    @Override
    public void checkAgain(Hop hop) throws Exception {
        check(hop);
    }

    /** By hand, because a stock consumer filters once more by itself. */
    private void checkTagFilter(Hop hop) throws Exception {
        Request pull = Requests.pull("TOOLS_CONSUMER", topic, 0, sent.get(0).result().getQueueOffset());
        Reply reply = topic.broker().call(pull.with("subscription", "green").with("maxMsgNums", 6));

        // Where Java has put an address in the place of the tag's hash, we leave the filtering to the consumer.
        boolean mayHoldOthers = hasAddresses && !hop.toJava();
        List<String> found = reply.succeeded().messages().stream()
                .filter(message -> !mayHoldOthers || message.getTags().equals("green"))
                .map(MessageExt::getKeys)
                .toList();
        Stream<String> green = sent.stream().filter(one -> one.tag().equals("green")).map(Sent::key);
        assertEquals(green.limit(Math.max(2, found.size())).toList(), found);
    }

    private void checkLookups(Hop hop) throws Exception {
        // Java drops its open index file after its own kill.
        keysMayBeLost |= hop.killed() && hop.fromJava() && hop.toJava();
        try (var connection = topic.broker().connect()) {
            for (Sent one : sent) {
                long offset = Messages.logOffset(one.result());
                Request byId = new Request(Code.VIEW_MESSAGE_BY_ID).with("topic", topic.name()).with("offset", offset);
                assertEquals(List.of(one.key() + PADDING), connection.call(byId).bodies());
                if (!keysMayBeLost) {
                    Request byKey = Requests.queryByKey(topic, one.key());
                    Request byUniqueKey = Requests.queryByKey(topic, one.result().getMsgId());
                    assertTrue(finds(connection, byKey, one), () -> "the key " + one.key());
                    assertTrue(finds(connection, byUniqueKey, one), () -> "the unique key of " + one.key());
                }
            }
        }
    }

    private static boolean finds(Connection connection, Request query, Sent wanted) throws IOException {
        return connection.call(query).messages().stream().anyMatch(message -> wanted.key().equals(message.getKeys()));
    }
}
