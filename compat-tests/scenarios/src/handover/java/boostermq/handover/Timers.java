package boostermq.handover;

import static boostermq.support.Messages.bodies;
import static org.junit.jupiter.api.Assertions.assertEquals;

import boostermq.support.Await;
import boostermq.support.Broker;
import boostermq.support.Topic;
import java.util.List;
import org.apache.rocketmq.client.producer.SendResult;

/** Timers that fire before, during and after the change of brokers, a distant one and a recalled one. */
final class Timers implements Cargo {
    private static final int STEP_MILLIS = 250;
    private static final int STEPS_BEFORE = 6;

    private final Broker broker;
    private Deliveries ladder;
    private Topic recalled;

    Timers(Broker broker) {
        this.broker = broker;
    }

    static SendResult set(Deliveries deliveries, String body, long due) throws Exception {
        deliveries.expect(body, due);
        return send(deliveries.topic(), body, due);
    }

    static SendResult send(Topic topic, String body, long due) throws Exception {
        return topic.send(0, topic.timed(due, body));
    }

    @Override
    public void load() throws Exception {
        ladder = new Deliveries(broker.newTopic(1));
        recalled = broker.newTopic(1);
        send(ladder.topic(), "distant", System.currentTimeMillis() + 3_600_000);
    }

    @Override
    public void arm(Hop hop) throws Exception {
        long now = System.currentTimeMillis();
        int steps = hop.horizonSeconds() * 1000 / STEP_MILLIS;
        // A second before the last timer, whose arrival shows that this one's time is over.
        long recalledAt = now + (steps - 4) * STEP_MILLIS;
        broker.producer().recallMessage(recalled.name(), send(recalled, "recalled", recalledAt).getRecallHandle());
        long afterTheRecall = set(ladder, "after the recall", recalledAt).getQueueOffset();
        // Java saves its progress without waiting for a slot that is firing, so none is due while it stops.
        boolean hasGap = hop.fromJava() && !hop.killed();
        for (int step = 1; step <= steps; step++) {
            if (!hasGap || step <= STEPS_BEFORE || step >= steps - 4) {
                set(ladder, "timer " + step, now + step * STEP_MILLIS);
            }
        }
        ladder.topic().awaitEnd(0, STEPS_BEFORE);
        if (hop.killed() && hop.toJava()) {
            // Java delivers a recalled timer if it has to read it again after its time.
            var store = StoreFiles.of(broker);
            Await.until("the recall to be filed for good", () -> store.timersFiled() >= afterTheRecall);
        }
    }

    @Override
    public void check(Hop hop) throws Exception {
        set(ladder, "set afterwards", System.currentTimeMillis() + 1000);

        ladder.check(hop.killed());
        assertEquals(List.of(), bodies(recalled.read(0)));
    }

    @Override
    public void checkAgain(Hop hop) throws Exception {
        ladder.checkAgain(hop);
    }
}
