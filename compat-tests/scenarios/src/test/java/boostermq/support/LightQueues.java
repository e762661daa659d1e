package boostermq.support;

import java.util.List;
import java.util.stream.Collectors;
import org.apache.rocketmq.common.message.Message;

/** Light queues: names that exist once a message of an ordinary topic lists them. */
public final class LightQueues {
    private LightQueues() {}

    public static Topic unique(Broker broker) {
        return new Topic(broker, Names.unique("%LMQ%light"));
    }

    public static Message message(Topic parent, List<Topic> queues, String body) {
        String names = queues.stream().map(Topic::name).collect(Collectors.joining(","));
        return parent.messageWith("INNER_MULTI_DISPATCH", names, body);
    }
}
