package boostermq.replication;

import static boostermq.support.Messages.bodies;
import static org.junit.jupiter.api.Assertions.assertAll;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertNotEquals;

import boostermq.support.Await;
import boostermq.support.Broker;
import boostermq.support.Difference;
import boostermq.support.Request;
import boostermq.support.Requests;
import boostermq.support.Server;
import boostermq.support.Status;
import boostermq.support.Topic;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import org.apache.rocketmq.remoting.protocol.body.EpochEntryCache;

/** Two brokers under a controller take turns as master. The controller gives the first id 1 and the second id 2. */
abstract class Failover extends Story {
    enum Place {
        ALONE,
        IN_NAMESERVER
    }

    /** Large, so that it stands out from what the broker writes by itself. */
    private static final String TAIL = "tail".repeat(10_000);

    private final Place place;
    private final String controllerProgram;
    private final String firstProgram;
    private final String secondProgram;
    private Controllers controllers;
    private Group group;
    private Broker first;
    private Broker second;
    private Topic messages;
    private Topic busy;
    private Topic parked;
    private PendingWork work;
    private Load load;

    Failover(Place place, String controllerProgram, String firstProgram, String secondProgram) {
        this.place = place;
        this.controllerProgram = controllerProgram;
        this.firstProgram = firstProgram;
        this.secondProgram = secondProgram;
    }

    @Override
    void plan() {
        change("the first broker becomes master, and the second joins its sync-state set", this::start);
        change("the slave copies the master's progress", () -> leaveWork(first, second));
        check("messages of any size have equal offsets and ids across log files", () -> {
            Copies.rollTheLog(messages, true);
            Copies.assertSameMessages(messages, second);
        });
        change("the master is killed under load, and the second takes its place", this::killTheFirst);
        check("it has all that was acknowledged", () -> load.assertStoredIn(busy.on(second)));
        check("it carries on with the master's pending work", () -> assertAll(work.checksAt(second)));
        change("the first returns as a slave, and the set grows", () -> {
            first.server().resume();
            awaitRoles(second, first);
            Copies.assertSameMessages(busy.on(second), first);
        });
        change("the set shrinks while the slave is down, sends go on, and the slave catches up", () -> {
            first.server().kill();
            awaitAlone(second);
            messages.on(second).send(0, messages.message("alone"));
            first.server().resume();
            awaitRoles(second, first);
        });
        change("an operator elects the first, and the second steps down", () -> {
            leaveWork(second, first);
            work.arm();
            controllers.elect(first);
            awaitRoles(first, second);
            assertNotEquals(Status.SUCCESS, second.call(Requests.send(messages, 0, "refused")).code());
        });
        check("the pending work moves back with the role", () -> assertAll(work.checksAt(first)));
        change("both are killed while the master is ahead, and the second returns as master", this::strandATail);
        change("the first returns, and cuts off what only it had", () -> {
            first.server().resume();
            awaitRoles(second, first);
            Copies.assertSameMessages(messages.on(second), first);
            assertEquals(epochStarts(second), epochStarts(first));
        });
        change("it takes over from the second, and delivers what replaced the tail", this::killTheSecond);
    }

    private void start() throws Exception {
        Server nameserver;
        if (place == Place.IN_NAMESERVER) {
            nameserver = own(Server.nameserverAs(controllerProgram, "enableControllerInNamesrv=true"));
            controllers = new Controllers(nameserver.nextPortAddress());
        } else {
            nameserver = own(Server.nameserver());
            controllers = new Controllers(own(Server.controllersAs(controllerProgram, 1).get(0)).address());
        }
        group = own(new Group(List.of(nameserver), controllers.brokerSettings()));
        first = add(firstProgram);
        messages = first.newTopic(1);
        busy = first.newTopic(1);
        parked = first.newTopic(1);
        second = add(secondProgram);
        awaitRoles(first, second);
    }

    private Broker add(String program) throws Exception {
        boolean waits = differs(program, Difference.MASTER_WAITS_FOR_SLAVES_BY_DEFAULT);
        return waits ? group.add(program) : group.add(program, "allAckInSyncStateSet=true");
    }

    private static boolean differs(String program, Difference difference) {
        return !Programs.isJava(program) && difference.applies();
    }

    private void awaitRoles(Broker master, Broker slave) throws Exception {
        group.awaitListed(Map.of(0, master, slave == first ? 1 : 2, slave));
        controllers.awaitInSync(master, slave);
        group.atMaster(messages, master);
    }

    private void awaitAlone(Broker master) throws Exception {
        group.awaitListed(Map.of(0, master));
        controllers.awaitInSync(master);
        group.atMaster(messages, master);
    }

    private void leaveWork(Broker master, Broker slave) throws Exception {
        work = new PendingWork(master, true);
        work.awaitCopied(slave);
    }

    private void killTheFirst() throws Exception {
        load = own(new Load(busy, group.nameservers()));
        work.arm();

        first.server().kill();

        awaitAlone(second);
        load.awaitProgress();
    }

    /** The frozen slave is killed too, or it would read the tail from its socket. */
    private void strandATail() throws Exception {
        long end = messages.append(0, messages.message("shared")).getQueueOffset() + 1;
        second.server().freeze();
        try (var connection = first.connect()) {
            long logEnd = epochsOf(first).getMaxOffset();
            connection.submit(Requests.send(messages, 0, TAIL));
            for (Request send : parking(TAIL, TAIL)) {
                connection.submit(send);
            }
            Await.until("the tail to be written", () -> epochsOf(first).getMaxOffset() > logEnd + 3L * TAIL.length());
            int hasty = connection.submit(Requests.send(messages, 0, TAIL, Map.of("WAIT", "false")));
            if (!differs(firstProgram, Difference.SYNC_STATE_SET_IS_ALWAYS_AWAITED)) {
                connection.replyTo(hasty).succeeded();
            }
            connection.assertSilentFor(Duration.ofSeconds(1));
            assertEquals(end, messages.end(0), "consumers see a message that a failover can take back");
        } finally {
            first.server().kill();
            second.server().kill();
        }

        second.server().resume();

        awaitAlone(second);
        assertEquals(end, messages.on(second).send(0, messages.message("instead")).getQueueOffset());
    }

    private void killTheSecond() throws Exception {
        for (Request send : parking("delayed instead", "timer instead")) {
            second.call(send).succeeded();
        }

        second.server().kill();

        awaitAlone(first);
        Await.equal(
                List.of("delayed instead", "timer instead"),
                () -> bodies(parked.read(0)).stream().distinct().sorted().toList());
        messages.append(0, messages.message("last"));
        List<String> stored = bodies(messages.read(0));
        assertEquals(List.of("shared", "instead", "last"), stored.subList(stored.size() - 3, stored.size()));
    }

    /** The sends of a delayed message and of a timer. */
    private List<Request> parking(String delayed, String timer) {
        long due = System.currentTimeMillis() + 1000L * PendingWork.HORIZON_SECONDS;
        return List.of(
                Requests.send(parked, 0, delayed, Map.of("DELAY", String.valueOf(PendingWork.HORIZON_LEVEL))),
                Requests.send(parked, 0, timer, Map.of("TIMER_DELIVER_MS", String.valueOf(due))));
    }

    private static EpochEntryCache epochsOf(Broker broker) throws Exception {
        return Await.answer("its epochs", () -> broker.admin().getBrokerEpochCache(broker.address()));
    }

    private static List<String> epochStarts(Broker broker) throws Exception {
        return epochsOf(broker).getEpochList().stream()
                .map(entry -> entry.getEpoch() + " from " + entry.getStartOffset())
                .toList();
    }
}
