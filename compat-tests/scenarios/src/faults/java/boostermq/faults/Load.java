package boostermq.faults;

import static java.nio.charset.StandardCharsets.UTF_8;

import boostermq.faults.History.Kind;
import boostermq.faults.History.Place;
import boostermq.faults.History.Reader;
import boostermq.support.Clients;
import boostermq.support.Server;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.atomic.AtomicLong;
import java.util.stream.IntStream;
import org.apache.rocketmq.client.ClientConfig;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.client.exception.MQBrokerException;
import org.apache.rocketmq.client.exception.MQClientException;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.LocalTransactionState;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.client.producer.SendStatus;
import org.apache.rocketmq.client.producer.TransactionListener;
import org.apache.rocketmq.client.producer.TransactionMQProducer;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.common.message.MessageQueue;
import org.apache.rocketmq.remoting.exception.RemotingException;

/** Stock producers and consumers that work without a break, and write what happens into a history. */
final class Load implements AutoCloseable {
    /** What the load needs of a broker. */
    static final List<String> SETTINGS = List.of(
            "messageDelayLevel=1s 2s 3s",
            "transactionTimeOut=1000",
            "transactionCheckInterval=1000",
            // A transaction must not be given up while a fault keeps its producer away.
            "transactionCheckMax=1000");

    /** Far shorter than the clients' defaults, so that a round need not wait for them. */
    private static final int TIMEOUT_MILLIS = 1000;
    private static final int QUICK_MILLIS = 200;
    /** One producer learns of a new master late, and goes on sending to the old one. */
    private static final int STALE_ROUTE_MILLIS = 3000;
    private static final int MAX_PADDING = 2000;

    static {
        System.setProperty("com.rocketmq.remoting.client.connect.timeout", String.valueOf(TIMEOUT_MILLIS));
    }

    private interface Sender {
        SendResult send(Message message, long number) throws Exception;
    }

    private final History history;
    private final Clients clients;
    private final AtomicLong lastNumber = new AtomicLong();
    private final Map<String, LocalTransactionState> decisions = new ConcurrentHashMap<>();
    private final List<CompletableFuture<Void>> senders = new ArrayList<>();
    private final CompletableFuture<Void> poller;
    private volatile String round = "start";
    private volatile boolean sending = true;
    private volatile boolean polling = true;

    Load(Cluster cluster, History history) throws Exception {
        this.history = history;
        clients = new Clients(Server.addresses(cluster.nameservers()));
        startGroup();
        poller = startInOrderConsumer();

        var prompt = clients.producer(producer -> hurry(producer, QUICK_MILLIS));
        var stale = clients.producer(producer -> hurry(producer, STALE_ROUTE_MILLIS));
        for (var producer : List.of(prompt, prompt, prompt, stale, stale)) {
            keepSending(Kind.PLAIN, 10, (message, number) -> producer.send(message, queue(number)));
        }
        keepSending(Kind.DELAYED, 50, (message, number) -> {
            message.setDelayTimeLevel(1 + (int) (number % 3));
            return prompt.send(message, queue(number));
        });
        keepSending(Kind.TIMER, 50, (message, number) -> {
            message.setDelayTimeMs(1000 + number * 37 % 3000);
            return prompt.send(message, queue(number));
        });
        startTransactions();
    }

    /** Goes into the ids of the messages from now on, so that a breach names its round. */
    void label(String round) {
        this.round = round;
    }

    void stopSending() {
        sending = false;
        senders.forEach(CompletableFuture::join);
    }

    @Override
    public void close() {
        stopSending();
        polling = false;
        poller.join();
        clients.close();
    }

    static void record(History history, Reader reader, MessageExt message) {
        history.saw(reader, idOf(message), new Place(message.getQueueId(), message.getQueueOffset()));
    }

    private void keepSending(Kind kind, int pauseMillis, Sender sender) {
        senders.add(Threads.start(() -> {
            while (sending) {
                long number = lastNumber.incrementAndGet();
                String id = round + "/" + kind + "/" + number;
                history.sending(id, kind);
                try {
                    SendResult result = sender.send(Cluster.TOPIC.message(bodyOf(id)), number);
                    if (result.getSendStatus() == SendStatus.SEND_OK) {
                        history.acknowledged(
                                id, new Place(result.getMessageQueue().getQueueId(), result.getQueueOffset()));
                    }
                } catch (MQClientException | MQBrokerException | RemotingException failure) {
                    // The message may be stored or not, and the checker allows both.
                }
                Thread.sleep(pauseMillis);
            }
        }));
    }

    private void startTransactions() throws MQClientException {
        var producer = new TransactionMQProducer("transactions");
        clients.adopt(producer, producer::shutdown);
        hurry(producer, QUICK_MILLIS);
        producer.setTransactionListener(new TransactionListener() {
            @Override
            public LocalTransactionState executeLocalTransaction(Message message, Object decision) {
                String id = idOf(message);
                decisions.put(id, (LocalTransactionState) decision);
                // One in three is left for the broker to ask about.
                return id.hashCode() % 3 == 0 ? LocalTransactionState.UNKNOW : decisions.get(id);
            }

            @Override
            public LocalTransactionState checkLocalTransaction(MessageExt message) {
                return decisions.getOrDefault(idOf(message), LocalTransactionState.UNKNOW);
            }
        });
        producer.start();
        keepSending(Kind.TO_COMMIT, 50, transact(producer, LocalTransactionState.COMMIT_MESSAGE));
        keepSending(Kind.TO_ROLL_BACK, 100, transact(producer, LocalTransactionState.ROLLBACK_MESSAGE));
    }

    private Sender transact(TransactionMQProducer producer, LocalTransactionState decision) {
        return (message, number) -> {
            String id = idOf(message);
            try {
                return producer.sendMessageInTransaction(message, decision);
            } finally {
                // Without an acknowledgement the local transaction never ran.
                decisions.putIfAbsent(id, LocalTransactionState.ROLLBACK_MESSAGE);
            }
        };
    }

    private void startGroup() throws MQClientException {
        Reader reader = history.newReader("the push consumers", Reader.Type.GROUP);
        for (int member = 0; member < 2; member++) {
            var consumer = clients.pushConsumer("pushed", Cluster.TOPIC, "*");
            hurryClient(consumer, QUICK_MILLIS);
            consumer.setPersistConsumerOffsetInterval(TIMEOUT_MILLIS);
            consumer.setPullTimeDelayMillsWhenException(QUICK_MILLIS);
            consumer.registerMessageListener((MessageListenerConcurrently) (messages, context) -> {
                messages.forEach(message -> record(history, reader, message));
                return ConsumeConcurrentlyStatus.CONSUME_SUCCESS;
            });
            consumer.start();
        }
    }

    private CompletableFuture<Void> startInOrderConsumer() throws MQClientException {
        Reader reader = history.newReader("the pull consumer", Reader.Type.IN_ORDER);
        var consumer = clients.litePullConsumer("pulled");
        hurryClient(consumer, QUICK_MILLIS);
        consumer.setPullTimeDelayMillsWhenException(QUICK_MILLIS);
        consumer.setPullBatchSize(32);
        consumer.start();
        consumer.assign(IntStream.range(0, Cluster.QUEUES).mapToObj(Load::queue).toList());
        return Threads.start(() -> {
            while (polling) {
                consumer.poll(QUICK_MILLIS).forEach(message -> record(history, reader, message));
            }
        });
    }

    private static void hurry(DefaultMQProducer producer, int routeMillis) {
        hurryClient(producer, routeMillis);
        producer.setSendMsgTimeout(TIMEOUT_MILLIS);
        producer.setRetryTimesWhenSendFailed(0);
    }

    private static void hurryClient(ClientConfig client, int routeMillis) {
        client.setPollNameServerInterval(routeMillis);
        client.setHeartbeatBrokerInterval(TIMEOUT_MILLIS);
        client.setMqClientApiTimeout(TIMEOUT_MILLIS);
    }

    private static MessageQueue queue(long number) {
        return new MessageQueue(Cluster.TOPIC.name(), Cluster.GROUP, (int) (number % Cluster.QUEUES));
    }

    /** Sizes differ, so that records of two histories do not line up by chance. */
    private static String bodyOf(String id) {
        return id + " " + "x".repeat(Math.floorMod(id.hashCode() * 97, MAX_PADDING));
    }

    /** A damaged body gives an id that was never sent. */
    private static String idOf(Message message) {
        String body = new String(message.getBody(), UTF_8);
        String id = body.split(" ", 2)[0];
        return body.equals(bodyOf(id)) ? id : "a damaged " + id;
    }
}
