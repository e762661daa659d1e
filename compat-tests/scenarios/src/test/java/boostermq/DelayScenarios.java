package boostermq;

import static boostermq.support.Messages.bodies;
import static boostermq.support.Messages.numbered;
import static boostermq.support.Messages.offsetId;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import boostermq.support.Broker;
import boostermq.support.Clients;
import boostermq.support.Inbox;
import boostermq.support.Names;
import boostermq.support.Reply;
import boostermq.support.Requests;
import boostermq.support.Shared;
import boostermq.support.Topic;
import java.io.IOException;
import java.util.List;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

class DelayScenarios {
    private final Broker broker = Shared.broker();

    @ParameterizedTest
    @ValueSource(ints = {1, 2, 4})
    void aMessageWaitsInTheScheduleTopicForTheTimeOfItsLevel(int level) throws Exception {
        Topic topic = broker.newTopic(2);

        SendResult result = topic.send(1, topic.delayed(level, "later"));

        MessageExt delivered = topic.awaitExactly(1, 1).get(0);
        MessageExt parked = parked(result, level);
        assertEquals(topic.name(), parked.getProperty("REAL_TOPIC"));
        assertEquals("1", parked.getProperty("REAL_QID"));
        assertEquals(result.getOffsetMsgId(), offsetId(parked));
        assertEquals(result.getQueueOffset(), parked.getQueueOffset());
        assertWaited(level, parked, delivered);
    }

    @Test
    void aLevelPastTheLastCountsAsTheLast() throws Exception {
        Topic topic = broker.newTopic(1);
        int last = Shared.DELAY_SECONDS.size();

        SendResult result = topic.send(0, topic.delayed(99, "later"));

        MessageExt delivered = topic.awaitExactly(0, 1).get(0);
        assertWaited(last, parked(result, last), delivered);
    }

    @Test
    void levelZeroMeansNoDelay() throws Exception {
        Topic topic = broker.newTopic(1);

        SendResult result = topic.send(0, topic.delayed(0, "now"));

        assertEquals(result.getOffsetMsgId(), offsetId(topic.awaitExactly(0, 1).get(0)));
    }

    @Test
    void aDeliveredMessageKeepsItsIdentityAndIsFilteredByItsTag() throws Exception {
        Topic topic = broker.newTopic(1);
        Message message = topic.delayed(1, "later");
        message.setTags("red");
        message.setKeys("key");
        message.setFlag(9);
        message.putUserProperty("city", "杭州");

        SendResult result = topic.send(0, message);

        topic.awaitEnd(0, 1);
        Reply reply = broker.call(Requests.pull(broker.newGroup(), topic, 0, 0).with("subscription", "red"));
        assertEquals(List.of("later"), reply.bodies());
        MessageExt delivered = reply.messages().get(0);
        assertEquals(topic.name(), delivered.getTopic());
        assertEquals(result.getMsgId(), delivered.getMsgId());
        assertEquals(parked(result, 1).getBornTimestamp(), delivered.getBornTimestamp());
        assertEquals("key", delivered.getKeys());
        assertEquals(9, delivered.getFlag());
        assertEquals("杭州", delivered.getProperty("city"));
    }

    @Test
    void aLevelDeliversInOrder() throws Exception {
        Topic topic = broker.newTopic(1);
        List<String> sent = numbered("m", 30);

        for (String body : sent) {
            topic.send(0, topic.delayed(1, body));
        }

        assertEquals(sent, bodies(topic.awaitExactly(0, 30)));
    }

    @Test
    void aLongDelayHoldsUpNeitherAShortOneNorAPlainMessage() throws Exception {
        // This broker has the default levels: 1 is a second, and 18 is two hours.
        Topic topic = Shared.strictBroker().newTopic(1);

        topic.send(0, topic.delayed(18, "long"));
        topic.send(0, topic.message("plain"));
        topic.send(0, topic.delayed(1, "short"));

        assertEquals(List.of("plain", "short"), bodies(topic.awaitExactly(0, 2)));
    }

    @Test
    void aWaitingPushConsumerGetsADelayedMessageNoSoonerThanDue() throws Exception {
        Topic topic = broker.newTopic(1);
        try (var clients = new Clients()) {
            Inbox inbox = Inbox.of(clients.pushConsumer(Names.unique("group"), topic, "*"));
            long sentAt = System.currentTimeMillis();

            topic.send(0, topic.delayed(2, "later"));

            assertEquals(List.of("later"), bodies(inbox.await(1)));
            assertTrue(System.currentTimeMillis() - sentAt >= Shared.delayMillis(2), "delivered early");
        }
    }

    private MessageExt parked(SendResult result, int level) throws IOException {
        return new Topic(broker, "SCHEDULE_TOPIC_XXXX").read(level - 1).stream()
                .filter(message -> message.getMsgId().equals(result.getMsgId()))
                .findFirst()
                .orElseThrow();
    }

    private static void assertWaited(int level, MessageExt parked, MessageExt delivered) {
        long waited = delivered.getStoreTimestamp() - parked.getStoreTimestamp();
        long due = Shared.delayMillis(level);
        // The upper bound is loose for a busy machine, yet rules out the default of level 4 and above.
        assertTrue(waited >= due && waited < due + 15_000, "level " + level + " waited " + waited + " ms");
    }
}
