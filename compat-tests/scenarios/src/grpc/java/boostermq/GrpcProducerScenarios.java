package boostermq;

import static boostermq.support.GrpcClients.FOR_GOOD;
import static boostermq.support.GrpcClients.bodies;
import static boostermq.support.GrpcClients.body;
import static boostermq.support.GrpcClients.message;
import static boostermq.support.GrpcClients.receive;
import static boostermq.support.Messages.numbered;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import boostermq.support.Await;
import boostermq.support.GrpcClients;
import boostermq.support.Proxy;
import boostermq.support.Topic;
import java.util.List;
import java.util.Optional;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentHashMap;
import org.apache.rocketmq.client.apis.consumer.SimpleConsumer;
import org.apache.rocketmq.client.apis.message.MessageId;
import org.apache.rocketmq.client.apis.message.MessageView;
import org.apache.rocketmq.client.apis.producer.Producer;
import org.apache.rocketmq.client.apis.producer.SendReceipt;
import org.apache.rocketmq.client.apis.producer.Transaction;
import org.apache.rocketmq.client.apis.producer.TransactionResolution;
import org.junit.jupiter.api.AutoClose;
import org.junit.jupiter.api.Test;

/** Every kind of message that the gRPC producer sends, as a simple consumer receives it. */
class GrpcProducerScenarios {
    @AutoClose
    private final GrpcClients clients = new GrpcClients();

    @Test
    void aMessageArrivesWithItsIdTagKeysAndProperties() throws Exception {
        Topic topic = Proxy.shared().newTopic("NORMAL", 4);

        SendReceipt receipt = clients.producer(topic).send(
                message(topic, "你好").setTag("red").setKeys("k1", "k2").addProperty("city", "杭州").build());

        MessageView got = receive(clients.simpleConsumer(topic), 1, FOR_GOOD).get(0);
        assertEquals("你好", body(got));
        assertEquals(receipt.getMessageId(), got.getMessageId());
        assertEquals(Optional.of("red"), got.getTag());
        assertEquals(Set.of("k1", "k2"), Set.copyOf(got.getKeys()));
        assertEquals("杭州", got.getProperties().get("city"));
        assertEquals(1, got.getDeliveryAttempt());
    }

    @Test
    void asynchronousSendsAllArrive() throws Exception {
        Topic topic = Proxy.shared().newTopic("NORMAL", 4);
        Producer producer = clients.producer(topic);
        List<String> sent = numbered("async", 40);

        sent.stream().map(text -> producer.sendAsync(message(topic, text).build())).toList()
                .forEach(CompletableFuture::join);

        List<MessageView> got = receive(clients.simpleConsumer(topic), sent.size(), FOR_GOOD);
        assertEquals(sent, bodies(got).stream().sorted().toList());
    }

    @Test
    void theProxyLearnsATopicsTypeFromTheBrokerAndRefusesOtherMessages() throws Exception {
        Topic topic = Proxy.shared().newTopic("FIFO", 1);
        Producer producer = clients.producer(topic);
        var plain = message(topic, "plain").build();

        var refusal = assertThrows(IllegalArgumentException.class, () -> producer.send(plain));

        assertTrue(refusal.getMessage().contains("[FIFO]"), refusal::getMessage);
        assertEquals(0, topic.end(0));
    }

    @Test
    void aTimerIsDeliveredNoEarlierThanItsTime() throws Exception {
        Topic topic = Proxy.shared().newTopic("DELAY", 1);
        Producer producer = clients.producer(topic);
        SimpleConsumer consumer = clients.simpleConsumer(topic);
        long due = wholeSecondIn(3);

        producer.send(message(topic, "later").setDeliveryTimestamp(due).build());

        MessageView got = receive(consumer, 1, FOR_GOOD).get(0);
        assertTrue(System.currentTimeMillis() >= due);
        assertEquals("later", body(got));
        assertEquals(Optional.of(due), got.getDeliveryTimestamp());
    }

    @Test
    void aRecalledTimerIsNeverDelivered() throws Exception {
        Topic topic = Proxy.shared().newTopic("DELAY", 1);
        Producer producer = clients.producer(topic);
        long due = wholeSecondIn(10);
        SendReceipt receipt = producer.send(message(topic, "recalled").setDeliveryTimestamp(due).build());

        MessageId recalled = producer.recallMessage(topic.name(), receipt.getRecallHandle()).getMessageId();
        producer.send(message(topic, "kept").setDeliveryTimestamp(due + 1000).build());

        assertEquals(receipt.getMessageId(), recalled);
        assertEquals(List.of("kept"), bodies(receive(clients.simpleConsumer(topic), 1, FOR_GOOD)));
    }

    @Test
    void onlyACommittedTransactionIsDelivered() throws Exception {
        Topic topic = Proxy.shared().newTopic("TRANSACTION", 1);
        Producer producer = clients.producer(topic, half -> TransactionResolution.UNKNOWN);
        Transaction undone = producer.beginTransaction();
        Transaction done = producer.beginTransaction();
        producer.send(message(topic, "rolled back").build(), undone);
        SendReceipt receipt = producer.send(message(topic, "committed").build(), done);
        assertEquals(0, topic.end(0));

        undone.rollback();
        done.commit();

        List<MessageView> got = receive(clients.simpleConsumer(topic), 1, FOR_GOOD);
        assertEquals(List.of("committed"), bodies(got));
        assertEquals(receipt.getMessageId(), got.get(0).getMessageId());
    }

    @Test
    void anOpenTransactionIsSettledByTheChecker() throws Exception {
        Topic topic = Proxy.shared().newTopic("TRANSACTION", 1);
        Set<String> checked = ConcurrentHashMap.newKeySet();
        Producer producer = clients.producer(topic, half -> {
            checked.add(body(half));
            return body(half).equals("good") ? TransactionResolution.COMMIT : TransactionResolution.ROLLBACK;
        });

        producer.send(message(topic, "bad").build(), producer.beginTransaction());
        producer.send(message(topic, "good").build(), producer.beginTransaction());

        Await.equal(Set.of("bad", "good"), () -> checked);
        // A set, because Java may ask again before it has noted the answer, and then commits twice.
        assertEquals(Set.of("good"), Set.copyOf(bodies(receive(clients.simpleConsumer(topic), 1, FOR_GOOD))));
    }

    @Test
    void higherPrioritiesAreReceivedFirst() throws Exception {
        Topic topic = Proxy.shared().newTopic("PRIORITY", 3);
        Producer producer = clients.producer(topic);
        for (int priority : List.of(0, 2, 1)) {
            producer.send(message(topic, "level " + priority).setPriority(priority).build());
            topic.awaitEnd(priority, 1);
        }

        List<MessageView> got = receive(clients.simpleConsumer(topic), 3, FOR_GOOD);

        assertEquals(List.of("level 2", "level 1", "level 0"), bodies(got));
        assertEquals(Optional.of(2), got.get(0).getPriority());
    }

    @Test
    void aRemotingProducersBatchAndCompressedMessageAreReceivedWhole() throws Exception {
        Topic topic = Proxy.shared().newTopic("NORMAL", 1);
        String large = "compressible ".repeat(5000);
        topic.broker().producer().send(List.of(topic.message("one"), topic.message("two")));
        topic.append(0, topic.message(large));

        assertEquals(List.of("one", "two", large), bodies(receive(clients.simpleConsumer(topic), 3, FOR_GOOD)));
    }

    /** Java keeps timers by the second. */
    private static long wholeSecondIn(int seconds) {
        return (System.currentTimeMillis() / 1000 + seconds) * 1000;
    }
}
