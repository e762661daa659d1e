package boostermq;

import static boostermq.support.Messages.bodies;
import static boostermq.support.Messages.body;
import static boostermq.support.Messages.offsetId;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import boostermq.support.Await;
import boostermq.support.Broker;
import boostermq.support.Difference;
import boostermq.support.Names;
import boostermq.support.Reply;
import boostermq.support.Requests;
import boostermq.support.Shared;
import boostermq.support.Status;
import boostermq.support.Topic;
import boostermq.support.VersionedApi;
import java.util.ArrayList;
import java.util.List;
import java.util.Set;
import java.util.concurrent.Callable;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;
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

/** One broker is stopped cleanly and later killed. The same promises hold after each restart. */
@TestInstance(TestInstance.Lifecycle.PER_CLASS)
@TestClassOrder(ClassOrderer.OrderAnnotation.class)
abstract class Recovery {
    private static final int DELAY_MILLIS = 2000;

    private final String flushDiskType;
    private final List<SendResult> acknowledged = new ArrayList<>();
    private Broker broker;
    private Topic ledger;
    private String ledgerGroup;

    Recovery(String flushDiskType) {
        this.flushDiskType = flushDiskType;
    }

    @BeforeAll
    void start() throws Exception {
        broker = Broker.start(
                Shared.nameserver().address(),
                "flushDiskType=" + flushDiskType,
                "autoCreateSubscriptionGroup=false",
                "messageDelayLevel=2s 1h",
                // Small files, so that recovery crosses several of each kind.
                "mappedFileSizeCommitLog=65536",
                "mappedFileSizeConsumeQueue=400",
                "maxMessageSize=8192");
        ledger = broker.newTopic(1);
        ledgerGroup = broker.newGroup();
    }

    @AfterAll
    void stop() {
        broker.close();
    }

    @Nested
    @Order(1)
    class AfterACleanStop extends AfterARestart {
        private Topic delivered;

        @Override
        void prepare() throws Exception {
            ledger.commit(ledgerGroup, 0, 10);
            delivered = broker.newTopic(1);
            delivered.send(0, delivered.delayed(1, "delivered"));
            delivered.awaitEnd(0, 1);
        }

        @Override
        void bringDown() {
            broker.server().stop();
        }

        @Test
        void aGroupsOffsetIsTheOneItCommitted() throws Exception {
            assertEquals(10, ledger.offsetOf(ledgerGroup, 0));
        }

        @Test
        void oldAndNewMessagesAreFoundByKey() throws Exception {
            assertFoundByKey(0);
            assertFoundByKey(acknowledged.size() - 1);
        }

        @Test
        void noDelayedMessageIsDeliveredTwice() throws Exception {
            // A level delivers in order, so a repeat would come before this one.
            delivered.send(0, delivered.delayed(1, "later"));

            assertEquals(List.of("delivered", "later"), bodies(delivered.awaitExactly(0, 2)));
            assertEquals(List.of("soon"), bodies(delayed.read(0)));
        }
    }

    @Nested
    @Order(2)
    class AfterAKill extends AfterARestart {
        @Override
        void prepare() throws Exception {
            ledger.commit(ledgerGroup, 0, 20);
        }

        @Override
        void bringDown() {
            broker.server().kill();
        }

        @Test
        void aGroupsOffsetIsOneThatItCommitted() throws Exception {
            // Offsets are saved now and then, so the last commit may be lost.
            long offset = ledger.offsetOf(ledgerGroup, 0);

            assertTrue(offset == 10 || offset == 20, "offset " + offset);
        }

        @Test
        void messagesAreFoundByKey() throws Exception {
            assertFoundByKey(acknowledged.size() - 1);
            if (Difference.KEY_INDEX_SURVIVES_A_KILL.applies()) {
                assertFoundByKey(0);
            }
        }
    }

    @TestInstance(TestInstance.Lifecycle.PER_CLASS)
    @Execution(ExecutionMode.SAME_THREAD)
    abstract class AfterARestart {
        Topic delayed;
        private Topic lopsided;
        private String group;
        private long delayedAt;
        private boolean leftTheRoutes;

        abstract void prepare() throws Exception;

        abstract void bringDown();

        @BeforeAll
        void restart() throws Exception {
            appendToLedger(60);
            prepare();
            delayed = broker.newTopic(2);
            lopsided = broker.newTopic(5, config -> config.setWriteQueueNums(3));
            group = Names.unique("group");
            var config = VersionedApi.groupConfig(group);
            config.setRetryMaxTimes(7);
            broker.admin().createAndUpdateSubscriptionGroupConfig(broker.address(), config);
            delayedAt = System.currentTimeMillis();
            delayed.send(1, delayed.delayed(2, "in an hour"));
            delayed.send(0, delayed.delayed(1, "soon"));
            appendToLedger(10);

            bringDown();
            leftTheRoutes = Await.happens(() -> !broker.isRegistered() && !ledger.hasRoute());
            broker.server().resume();
            ledger.awaitReconnection();
        }

        @Test
        void theNameserverDroppedTheBrokerWhileItWasDown() {
            assertTrue(leftTheRoutes);
        }

        @Test
        void everyAcknowledgedMessageIsWhereItsReplySaid() throws Exception {
            List<MessageExt> stored = ledger.awaitExactly(0, acknowledged.size());

            for (int n = 0; n < stored.size(); n++) {
                assertEquals(entry(n), body(stored.get(n)));
                assertEquals(acknowledged.get(n).getQueueOffset(), stored.get(n).getQueueOffset());
                assertEquals(acknowledged.get(n).getOffsetMsgId(), offsetId(stored.get(n)));
            }
        }

        @Test
        void theNextMessageGetsTheNextOffset() throws Exception {
            int next = acknowledged.size();

            appendToLedger(1);

            assertEquals(next, acknowledged.get(next).getQueueOffset());
            assertEquals(entry(next), body(ledger.awaitExactly(0, next + 1).get(next)));
        }

        @Test
        void aTopicKeepsItsSettingsAndIsRoutedAgain() throws Exception {
            var queues = broker.admin().examineTopicRouteInfo(lopsided.name()).getQueueDatas().get(0);

            assertEquals(5, queues.getReadQueueNums());
            assertEquals(3, queues.getWriteQueueNums());
        }

        @Test
        void aGroupKeepsItsSettings() throws Exception {
            var groups = broker.admin().getAllSubscriptionGroup(broker.address(), Await.PATIENCE.toMillis());

            assertEquals(7, groups.getSubscriptionGroupTable().get(group).getRetryMaxTimes());
        }

        @Test
        void aDelayedMessageIsDeliveredWhenDueAndNotBefore() throws Exception {
            delayed.awaitEnd(0, 1);

            MessageExt message = delayed.read(0).get(0);
            assertEquals("soon", body(message));
            assertTrue(message.getStoreTimestamp() >= delayedAt + DELAY_MILLIS, "delivered early");
            assertEquals(0, delayed.end(1), "the message that waits for an hour");
        }
    }

    private void appendToLedger(int count) throws Exception {
        for (int left = count; left > 0; left--) {
            Message message = ledger.message(entry(acknowledged.size()));
            message.setKeys("key-" + acknowledged.size());
            acknowledged.add(ledger.send(0, message));
        }
    }

    private void assertFoundByKey(int n) throws Exception {
        Callable<Reply> query = () -> broker.call(Requests.queryByKey(ledger, "key-" + n));
        Reply found = Await.value("key-" + n, query, reply -> reply.code() == Status.SUCCESS);

        // Recovery may index a record a second time.
        assertEquals(Set.of(entry(n)), Set.copyOf(found.bodies()));
    }

    private static String entry(int n) {
        return n + "-".repeat(2000);
    }
}
