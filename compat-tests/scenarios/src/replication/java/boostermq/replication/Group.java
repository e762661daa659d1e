package boostermq.replication;

import static java.util.stream.Collectors.toMap;

import boostermq.support.Await;
import boostermq.support.Broker;
import boostermq.support.Code;
import boostermq.support.Connection;
import boostermq.support.Names;
import boostermq.support.Request;
import boostermq.support.Server;
import boostermq.support.Topic;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.stream.Stream;
import org.apache.rocketmq.client.impl.MQClientManager;
import org.apache.rocketmq.remoting.protocol.body.ClusterInfo;
import org.apache.rocketmq.remoting.protocol.route.BrokerData;

/** The brokers that share one name. */
final class Group implements AutoCloseable {
    static final int LOG_FILE_BYTES = 1 << 20;

    /** Java's own periods would make each story minutes longer. */
    private static final List<String> COMMON_SETTINGS = List.of(
            "mappedFileSizeCommitLog=" + LOG_FILE_BYTES,
            "slaveReadEnable=true",
            "slaveTimeout=60000",
            "haSendHeartbeatInterval=500",
            "registerNameServerPeriod=10000",
            "syncBrokerMetadataPeriod=1000",
            "flushConsumerOffsetInterval=500");

    private final String name = Names.unique("broker");
    private final List<Server> nameservers;
    private final List<String> settings = new ArrayList<>(COMMON_SETTINGS);
    private final List<Broker> members = new ArrayList<>();

    Group(List<Server> nameservers, String... settings) {
        this.nameservers = nameservers;
        this.settings.addAll(PendingWork.SETTINGS);
        this.settings.addAll(List.of(settings));
    }

    String name() {
        return name;
    }

    String nameservers() {
        return Server.addresses(nameservers);
    }

    /** Starts a broker with the group's settings and its own, and waits until it has registered. */
    Broker add(String program, String... own) throws Exception {
        String[] lines = Stream.concat(settings.stream(), Stream.of(own)).toArray(String[]::new);
        Broker member = Broker.startInGroup(name, program, nameservers(), lines);
        members.add(member);
        return member;
    }

    Broker addSlave(String program, int id, String... own) throws Exception {
        var role = Stream.of("brokerRole=SLAVE", "brokerId=" + id);
        return add(program, Stream.concat(role, Stream.of(own)).toArray(String[]::new));
    }

    /** Waits until every nameserver lists exactly these brokers, under these ids. */
    void awaitListed(Map<Integer, Broker> wanted) throws Exception {
        var addresses = wanted.entrySet().stream()
                .collect(toMap(entry -> (long) entry.getKey(), entry -> entry.getValue().address()));
        for (Server nameserver : nameservers) {
            Await.equal(addresses, () -> listedBy(nameserver));
        }
    }

    /** The topic on a broker that has become master, whose producer has read the new route. */
    Topic atMaster(Topic topic, Broker master) throws Exception {
        var client = MQClientManager.getInstance().getOrCreateMQClientInstance(master.producer());
        Await.equal(master.address(), () -> {
            client.updateTopicRouteInfoFromNameServer(topic.name());
            return client.findBrokerAddressInPublish(name);
        });
        return topic.on(master);
    }

    /** Changes lines of a broker's settings file, for its next start. */
    static void rewrite(Broker member, String... lines) throws IOException {
        Path file = member.server().settingsFile();
        var kept = new ArrayList<>(Files.readAllLines(file));
        for (String line : lines) {
            kept.removeIf(old -> old.startsWith(line.split("=")[0] + "="));
            kept.add(line);
        }
        Files.write(file, kept);
    }

    private Map<Long, String> listedBy(Server nameserver) throws IOException {
        var reply = Connection.callOnce(nameserver.address(), new Request(Code.GET_BROKER_CLUSTER_INFO)).succeeded();
        ClusterInfo cluster = ClusterInfo.decode(reply.command().getBody(), ClusterInfo.class);
        BrokerData group = cluster.getBrokerAddrTable().get(name);
        return group == null ? Map.of() : group.getBrokerAddrs();
    }

    @Override
    public void close() {
        members.forEach(Broker::close);
    }
}
