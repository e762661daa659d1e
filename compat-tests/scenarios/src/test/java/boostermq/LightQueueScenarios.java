package boostermq;

import static boostermq.support.Messages.bodies;
import static boostermq.support.Messages.offsetId;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertTrue;

import boostermq.support.Broker;
import boostermq.support.LightQueues;
import boostermq.support.Names;
import boostermq.support.Reply;
import boostermq.support.Requests;
import boostermq.support.Shared;
import boostermq.support.Topic;
import java.time.Duration;
import java.util.List;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageAccessor;
import org.apache.rocketmq.common.message.MessageExt;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;

class LightQueueScenarios {
    private final Broker broker = Shared.broker();
    private final Topic left = LightQueues.unique(broker);
    private final Topic right = LightQueues.unique(broker);
    private final String group = Names.unique("%LMQ%group");
    private Topic parent;

    @BeforeEach
    void createParent() throws Exception {
        parent = broker.newTopic(2);
    }

    @Test
    void oneRecordAppearsInItsTopicAndInEachLightQueueThatItNames() throws Exception {
        send("left only", left);
        SendResult both = send("both", right, left);

        assertEquals(List.of("left only", "both"), bodies(left.awaitExactly(0, 2)));
        assertEquals(List.of("left only", "both"), bodies(parent.awaitExactly(1, 2)));
        MessageExt message = right.awaitExactly(0, 1).get(0);
        assertEquals(both.getOffsetMsgId(), offsetId(message));
        assertEquals(parent.name(), message.getTopic());
        assertEquals(1, message.getQueueId());
        assertEquals(1, message.getQueueOffset());
        assertEquals("0,1", message.getProperty("INNER_MULTI_QUEUE_OFFSET"));
        assertFalse(right.hasRoute());
    }

    @Test
    void aPullReportsTheLightQueuesOwnOffsetsAndFiltersByTag() throws Exception {
        parent.send(1, parent.message("parent only"));
        for (String tag : List.of("blue", "red")) {
            Message message = LightQueues.message(parent, List.of(left), tag);
            message.setTags(tag);
            parent.send(1, message);
        }
        left.awaitEnd(0, 2);

        Reply reply = broker.call(Requests.pull(group, left, 0, 0).with("subscription", "red"));

        assertEquals(List.of("red"), reply.bodies());
        assertEquals(2, reply.number("nextBeginOffset"));
        assertEquals(0, reply.number("minOffset"));
        assertEquals(2, reply.number("maxOffset"));
    }

    @Test
    void aPullHeldOnALightQueueThatWasNeverWrittenIsWokenByItsFirstMessage() throws Exception {
        try (var connection = broker.connect()) {
            int held = connection.submit(Requests.heldPull(group, left, 0, 60_000));
            send("elsewhere", right);
            connection.assertSilentFor(Duration.ofMillis(300));

            send("first", left);

            assertEquals(List.of("first"), connection.replyTo(held).bodies());
        }
    }

    @Test
    void aGroupHasAnOffsetInEachLightQueue() throws Exception {
        send("first", left, right);
        send("second", left, right);
        left.awaitEnd(0, 2);
        right.awaitEnd(0, 2);

        left.commit(group, 0, 2);
        right.commit(group, 0, 1);

        assertEquals(2, left.offsetOf(group, 0));
        assertEquals(1, right.offsetOf(group, 0));
    }

    @Test
    void aTimerReachesItsLightQueueOnlyWhenItFires() throws Exception {
        long due = System.currentTimeMillis() + 500;
        Message message = LightQueues.message(parent, List.of(left), "later");
        MessageAccessor.putProperty(message, "TIMER_DELAY_MS", "500");

        parent.send(1, message);

        MessageExt delivered = left.awaitExactly(0, 1).get(0);
        assertEquals(parent.name(), delivered.getTopic());
        assertTrue(delivered.getStoreTimestamp() >= due, "delivered early");
    }

    private SendResult send(String body, Topic... queues) throws Exception {
        return parent.send(1, LightQueues.message(parent, List.of(queues), body));
    }
}
