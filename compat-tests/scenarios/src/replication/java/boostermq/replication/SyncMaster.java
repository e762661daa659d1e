package boostermq.replication;

import static boostermq.replication.Programs.OUR_BROKER;
import static boostermq.support.Messages.bodies;
import static org.junit.jupiter.api.Assertions.assertEquals;

import boostermq.support.Await;
import boostermq.support.Broker;
import boostermq.support.Difference;
import boostermq.support.Reply;
import boostermq.support.Request;
import boostermq.support.Requests;
import boostermq.support.Server;
import boostermq.support.Status;
import boostermq.support.Topic;
import java.io.IOException;
import java.util.List;
import java.util.Map;

/** What senders and readers are told, as the master's settings change and its slaves come and go. */
abstract class SyncMaster extends Story {
    private Group group;
    private Broker master;
    private Broker slave;
    private Broker unreadable;
    private Topic topic;

    @Override
    void plan() {
        change("a lone synchronous master starts", () -> {
            group = own(new Group(List.of(own(Server.nameserver())), "slaveTimeout=2000"));
            // So that every pull counts as one from the disk.
            master = group.add(OUR_BROKER, "brokerRole=SYNC_MASTER", "accessMessageInMemoryMaxRatio=0");
            topic = master.newTopic(1);
        });
        check("by default it misses a slave, and keeps the message", () -> {
            boolean waits = Difference.MASTER_WAITS_FOR_SLAVES_BY_DEFAULT.applies();
            assertKept(send().expect(waits ? Status.SLAVE_NOT_AVAILABLE : Status.SUCCESS));
        });
        change("with inSyncReplicas=1 it needs none", () -> {
            restartWith("inSyncReplicas=1");
            send().succeeded();
        });
        change("with inSyncReplicas=2 it misses one, and keeps the message", () -> {
            restartWith("inSyncReplicas=2");
            boolean isPrompt = Difference.MISSING_SLAVE_IS_REPORTED_AT_ONCE.applies();
            assertKept(send().expect(isPrompt ? Status.SLAVE_NOT_AVAILABLE : Status.FLUSH_SLAVE_TIMEOUT));
        });
        check("a message with WAIT=false needs none", () ->
                master.call(Requests.send(topic, 0, "hasty", Map.of("WAIT", "false"))).succeeded());
        change("sends succeed once a slave has joined", () -> {
            slave = group.addSlave(OUR_BROKER, 1);
            Await.equal(Status.SUCCESS, () -> send().code());
        });
        check("a frozen slave makes a send time out, and the message is kept", () -> assertKept(sendWithout(slave)));
        check("a reader that is far behind is sent to the slave", () ->
                assertEquals(1, master.call(pullOne()).succeeded().number("suggestWhichBrokerId")));
        change("with inSyncReplicas=3 it needs each of two slaves", () -> {
            restartWith("inSyncReplicas=3");
            unreadable = group.addSlave(OUR_BROKER, 2, "slaveReadEnable=false");
            Await.equal(Status.SUCCESS, () -> send().code());
            sendWithout(slave);
            sendWithout(unreadable);
        });
        check("a slave is read only with slaveReadEnable", () -> {
            Copies.awaitInTables(Status.SUCCESS, () -> slave.call(pullOne()).code());
            unreadable.call(pullOne()).expect(Status.SYSTEM_BUSY);
        });
        check("a slave does not correct an offset beyond its end", () -> {
            Reply reply = slave.call(pullOne().with("queueOffset", 1000)).expect(Status.PULL_RETRY_IMMEDIATELY);
            assertEquals(1000, reply.number("nextBeginOffset"));
        });
        change("an asynchronous master waits for no slave, and the slave catches up", () -> {
            restartWith("brokerRole=ASYNC_MASTER", "slaveReadEnable=false");
            slave.server().kill();
            assertKept(send().succeeded());
            slave.server().resume();
            Copies.assertSameMessages(topic, slave);
        });
        check("without slaveReadEnable every reader stays with the master", () ->
                assertEquals(0, master.call(pullOne()).succeeded().number("suggestWhichBrokerId")));
    }

    private void restartWith(String... settings) throws IOException {
        master.server().stop();
        Group.rewrite(master, settings);
        master.server().resume();
    }

    private Reply send() throws IOException {
        return master.call(Requests.send(topic, 0, "sent"));
    }

    private Reply sendWithout(Broker frozen) throws IOException {
        frozen.server().freeze();
        try {
            return send().expect(Status.FLUSH_SLAVE_TIMEOUT);
        } finally {
            frozen.server().thaw();
        }
    }

    private void assertKept(Reply sent) throws Exception {
        int offset = (int) sent.number("queueOffset");
        assertEquals("sent", bodies(topic.awaitExactly(0, offset + 1)).get(offset));
    }

    private Request pullOne() {
        return Requests.pull("TOOLS_CONSUMER", topic, 0, 0).with("maxMsgNums", 1);
    }
}
