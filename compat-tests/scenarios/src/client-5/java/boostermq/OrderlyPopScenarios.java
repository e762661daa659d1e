package boostermq;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import boostermq.support.Await;
import boostermq.support.Broker;
import boostermq.support.Difference;
import boostermq.support.Names;
import boostermq.support.Popper;
import boostermq.support.Receipt;
import boostermq.support.Reply;
import boostermq.support.Request;
import boostermq.support.Shared;
import boostermq.support.Status;
import boostermq.support.Topic;
import java.io.IOException;
import java.util.List;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;

class OrderlyPopScenarios {
    private final Broker broker = Shared.broker();
    private Topic topic;
    private Popper popper;

    @BeforeEach
    void fillTopic() throws Exception {
        topic = broker.newTopic(2);
        topic.fill(0, List.of("a", "b", "c"));
        popper = Popper.of(topic);
    }

    @Test
    void aReplyIsMarkedAsOrderlyAndCountsNoEarlierDelivery() throws Exception {
        Reply reply = broker.call(orderly(popper.pop(), "first").with("maxMsgNums", 2));

        assertEquals(List.of("a", "b"), reply.bodies());
        assertEquals(999, reply.number("reviveQid"));
        assertEquals("0 0 0", reply.field("startOffsetInfo"));
        assertEquals("0 0 0,1", reply.field("msgOffsetInfo"));
        assertEquals("0 0 0", reply.field("orderCountInfo"));
    }

    @Test
    void aQueueIsBlockedUntilAllThatItGaveIsAckedAndOtherQueuesAreNot() throws Exception {
        List<Receipt> taken = popper.takeInOrder(2, Popper.FOR_GOOD, "first");
        topic.fill(1, List.of("elsewhere"));
        assertEquals(List.of("elsewhere"), broker.call(orderly(popper.pop(), "second")).bodies());

        taken.get(1).ack().succeeded();
        assertBlocked();
        assertEquals(0, topic.offsetOf(popper.group(), 0));

        taken.get(0).ack().succeeded();
        assertEquals(2, topic.offsetOf(popper.group(), 0));
        assertEquals(List.of("c"), broker.call(orderly(popper.pop(), "third")).bodies());
    }

    @Test
    void theAckThatUnblocksAQueueWakesAWaitingPoll() throws Exception {
        Receipt held = popper.takeInOrder(1, Popper.FOR_GOOD, "first").get(0);
        try (var connection = broker.connect()) {
            int poll = connection.submit(orderly(popper.poll(), "second"));
            Await.equal(1L, popper::waitingPolls);

            held.ack().succeeded();

            assertEquals(List.of("b", "c"), Popper.woken(connection, poll).bodies());
        }
    }

    @Test
    void aRepeatedAttemptGetsTheSameMessagesAgain() throws Exception {
        popper.takeInOrder(2, Popper.FOR_GOOD, "lost reply");

        List<Receipt> repeated = popper.takeInOrder(2, Popper.FOR_GOOD, "lost reply");

        assertEquals(List.of("a", "b"), Receipt.bodies(repeated));
        assertBlocked();
        for (Receipt receipt : repeated) {
            receipt.ack().succeeded();
        }
        assertEquals(2, topic.offsetOf(popper.group(), 0));
    }

    @Test
    void anUnackedMessageReturnsFromItsOwnQueueBeforeLaterOnes() throws Exception {
        Receipt first = popper.takeInOrder(1, 1000, "first").get(0);

        List<Receipt> second = popper.takeInOrder(3, Popper.FOR_GOOD, "second");

        assertEquals(List.of("a", "b", "c"), Receipt.bodies(second));
        assertTrue(System.currentTimeMillis() >= first.deadline(), "returned early");
        assertEquals(topic, second.get(0).source());
        assertEquals(List.of(1, 0, 0), second.stream().map(r -> r.message().getReconsumeTimes()).toList());
    }

    @Test
    void aChangeOfInvisibleTimeKeepsThePopTimeAndMovesTheDeadline() throws Exception {
        Receipt first = popper.takeInOrder(1, Popper.FOR_GOOD, "first").get(0);
        long due = System.currentTimeMillis() + 1000;

        Receipt changed = first.hideFor(1000);

        assertEquals(first.popTime(), changed.popTime());
        assertTrue(changed.deadline() >= due && changed.deadline() <= System.currentTimeMillis() + 1000);
        assertEquals("a", popper.takeInOrder(1, Popper.FOR_GOOD, "second").get(0).body());
        assertTrue(System.currentTimeMillis() >= due, "returned early");
    }

    @Test
    void anAckFromAnEarlierDeliveryWorksOrIsRefused() throws Exception {
        Receipt stale = popper.takeInOrder(1, 200, "first").get(0);
        popper.takeInOrder(1, Popper.FOR_GOOD, "second");

        Reply reply = stale.ack();

        boolean settled = Difference.STALE_ACK_WORKS_OR_IS_REFUSED.applies() && reply.code() == Status.SUCCESS;
        assertEquals(settled ? 1 : 0, topic.offsetOf(popper.group(), 0));
    }

    private void assertBlocked() throws IOException {
        broker.call(orderly(popper.pop(), Names.unique("attempt"))).expect(Status.POLLING_TIMEOUT);
    }

    private static Request orderly(Request pop, String attempt) {
        return pop.with("order", true).with("attemptId", attempt);
    }
}
