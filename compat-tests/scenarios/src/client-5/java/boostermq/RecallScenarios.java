package boostermq;

import static boostermq.support.Messages.body;
import static boostermq.support.Messages.sortedBodies;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertNull;
import static org.junit.jupiter.api.Assertions.assertTrue;

import boostermq.support.Broker;
import boostermq.support.Code;
import boostermq.support.Names;
import boostermq.support.Reply;
import boostermq.support.Request;
import boostermq.support.Shared;
import boostermq.support.Status;
import boostermq.support.Topic;
import java.io.IOException;
import java.time.Duration;
import java.util.List;
import java.util.function.Consumer;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.common.producer.RecallMessageHandle;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Order;
import org.junit.jupiter.api.Test;

/** The timer calls that only the 5.x client has: three setters, and recall. */
@Order(1)
class RecallScenarios {
    private final Broker broker = Shared.broker();
    private Topic topic;

    @BeforeEach
    void createTopic() throws Exception {
        topic = broker.newTopic(1);
    }

    @Test
    void eachSetterHoldsAMessageUntilItsTime() throws Exception {
        long due = System.currentTimeMillis() + 1000;

        send("seconds", message -> message.setDelayTimeSec(1));
        send("milliseconds", message -> message.setDelayTimeMs(1000));
        send("time", message -> message.setDeliverTimeMs(due));

        List<MessageExt> delivered = topic.awaitExactly(0, 3);
        assertEquals(List.of("milliseconds", "seconds", "time"), sortedBodies(delivered));
        delivered.forEach(message -> assertTrue(message.getStoreTimestamp() >= due, body(message) + " was early"));
    }

    @Test
    void onlyAWaitingTimerGetsAHandleWhichNamesItsTopicBrokerSecondAndId() throws Exception {
        long second = (System.currentTimeMillis() / 1000 + 3600) * 1000;

        SendResult timer = sendAt(second + 250, "timer");

        assertEquals(handle(topic.name(), broker.name(), second + 1, timer.getMsgId()), timer.getRecallHandle());
        assertNull(sendAt(1000, "past").getRecallHandle());
        assertNull(topic.send(0, topic.delayed(1, "level")).getRecallHandle());
        assertNull(topic.send(0, topic.message("plain")).getRecallHandle());
    }

    @Test
    void aRecalledMessageIsNotDeliveredAndOthersOfItsTimeAre() throws Exception {
        long due = System.currentTimeMillis() + 5000;
        SendResult recalled = sendAt(due, "recalled");

        assertEquals(recalled.getMsgId(), broker.producer().recallMessage(topic.name(), recalled.getRecallHandle()));

        sendAt(due, "kept");
        sendAt(due + 1000, "last");
        assertEquals(List.of("kept", "last"), sortedBodies(topic.awaitExactly(0, 2)));
    }

    @Test
    void aRecallMayBeRepeated() throws Exception {
        SendResult timer = send("timer", message -> message.setDelayTimeSec(3600));

        assertEquals(timer.getMsgId(), recall(topic, timer.getRecallHandle()).succeeded().field("msgId"));
        assertEquals(timer.getMsgId(), recall(topic, timer.getRecallHandle()).succeeded().field("msgId"));
    }

    @Test
    void aDeliveredMessageCannotBeRecalled() throws Exception {
        SendResult timer = send("timer", message -> message.setDelayTimeMs(1000));
        topic.awaitEnd(0, 1);

        recall(topic, timer.getRecallHandle()).expect(Status.ILLEGAL_OPERATION);
    }

    @Test
    void aHandleThatIsUnreadableForeignOrTooFarAheadIsRefused() throws Exception {
        long soon = System.currentTimeMillis() + 3_600_000;
        long tooFar = soon + Duration.ofDays(3).toMillis();

        for (String handle : List.of(
                "not a handle",
                handle("other", broker.name(), soon, "id"),
                handle(topic.name(), "other", soon, "id"),
                handle(topic.name(), broker.name(), "soon", "id"),
                handle(topic.name(), broker.name(), tooFar, "id"))) {
            recall(topic, handle).expect(Status.ILLEGAL_OPERATION);
        }
        var unknown = new Topic(broker, Names.unique("topic"));
        recall(unknown, handle(unknown.name(), broker.name(), soon, "id")).expect(Status.TOPIC_NOT_EXIST);
    }

    @Test
    void aBrokerWithRecallOffRefusesIt() throws Exception {
        Topic strict = Shared.strictBroker().newTopic(1);
        long soon = System.currentTimeMillis() + 3_600_000;

        recall(strict, handle(strict.name(), strict.broker().name(), soon, "id")).expect(Status.NO_PERMISSION);
    }

    private SendResult sendAt(long due, String body) throws Exception {
        return send(body, message -> message.setDeliverTimeMs(due));
    }

    private SendResult send(String body, Consumer<Message> setTime) throws Exception {
        Message message = topic.message(body);
        setTime.accept(message);
        return topic.send(0, message);
    }

    private static String handle(String topic, String broker, Object time, String id) {
        return RecallMessageHandle.HandleV1.buildHandle(topic, broker, time.toString(), id);
    }

    private static Reply recall(Topic from, String handle) throws IOException {
        return from.broker().call(new Request(Code.RECALL_MESSAGE)
                .with("producerGroup", "producers")
                .with("topic", from.name())
                .with("recallHandle", handle));
    }
}
