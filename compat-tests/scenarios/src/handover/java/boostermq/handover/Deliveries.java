package boostermq.handover;

import static boostermq.support.Messages.bodies;
import static boostermq.support.Messages.body;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import boostermq.support.Await;
import boostermq.support.Topic;
import java.io.IOException;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;
import java.util.TreeSet;
import org.apache.rocketmq.common.message.MessageExt;

/** What a queue must come to hold once the broker has released what waits for it, in any order. */
final class Deliveries {
    private final Topic topic;
    private final Map<String, Long> dueTimes = new TreeMap<>();
    private List<String> settled;

    Deliveries(Topic topic) {
        this.topic = topic;
    }

    Topic topic() {
        return topic;
    }

    void expect(String body, long notBefore) {
        dueTimes.put(body, notBefore);
    }

    /** Waits for all of them. */
    void check(boolean mayRepeat) throws Exception {
        Await.equal(List.of(), this::missing);

        List<MessageExt> delivered = topic.read(0);
        var seen = new HashSet<String>();
        for (MessageExt message : delivered) {
            String body = body(message);
            assertTrue(dueTimes.containsKey(body), () -> body + " was delivered");
            assertTrue(message.getStoreTimestamp() >= dueTimes.get(body), () -> body + " was early");
            assertTrue(seen.add(body) || mayRepeat, () -> body + " was repeated: " + bodies(delivered));
        }
        settled = bodies(delivered);
    }

    /** Nothing is gone since the last check, and only a kill may have brought something again. */
    void checkAgain(Hop hop) throws Exception {
        List<String> now = bodies(topic.read(0));
        assertEquals(settled, hop.killed() ? now.stream().limit(settled.size()).toList() : now);
        assertEquals(dueTimes.keySet(), new TreeSet<>(now));
        settled = now;
    }

    private List<String> missing() throws IOException {
        List<String> delivered = bodies(topic.read(0));
        return dueTimes.keySet().stream().filter(body -> !delivered.contains(body)).toList();
    }
}
