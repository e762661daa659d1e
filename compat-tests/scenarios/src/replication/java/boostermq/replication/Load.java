package boostermq.replication;

import static boostermq.support.Messages.bodies;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertTrue;

import boostermq.support.Await;
import boostermq.support.Clients;
import boostermq.support.Inbox;
import boostermq.support.Stopwatch;
import boostermq.support.Topic;
import java.util.ArrayList;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.TreeSet;
import java.util.concurrent.ConcurrentSkipListMap;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.FutureTask;
import org.apache.rocketmq.client.exception.MQBrokerException;
import org.apache.rocketmq.client.exception.MQClientException;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.client.producer.SendStatus;
import org.apache.rocketmq.remoting.exception.RemotingException;

/** A stock producer that sends numbered messages, one at a time, through whatever happens to the servers. */
final class Load implements AutoCloseable {
    /** A stretch in which no send was acknowledged, and what the producer was told instead. */
    record Outage(long millis, Set<String> errors) {}

    private static final int PAUSE_MILLIS = 10;
    private static final int NOTICEABLE_MILLIS = 2000;

    private final Topic topic;
    private final boolean delaysSome;
    private final Clients clients;
    private final DefaultMQProducer producer;
    private final Map<Integer, SendResult> acknowledged = new ConcurrentSkipListMap<>();
    private final List<Outage> outages = new CopyOnWriteArrayList<>();
    private final FutureTask<Void> sender = new FutureTask<>(this::sendUntilClosed);
    private final Object sending = new Object();
    private final Set<String> errors = new TreeSet<>();
    private Stopwatch sinceLastSuccess = Stopwatch.start();
    private int tried;
    private volatile boolean isPaused;
    private volatile boolean isClosed;

    Load(Topic topic, String nameservers) throws Exception {
        this(topic, nameservers, false);
    }

    /**
     * The producer has the stock time-out and retries, but reads routes every second instead of every 30.
     *
     * @param delaysSome whether every tenth message has a delay level
     */
    Load(Topic topic, String nameservers, boolean delaysSome) throws Exception {
        this.topic = topic;
        this.delaysSome = delaysSome;
        clients = new Clients(nameservers);
        var stock = new DefaultMQProducer();
        producer = clients.producer(producer -> {
            producer.setSendMsgTimeout(stock.getSendMsgTimeout());
            producer.setRetryTimesWhenSendFailed(stock.getRetryTimesWhenSendFailed());
            producer.setPollNameServerInterval(1000);
        });
        new Thread(sender).start();
        awaitProgress();
    }

    void awaitProgress() throws Exception {
        int wanted = acknowledged.size() + 50;
        Await.until("sends to be acknowledged", () -> acknowledged.size() >= wanted);
    }

    /** Waits for the send in flight. */
    private void pause() throws Exception {
        isPaused = true;
        synchronized (sending) {
            assertFalse(sender.isDone(), () -> "the sender has died: " + sender);
        }
    }

    void resume() {
        isPaused = false;
    }

    /** Those that have ended since the last call. */
    List<Outage> takeOutages() {
        var ended = new ArrayList<Outage>();
        while (!outages.isEmpty()) {
            ended.add(outages.remove(0));
        }
        return ended;
    }

    /** Pauses, and finds each acknowledged message in queue 0, at the offset that its sender was told. */
    void assertStoredIn(Topic copy) throws Exception {
        pause();
        copy.awaitEnd(0, acknowledged.values().stream().mapToLong(SendResult::getQueueOffset).max().orElseThrow() + 1);
        List<String> stored = bodies(copy.read(0));
        acknowledged.forEach((number, sent) ->
                assertEquals(number.toString(), stored.get((int) sent.getQueueOffset())));
    }

    /** Pauses, and waits until a consumer has every acknowledged message. It must have none that was not sent. */
    void assertConsumedInto(Inbox inbox) throws Exception {
        pause();
        var consumed = new HashSet<Integer>();
        Await.equal(List.of(), () -> {
            bodies(inbox.messages()).forEach(body -> consumed.add(Integer.valueOf(body)));
            return acknowledged.keySet().stream().filter(number -> !consumed.contains(number)).limit(20).toList();
        });
        assertTrue(consumed.stream().allMatch(number -> number < tried), "a message was never sent");
    }

    private Void sendUntilClosed() throws InterruptedException {
        while (!isClosed) {
            synchronized (sending) {
                if (!isPaused) {
                    send(tried++);
                }
            }
            Thread.sleep(PAUSE_MILLIS);
        }
        return null;
    }

    private void send(int number) throws InterruptedException {
        String body = String.valueOf(number);
        boolean isDelayed = delaysSome && number % 10 == 0;
        try {
            SendResult sent =
                    producer.send(isDelayed ? topic.delayed(PendingWork.HORIZON_LEVEL, body) : topic.message(body));
            if (sent.getSendStatus() == SendStatus.SEND_OK) {
                acknowledge(number, sent);
            } else {
                errors.add(sent.getSendStatus().toString());
            }
        } catch (MQClientException | MQBrokerException | RemotingException failure) {
            errors.add(describe(failure));
        }
    }

    private void acknowledge(int number, SendResult sent) {
        if (!errors.isEmpty() || sinceLastSuccess.millis() > NOTICEABLE_MILLIS) {
            outages.add(new Outage(sinceLastSuccess.millis(), new TreeSet<>(errors)));
            errors.clear();
        }
        sinceLastSuccess = Stopwatch.start();
        acknowledged.put(number, sent);
    }

    /** After its last retry the producer wraps the failure. */
    private static String describe(Throwable failure) {
        if (failure instanceof MQBrokerException refusal) {
            return "code " + refusal.getResponseCode();
        }
        if (failure instanceof MQClientException wrapper) {
            Throwable cause = wrapper.getCause();
            return cause != null ? describe(cause) : "client code " + wrapper.getResponseCode();
        }
        return failure.getClass().getSimpleName();
    }

    @Override
    public void close() {
        isClosed = true;
        clients.close();
    }
}
