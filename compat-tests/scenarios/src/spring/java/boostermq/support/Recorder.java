package boostermq.support;

import static boostermq.support.Messages.bodies;
import static boostermq.support.Messages.body;

import java.util.List;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.CopyOnWriteArrayList;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.spring.core.RocketMQListener;

/** A listener that keeps what it is handed, in order of arrival. */
public abstract class Recorder implements RocketMQListener<MessageExt>, QuickHeartbeats {
    private final List<MessageExt> messages = new CopyOnWriteArrayList<>();
    private final Map<String, Long> arrivals = new ConcurrentHashMap<>();

    @Override
    public void onMessage(MessageExt message) {
        arrivals.putIfAbsent(body(message), System.currentTimeMillis());
        messages.add(message);
    }

    /** Waits for at least that many messages, and returns all that came. */
    public List<MessageExt> await(int count) throws Exception {
        return Await.value(count + " messages", () -> List.copyOf(messages), arrived -> arrived.size() >= count);
    }

    /** Waits for a message, and returns when it first came. */
    public long awaitArrival(String body) throws Exception {
        Await.until(body + " to arrive", () -> arrivals.containsKey(body));
        return arrivals.get(body);
    }

    public MessageExt awaitBody(String body) throws Exception {
        Await.until(body + " to arrive", () -> bodies(messages).contains(body));
        return messages.get(bodies(messages).indexOf(body));
    }
}
