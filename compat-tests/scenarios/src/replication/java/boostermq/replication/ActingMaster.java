package boostermq.replication;

import static boostermq.replication.Programs.OUR_BROKER;
import static boostermq.support.Messages.bodies;
import static boostermq.support.Messages.numbered;
import static boostermq.support.Messages.sortedBodies;
import static org.junit.jupiter.api.Assertions.assertEquals;

import boostermq.support.Await;
import boostermq.support.Broker;
import boostermq.support.Clients;
import boostermq.support.Code;
import boostermq.support.Inbox;
import boostermq.support.Requests;
import boostermq.support.Server;
import boostermq.support.Status;
import boostermq.support.Topic;
import java.util.List;
import java.util.Map;
import org.apache.rocketmq.client.consumer.listener.ConsumeOrderlyStatus;
import org.apache.rocketmq.remoting.protocol.route.TopicRouteData;

/** A master is killed, its slave stands in, and the master returns. */
abstract class ActingMaster extends Story {
    private static final List<String> BACKLOG = numbered("message", 5);

    private final String nameserverProgram;
    private final String masterProgram;
    private final String slaveProgram;
    private Group group;
    private Broker master;
    private Broker slave;
    private Topic backlog;
    private Topic parked;
    private Topic refuge;
    private String readers;

    ActingMaster(String nameserverProgram, String masterProgram, String slaveProgram) {
        this.nameserverProgram = nameserverProgram;
        this.masterProgram = masterProgram;
        this.slaveProgram = slaveProgram;
    }

    @Override
    void plan() {
        change("a pair starts beside another group", this::start);
        change("with the master killed, the route shows the slave as a master to read from", () -> {
            parked.send(0, parked.timed(System.currentTimeMillis() + 1000L * PendingWork.HORIZON_SECONDS, "timer"));
            parked.send(0, parked.delayed(PendingWork.HORIZON_LEVEL, "delayed"));
            master.server().kill();
            awaitRoute(Map.of(0L, slave.address()), Topic.READ);
        });
        check("it refuses sends with a code that producers retry", () ->
                slave.call(Requests.send(backlog, 0, "refused")).expect(Status.SERVICE_NOT_AVAILABLE));
        check("an orderly consumer locks its queue there, and commits its offset", this::consumeInOrder);
        check("delayed and timer messages escape to the other group", () ->
                assertEquals(List.of("delayed", "timer"), sortedBodies(refuge.awaitExactly(0, 2))));
        change("the master returns to the route", () -> {
            long escaped = System.currentTimeMillis();
            Await.until("timer progress", () -> Copies.timersFiredBefore(slave) > escaped);
            master.server().resume();
            awaitRoute(Map.of(0L, master.address(), 1L, slave.address()), Topic.READ | Topic.WRITE);
        });
        check("it has the offset that was committed meanwhile", () ->
                assertEquals(BACKLOG.size(), backlog.offsetOf(readers, 0)));
        check("it delivers new delayed and timer messages, and none that escaped", this::parkAgain);
        check("with enableAutoInSyncReplicas it needs no slave once that is gone", () -> {
            slave.server().kill();
            Await.equal(Status.SUCCESS, () -> master.call(Requests.send(backlog, 0, "alone")).code());
        });
    }

    private void start() throws Exception {
        var nameservers = List.of(own(Server.nameserverAs(nameserverProgram, "supportActingMaster=true")));
        group = own(new Group(
                nameservers,
                "enableSlaveActingMaster=true",
                "enableRemoteEscape=true",
                "totalReplicas=2",
                "inSyncReplicas=2",
                "enableAutoInSyncReplicas=true",
                "slaveTimeout=10000"));
        master = group.add(masterProgram, "brokerRole=SYNC_MASTER");
        backlog = master.newTopic(1);
        parked = master.newTopic(1);
        readers = master.newGroup();
        refuge = own(new Group(nameservers)).add(OUR_BROKER).newTopic(1, parked.name());
        slave = group.addSlave(slaveProgram, 1);

        Copies.awaitInTables(Status.PULL_NOT_FOUND, () -> slave.call(Requests.pull(readers, parked, 0, 0)).code());
        backlog.fill(0, BACKLOG);
        backlog.commit(readers, 0, 1);
        Copies.assertSameMessages(backlog, slave);
    }

    private void awaitRoute(Map<Long, String> addresses, int permission) throws Exception {
        Await.equal(List.of(addresses, permission), () -> {
            TopicRouteData route = Await.answer("a route", () -> master.admin().examineTopicRouteInfo(backlog.name()));
            return List.of(route.getBrokerDatas().get(0).getBrokerAddrs(), route.getQueueDatas().get(0).getPerm());
        });
    }

    private void consumeInOrder() throws Exception {
        try (var clients = new Clients(group.nameservers())) {
            var consumer = clients.pushConsumer(readers, backlog, "*");
            consumer.setPersistConsumerOffsetInterval(200);
            Inbox inbox = Inbox.orderly(ConsumeOrderlyStatus.SUCCESS, consumer);

            // The slave may not have copied the offset of the first.
            Await.until("the backlog", () -> bodies(inbox.messages()).containsAll(BACKLOG.subList(1, BACKLOG.size())));

            var rival = Requests.queueLocks(Code.LOCK_BATCH_MQ, "rival", readers, backlog, 0);
            assertEquals(List.of(), slave.call(rival).json().get("lockOKMQSet").items());
            Await.equal((long) BACKLOG.size(), () -> backlog.on(slave).offsetOf(readers, 0));
        }
    }

    private void parkAgain() throws Exception {
        group.atMaster(parked, master);
        parked.send(0, parked.delayed(PendingWork.HORIZON_LEVEL, "later delayed"));
        parked.send(0, parked.timed(System.currentTimeMillis() + 1000, "later timer"));

        assertEquals(List.of("later delayed", "later timer"), sortedBodies(parked.awaitExactly(0, 2)));
        assertEquals(2, refuge.end(0));
    }
}
