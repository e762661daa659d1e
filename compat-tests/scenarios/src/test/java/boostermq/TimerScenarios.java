package boostermq;

import static boostermq.support.Messages.bodies;
import static boostermq.support.Messages.body;
import static boostermq.support.Messages.offsetId;
import static boostermq.support.Messages.sortedBodies;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import boostermq.support.Broker;
import boostermq.support.Clients;
import boostermq.support.Difference;
import boostermq.support.Inbox;
import boostermq.support.Names;
import boostermq.support.Reply;
import boostermq.support.Requests;
import boostermq.support.Shared;
import boostermq.support.Status;
import boostermq.support.Topic;
import java.io.IOException;
import java.util.List;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageAccessor;
import org.apache.rocketmq.common.message.MessageExt;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.ValueSource;

/** Timers set by property, which any client can do. */
class TimerScenarios {
    private static final String DELAY_SEC = "TIMER_DELAY_SEC";
    private static final String DELAY_MS = "TIMER_DELAY_MS";
    private static final String DELIVER_MS = "TIMER_DELIVER_MS";
    private static final long DEFAULT_MAX_DELAY_SECONDS = 3 * 86_400;

    private final Broker broker = Shared.broker();
    private Topic topic;

    @BeforeEach
    void createTopic() throws Exception {
        topic = broker.newTopic(2);
    }

    @Test
    void eachOfTheThreePropertiesHoldsAMessageUntilItsTime() throws Exception {
        long due = System.currentTimeMillis() + 2000;

        topic.send(0, topic.messageWith(DELAY_SEC, 2, "delay in seconds"));
        topic.send(0, topic.messageWith(DELAY_MS, 2000, "delay in milliseconds"));
        topic.send(0, topic.messageWith(DELIVER_MS, due, "time"));

        List<MessageExt> delivered = topic.awaitExactly(0, 3);
        assertEquals(List.of("delay in milliseconds", "delay in seconds", "time"), sortedBodies(delivered));
        delivered.forEach(message -> assertTrue(message.getStoreTimestamp() >= due, body(message) + " was early"));
    }

    @Test
    void aTimerFiresAtItsMillisecondAndNeverEarly() throws Exception {
        long wholeSecond = (System.currentTimeMillis() / 1000 + 2) * 1000;

        for (int n = 19; n >= 0; n--) {
            topic.send(0, topic.messageWith(DELIVER_MS, wholeSecond + 100 * n, "timer"));
        }

        List<Long> lateness = topic.awaitExactly(0, 20).stream()
                .map(message -> message.getStoreTimestamp() - Long.parseLong(message.getProperty(DELIVER_MS)))
                .sorted()
                .toList();
        assertTrue(lateness.get(0) >= 0, "early: " + lateness);
        if (Difference.TIMER_FIRES_AT_ITS_MILLISECOND.applies()) {
            // The median, because a busy machine may hold up a few.
            assertTrue(lateness.get(10) < 50, "late: " + lateness);
        }
    }

    @Test
    void aWaitingMessageIsARecordOfTheTimerTopicFiledUnderItsSecond() throws Exception {
        long second = (System.currentTimeMillis() / 1000 + 3600) * 1000;

        MessageExt within = parked(topic.send(1, topic.messageWith(DELIVER_MS, second + 250, "within")));
        MessageExt exact = parked(topic.send(1, topic.messageWith(DELIVER_MS, second, "exact")));

        assertEquals("rmq_sys_wheel_timer", within.getTopic());
        assertEquals(0, within.getQueueId());
        assertEquals(topic.name(), within.getProperty("REAL_TOPIC"));
        assertEquals("1", within.getProperty("REAL_QID"));
        assertEquals(String.valueOf(second), within.getProperty("TIMER_OUT_MS"));
        assertEquals(String.valueOf(second - 1000), exact.getProperty("TIMER_OUT_MS"));
        assertEquals(0, topic.end(1));
    }

    @Test
    void aDeliveredMessageKeepsItsIdentityAndIsFilteredByItsTag() throws Exception {
        Message message = topic.messageWith(DELAY_MS, 300, "later");
        message.setTags("red");
        message.setKeys("key");
        message.setFlag(9);
        message.putUserProperty("city", "杭州");

        SendResult result = topic.send(1, message);

        topic.awaitEnd(1, 1);
        Reply reply = broker.call(Requests.pull(broker.newGroup(), topic, 1, 0).with("subscription", "red"));
        assertEquals(List.of("later"), reply.bodies());
        MessageExt delivered = reply.messages().get(0);
        assertEquals(topic.name(), delivered.getTopic());
        assertEquals(result.getMsgId(), delivered.getMsgId());
        assertEquals(parked(result).getBornTimestamp(), delivered.getBornTimestamp());
        assertEquals("key", delivered.getKeys());
        assertEquals(9, delivered.getFlag());
        assertEquals("杭州", delivered.getProperty("city"));
    }

    @ParameterizedTest
    @CsvSource({"TIMER_DELIVER_MS, 1000", "TIMER_DELIVER_MS, -1", "TIMER_DELAY_MS, 0", "TIMER_DELAY_SEC, -5"})
    void aTimeThatIsNotAheadMakesAnOrdinaryMessage(String property, long value) throws Exception {
        SendResult result = topic.send(0, topic.messageWith(property, value, "now"));

        assertEquals(result.getOffsetMsgId(), offsetId(topic.awaitExactly(0, 1).get(0)));
    }

    @ParameterizedTest
    @CsvSource({
        "DELAY, 1, TIMER_DELAY_SEC, 3600",
        "TIMER_DELAY_SEC, 1, TIMER_DELAY_MS, 3600000",
        "TIMER_DELAY_MS, 1000, TIMER_DELIVER_MS, 1"
    })
    void ofTwoDelaysTheStrongerKindDecides(String stronger, long aSecond, String weaker, long other) throws Exception {
        Message message = topic.messageWith(stronger, aSecond, "later");
        MessageAccessor.putProperty(message, weaker, String.valueOf(other));
        long due = System.currentTimeMillis() + 1000;

        topic.send(0, message);

        assertTrue(topic.awaitExactly(0, 1).get(0).getStoreTimestamp() >= due, "delivered early");
    }

    @Test
    void aTimerThatHasFiredDoesNotWaitAgainWhenItIsSentOn() throws Exception {
        Message message = topic.messageWith(DELAY_SEC, 3600, "forwarded");
        MessageAccessor.putProperty(message, "TIMER_OUT_MS", "1000");

        SendResult result = topic.send(0, message);

        assertEquals(result.getOffsetMsgId(), offsetId(topic.awaitExactly(0, 1).get(0)));
    }

    @Test
    void aTimerMayBeThreeDaysAheadByDefault() throws Exception {
        sendRaw(topic, DELAY_SEC, DEFAULT_MAX_DELAY_SECONDS).succeeded();
        sendRaw(topic, DELAY_SEC, DEFAULT_MAX_DELAY_SECONDS + 60).expect(Status.MESSAGE_ILLEGAL);
    }

    @Test
    void theLimitCanBeRaisedToAYearAndSuchATimerHoldsUpNoOther() throws Exception {
        Topic patient = Shared.strictBroker().newTopic(1);

        sendRaw(patient, DELAY_SEC, Shared.STRICT_TIMER_MAX_DELAY_SECONDS).succeeded();
        sendRaw(patient, DELAY_SEC, Shared.STRICT_TIMER_MAX_DELAY_SECONDS + 60).expect(Status.MESSAGE_ILLEGAL);
        patient.send(0, patient.messageWith(DELAY_MS, 300, "soon"));

        assertEquals(List.of("soon"), bodies(patient.awaitExactly(0, 1)));
    }

    @ParameterizedTest
    @CsvSource({
        "TIMER_DELAY_SEC, soon",
        "TIMER_DELAY_SEC, 1.5",
        "TIMER_DELAY_MS, 10ms",
        "TIMER_DELAY_MS, 9223372036854775808",
        "TIMER_DELIVER_MS, 2030-01-01",
        "TIMER_DELIVER_MS, 9223372036854775807"
    })
    void aTimeThatCannotBeReadOrReachedIsRefused(String property, String value) throws Exception {
        sendRaw(topic, property, value).expect(Status.MESSAGE_ILLEGAL);

        assertEquals(0, topic.send(0, topic.message("first")).getQueueOffset());
    }

    @ParameterizedTest
    @ValueSource(strings = {DELAY_SEC, DELAY_MS})
    void aDelayThatOverflowsIsRefused(String property) throws Exception {
        boolean refused = Difference.OVERFLOWING_TIMER_IS_REFUSED.applies();

        sendRaw(topic, property, Long.MAX_VALUE).expect(refused ? Status.MESSAGE_ILLEGAL : Status.SUCCESS);

        assertEquals(refused ? 0 : 1, topic.send(0, topic.message("next")).getQueueOffset());
    }

    @Test
    void aWaitingPushConsumerGetsATimerNoSoonerThanDue() throws Exception {
        try (var clients = new Clients()) {
            Inbox inbox = Inbox.of(clients.pushConsumer(Names.unique("group"), topic, "*"));
            long due = System.currentTimeMillis() + 1500;

            topic.send(0, topic.messageWith(DELIVER_MS, due, "later"));

            assertEquals(List.of("later"), bodies(inbox.await(1)));
            assertTrue(System.currentTimeMillis() >= due, "delivered early");
        }
    }

    private static Reply sendRaw(Topic to, String property, Object value) throws IOException {
        return to.broker().call(Requests.send(to, 0, "timer").with("properties", property + "\u0001" + value));
    }

    private MessageExt parked(SendResult result) throws Exception {
        return broker.admin().viewMessage(topic.name(), result.getOffsetMsgId());
    }
}
