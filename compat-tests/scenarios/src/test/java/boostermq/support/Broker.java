package boostermq.support;

import java.io.IOException;
import java.util.ArrayList;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.function.Consumer;
import java.util.function.Function;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.common.TopicConfig;
import org.apache.rocketmq.tools.admin.DefaultMQAdminExt;

/** A running broker, whose group is alone in its cluster, with a stock producer and admin client pointed at it. */
public final class Broker implements AutoCloseable {
    private static final List<String> DEFAULT_SETTINGS = List.of(
            // Brokers share a nameserver, and each that creates topics would draw the others' first sends.
            "autoCreateTopicEnable=false",
            // Java sheds requests when the machine is busy, as it is while other servers start.
            "brokerFastFailureEnable=false",
            "osPageCacheBusyTimeOutMills=60000",
            "syncFlushTimeout=60000");

    private final String name;
    private final Server server;
    private final Clients clients;
    private final DefaultMQProducer producer;
    private final DefaultMQAdminExt admin;

    private Broker(String name, Server server, String nameservers) throws Exception {
        this.name = name;
        this.server = server;
        clients = new Clients(nameservers.split(";")[0]);
        producer = clients.producer();
        admin = clients.admin();
    }

    /** Starts a broker with these {@code broker.conf} lines, and waits until its first nameserver knows it. */
    public static Broker start(String nameservers, String... settings) throws Exception {
        return start(Server::broker, nameservers, Names.unique("broker"), settings);
    }

    /** The same for {@code ours} or the Java release of that version, whatever the run's broker is. */
    public static Broker startAs(String program, String nameservers, String... settings) throws Exception {
        return startInGroup(Names.unique("broker"), program, nameservers, settings);
    }

    /** The same under a name that other brokers may share. */
    public static Broker startInGroup(String name, String program, String nameservers, String... settings)
            throws Exception {
        return start(lines -> Server.brokerAs(program, lines), nameservers, name, settings);
    }

    private static Broker start(
            Function<List<String>, Server> launch, String nameservers, String name, String... settings)
            throws Exception {
        var lines = new ArrayList<>(DEFAULT_SETTINGS);
        lines.add("namesrvAddr=" + nameservers);
        lines.add("brokerName=" + name);
        lines.add("brokerClusterName=" + clusterOf(name));
        lines.addAll(List.of(settings));
        var lastOfEachKey = new LinkedHashMap<String, String>();
        lines.forEach(line -> lastOfEachKey.put(line.split("=")[0], line));

        var broker = new Broker(name, launch.apply(List.copyOf(lastOfEachKey.values())), nameservers);
        Await.until(name + " to register", broker::isRegistered);
        return broker;
    }

    private static String clusterOf(String name) {
        return "cluster-of-" + name;
    }

    public String name() {
        return name;
    }

    public String cluster() {
        return clusterOf(name);
    }

    public Server server() {
        return server;
    }

    public String address() {
        return server.address();
    }

    public DefaultMQProducer producer() {
        return producer;
    }

    public DefaultMQAdminExt admin() {
        return admin;
    }

    public boolean isRegistered() throws Exception {
        var group = admin.examineBrokerClusterInfo().getBrokerAddrTable().get(name);
        return group != null && group.getBrokerAddrs().containsValue(address());
    }

    public Connection connect() throws IOException {
        return new Connection(address());
    }

    /** Makes one request on a connection of its own. */
    public Reply call(Request request) throws IOException {
        return Connection.callOnce(address(), request);
    }

    /** Creates a topic with a new name, and waits until it has a route. */
    public Topic newTopic(int queues) throws Exception {
        return newTopic(queues, config -> {});
    }

    public Topic newTopic(int queues, String topicName) throws Exception {
        return create(new Topic(this, topicName), queues, config -> {});
    }

    public Topic newTopic(int queues, Consumer<TopicConfig> adjust) throws Exception {
        return create(new Topic(this, Names.unique("topic")), queues, adjust);
    }

    private Topic create(Topic topic, int queues, Consumer<TopicConfig> adjust) throws Exception {
        var config = new TopicConfig(topic.name(), queues, queues, Topic.READ | Topic.WRITE);
        adjust.accept(config);
        admin.createAndUpdateTopicConfig(address(), config);
        topic.awaitRoute();
        return topic;
    }

    /** Creates a consumer group with a new name and default settings. */
    public String newGroup() throws Exception {
        String group = Names.unique("group");
        admin.createAndUpdateSubscriptionGroupConfig(address(), VersionedApi.groupConfig(group));
        return group;
    }

    @Override
    public void close() {
        clients.close();
        server.close();
    }
}
