package boostermq.support;

import java.util.List;
import java.util.concurrent.CopyOnWriteArrayList;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.ConsumeOrderlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.client.consumer.listener.MessageListenerOrderly;
import org.apache.rocketmq.client.exception.MQClientException;
import org.apache.rocketmq.common.message.MessageExt;

/** What a push consumer was handed, in order of arrival. */
public final class Inbox {
    private final List<MessageExt> messages = new CopyOnWriteArrayList<>();

    private Inbox() {}

    /** Starts the consumer, which accepts every message. */
    public static Inbox of(DefaultMQPushConsumer consumer) throws MQClientException {
        return answering(ConsumeConcurrentlyStatus.CONSUME_SUCCESS, consumer);
    }

    /** Starts the consumer, which gives every message this answer. */
    public static Inbox answering(ConsumeConcurrentlyStatus answer, DefaultMQPushConsumer consumer)
            throws MQClientException {
        var inbox = new Inbox();
        consumer.registerMessageListener((MessageListenerConcurrently) (messages, context) -> {
            inbox.messages.addAll(messages);
            return answer;
        });
        consumer.start();
        return inbox;
    }

    /** Starts the consumer in orderly mode, where it gives every message this answer. */
    public static Inbox orderly(ConsumeOrderlyStatus answer, DefaultMQPushConsumer consumer)
            throws MQClientException {
        var inbox = new Inbox();
        consumer.registerMessageListener((MessageListenerOrderly) (messages, context) -> {
            inbox.messages.addAll(messages);
            return answer;
        });
        consumer.start();
        return inbox;
    }

    public List<MessageExt> messages() {
        return List.copyOf(messages);
    }

    /** Waits for at least that many messages, and returns all that came. */
    public List<MessageExt> await(int count) throws Exception {
        return Await.value(count + " messages", this::messages, arrived -> arrived.size() >= count);
    }
}
