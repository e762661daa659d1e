package boostermq.support;

import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.spring.core.RocketMQPushConsumerLifecycleListener;

/**
 * A starting client drops the heartbeat that announces a subscription if another is under way. Its
 * pulls are then refused until the next one, by default 30 s later.
 */
public interface QuickHeartbeats extends RocketMQPushConsumerLifecycleListener {
    @Override
    default void prepareStart(DefaultMQPushConsumer consumer) {
        consumer.setHeartbeatBrokerInterval(1000);
    }
}
