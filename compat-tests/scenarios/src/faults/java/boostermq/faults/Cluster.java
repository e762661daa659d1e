package boostermq.faults;

import boostermq.support.Await;
import boostermq.support.Code;
import boostermq.support.Connection;
import boostermq.support.Reply;
import boostermq.support.Request;
import boostermq.support.Requests;
import boostermq.support.Server;
import boostermq.support.Status;
import boostermq.support.Topic;
import java.io.IOException;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Optional;
import java.util.stream.Stream;
import org.apache.rocketmq.remoting.protocol.RequestCode;
import org.apache.rocketmq.remoting.protocol.body.BrokerReplicasInfo;
import org.apache.rocketmq.remoting.protocol.route.TopicRouteData;

/** Three controllers, two nameservers, and one group of brokers in controller mode that holds one topic. */
record Cluster(List<Server> controllers, List<Server> nameservers, List<Server> brokers) implements AutoCloseable {
    static final String GROUP = "broker-a";
    /** It only names the topic in requests, so it needs no broker. */
    static final Topic TOPIC = new Topic(null, "Orders");
    static final int QUEUES = 4;

    private static final Duration ANSWER_TIME = Duration.ofSeconds(1);

    /** {@code ours} or {@code java} for each kind of server. */
    record Programs(String controller, String nameserver, String broker) {
        static Programs ofRun() {
            return new Programs(
                    System.getProperty("compat.controller"),
                    System.getProperty("compat.namesrv"),
                    System.getProperty("compat.broker"));
        }

        static Programs all(String program) {
            return new Programs(program, program, program);
        }
    }

    /** The group as the leading controller tells it. */
    record View(Server leader, Server master, int epoch, int liveInSync, int setEpoch) {}

    static Cluster start(Programs programs, int size, List<String> brokerSettings) throws Exception {
        var controllers = Server.controllersAs(programs.controller(), 3);
        var nameservers = Stream.generate(() -> Server.nameserverAs(programs.nameserver())).limit(2).toList();
        var settings = new ArrayList<>(List.of(
                "namesrvAddr=" + Server.addresses(nameservers),
                "brokerName=" + GROUP,
                "enableControllerMode=true",
                "controllerAddr=" + Server.addresses(controllers)));
        if (programs.broker().equals("java")) {
            // Ours does this by default.
            settings.add("allAckInSyncStateSet=true");
        }
        settings.addAll(brokerSettings);
        Optional.ofNullable(System.getProperty("compat.settings"))
                .ifPresent(more -> settings.addAll(List.of(more.split(","))));
        var brokers = Stream.generate(() -> Server.brokerAs(programs.broker(), settings)).limit(size).toList();
        var cluster = new Cluster(controllers, nameservers, brokers);
        cluster.createTopic();
        return cluster;
    }

    private void createTopic() throws Exception {
        Await.until("the master to make the topic", () -> view().map(View::master).filter(master -> {
            Request create = Requests.createTopic(TOPIC).with("readQueueNums", QUEUES).with("writeQueueNums", QUEUES);
            return ask(master, create).isPresent();
        }).isPresent());
        for (Server broker : brokers) {
            Await.until(broker + " to know the topic", () -> ask(broker, new Request(Code.GET_ALL_TOPIC_CONFIG))
                    .filter(topics -> topics.text().contains('"' + TOPIC.name() + '"'))
                    .isPresent());
        }
    }

    /** Waits until every broker is in the sync-state set and every nameserver routes to the master. */
    View awaitWhole() throws Exception {
        record Sight(Optional<View> view, List<String> routedMasters) {}
        return Await.value(
                "a whole group that is in the routes",
                () -> new Sight(view(), nameservers.stream().map(Cluster::routedMaster).toList()),
                sight -> sight.view()
                        .filter(view -> view.master() != null && view.liveInSync() == brokers.size())
                        .filter(view -> sight.routedMasters().stream().allMatch(view.master().address()::equals))
                        .isPresent())
                .view().orElseThrow();
    }

    /** Empty while no leader answers or it does not know the group. The master may be null. */
    Optional<View> view() {
        return controllers.stream().filter(Cluster::leads).findFirst().flatMap(leader -> ask(
                        leader, new Request(RequestCode.CONTROLLER_GET_SYNC_STATE_DATA).body("[\"" + GROUP + "\"]"))
                .map(reply -> BrokerReplicasInfo.decode(reply.command().getBody(), BrokerReplicasInfo.class))
                .map(groups -> groups.getReplicasInfoTable().get(GROUP))
                .map(group -> new View(
                        leader,
                        brokerAt(group.getMasterAddress()),
                        group.getMasterEpoch(),
                        (int) group.getInSyncReplicas().stream().filter(replica -> replica.getAlive()).count(),
                        group.getSyncStateSetEpoch())));
    }

    static boolean leads(Server controller) {
        return ask(controller, new Request(RequestCode.CONTROLLER_GET_METADATA_INFO))
                .filter(reply -> Boolean.parseBoolean(reply.field("isLeader")))
                .isPresent();
    }

    private static String routedMaster(Server nameserver) {
        return ask(nameserver, Requests.route(TOPIC.name())).map(Cluster::masterIn).orElse("none");
    }

    /** The address of id 0 in a nameserver's reply, or null. */
    static String masterIn(Reply route) {
        if (route.code() != Status.SUCCESS) {
            return null;
        }
        var groups = TopicRouteData.decode(route.command().getBody(), TopicRouteData.class).getBrokerDatas();
        return groups.get(0).getBrokerAddrs().get(0L);
    }

    List<Server> servers() {
        return Stream.of(brokers, nameservers, controllers).flatMap(List::stream).toList();
    }

    static List<Server> without(Server one, List<Server> servers) {
        return servers.stream().filter(server -> !server.equals(one)).toList();
    }

    @Override
    public void close() {
        Threads.runAll(servers().stream().<Threads.Task>map(server -> server::close).toList());
    }

    private Server brokerAt(String address) {
        return brokers.stream().filter(broker -> broker.address().equals(address)).findAny().orElse(null);
    }

    /** Empty for silence and for a refusal, both of which are usual around a fault. */
    private static Optional<Reply> ask(Server server, Request request) {
        try (var connection = new Connection(server.address(), ANSWER_TIME)) {
            return Optional.of(connection.call(request)).filter(reply -> reply.code() == Status.SUCCESS);
        } catch (IOException silent) {
            return Optional.empty();
        }
    }
}
