package boostermq.handover;

import static boostermq.support.Messages.body;
import static boostermq.support.Messages.numbered;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import boostermq.support.Await;
import boostermq.support.Broker;
import boostermq.support.Code;
import boostermq.support.Request;
import boostermq.support.Requests;
import boostermq.support.Topic;
import java.io.IOException;
import java.util.List;
import java.util.stream.Collectors;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;

/** Messages that wait at delay levels: from a producer, and sent back by a consumer. */
final class DelaysAndRetries implements Cargo {
    private static final List<Integer> SECONDS =
            List.of(1, 3, Hop.SHORT_HORIZON_SECONDS, Hop.LONG_HORIZON_SECONDS, 3600);
    static final String LEVELS =
            "messageDelayLevel=" + SECONDS.stream().map(seconds -> seconds + "s").collect(Collectors.joining(" "));

    private final Broker broker;
    private Deliveries delayed;
    private Deliveries retries;
    private String group;
    private List<MessageExt> failed;

    DelaysAndRetries(Broker broker) {
        this.broker = broker;
    }

    @Override
    public void load() throws Exception {
        delayed = new Deliveries(broker.newTopic(1));
        delay(1, "delivered before");
        delayed.topic().send(0, delayed.topic().delayed(5, "distant"));

        group = broker.newGroup();
        retries = new Deliveries(Topic.retriesOf(broker, group));
        Topic source = broker.newTopic(1);
        source.fill(0, List.of("sent back before", "sent back after"));
        failed = source.read(0);
    }

    @Override
    public void arm(Hop hop) throws Exception {
        delayed.topic().awaitEnd(0, 1);
        int longest = SECONDS.indexOf(hop.horizonSeconds()) + 1;
        for (int level = 1; level <= longest; level++) {
            for (String body : numbered("level " + level, 3)) {
                delay(level, body);
            }
        }
        sendBack(failed.get(0), longest);
        if (hop.killed() && hop.to().startsWith("4.")) {
            // Java 4.9 delivers at once any delayed message whose queue entry it has to make anew.
            var schedule = new Topic(broker, "SCHEDULE_TOPIC_XXXX");
            for (int level : List.of(1, 2, longest, 5)) {
                Await.until("queue entries", () -> StoreFiles.of(broker).hasNewestEntry(schedule, level - 1));
            }
        }
    }

    @Override
    public void check(Hop hop) throws Exception {
        sendBack(failed.get(1), 1);

        delayed.check(hop.killed());
        retries.check(hop.killed());
        for (MessageExt retry : retries.topic().read(0)) {
            assertEquals(1, retry.getReconsumeTimes());
            assertEquals(failed.get(0).getTopic(), retry.getProperty("RETRY_TOPIC"));
        }
        Request tagged = Requests.pull(group, delayed.topic(), 0, 0).with("subscription", "level 3");
        List<String> found = broker.call(tagged).bodies();
        assertTrue(found.containsAll(numbered("level 3", 3)), found::toString);
    }

    @Override
    public void checkAgain(Hop hop) throws Exception {
        delayed.checkAgain(hop);
        retries.checkAgain(hop);
    }

    private void delay(int level, String body) throws Exception {
        delayed.expect(body, dueAt(level));
        Message message = delayed.topic().delayed(level, body);
        message.setTags("level " + level);
        delayed.topic().send(0, message);
    }

    private void sendBack(MessageExt message, int level) throws IOException {
        retries.expect(body(message), dueAt(level));
        broker.call(new Request(Code.CONSUMER_SEND_MSG_BACK)
                        .with("group", group)
                        .with("offset", message.getCommitLogOffset())
                        .with("delayLevel", level)
                        .with("maxReconsumeTimes", 16)
                        .with("unitMode", false))
                .succeeded();
    }

    private static long dueAt(int level) {
        return System.currentTimeMillis() + 1000L * SECONDS.get(level - 1);
    }
}
