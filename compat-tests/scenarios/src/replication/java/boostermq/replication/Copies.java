package boostermq.replication;

import static org.junit.jupiter.api.Assertions.assertEquals;

import boostermq.support.Await;
import boostermq.support.Broker;
import boostermq.support.Code;
import boostermq.support.Json;
import boostermq.support.Messages;
import boostermq.support.Request;
import boostermq.support.Topic;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.file.Files;
import java.nio.file.NoSuchFileException;
import java.nio.file.Path;
import java.time.Duration;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.Random;
import java.util.TreeMap;
import java.util.concurrent.Callable;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;

/** Compares what a slave has with what its master has. */
final class Copies {
    /** A Java 5 slave copies its master's tables once a minute. */
    private static final Duration TABLE_PATIENCE = Await.PATIENCE.plusMinutes(1);

    private Copies() {}

    /** Sends small and large messages to queue 0 until the log has rolled twice. */
    static void rollTheLog(Topic topic, boolean waitForSlaves) throws Exception {
        var random = new Random(topic.end(0));
        int[] sizes = {1, 700, 33_000, 5, Group.LOG_FILE_BYTES * 3 / 4, 4000, 90, 200_000};
        for (int sent = 0, n = 0; sent < 2 * Group.LOG_FILE_BYTES; sent += sizes[n++ % sizes.length]) {
            // Random, so that the producer's compression leaves it large.
            byte[] body = new byte[sizes[n % sizes.length]];
            random.nextBytes(body);
            topic.append(0, new Message(topic.name(), "tag", "key" + n, 0, body, waitForSlaves));
        }
    }

    /** Waits until queue 0 is as long on the slave, and compares each record. */
    static void assertSameMessages(Topic topic, Broker slave) throws Exception {
        Await.until("both queues to end alike", () -> topic.end(0) == topic.on(slave).end(0));
        assertEquals(describe(topic.read(0)), describe(topic.on(slave).read(0)));
    }

    static List<String> describe(List<MessageExt> messages) {
        return messages.stream()
                .map(message -> "%d: id %s, %d bytes, stored at %d, body %x, %s".formatted(
                        message.getQueueOffset(),
                        Messages.offsetId(message),
                        message.getStoreSize(),
                        message.getStoreTimestamp(),
                        Arrays.hashCode(message.getBody()),
                        new TreeMap<>(message.getProperties())))
                .toList();
    }

    static <T> void awaitInTables(T expected, Callable<T> probe) throws Exception {
        Await.value("the slave to copy " + expected, probe, expected::equals, TABLE_PATIENCE);
    }

    /** Waits until each consumer offset of the slave has reached what the master's is now. */
    static void awaitConsumerOffsets(Broker master, Broker slave) throws Exception {
        Map<String, Long> wanted = consumerOffsets(master);
        awaitInTables(List.of(), () -> {
            Map<String, Long> copied = consumerOffsets(slave);
            return wanted.entrySet().stream()
                    .filter(entry -> copied.getOrDefault(entry.getKey(), 0L) < entry.getValue())
                    .toList();
        });
    }

    /** Waits until the slave has saved that the level is done. Java 4.9 shows that only in its file. */
    static void awaitDelayOffset(Broker master, Broker slave, int level) throws Exception {
        String end = String.valueOf(new Topic(master, "SCHEDULE_TOPIC_XXXX").end(level - 1));
        Path file = slave.server().store().resolve("config/delayOffset.json");
        awaitInTables(end, () -> {
            try {
                return Json.parse(Files.readString(file)).get("offsetTable").textMap().get(String.valueOf(level));
            } catch (NoSuchFileException beingReplaced) {
                return null;
            }
        });
    }

    /** The time before which this broker takes every timer to have fired. */
    static long timersFiredBefore(Broker broker) throws IOException {
        byte[] checkpoint = broker.call(new Request(Code.GET_TIMER_CHECK_POINT)).succeeded().command().getBody();
        return ByteBuffer.wrap(checkpoint).getLong();
    }

    private static Map<String, Long> consumerOffsets(Broker broker) throws IOException {
        var offsets = new TreeMap<String, Long>();
        var consumers = broker.call(new Request(Code.GET_ALL_CONSUMER_OFFSET)).json().get("offsetTable");
        for (String key : consumers.textMap().keySet()) {
            consumers.get(key).textMap().forEach((queue, at) -> offsets.put(key + " " + queue, Long.valueOf(at)));
        }
        return offsets;
    }
}
