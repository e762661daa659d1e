package boostermq.support;

import java.util.Map;
import java.util.function.Consumer;
import org.apache.rocketmq.remoting.protocol.subscription.SubscriptionGroupConfig;

/** The stock proxy in cluster mode and the broker behind it, which all gRPC scenarios share. */
public final class Proxy {
    private static Proxy shared;

    private final Broker broker;
    private final Server server;

    private Proxy() throws Exception {
        String nameserver = Shared.nameserver().address();
        broker = Broker.start(
                nameserver,
                "enablePropertyFilter=true",
                "recallMessageEnable=true",
                "transactionTimeOut=1000",
                "transactionCheckInterval=1000",
                "transactionCheckMax=60",
                "transactionOpBatchInterval=100");
        Shared.closeAtEnd(broker::close);
        server = Server.proxy(
                "namesrvAddr=" + nameserver,
                "rocketMQClusterName=" + broker.cluster(),
                // By default these four are 5 to 20 s.
                "grpcClientConsumerMinLongPollingTimeoutMillis=1000",
                "grpcClientConsumerMaxLongPollingTimeoutMillis=3000",
                "minInvisibleTimeMillsForRecv=1000",
                "transactionHeartbeatPeriodSecond=1");
        Shared.closeAtEnd(server::close);
    }

    public static synchronized Proxy shared() throws Exception {
        if (shared == null) {
            shared = new Proxy();
        }
        return shared;
    }

    public String endpoint() {
        return server.address();
    }

    /** The proxy lets a topic take only messages of its type, such as NORMAL or FIFO. */
    public Topic newTopic(String type, int queues) throws Exception {
        return broker.newTopic(queues, config -> config.setAttributes(Map.of("+message.type", type)));
    }

    public String newGroup(Consumer<SubscriptionGroupConfig> adjust) throws Exception {
        SubscriptionGroupConfig config = VersionedApi.groupConfig(Names.unique("group"));
        adjust.accept(config);
        broker.admin().createAndUpdateSubscriptionGroupConfig(broker.address(), config);
        return config.getGroupName();
    }
}
