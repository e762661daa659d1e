package boostermq.replication;

import static boostermq.support.Messages.bodies;
import static boostermq.support.Messages.body;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import boostermq.support.Await;
import boostermq.support.Broker;
import boostermq.support.Half;
import boostermq.support.Names;
import boostermq.support.Popper;
import boostermq.support.Receipt;
import boostermq.support.Topic;
import java.util.ArrayList;
import java.util.Collections;
import java.util.List;
import java.util.stream.Stream;
import org.apache.rocketmq.common.message.MessageExt;
import org.junit.jupiter.api.function.Executable;

/**
 * What only a master does: delay levels, timers, transaction checks and POP. One master finishes a part of each,
 * and the next must do the rest without repeating that part.
 */
final class PendingWork {
    static final int HORIZON_SECONDS = 5;
    static final int SHORT_LEVEL = 1;
    static final int HORIZON_LEVEL = 2;
    private static final int ROLL_WINDOW_SECONDS = 4;
    private static final int RUNG_MILLIS = 2000;
    /** Enough to outlast two copies of the tables by a Java slave. */
    private static final int RUNGS = 90;

    static final List<String> SETTINGS = List.of(
            "messageDelayLevel=1s %ds 1h".formatted(HORIZON_SECONDS),
            "timerRollWindowSlot=" + ROLL_WINDOW_SECONDS,
            "transactionTimeOut=3000",
            "transactionCheckInterval=1500",
            "transactionCheckMax=1000",
            "transactionOpBatchInterval=100");

    private final Broker master;
    private final boolean hasTimersAndPop;
    private final String producers = Names.unique("producers");
    private final Topic delayed;
    private final Topic transactions;
    private final List<Half> decided;
    private final List<Long> rungs = new ArrayList<>();
    private Half open;
    private Topic timers;
    private List<Receipt> popped;
    private Popper witness;
    private long firedBefore;

    PendingWork(Broker master, boolean hasTimersAndPop) throws Exception {
        this.master = master;
        this.hasTimersAndPop = hasTimersAndPop;
        delayed = master.newTopic(1);
        delayed.send(0, delayed.delayed(SHORT_LEVEL, "done"));

        transactions = master.newTopic(1);
        decided = List.of(
                Half.produce(transactions, producers, "committed"), Half.produce(transactions, producers, "dropped"));
        decided.get(0).end(Half.COMMIT).succeeded();
        decided.get(1).end(Half.ROLLBACK).succeeded();

        if (hasTimersAndPop) {
            Topic topic = master.newTopic(1);
            topic.fill(0, List.of("acked early", "acked late", "expiring", "hidden"));
            popped = Popper.of(topic).take(4, Popper.FOR_GOOD);
            popped.get(0).ack().succeeded();
            witness = Popper.of(topic);
            setLadder();
        }
        delayed.awaitEnd(0, 1);
    }

    /** Timers at even steps. Whenever the master goes, some have fired, and the others are rolled again and again. */
    private void setLadder() throws Exception {
        timers = master.newTopic(1);
        long start = System.currentTimeMillis();
        for (int rung = 1; rung <= RUNGS; rung++) {
            long due = start + (long) rung * RUNG_MILLIS;
            timers.send(0, timers.timed(due, String.valueOf(due)));
            rungs.add(due);
        }
    }

    /** Waits until the slave knows what is done, and has passed the first roll of the later timers. */
    void awaitCopied(Broker slave) throws Exception {
        Copies.awaitConsumerOffsets(master, slave);
        Copies.awaitDelayOffset(master, slave, SHORT_LEVEL);
        if (hasTimersAndPop) {
            long rolled = rungs.get(0) + 1000L * ROLL_WINDOW_SECONDS;
            firedBefore = Await.value("timer progress", () -> Copies.timersFiredBefore(slave), time -> time > rolled);
        }
    }

    /** Starts the short clocks, just before the master goes. */
    void arm() throws Exception {
        if (hasTimersAndPop) {
            popped.get(1).hideFor(1000L * HORIZON_SECONDS).ack().succeeded();
            popped.get(2).hideFor(1000L * HORIZON_SECONDS);
            // We write these a moment after the answers, and before we store the offset of a later pop.
            witness.take(1, Popper.FOR_GOOD).get(0).ack().succeeded();
            Await.equal(1L, () -> witness.topic().offsetOf(witness.group(), 0));
        }
        // No earlier: a Java master takes a minute to step down if a transaction is due for a check.
        open = Half.produce(transactions, producers, "open");
        // The answer to this send also says that the slave has all the records before it.
        delayed.send(0, delayed.delayed(HORIZON_LEVEL, "pending"));
    }

    /** The checks for the next master, to be run in any order. */
    Stream<Executable> checksAt(Broker next) {
        long takenOver = System.currentTimeMillis();
        Stream<Executable> ofAll = Stream.of(() -> checkTransactions(next), () -> checkDelays(next));
        Stream<Executable> ofJava5 = Stream.of(() -> checkTimers(next, takenOver), () -> checkPop(next));
        return hasTimersAndPop ? Stream.concat(ofAll, ofJava5) : ofAll;
    }

    private void checkDelays(Broker next) throws Exception {
        Topic topic = delayed.on(next);
        topic.send(0, topic.delayed(SHORT_LEVEL, "new"));

        List<String> delivered = Await.value(
                "the delayed messages", () -> bodies(topic.read(0)), all -> all.containsAll(List.of("pending", "new")));

        assertEquals(1, Collections.frequency(delivered, "done"), delivered::toString);
    }

    private void checkTransactions(Broker next) throws Exception {
        try (var producer = Half.producer(next, producers)) {
            // A whole round of checks lies between these two.
            open.nextCheckOfNone(decided, producer);
            next.call(open.answering(open.nextCheckOfNone(decided, producer), Half.COMMIT)).succeeded();
        }
        assertEquals(List.of("committed", "open"), bodies(transactions.on(next).awaitExactly(0, 2)));
    }

    private void checkTimers(Broker next, long takenOver) throws Exception {
        // On an overloaded machine all of them can be overdue by now.
        long last = rungs.stream().filter(due -> due > takenOver).findFirst().orElse(rungs.get(RUNGS - 1));
        Topic topic = timers.on(next);

        Await.equal(List.of(), () -> {
            List<String> fired = bodies(topic.read(0));
            return rungs.stream().filter(due -> due <= last && !fired.contains(due.toString())).toList();
        });

        List<MessageExt> fired = topic.read(0);
        for (MessageExt timer : fired) {
            long due = Long.parseLong(body(timer));
            assertTrue(timer.getStoreTimestamp() >= due, () -> due + " was early");
            boolean isOnce = Collections.frequency(bodies(fired), body(timer)) == 1;
            assertTrue(isOnce || due >= firedBefore, () -> due + " fired again: " + bodies(fired));
        }
    }

    private void checkPop(Broker next) throws Exception {
        Receipt hidden = popped.get(3);
        var popper = new Popper(hidden.popper().topic().on(next), hidden.popper().group());

        assertEquals(List.of("expiring"), Receipt.bodies(popper.take(1, Popper.FOR_GOOD)));

        new Receipt(popper, hidden.message(), hidden.handle()).hideFor(100);
        var later = new ArrayList<String>();
        Await.until("the hidden message", () -> {
            later.addAll(bodies(next.call(popper.pop()).messages()));
            return later.contains("hidden");
        });
        assertEquals(List.of(), later.stream().filter(body -> body.startsWith("acked")).toList());
    }
}
