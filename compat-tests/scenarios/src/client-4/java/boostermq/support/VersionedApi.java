package boostermq.support;

import java.util.Set;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.common.protocol.heartbeat.MessageModel;
import org.apache.rocketmq.common.subscription.SubscriptionGroupConfig;
import org.apache.rocketmq.tools.admin.DefaultMQAdminExt;

/** The parts of the client's API that moved between 4.x and 5.x, as 4.x has them. */
public final class VersionedApi {
    private VersionedApi() {}

    public static void broadcast(DefaultMQPushConsumer consumer) {
        consumer.setMessageModel(MessageModel.BROADCASTING);
    }

    public static SubscriptionGroupConfig groupConfig(String group) {
        var config = new SubscriptionGroupConfig();
        config.setGroupName(group);
        return config;
    }

    public static void deleteRoute(DefaultMQAdminExt admin, String topic) throws Exception {
        admin.deleteTopicInNameServer(Set.of(admin.getNamesrvAddr()), topic, null);
    }
}
