package boostermq;

import static boostermq.support.Messages.bodies;
import static boostermq.support.Messages.numbered;
import static boostermq.support.Messages.sortedBodies;
import static org.junit.jupiter.api.Assertions.assertEquals;

import boostermq.support.Await;
import boostermq.support.Broker;
import boostermq.support.Difference;
import boostermq.support.Half;
import boostermq.support.LightQueues;
import boostermq.support.Names;
import boostermq.support.Popper;
import boostermq.support.Receipt;
import boostermq.support.Requests;
import boostermq.support.Shared;
import boostermq.support.Status;
import boostermq.support.Topic;
import java.util.ArrayList;
import java.util.Collections;
import java.util.List;
import java.util.Set;
import org.apache.rocketmq.client.producer.SendResult;
import org.junit.jupiter.api.AfterAll;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.api.ClassOrderer;
import org.junit.jupiter.api.Nested;
import org.junit.jupiter.api.Order;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.TestClassOrder;
import org.junit.jupiter.api.TestInstance;
import org.junit.jupiter.api.parallel.Execution;
import org.junit.jupiter.api.parallel.ExecutionMode;

/**
 * One broker with timers, open transactions, popped messages and light queues is stopped cleanly and
 * later killed. A kill may repeat a delivery; a clean stop may not; neither may lose one.
 */
@Order(0)
@TestInstance(TestInstance.Lifecycle.PER_CLASS)
@TestClassOrder(ClassOrderer.OrderAnnotation.class)
class PendingWorkRecoveryScenarios {
    private static final List<String> TIMERS = numbered("timer", 100);
    private static final int LIGHT_QUEUES = 2000;

    private final List<Topic> lightQueues = new ArrayList<>();
    private final List<String> lightBodies = new ArrayList<>();
    private Broker broker;
    private Topic lightParent;

    @BeforeAll
    void start() throws Exception {
        broker = Broker.start(
                Shared.nameserver().address(),
                "recallMessageEnable=true",
                "enableLmq=true",
                "enableMultiDispatch=true",
                "mappedFileSizeConsumeQueue=4000",
                "transactionTimeOut=500",
                "transactionCheckInterval=500",
                "transactionCheckMax=1000",
                "transactionOpBatchInterval=100");
        lightParent = broker.newTopic(1);
        while (lightQueues.size() < LIGHT_QUEUES) {
            lightQueues.add(LightQueues.unique(broker));
        }
    }

    @AfterAll
    void stop() {
        broker.close();
    }

    @Nested
    @Order(1)
    class AfterACleanStop extends AfterARestart {
        private Receipt orderly;

        @Override
        void prepare() throws Exception {
            Topic topic = broker.newTopic(1);
            topic.fill(0, List.of("first", "second"));
            orderly = Popper.of(topic).takeInOrder(1, Popper.FOR_GOOD, "before").get(0);
            lightQueues.get(0).commit("%LMQ%group", 0, 1);
        }

        @Override
        void bringDown() {
            broker.server().stop();
        }

        @Override
        boolean mayRepeat() {
            return !Difference.CLEAN_STOP_REPEATS_NOTHING.applies();
        }

        @Test
        void aPoppedMessageIsStillInvisibleAndItsHandleStillWorks() throws Exception {
            held.popper().assertNothingToPop();
            held.ack().succeeded();
        }

        @Test
        void anOrderlyQueueStaysBlockedUntilTheOldHandleIsAcked() throws Exception {
            Popper popper = orderly.popper();
            broker.call(popper.pop().with("order", true).with("attemptId", "after")).expect(Status.POLLING_TIMEOUT);

            orderly.ack().succeeded();

            assertEquals(List.of("second"), Receipt.bodies(popper.takeInOrder(1, Popper.FOR_GOOD, "after")));
        }

        @Test
        void aGroupKeepsItsOffsetInALightQueue() throws Exception {
            assertEquals(1, lightQueues.get(0).offsetOf("%LMQ%group", 0));
        }
    }

    @Nested
    @Order(2)
    class AfterAKill extends AfterARestart {
        @Override
        void prepare() {}

        @Override
        void bringDown() {
            broker.server().kill();
        }

        @Override
        boolean mayRepeat() {
            return true;
        }
    }

    @TestInstance(TestInstance.Lifecycle.PER_CLASS)
    @Execution(ExecutionMode.SAME_THREAD)
    abstract class AfterARestart {
        private final String producers = Names.unique("producers");
        Receipt held;
        private Receipt shortened;
        private Popper expiring;
        private Half committed;
        private Half rolledBack;
        private Half leftToTheProducer;
        private Half leftToACheck;
        private Topic timers;

        abstract void prepare() throws Exception;

        abstract void bringDown();

        abstract boolean mayRepeat();

        @BeforeAll
        void restart() throws Exception {
            appendToLightQueues();
            prepare();
            beginTransactions();
            popMessages();
            fireSomeTimers();

            bringDown();
            broker.server().resume();
            timers.awaitReconnection();

            // Begun here so that the waits overlap. After a kill the handle may be refused, if the message is back.
            broker.call(shortened.hiding(100));
            timers.send(0, timers.messageWith("TIMER_DELAY_MS", 1000, "sent after the restart"));
        }

        @Test
        void everyTimerFiresThoughItsSecondHadHalfFired() throws Exception {
            var expected = new ArrayList<>(List.of("sent after the restart"));
            expected.addAll(TIMERS);

            List<String> fired = Await.value("all timers", () -> sortedBodies(timers.read(0)), found ->
                    found.containsAll(expected));

            assertEquals(expected, mayRepeat() ? fired.stream().distinct().toList() : fired);
        }

        @Test
        void aDistantTimerStillWaitsAndARecalledOneStaysRecalled() throws Exception {
            Await.until("the last timer", () -> bodies(timers.read(2)).contains("after the recalled one"));

            assertEquals(0, timers.end(1));
            if (Difference.RECALL_SURVIVES_A_RESTART.applies()) {
                assertEquals(Set.of("after the recalled one"), Set.copyOf(bodies(timers.read(2))));
            }
        }

        @Test
        void anOpenTransactionCanBeCommittedWithItsOldOffsets() throws Exception {
            assertEquals(0, leftToTheProducer.topic().end(0));

            leftToTheProducer.end(Half.COMMIT).succeeded();

            assertEquals(List.of("half"), Half.committedTo(leftToTheProducer.topic()));
        }

        @Test
        void anOpenTransactionIsChecked() throws Exception {
            try (var producer = Half.producer(broker, producers)) {
                broker.call(leftToACheck.answering(leftToACheck.nextCheck(producer), Half.COMMIT)).succeeded();
            }

            assertEquals(List.of("half"), Half.committedTo(leftToACheck.topic()));
        }

        @Test
        void aDecisionFromBeforeTheRestartIsStillFinal() throws Exception {
            int more = Difference.FIRST_DECISION_IS_FINAL.applies() ? 0 : 1;

            committed.end(Half.COMMIT);
            rolledBack.end(Half.COMMIT);

            assertEquals(Collections.nCopies(1 + more, "half"), Half.committedTo(committed.topic()));
            assertEquals(Collections.nCopies(more, "half"), Half.committedTo(rolledBack.topic()));
        }

        @Test
        void anUnackedMessageReturns() throws Exception {
            var returned = new ArrayList<String>();

            Await.until("the unacked message", () -> {
                returned.addAll(bodies(broker.call(expiring.pop()).messages()));
                return returned.contains("unacked");
            });

            if (!mayRepeat()) {
                assertEquals(List.of("unacked"), returned);
                expiring.assertNothingToPop();
            }
        }

        @Test
        void aMessageWhoseOldHandleShortenedItsInvisibleTimeReturns() throws Exception {
            assertEquals(List.of("popped"), Receipt.bodies(shortened.popper().take(1, Popper.FOR_GOOD)));
        }

        @Test
        void thousandsOfLightQueuesKeepTheirMessagesAndGoOnAtTheirNextOffset() throws Exception {
            appendToLightQueues();

            try (var connection = broker.connect()) {
                for (Topic queue : lightQueues) {
                    assertEquals(lightBodies, connection.call(Requests.pull("%LMQ%group", queue, 0, 0)).bodies());
                }
            }
        }

        private void beginTransactions() throws Exception {
            committed = Half.send(broker.newTopic(1), producers, "half");
            committed.end(Half.COMMIT).succeeded();
            rolledBack = Half.send(broker.newTopic(1), producers, "half");
            rolledBack.end(Half.ROLLBACK).succeeded();
            leftToTheProducer = Half.send(broker.newTopic(1), producers, "half");
            leftToACheck = Half.send(broker.newTopic(1), producers, "half");
        }

        private void popMessages() throws Exception {
            Topic topic = broker.newTopic(1);
            topic.fill(0, List.of("popped"));
            held = Popper.of(topic).take(1, Popper.FOR_GOOD).get(0);
            shortened = Popper.of(topic).take(1, Popper.FOR_GOOD).get(0);

            expiring = Popper.of(broker.newTopic(1));
            expiring.topic().fill(0, List.of("acked", "unacked"));
            expiring.take(2, 5000).get(0).ack().succeeded();
        }

        /** Returns early in a second whose timers have begun to fire. Those of the next have not. */
        private void fireSomeTimers() throws Exception {
            timers = broker.newTopic(3);
            timers.send(1, timers.messageWith("TIMER_DELAY_SEC", 3600, "distant"));
            long recalledAt = System.currentTimeMillis() + 5000;
            SendResult recalled = timers.send(2, timers.messageWith("TIMER_DELIVER_MS", recalledAt, "recalled"));
            broker.producer().recallMessage(timers.name(), recalled.getRecallHandle());
            timers.send(2, timers.messageWith("TIMER_DELIVER_MS", recalledAt + 1, "after the recalled one"));

            long second = (System.currentTimeMillis() / 1000 + 2) * 1000;
            for (int n = 0; n < TIMERS.size(); n++) {
                timers.send(0, timers.messageWith("TIMER_DELIVER_MS", second + 1 + 20 * n, TIMERS.get(n)));
            }
            timers.awaitEnd(0, 5);
        }
    }

    private void appendToLightQueues() throws Exception {
        String body = "round " + lightBodies.size();
        for (int first = 0; first < LIGHT_QUEUES; first += 100) {
            lightParent.send(0, LightQueues.message(lightParent, lightQueues.subList(first, first + 100), body));
        }
        lightBodies.add(body);
        lightQueues.get(LIGHT_QUEUES - 1).awaitEnd(0, lightBodies.size());
    }
}
