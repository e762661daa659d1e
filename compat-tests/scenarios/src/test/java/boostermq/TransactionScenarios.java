package boostermq;

import static boostermq.support.Messages.bodies;
import static boostermq.support.Messages.body;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertNotNull;
import static org.junit.jupiter.api.Assertions.assertTrue;

import boostermq.support.Await;
import boostermq.support.Broker;
import boostermq.support.Clients;
import boostermq.support.Code;
import boostermq.support.Difference;
import boostermq.support.Half;
import boostermq.support.Inbox;
import boostermq.support.Names;
import boostermq.support.Request;
import boostermq.support.Requests;
import boostermq.support.Shared;
import boostermq.support.Status;
import boostermq.support.Topic;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Collections;
import java.util.List;
import org.apache.rocketmq.client.exception.MQClientException;
import org.apache.rocketmq.client.producer.LocalTransactionState;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.client.producer.TransactionListener;
import org.apache.rocketmq.client.producer.TransactionMQProducer;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageDecoder;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.remoting.protocol.RemotingCommand;
import org.junit.jupiter.api.AutoClose;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Order;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

@Order(1)
class TransactionScenarios {
    private static final String IMMUNITY = "CHECK_IMMUNITY_TIME_IN_SECONDS";

    private final Broker broker = Shared.broker();
    private final String group = Names.unique("producers");
    private Topic topic;

    @AutoClose
    private final Clients clients = new Clients();

    @BeforeEach
    void createTopic() throws Exception {
        topic = broker.newTopic(1);
    }

    @Test
    void aHalfMessageWaitsUnseenInTheHalfTopicUntilItsCommit() throws Exception {
        Half half = Half.send(topic, group, "half");
        topic.append(0, topic.message("plain"));

        assertEquals(List.of("plain"), bodies(topic.read(0)));
        Request view = new Request(Code.VIEW_MESSAGE_BY_ID).with("offset", half.logOffset());
        MessageExt parked = broker.call(view).succeeded().messages().get(0);
        assertEquals("RMQ_SYS_TRANS_HALF_TOPIC", parked.getTopic());
        assertEquals(half.queueOffset(), parked.getQueueOffset());
        assertEquals(0, parked.getSysFlag());
        assertEquals(topic.name(), parked.getProperty("REAL_TOPIC"));
        assertEquals("0", parked.getProperty("REAL_QID"));

        half.end(Half.COMMIT).succeeded();

        MessageExt committed = topic.awaitExactly(0, 2).get(1);
        assertEquals("half", body(committed));
        assertEquals(Half.COMMIT, committed.getSysFlag());
        assertEquals(half.logOffset(), committed.getPreparedTransactionOffset());
        assertEquals(parked.getBornTimestamp(), committed.getBornTimestamp());
    }

    @Test
    void aStockProducersCommitReachesAConsumerWithItsIdentity() throws Exception {
        Message message = topic.tagged("red", "paid");
        message.setKeys("order-1");
        message.putUserProperty("city", "杭州");
        Inbox inbox = Inbox.of(clients.pushConsumer(Names.unique("group"), topic, "red"));

        SendResult result = producer(LocalTransactionState.COMMIT_MESSAGE, LocalTransactionState.UNKNOW)
                .sendMessageInTransaction(message, null);

        MessageExt delivered = inbox.await(1).get(0);
        assertEquals("paid", body(delivered));
        assertEquals(result.getMsgId(), delivered.getMsgId());
        assertEquals(result.getMsgId(), delivered.getTransactionId());
        assertEquals("杭州", delivered.getProperty("city"));
        assertEquals(group, delivered.getProperty("PGROUP"));
        Await.equal(List.of("paid"), () -> bodies(broker.call(Requests.queryByKey(topic, "order-1")).messages()));
    }

    @Test
    void aStockProducerThatDidNotKnowCommitsWhenItIsAsked() throws Exception {
        producer(LocalTransactionState.UNKNOW, LocalTransactionState.COMMIT_MESSAGE)
                .sendMessageInTransaction(topic.message("asked"), null);

        topic.awaitEnd(0, 1);

        assertEquals("asked", body(topic.read(0).get(0)));
        assertNotNull(topic.read(0).get(0).getProperty("TRANSACTION_CHECK_TIMES"));
    }

    @Test
    void aRollbackDeliversNothing() throws Exception {
        Half.send(topic, group, "rolled back").end(Half.ROLLBACK).succeeded();
        Half.send(topic, group, "committed").end(Half.COMMIT).succeeded();

        assertEquals(List.of("committed"), Half.committedTo(topic));
    }

    @Test
    void anEndThatNamesTheWrongGroupOrOffsetIsRefusedAndDecidesNothing() throws Exception {
        Half half = Half.send(topic, group, "half");

        for (int decision : List.of(Half.ROLLBACK, Half.COMMIT)) {
            broker.call(half.ending(decision).with("producerGroup", "others")).expect(Status.SYSTEM_ERROR);
            broker.call(half.ending(decision).with("tranStateTableOffset", 1L << 40)).expect(Status.SYSTEM_ERROR);
            broker.call(half.ending(decision).with("commitLogOffset", 1L << 50)).expect(Status.SYSTEM_ERROR);
        }
        half.end(Half.COMMIT).succeeded();

        assertEquals(List.of("half"), Half.committedTo(topic));
    }

    @Test
    void aCheckComesAfterTheTimeoutAndCarriesTheMessageUnderItsRealTopic() throws Exception {
        try (var producer = Half.producer(broker, group)) {
            long sentAt = System.currentTimeMillis();
            Half half = Half.send(topic, group, "half");

            RemotingCommand check = half.nextCheck(producer);

            assertTrue(System.currentTimeMillis() - sentAt >= Shared.TRANSACTION_TIMEOUT_MILLIS, "checked early");
            assertTrue(check.isOnewayRPC());
            assertEquals(half.id(), check.getExtFields().get("msgId"));
            MessageExt message = messageOf(check);
            assertEquals("half", body(message));
            assertEquals(topic.name(), message.getTopic());
            assertEquals(group, message.getProperty("PGROUP"));
            assertEquals(half.id(), message.getProperty("UNIQ_KEY"));

            broker.call(half.answering(check, Half.COMMIT)).succeeded();

            assertEquals(List.of("half"), Half.committedTo(topic));
        }
    }

    @Test
    void anUnansweredTransactionIsCheckedUpToTheLimitAndThenSetAside() throws Exception {
        try (var producer = Half.producer(broker, group)) {
            Half half = Half.send(topic, group, "forgotten");

            for (int count = 1; count <= Shared.TRANSACTION_CHECK_MAX; count++) {
                MessageExt checked = messageOf(half.nextCheck(producer));
                assertEquals(String.valueOf(count), checked.getProperty("TRANSACTION_CHECK_TIMES"));
            }

            var setAside = new Topic(broker, "TRANS_CHECK_MAX_TIME_TOPIC");
            setAside.awaitEnd(0, 1);
            Await.equal(List.of("forgotten"), () -> bodies(setAside.read(0).stream()
                    .filter(message -> message.getMsgId().equals(half.id()))
                    .toList()));
            producer.assertSilentFor(Duration.ofMillis(200));
            assertEquals(List.of(), Half.committedTo(topic));
        }
    }

    @Test
    void anImmunityTimePutsOffTheCheckAndAfterItOnlyACheckCanDecide() throws Exception {
        try (var producer = Half.producer(broker, group)) {
            long sentAt = System.currentTimeMillis();
            Half half = Half.send(topic, group, "immune", IMMUNITY, "3");

            RemotingCommand check = half.nextCheck(producer);

            assertTrue(System.currentTimeMillis() - sentAt >= 3000, "checked early");
            Await.clockPasses(messageOf(check).getBornTimestamp() + 3000);
            half.end(Half.COMMIT).expect(Status.ILLEGAL_OPERATION);
            half.end(Half.ROLLBACK).expect(Status.ILLEGAL_OPERATION);
            broker.call(half.answering(check, Half.COMMIT)).succeeded();
            assertEquals(List.of("immune"), Half.committedTo(topic));
        }
    }

    @Test
    void aLongImmunityHoldsUpNoOtherCheckAndLeavesTheDecisionToTheProducer() throws Exception {
        try (var producer = Half.producer(broker, group)) {
            Half immune = Half.send(topic, group, "immune", IMMUNITY, "600");
            Half.send(topic, group, "ordinary");

            assertEquals("ordinary", body(messageOf(producer.nextRequest())));
            immune.end(Half.COMMIT).succeeded();

            assertEquals(List.of("immune"), Half.committedTo(topic));
        }
    }

    @Test
    void anEndedTransactionIsNotChecked() throws Exception {
        Half.send(topic, group, "committed").end(Half.COMMIT).succeeded();
        Half.send(topic, group, "rolled back").end(Half.ROLLBACK).succeeded();
        try (var producer = Half.producer(broker, group)) {
            Half open = Half.send(topic, group, "open");

            // The oldest is checked first.
            RemotingCommand check =
                    Difference.FIRST_DECISION_IS_FINAL.applies() ? producer.nextRequest() : open.nextCheck(producer);

            assertEquals("open", body(messageOf(check)));
        }
    }

    @ParameterizedTest
    @CsvSource({"8, 8, 1, 2", "12, 8, 0, 1", "8, 12, 1, 1"})
    void aSecondDecisionChangesNothing(int first, int second, int copies, int copiesInJava) throws Exception {
        Half half = Half.send(topic, group, "half");

        half.end(first).succeeded();
        half.end(second);

        assertCopies(copies, copiesInJava);
    }

    @ParameterizedTest
    @CsvSource({"8, 1, 2", "12, 0, 1"})
    void aCheckAnsweredAfterTheProducersDecisionChangesNothing(int decision, int copies, int copiesInJava)
            throws Exception {
        Half half = Half.send(topic, group, "half");
        RemotingCommand check = awaitCheck(half);

        half.end(decision).succeeded();
        broker.call(half.answering(check, Half.COMMIT));

        assertCopies(copies, copiesInJava);
    }

    @Test
    void aProducersCommitAfterACheckWasAnsweredWithRollbackChangesNothing() throws Exception {
        Half half = Half.send(topic, group, "half");

        broker.call(half.answering(awaitCheck(half), Half.ROLLBACK)).succeeded();
        half.end(Half.COMMIT);

        assertCopies(0, 1);
    }

    @Test
    void commitsThatRaceOnSeveralConnectionsGiveOneCopy() throws Exception {
        Half half = Half.send(topic, group, "half");
        RemotingCommand check = awaitCheck(half);
        try (var producer = broker.connect(); var checker = broker.connect()) {
            var own = new ArrayList<Integer>();
            var answers = new ArrayList<Integer>();

            for (int n = 0; n < 5; n++) {
                own.add(producer.submit(half.ending(Half.COMMIT)));
                answers.add(checker.submit(half.answering(check, Half.COMMIT)));
            }
            for (int n = 0; n < 5; n++) {
                producer.replyTo(own.get(n));
                checker.replyTo(answers.get(n));
            }
        }

        assertCopies(1, 10);
    }

    private void assertCopies(int copies, int copiesInJava) throws Exception {
        int expected = Difference.FIRST_DECISION_IS_FINAL.applies() ? copies : copiesInJava;
        assertEquals(Collections.nCopies(expected, "half"), Half.committedTo(topic));
    }

    private RemotingCommand awaitCheck(Half half) throws IOException {
        try (var producer = Half.producer(broker, group)) {
            return half.nextCheck(producer);
        }
    }

    private static MessageExt messageOf(RemotingCommand check) {
        return MessageDecoder.decode(ByteBuffer.wrap(check.getBody()));
    }

    private TransactionMQProducer producer(LocalTransactionState atOnce, LocalTransactionState whenChecked)
            throws MQClientException {
        var producer = new TransactionMQProducer(group);
        clients.adopt(producer, producer::shutdown);
        producer.setSendMsgTimeout((int) Await.PATIENCE.toMillis());
        // A broker can check only with a producer whose heartbeat it has had.
        producer.setHeartbeatBrokerInterval(200);
        producer.setTransactionListener(new TransactionListener() {
            @Override
            public LocalTransactionState executeLocalTransaction(Message message, Object argument) {
                return atOnce;
            }

            @Override
            public LocalTransactionState checkLocalTransaction(MessageExt message) {
                return whenChecked;
            }
        });
        producer.start();
        return producer;
    }
}
