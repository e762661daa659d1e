package boostermq.handover;

import static boostermq.support.Messages.bodies;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import boostermq.support.Await;
import boostermq.support.Broker;
import boostermq.support.Popper;
import boostermq.support.Receipt;
import boostermq.support.Request;
import boostermq.support.Status;
import boostermq.support.Topic;
import java.util.ArrayList;
import java.util.List;

/** Popped messages: acked, left to return, hidden for good, and blocking an orderly queue. */
final class PoppedMessages implements Cargo {
    private final Broker broker;
    private Popper expiring;
    private Receipt hidden;
    private Receipt shortened;
    private Receipt orderly;
    private Receipt unacked;

    PoppedMessages(Broker broker) {
        this.broker = broker;
    }

    @Override
    public void load() throws Exception {
        Topic topic = broker.newTopic(1);
        topic.fill(0, List.of("first", "second", "third"));
        expiring = Popper.of(topic);
        hidden = Popper.of(topic).take(3, Popper.FOR_GOOD).get(0);
        shortened = Popper.of(topic).take(3, Popper.FOR_GOOD).get(1);
        List<Receipt> inOrder = Popper.of(topic).takeInOrder(2, Popper.FOR_GOOD, "before");
        inOrder.get(0).ack().succeeded();
        orderly = inOrder.get(1);
    }

    @Override
    public void arm(Hop hop) throws Exception {
        List<Receipt> receipts = expiring.take(3, hop.horizonSeconds() * 1000);
        receipts.get(0).ack().succeeded();
        receipts.get(2).ack().succeeded();
        unacked = receipts.get(1);
    }

    @Override
    public void check(Hop hop) throws Exception {
        if (hop.killed()) {
            // Its handle may be refused, if the message is back already.
            broker.call(shortened.hiding(100));
            broker.call(orderly.hiding(100));
            awaitReturn(expiring, "second", false);
            awaitReturn(shortened.popper(), "second", false);
            awaitReturn(orderly.popper(), "second", true);
            return;
        }
        shortened.hideFor(100);
        hidden.popper().assertNothingToPop();
        checkOrderly();

        assertEquals(List.of("second"), awaitReturn(shortened.popper(), "second", false));
        Receipt returned = expiring.take(1, Popper.FOR_GOOD).get(0);
        assertEquals("second", returned.body());
        assertEquals(1, returned.message().getReconsumeTimes());
        assertTrue(returned.popTime() >= unacked.deadline(), "it returned early");
        returned.ack().succeeded();
        expiring.assertNothingToPop();
    }

    @Override
    public void checkAgain(Hop hop) throws Exception {
        if (!hop.killed()) {
            expiring.assertNothingToPop();
            hidden.popper().assertNothingToPop();
            shortened.popper().assertNothingToPop();
        }
    }

    private void checkOrderly() throws Exception {
        Popper popper = orderly.popper();
        broker.call(popper.pop().with("order", true).with("attemptId", "after")).expect(Status.POLLING_TIMEOUT);

        orderly.ack().succeeded();

        assertEquals(List.of("third"), Receipt.bodies(popper.takeInOrder(1, Popper.FOR_GOOD, "after")));
    }

    /** Returns all that was popped meanwhile. */
    private List<String> awaitReturn(Popper popper, String body, boolean inOrder) throws Exception {
        var popped = new ArrayList<String>();
        Await.until(body + " to return to " + popper.group(), () -> {
            Request pop = popper.pop().with("order", inOrder).with("attemptId", "after");
            popped.addAll(bodies(broker.call(pop).messages()));
            return popped.contains(body);
        });
        return popped;
    }
}
