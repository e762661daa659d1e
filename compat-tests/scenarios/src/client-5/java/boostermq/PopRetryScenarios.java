package boostermq;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import boostermq.support.Broker;
import boostermq.support.Code;
import boostermq.support.Difference;
import boostermq.support.Popper;
import boostermq.support.Receipt;
import boostermq.support.Reply;
import boostermq.support.Request;
import boostermq.support.Shared;
import boostermq.support.Status;
import boostermq.support.Topic;
import java.util.BitSet;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.remoting.protocol.body.BatchAck;
import org.apache.rocketmq.remoting.protocol.body.BatchAckMessageRequestBody;
import org.apache.rocketmq.remoting.protocol.header.ExtraInfoUtil;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Order;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

/**
 * Which popped messages return. To show that one does not, a scenario leaves a later one unacked and
 * sees it return alone.
 */
@Order(1)
class PopRetryScenarios {
    /** Long enough for a busy machine to ack within it. */
    private static final long BRIEFLY = 3000;

    private final Broker broker = Shared.broker();
    private Topic topic;
    private Popper popper;

    @BeforeEach
    void createTopic() throws Exception {
        topic = broker.newTopic(2);
        popper = Popper.of(topic);
    }

    @Test
    void anUnackedMessageReturnsOnTimeAndWakesAWaitingPoll() throws Exception {
        Message message = topic.tagged("red", "unacked");
        message.setKeys("key");
        SendResult sent = topic.append(1, message);
        Receipt first = popper.take(1, 1000).get(0);

        Reply reply;
        try (var connection = broker.connect()) {
            reply = Popper.woken(connection, connection.submit(popper.poll()));
        }

        assertEquals(List.of("unacked"), reply.bodies());
        assertEquals("1 0 0", reply.field("startOffsetInfo"));
        MessageExt returned = reply.messages().get(0);
        assertEquals(topic.name(), returned.getTopic());
        assertEquals(sent.getMsgId(), returned.getMsgId());
        assertEquals("red", returned.getTags());
        assertEquals("key", returned.getKeys());
        assertEquals(1, returned.getReconsumeTimes());
        assertEquals(String.valueOf(first.popTime()), returned.getProperty("1ST_POP_TIME"));
        assertEquals(popper.group(), returned.getProperty("ORIGIN_GROUP"));
        long lateness = returned.getStoreTimestamp() - first.deadline();
        assertTrue(lateness >= 0, "early by " + -lateness + " ms");
        if (Difference.POPPED_MESSAGE_RETURNS_ON_TIME.applies()) {
            assertTrue(lateness < 1000, "late by " + lateness + " ms");
        }
    }

    @ParameterizedTest
    @CsvSource({"false, _", "true, +"})
    void aMessageReturnsThroughTheGroupsRetryTopicUntilItIsAckedThere(boolean v2, String separator) throws Exception {
        Topic source = v2 ? Shared.strictBroker().newTopic(1) : topic;
        Popper group = Popper.of(source);
        source.fill(0, List.of("acked late", "never acked"));
        Receipt first = group.take(2, 500).get(1);

        List<Receipt> returned = group.take(2, Popper.FOR_GOOD);
        for (Receipt receipt : returned) {
            assertEquals("%RETRY%" + group.group() + separator + source.name(), receipt.source().name());
            Receipt renewed = receipt.hideFor(BRIEFLY);
            if (receipt.body().equals("acked late")) {
                renewed.ack().succeeded();
            }
        }

        Receipt again = group.take(1, Popper.FOR_GOOD).get(0);
        assertEquals("never acked", again.body());
        assertEquals(2, again.message().getReconsumeTimes());
        assertEquals(String.valueOf(first.popTime()), again.message().getProperty("1ST_POP_TIME"));
        group.assertNothingToPop();
    }

    @Test
    void anAckedMessageDoesNotReturnAndAckingItTwiceHarmsNoOther() throws Exception {
        List<Receipt> taken = fillAndTake(BRIEFLY, "acked", "unacked");

        taken.get(0).ack().succeeded();
        taken.get(0).ack();

        assertOnlyTheseReturn("unacked");
    }

    @Test
    void aBatchAckSettlesTheOffsetsInItsBitSet() throws Exception {
        topic.fill(0, List.of("before"));
        popper.take(1, Popper.FOR_GOOD);
        String[] handle = fillAndTake(BRIEFLY, "acked", "unacked", "acked too", "last").get(0).parts();
        var ack = new BatchAck();
        ack.setConsumerGroup(popper.group());
        ack.setTopic(topic.name());
        ack.setRetry(ExtraInfoUtil.getRetry(handle));
        ack.setStartOffset(ExtraInfoUtil.getCkQueueOffset(handle));
        ack.setQueueId(ExtraInfoUtil.getQueueId(handle));
        ack.setReviveQueueId(ExtraInfoUtil.getReviveQid(handle));
        ack.setPopTime(ExtraInfoUtil.getPopTime(handle));
        ack.setInvisibleTime(ExtraInfoUtil.getInvisibleTime(handle));
        ack.setBitSet(BitSet.valueOf(new long[] {0b0101}));
        var batch = new BatchAckMessageRequestBody();
        batch.setBrokerName(broker.name());
        batch.setAcks(List.of(ack));

        broker.call(new Request(Code.BATCH_ACK_MESSAGE).body(batch.encode())).succeeded();

        assertOnlyTheseReturn("last", "unacked");
    }

    @Test
    void aLongerInvisibleTimeKeepsAMessageAway() throws Exception {
        List<Receipt> taken = fillAndTake(BRIEFLY, "extended", "unacked");
        long before = System.currentTimeMillis();

        Receipt extended = taken.get(0).hideFor(Popper.FOR_GOOD);

        assertTrue(extended.popTime() >= before, "the new time counts from the change");
        assertEquals(extended.popTime() + Popper.FOR_GOOD, extended.deadline());
        assertOnlyTheseReturn("unacked");
    }

    @Test
    void aShorterInvisibleTimeBringsAMessageBackAndASuspendedOneIsNotCountedAsRetried() throws Exception {
        List<Receipt> taken = fillAndTake(Popper.FOR_GOOD, "shortened", "suspended");

        long deadline = taken.get(0).hideFor(1000).deadline();
        broker.call(taken.get(1).hiding(1000).with("suspend", true)).succeeded();

        var counts = new HashMap<String, Integer>();
        for (Receipt returned : popper.take(2, Popper.FOR_GOOD)) {
            assertTrue(returned.popTime() >= deadline, "returned early");
            counts.put(returned.body(), returned.message().getReconsumeTimes());
        }
        assertEquals(Map.of("shortened", 1, "suspended", 0), counts);
    }

    @Test
    void anAckWithAReplacedHandleWorksOrIsRefused() throws Exception {
        List<Receipt> taken = fillAndTake(Popper.FOR_GOOD, "stale", "unacked");
        taken.get(0).hideFor(BRIEFLY);
        taken.get(1).hideFor(BRIEFLY);

        if (settles(taken.get(0).ack())) {
            assertOnlyTheseReturn("unacked");
        } else {
            assertOnlyTheseReturn("stale", "unacked");
        }
    }

    @Test
    void anAckAfterTheMessageHasReturnedWorksOrIsRefused() throws Exception {
        Receipt stale = fillAndTake(500, "stale").get(0);
        new Topic(broker, "%RETRY%" + popper.group() + "_" + topic.name()).awaitEnd(0, 1);

        if (settles(stale.ack())) {
            popper.assertNothingToPop();
        } else {
            assertOnlyTheseReturn("stale");
        }
    }

    /** Whether the reply to a stale ack promises that the message is gone. */
    private static boolean settles(Reply reply) {
        if (Difference.STALE_ACK_WORKS_OR_IS_REFUSED.applies()) {
            return reply.code() == Status.SUCCESS;
        }
        reply.succeeded();
        return false;
    }

    private List<Receipt> fillAndTake(long invisibleMillis, String... bodies) throws Exception {
        topic.fill(0, List.of(bodies));
        return popper.take(bodies.length, invisibleMillis);
    }

    private void assertOnlyTheseReturn(String... sortedBodies) throws Exception {
        List<Receipt> returned = popper.take(sortedBodies.length, Popper.FOR_GOOD);

        assertEquals(List.of(sortedBodies), Receipt.bodies(returned).stream().sorted().toList());
        assertEquals(sortedBodies.length, returned.get(0).source().end(0));
    }
}
