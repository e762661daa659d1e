package boostermq;

import static java.util.stream.Collectors.toMap;
import static java.util.stream.Collectors.toSet;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertNull;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import boostermq.support.Await;
import boostermq.support.Clients;
import boostermq.support.Code;
import boostermq.support.Connection;
import boostermq.support.Json;
import boostermq.support.Names;
import boostermq.support.PretendBroker;
import boostermq.support.Reply;
import boostermq.support.Request;
import boostermq.support.Requests;
import boostermq.support.Server;
import boostermq.support.Status;
import boostermq.support.Stopwatch;
import boostermq.support.Topic;
import java.io.IOException;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Properties;
import java.util.Set;
import java.util.concurrent.Callable;
import org.apache.rocketmq.client.exception.MQClientException;
import org.apache.rocketmq.common.TopicConfig;
import org.apache.rocketmq.tools.admin.DefaultMQAdminExt;
import org.junit.jupiter.api.AfterAll;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.api.Order;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.parallel.ResourceLock;

/** Every request of the nameserver, on one of its own where only pretend brokers register. */
@Order(2)
class NameserverScenarios {
    private static Server nameserver;
    private static Clients clients;
    private static DefaultMQAdminExt admin;

    private final String cluster = Names.unique("cluster");
    private final String topic = Names.unique("topic");
    private final List<PretendBroker> brokers = new ArrayList<>();

    @BeforeAll
    static void start() throws Exception {
        nameserver = Server.nameserver("orderMessageEnable=true", "scanNotActiveBrokerInterval=200");
        clients = new Clients(nameserver.address());
        admin = clients.admin();
    }

    @AfterAll
    static void stop() {
        clients.close();
        nameserver.close();
    }

    @AfterEach
    void disconnect() {
        brokers.forEach(PretendBroker::close);
    }

    @Test
    void aRouteListsEveryBrokerThatRegisteredTheTopic() throws Exception {
        PretendBroker first = registeredMaster();
        PretendBroker second = master();
        second.add(new TopicConfig(topic, 3, 2, Topic.READ));
        second.register();

        assertEquals(Map.of(first.name, "4 4 6", second.name, "3 2 4"), queues(topic));
        var route = admin.examineTopicRouteInfo(topic);
        assertEquals(
                Map.of(first.name, Map.of(0L, first.address), second.name, Map.of(0L, second.address)),
                route.getBrokerDatas().stream().collect(toMap(b -> b.getBrokerName(), b -> b.getBrokerAddrs())));
        assertEquals(List.of(cluster, cluster), route.getBrokerDatas().stream().map(b -> b.getCluster()).toList());
        assertNull(route.getOrderTopicConf());
    }

    @Test
    void anUnknownTopicHasNoRoute() throws Exception {
        call(Requests.route(topic)).expect(Status.TOPIC_NOT_EXIST);
    }

    @Test
    void brokerIdsInARouteAreBareForOldClientsAndQuotedFromVersion401() throws Exception {
        String address = registeredMaster().address;
        String bare = "\"brokerAddrs\":{0:\"" + address + "\"}";
        String quoted = "\"brokerAddrs\":{\"0\":\"" + address + "\"}";

        assertContains(bare, call(Requests.route(topic).version(400)));
        assertContains(quoted, call(Requests.route(topic).version(401)));
        assertContains(quoted, call(Requests.route(topic).version(400).with("acceptStandardJsonOnly", true)));
    }

    @Test
    void aCompressedRegistrationIsRead() throws Exception {
        PretendBroker broker = master();

        broker.call(broker.compressedRegistration()).succeeded();

        assertEquals(Map.of(broker.name, "4 4 6"), queues(topic));
    }

    @Test
    void aRegistrationWithAWrongChecksumIsRefused() throws Exception {
        PretendBroker broker = master();

        broker.call(broker.registration().with("bodyCrc32", 1)).expect(Status.SYSTEM_ERROR);

        assertEquals(Map.of(), queues(topic));
    }

    @Test
    void aRegistrationOfOneTopicUpdatesAKnownBrokerAndIsRefusedFromAnUnknownOne() throws Exception {
        PretendBroker known = registeredMaster();
        PretendBroker unknown = master();
        var grown = new TopicConfig(topic, 8, 8, 6);
        known.add(grown);

        known.call(known.registration(List.of(grown))).succeeded();
        unknown.call(unknown.registration(List.of(grown))).expect(Status.SYSTEM_ERROR);

        assertEquals(Map.of(known.name, "8 8 6"), queues(topic));
        assertEquals(Map.of(known.name, "1 1 7"), queues(known.name), "a topic that the update left out");
    }

    @Test
    void aSlaveLearnsItsMasterAndJoinsTheRouteWithoutChangingTheQueues() throws Exception {
        PretendBroker master = registeredMaster();
        PretendBroker slave = broker(cluster, master.name, 1);
        slave.add(new TopicConfig(topic, 9, 9, 6));

        Reply reply = slave.register();

        assertEquals(master.address, reply.field("masterAddr"));
        assertEquals(master.replicationAddress, reply.field("haServerAddr"));
        assertEquals(Map.of("0", master.address, "1", slave.address), addresses());
        assertEquals(Map.of(master.name, "4 4 6"), queues(topic));
    }

    @Test
    void theMemberGroupListsTheAddressesOfOneBrokerName() throws Exception {
        PretendBroker master = registeredMaster();
        PretendBroker slave = broker(cluster, master.name, 2);
        slave.register();
        registeredMaster();

        Json group = slave.call(slave.request(Code.GET_BROKER_MEMBER_GROUP)).json().get("brokerMemberGroup");

        assertEquals(cluster, group.get("cluster").text());
        assertEquals(master.name, group.get("brokerName").text());
        assertEquals(Map.of("0", master.address, "2", slave.address), group.get("brokerAddrs").textMap());
    }

    @Test
    void queuesLeaveTheRouteWithTheLastAddressOfTheirBroker() throws Exception {
        PretendBroker master = registeredMaster();
        PretendBroker slave = broker(cluster, master.name, 1);
        slave.register();

        master.call(master.request(Code.UNREGISTER_BROKER)).succeeded();
        Await.equal(Map.of("1", slave.address), this::addresses);
        assertEquals(Set.of(master.name), queues(topic).keySet());

        slave.call(slave.request(Code.UNREGISTER_BROKER)).succeeded();
        Await.equal(Map.of(), () -> queues(topic));
        assertFalse(admin.examineBrokerClusterInfo().getClusterAddrTable().containsKey(cluster));
    }

    @Test
    void aBrokerIsDroppedWhenItsConnectionCloses() throws Exception {
        PretendBroker staying = registeredMaster();
        PretendBroker leaving = registeredMaster();
        assertEquals(Set.of(staying.name, leaving.name), queues(topic).keySet());

        leaving.close();

        Await.equal(Set.of(staying.name), () -> queues(topic).keySet());
    }

    @Test
    void aSilentBrokerExpiresWhileThoseThatBeatOrAskForTheirDataVersionStay() throws Exception {
        int leaseMillis = 5000;
        PretendBroker beating = master();
        PretendBroker asking = master();
        PretendBroker silent = master();
        for (PretendBroker broker : List.of(beating, asking)) {
            broker.call(broker.registration().with("heartbeatTimeoutMillis", leaseMillis)).succeeded();
        }
        var sinceRegistration = Stopwatch.start();
        silent.call(silent.registration().with("heartbeatTimeoutMillis", leaseMillis + 500)).succeeded();

        Await.until("the silent broker to expire", () -> {
            beating.call(beating.request(Code.BROKER_HEARTBEAT)).succeeded();
            asking.call(asking.request(Code.QUERY_DATA_VERSION).body(asking.dataVersion())).succeeded();
            return !queues(topic).containsKey(silent.name);
        });

        assertTrue(sinceRegistration.millis() >= leaseMillis, "expired early");
        assertEquals(Set.of(beating.name, asking.name), queues(topic).keySet());
    }

    @Test
    void aBrokerLearnsWhetherItsDataVersionIsTheRegisteredOne() throws Exception {
        PretendBroker broker = master();
        Callable<Reply> ask = () -> broker.call(broker.request(Code.QUERY_DATA_VERSION).body(broker.dataVersion()));
        assertEquals("true", ask.call().field("changed"));

        broker.register();
        assertEquals("false", ask.call().field("changed"));

        Map<String, String> registered = ask.call().json().textMap();
        broker.add(new TopicConfig(topic, 5, 5, 6));
        assertEquals("true", ask.call().field("changed"));
        assertEquals(registered, ask.call().json().textMap());
        assertEquals("1700000000000", registered.get("timestamp"));
    }

    @Test
    void clusterInfoGroupsBrokersByCluster() throws Exception {
        PretendBroker first = registeredMaster();
        PretendBroker second = registeredMaster();
        PretendBroker elsewhere = broker(Names.unique("cluster"), Names.unique("broker"), 0);
        elsewhere.register();

        var info = admin.examineBrokerClusterInfo();

        assertEquals(Set.of(first.name, second.name), info.getClusterAddrTable().get(cluster));
        assertEquals(Set.of(elsewhere.name), info.getClusterAddrTable().get(elsewhere.cluster));
        assertEquals(Map.of(0L, first.address), info.getBrokerAddrTable().get(first.name).getBrokerAddrs());
    }

    @Test
    void topicsAreListedInAllAndByCluster() throws Exception {
        PretendBroker broker = registeredMaster();
        PretendBroker elsewhere = broker(Names.unique("cluster"), Names.unique("broker"), 0);
        elsewhere.register();

        assertTrue(admin.fetchAllTopicList().getTopicList().containsAll(Set.of(topic, elsewhere.name)));
        assertEquals(Set.of(topic, cluster, broker.name), admin.fetchTopicsByCLuster(cluster).getTopicList());
    }

    @Test
    void systemTopicsAreTheNamesOfClustersAndBrokers() throws Exception {
        PretendBroker broker = registeredMaster();

        assertEquals(
                Set.of(cluster, broker.name),
                listed(Code.GET_SYSTEM_TOPIC_LIST_FROM_NS, Set.of(cluster, broker.name, topic)));
    }

    @Test
    void unitTopicsAreListedByTheirFlags() throws Exception {
        PretendBroker broker = master();
        String unit = addFlagged(broker, 1);
        String unitSubscribed = addFlagged(broker, 2);
        String both = addFlagged(broker, 3);
        broker.register();
        var ours = Set.of(topic, unit, unitSubscribed, both);

        assertEquals(Set.of(unit, both), listed(Code.GET_UNIT_TOPIC_LIST, ours));
        assertEquals(Set.of(unitSubscribed, both), listed(Code.GET_HAS_UNIT_SUB_TOPIC_LIST, ours));
        assertEquals(Set.of(unitSubscribed), listed(Code.GET_HAS_UNIT_SUB_UNUNIT_TOPIC_LIST, ours));
    }

    @Test
    void writePermissionIsWipedAndGivenBackForOneBroker() throws Exception {
        PretendBroker drained = registeredMaster();
        PretendBroker other = registeredMaster();

        assertEquals(3, admin.wipeWritePermOfBroker(nameserver.address(), drained.name));
        drained.register();
        assertEquals(Map.of(drained.name, "4 4 4", other.name, "4 4 6"), queues(topic));

        assertEquals(3, admin.addWritePermOfBroker(nameserver.address(), drained.name));
        assertEquals(Map.of(drained.name, "4 4 6", other.name, "4 4 6"), queues(topic));
    }

    @Test
    void aTopicIsDeletedFromOneClusterOrFromAll() throws Exception {
        registeredMaster();
        PretendBroker elsewhere = broker(Names.unique("cluster"), Names.unique("broker"), 0);
        elsewhere.add(new TopicConfig(topic, 4, 4, 6));
        elsewhere.register();

        call(new Request(Code.DELETE_TOPIC_IN_NAMESRV).with("topic", topic).with("clusterName", cluster)).succeeded();
        assertEquals(Set.of(elsewhere.name), queues(topic).keySet());

        call(new Request(Code.DELETE_TOPIC_IN_NAMESRV).with("topic", topic)).succeeded();
        assertEquals(Map.of(), queues(topic));
    }

    @Test
    void aTopicIsRegisteredByItselfOnlyForAKnownBroker() throws Exception {
        PretendBroker broker = registeredMaster();
        String added = Names.unique("topic");
        String orphan = Names.unique("topic");

        call(topicRegistration(added, broker.name)).succeeded();
        call(topicRegistration(orphan, "unknown-broker")).succeeded();

        assertEquals(Map.of(broker.name, "2 1 6"), queues(added));
        assertEquals(Map.of(), queues(orphan));
    }

    @Test
    void keyValueSettingsArePutReadListedAndDeleted() throws Exception {
        String namespace = Names.unique("namespace");
        admin.createAndUpdateKvConfig(namespace, "colour", "red");
        admin.createAndUpdateKvConfig(namespace, "colour", "蓝");
        admin.createAndUpdateKvConfig(namespace, "size", "9");

        assertEquals("蓝", admin.getKVConfig(namespace, "colour"));
        assertEquals(Map.of("colour", "蓝", "size", "9"), admin.getKVListByNamespace(namespace).getTable());

        admin.deleteKvConfig(namespace, "colour");
        var noKey = assertThrows(MQClientException.class, () -> admin.getKVConfig(namespace, "colour"));
        var noNamespace = assertThrows(MQClientException.class, () -> admin.getKVListByNamespace("unknown"));
        assertEquals(Status.QUERY_NOT_FOUND, noKey.getResponseCode());
        assertEquals(Status.QUERY_NOT_FOUND, noNamespace.getResponseCode());
    }

    @Test
    @ResourceLock("orderMessageEnable")
    void anOrderTopicsSettingReachesItsRouteAndRegisteringBrokers() throws Exception {
        PretendBroker broker = master();
        String setting = broker.name + ":4";
        admin.createAndUpdateKvConfig("ORDER_TOPIC_CONFIG", topic, setting);

        assertEquals(setting, broker.register().json().get("table").get(topic).text());
        assertEquals(setting, admin.examineTopicRouteInfo(topic).getOrderTopicConf());
    }

    @Test
    @ResourceLock("orderMessageEnable")
    void aRunTimeSettingIsReadAndChanged() throws Exception {
        registeredMaster();
        admin.createAndUpdateKvConfig("ORDER_TOPIC_CONFIG", topic, "any:4");
        List<String> addresses = List.of(nameserver.address());
        var change = new Properties();

        for (String enabled : List.of("false", "true")) {
            change.setProperty("orderMessageEnable", enabled);
            admin.updateNameServerConfig(change, addresses);

            Properties settings = admin.getNameServerConfig(addresses).get(nameserver.address());
            assertEquals(enabled, settings.getProperty("orderMessageEnable"));
            String inRoute = admin.examineTopicRouteInfo(topic).getOrderTopicConf();
            assertEquals(enabled.equals("true") ? "any:4" : null, inRoute);
        }
    }

    @Test
    void aPathCannotBeChangedRemotely() throws Exception {
        call(new Request(Code.UPDATE_NAMESRV_CONFIG).body("kvConfigPath=moved.json")).expect(Status.NO_PERMISSION);
    }

    private PretendBroker broker(String inCluster, String name, long id) throws IOException {
        var broker = new PretendBroker(nameserver, inCluster, name, id);
        brokers.add(broker);
        return broker;
    }

    /** A master that has four queues of the topic, and has not yet registered. */
    private PretendBroker master() throws IOException {
        PretendBroker broker = broker(cluster, Names.unique("broker"), 0);
        broker.add(new TopicConfig(topic, 4, 4, Topic.READ | Topic.WRITE));
        return broker;
    }

    private PretendBroker registeredMaster() throws IOException {
        PretendBroker broker = master();
        broker.register();
        return broker;
    }

    private static String addFlagged(PretendBroker broker, int sysFlag) {
        var config = new TopicConfig(Names.unique("topic"), 1, 1, 6);
        config.setTopicSysFlag(sysFlag);
        broker.add(config);
        return config.getTopicName();
    }

    private static Request topicRegistration(String name, String broker) {
        return new Request(Code.REGISTER_TOPIC_IN_NAMESRV).with("topic", name).body("""
                {"brokerDatas":[],"queueDatas":[\
                {"brokerName":"%s","perm":6,"readQueueNums":2,"topicSysFlag":0,"writeQueueNums":1}]}"""
                .formatted(broker));
    }

    /** For each broker in the route: its read queues, write queues and permission. */
    private static Map<String, String> queues(String name) throws IOException {
        Reply route = call(Requests.route(name));
        if (route.code() == Status.TOPIC_NOT_EXIST) {
            return Map.of();
        }
        return route.json().get("queueDatas").items().stream().map(Json::textMap).collect(toMap(
                queues -> queues.get("brokerName"),
                queues -> queues.get("readQueueNums") + " " + queues.get("writeQueueNums") + " " + queues.get("perm")));
    }

    /** The addresses, by id, of the only broker in the route. */
    private Map<String, String> addresses() throws IOException {
        return call(Requests.route(topic)).json().get("brokerDatas").items().get(0).get("brokerAddrs").textMap();
    }

    /** Those of the candidates that the request lists; other scenarios add topics too. */
    private static Set<String> listed(int code, Set<String> candidates) throws IOException {
        List<String> all = call(new Request(code)).json().get("topicList").sortedTexts();
        return all.stream().filter(candidates::contains).collect(toSet());
    }

    private static Reply call(Request request) throws IOException {
        return Connection.callOnce(nameserver.address(), request);
    }

    private static void assertContains(String part, Reply reply) {
        assertTrue(reply.text().contains(part), reply.text());
    }
}
