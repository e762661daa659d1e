package boostermq.faults;

import static org.junit.jupiter.api.Assertions.assertTrue;

import boostermq.faults.Checker.Breach;
import boostermq.faults.Cluster.View;
import boostermq.faults.History.Reader;
import boostermq.support.Await;
import boostermq.support.Connection;
import boostermq.support.Reply;
import boostermq.support.Requests;
import boostermq.support.Server;
import boostermq.support.Status;
import boostermq.support.Stopwatch;
import java.io.IOException;
import java.time.LocalTime;
import java.util.ArrayList;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.stream.Stream;
import org.apache.rocketmq.common.message.MessageExt;

/** One cluster under load, which goes through rounds of faults and is then judged. */
final class Trial implements AutoCloseable {
    private static final List<String> SETTINGS = List.of(
            // The replicas are compared by pulling from each.
            "slaveReadEnable=true",
            // Many logs are then cut or copied across the end of a file.
            "mappedFileSizeCommitLog=1048576");

    private final String name;
    private final Cluster cluster;
    private final History history = new History();
    private final Load load;
    private View view;
    private int rounds;
    private int failovers;

    Trial(String name, int brokers, String... settings) throws Exception {
        this.name = name;
        var lines = Stream.of(SETTINGS, Load.SETTINGS, List.of(settings)).flatMap(List::stream).toList();
        cluster = Cluster.start(Cluster.Programs.ofRun(), brokers, lines);
        cluster.awaitWhole();
        load = new Load(cluster, history);
        awaitService();
    }

    /** Plays the rounds that the run asks for, or else these. Each has its own seed, one above the last. */
    void play(long usualSeed, int usualRounds) throws Exception {
        long first = Long.getLong("compat.seed", usualSeed);
        for (long seed = first; seed < first + Integer.getInteger("compat.rounds", usualRounds); seed++) {
            round(seed);
        }
    }

    private void round(long seed) throws Exception {
        List<Fault> faults = Fault.draw(seed);
        View before = view;
        say("seed %d: %s; the master is server %s and the leader %s",
                seed, faults, before.master().id(), before.leader().id());
        load.label("seed" + seed);
        Threads.runAll(faults.stream().<Threads.Task>map(fault -> () -> fault.happen(cluster, before)).toList());
        var healed = Stopwatch.start();
        awaitService();
        rounds++;
        failovers += view.master().equals(before.master()) ? 0 : 1;
        say("seed %d: whole and serving after %d ms, in epoch %d", seed, healed.millis(), view.epoch());
    }

    /** Every consumer gets, from every queue, a message that was sent from now on and acknowledged. */
    private void awaitService() throws Exception {
        long since = history.now();
        cluster.awaitWhole();
        Await.value("new messages", () -> history.stalledSince(since, Cluster.QUEUES), List::isEmpty);
        view = cluster.awaitWhole();
    }

    /** Gives parked messages and consumers time to finish. Whether they did is the checker's to say. */
    void drain() throws Exception {
        load.stopSending();
        Await.happens(() -> !Checker.check(history).containsKey(Breach.UNCONSUMED));
    }

    Map<Breach, List<String>> judge() throws Exception {
        load.stopSending();
        Await.value("the replicas' queues to end alike", this::distinctEnds, ends -> ends.size() == 1);
        for (Server broker : cluster.brokers()) {
            readReplica(broker);
        }
        var breaches = Checker.check(history);
        say("%d rounds, %d failovers, %s", rounds, failovers, history);
        say("%s", breaches.isEmpty() ? "no breach" : Checker.summary(breaches));
        assertTrue(failovers > 0, "no fault caused a failover, so these rounds show nothing");
        return breaches;
    }

    private Set<List<Long>> distinctEnds() throws IOException {
        var distinct = new HashSet<List<Long>>();
        for (Server broker : cluster.brokers()) {
            var ends = new ArrayList<Long>();
            for (int queue = 0; queue < Cluster.QUEUES; queue++) {
                Reply end = Connection.callOnce(broker.address(), Requests.maxOffset(Cluster.TOPIC, queue));
                ends.add(end.succeeded().number("offset"));
            }
            distinct.add(ends);
        }
        return distinct;
    }

    private void readReplica(Server broker) throws IOException {
        Reader reader = history.newReader("server " + broker.id(), Reader.Type.REPLICA);
        try (var connection = new Connection(broker.address())) {
            for (int queue = 0; queue < Cluster.QUEUES; queue++) {
                for (long offset = 0; ; ) {
                    Reply reply = connection.call(Requests.pull("TOOLS_CONSUMER", Cluster.TOPIC, queue, offset));
                    if (reply.code() == Status.PULL_NOT_FOUND) {
                        break;
                    }
                    for (MessageExt message : reply.succeeded().messages()) {
                        Load.record(history, reader, message);
                    }
                    offset = reply.number("nextBeginOffset");
                }
            }
        }
    }

    private void say(String format, Object... values) {
        System.out.printf("%tT.%<tL %s: %s%n", LocalTime.now(), name, format.formatted(values));
    }

    @Override
    public void close() {
        load.close();
        cluster.close();
    }
}
