package boostermq.handover;

import static boostermq.support.Messages.bodies;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;

import boostermq.support.Broker;
import boostermq.support.Popper;
import boostermq.support.Receipt;
import boostermq.support.Topic;
import java.util.List;

/**
 * State that one broker makes and the next one cancels: a timer that is recalled and a popped message that
 * is acked. Whichever broker runs at their time must deliver only their neighbours.
 */
final class LongHaul {
    private static final int SECONDS = 65;
    /** A timer beyond this window is stored again on its way. */
    static final String ROLL_WINDOW = "timerRollWindowSlot=" + (SECONDS + 5);

    private final Broker broker;
    private final Deliveries timers;
    private final Topic recalled;
    private final String recallHandle;
    private final List<Receipt> popped;
    private final long due = System.currentTimeMillis() + SECONDS * 1000;
    private boolean isCancelled;

    LongHaul(Broker broker) throws Exception {
        this.broker = broker;
        timers = new Deliveries(broker.newTopic(1));
        recalled = broker.newTopic(1);
        recallHandle = Timers.send(recalled, "recalled", due).getRecallHandle();
        Timers.set(timers, "kept", due + 1000);
        Timers.set(timers, "rolled", due + 10_000);

        Topic topic = broker.newTopic(1);
        topic.fill(0, List.of("acked", "unacked"));
        popped = Popper.of(topic).take(2, SECONDS * 1000);
    }

    void cancel() throws Exception {
        // On an overloaded machine the change of brokers can use up the time.
        isCancelled = System.currentTimeMillis() < due - 10_000;
        if (!isCancelled) {
            return;
        }
        broker.producer().recallMessage(recalled.name(), recallHandle);
        popped.get(0).ack().succeeded();
    }

    void check() throws Exception {
        Thread.sleep(Math.max(0, due - System.currentTimeMillis()));

        timers.check(true);
        if (!isCancelled) {
            recalled.awaitEnd(0, 1);
            return;
        }
        assertEquals(List.of(), bodies(recalled.read(0)));
        Popper popper = popped.get(0).popper();
        assertEquals("unacked", popper.take(1, Popper.FOR_GOOD).get(0).body());
        assertFalse(bodies(broker.call(popper.pop()).messages()).contains("acked"), "the acked message returned");
    }
}
