package boostermq.replication;

import static org.junit.jupiter.api.Assertions.assertAll;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertTrue;

import boostermq.support.Broker;
import boostermq.support.Clients;
import boostermq.support.Inbox;
import boostermq.support.Request;
import boostermq.support.Requests;
import boostermq.support.Server;
import boostermq.support.Status;
import boostermq.support.Topic;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import org.apache.rocketmq.remoting.protocol.body.HARuntimeInfo;

/** A synchronous master gains a slave and is killed, and an operator makes the slave master. */
abstract class MasterAndSlave extends Story {
    private final String masterProgram;
    private final String slaveProgram;
    private final boolean isJava5OrOurs;
    private Group group;
    private Broker master;
    private Broker slave;
    private Topic history;
    private Topic messages;
    private Topic busy;
    private Tables tables;
    private PendingWork work;
    private Load load;
    private Inbox inbox;

    MasterAndSlave(String masterProgram, String slaveProgram) {
        this.masterProgram = masterProgram;
        this.slaveProgram = slaveProgram;
        isJava5OrOurs = !List.of(masterProgram, slaveProgram).contains(Programs.JAVA_497);
    }

    @Override
    void plan() {
        change("a slave joins a master whose log has rolled", this::join);
        change("it copies topics, groups and request modes", () -> tables.awaitCopied(slave));
        check("it has the newest of the earlier messages", this::checkHistory);
        check("messages of any size have equal offsets and ids across log files", () -> {
            Copies.rollTheLog(messages, true);
            Copies.assertSameMessages(messages, slave);
        });
        check("a send is answered only once the slave has it", this::checkWaiting);
        check("the slave refuses sends", () -> {
            int refusal = slaveProgram.equals(Programs.JAVA_497) ? Status.SERVICE_NOT_AVAILABLE : Status.SYSTEM_BUSY;
            slave.call(Requests.send(messages, 0, "refused")).expect(refusal);
        });
        if (isJava5OrOurs) {
            check("both report the state of their connection", this::checkStatus);
        }
        change("it copies changes, deletions, offsets and the progress of delays and timers", () -> {
            tables.change();
            work = new PendingWork(master, isJava5OrOurs);
            tables.awaitCopied(slave);
            work.awaitCopied(slave);
        });
        change("the master is killed under load", this::killTheMaster);
        check("the slave serves all that was acknowledged", () -> load.assertStoredIn(busy.on(slave)));
        check("a push consumer carries on from the slave", () -> load.assertConsumedInto(inbox));
        change("restarted as master, the slave appends where the master left off", this::promote);
        check("it carries on with the master's pending work", () -> assertAll(work.checksAt(slave)));
    }

    private void join() throws Exception {
        group = own(new Group(List.of(own(Server.nameserver())), "inSyncReplicas=2"));
        master = group.add(masterProgram, "brokerRole=SYNC_MASTER");
        history = master.newTopic(1);
        messages = master.newTopic(1);
        busy = master.newTopic(1);
        tables = new Tables(master, isJava5OrOurs);
        Copies.rollTheLog(history, false);

        slave = group.addSlave(slaveProgram, 1);

        group.awaitListed(Map.of(0, master, 1, slave));
        history.on(slave).awaitEnd(0, history.end(0));
    }

    /** A new slave need not be given more than the master's last log file. */
    private void checkHistory() throws Exception {
        Request newest = Requests.pull("TOOLS_CONSUMER", history, 0, history.end(0) - 1);
        List<String> copied = Copies.describe(slave.call(newest).succeeded().messages());
        List<String> original = Copies.describe(master.call(newest).succeeded().messages());
        assertEquals(original, copied);
    }

    private void checkWaiting() throws Exception {
        try (var connection = master.connect()) {
            int send;
            slave.server().freeze();
            try {
                send = connection.submit(Requests.send(messages, 0, "awaited"));
                connection.assertSilentFor(Duration.ofSeconds(1));
            } finally {
                slave.server().thaw();
            }
            connection.replyTo(send).succeeded();
        }
    }

    private void checkStatus() throws Exception {
        HARuntimeInfo ofMaster = master.admin().getBrokerHAStatus(master.address());
        long end = ofMaster.getMasterCommitLogMaxOffset();
        assertTrue(ofMaster.isMaster() && end > 4L * Group.LOG_FILE_BYTES);
        assertEquals(1, ofMaster.getInSyncSlaveNums());
        assertEquals(
                List.of(List.of(end, 0L, true)),
                ofMaster.getHaConnectionInfo().stream()
                        .map(link -> List.of(link.getSlaveAckOffset(), link.getDiff(), link.isInSync()))
                        .toList());

        HARuntimeInfo ofSlave = master.admin().getBrokerHAStatus(slave.address());
        assertFalse(ofSlave.isMaster());
        assertEquals(end, ofSlave.getHaClientRuntimeInfo().getMaxOffset());
        assertEquals(master.server().nextPortAddress(), ofSlave.getHaClientRuntimeInfo().getMasterAddr());
    }

    private void killTheMaster() throws Exception {
        load = own(new Load(busy, group.nameservers()));
        var consumer = own(new Clients(group.nameservers())).pushConsumer(master.newGroup(), busy, "*");
        inbox = Inbox.of(consumer);
        inbox.await(1);
        // Leaves it a backlog that only the slave can give.
        consumer.suspend();
        load.awaitProgress();
        work.arm();

        master.server().kill();

        group.awaitListed(Map.of(1, slave));
        consumer.resume();
    }

    private void promote() throws Exception {
        long end = history.on(slave).end(0);
        slave.server().stop();
        Group.rewrite(slave, "brokerRole=ASYNC_MASTER", "brokerId=0");
        slave.server().resume();
        group.awaitListed(Map.of(0, slave));

        Topic topic = group.atMaster(history, slave);
        assertEquals(end, topic.send(0, topic.message("next")).getQueueOffset());
    }
}
