package boostermq.replication;

import static boostermq.replication.Programs.JAVA_551;
import static boostermq.replication.Programs.OUR_NAMESERVER;

import boostermq.support.Broker;
import boostermq.support.Clients;
import boostermq.support.Inbox;
import boostermq.support.Server;
import boostermq.support.Topic;
import java.util.ArrayList;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import org.junit.jupiter.api.function.Executable;

/**
 * An all-Java cluster of two nameservers and pairs of brokers becomes ours, one server at a time, and then Java's
 * again. Stock clients send and consume throughout. Each step prints what the senders saw.
 */
abstract class Replacement extends Story {
    /** The master is the one that began as master. */
    record Pair(Group group, Broker master, Broker slave) {}

    final List<Server> nameservers = new ArrayList<>();
    final List<Pair> pairs = new ArrayList<>();
    private final Map<String, Load> loads = new LinkedHashMap<>();
    private final Map<Load, Inbox> inboxes = new LinkedHashMap<>();
    private Topic spread;

    /** Starts masters and their slaves, as Java's. */
    abstract List<Pair> startPairs() throws Exception;

    /** Waits until the nameservers list the pair, and the slave follows. */
    abstract void awaitWhole(Pair pair) throws Exception;

    /** Lists the steps between the two changes of nameservers. */
    abstract void planThereAndBack();

    @Override
    final void plan() {
        replace("a Java cluster runs under load", this::start);
        replace("our nameservers come in", () -> replaceNameservers(OUR_NAMESERVER));
        planThereAndBack();
        replace("Java's nameservers return", () -> replaceNameservers(JAVA_551));
        check("every acknowledged message was consumed", this::drain);
        check("each pair holds the same messages twice", () -> {
            for (Pair pair : pairs) {
                Copies.assertSameMessages(spread.on(pair.master()), pair.slave());
            }
        });
    }

    /** A step after which sends must succeed again. */
    final void replace(String step, Executable action) {
        change(step, () -> {
            action.execute();
            for (var load : loads.entrySet()) {
                load.getValue().awaitProgress();
                System.out.printf("%s: %s: a topic on %s: %s%n",
                        getClass().getSimpleName(), step, load.getKey(), load.getValue().takeOutages());
            }
        });
    }

    /** The action begins once all that was sent is consumed, so that no broker has anything more to write. */
    final void withoutSenders(Executable action) throws Throwable {
        drain();
        action.execute();
        loads.values().forEach(Load::resume);
    }

    final void awaitAllWhole() throws Exception {
        for (Pair pair : pairs) {
            awaitWhole(pair);
        }
    }

    static void restartAs(String program, Server server) {
        server.stop();
        server.resumeAs(program);
    }

    private void drain() throws Exception {
        for (var entry : inboxes.entrySet()) {
            entry.getKey().assertConsumedInto(entry.getValue());
        }
    }

    private void start() throws Exception {
        nameservers.addAll(List.of(own(Server.nameserverAs(JAVA_551)), own(Server.nameserverAs(JAVA_551))));
        pairs.addAll(startPairs());
        Broker first = pairs.get(0).master();
        spread = first.newTopic(1);
        for (Pair pair : pairs.subList(1, pairs.size())) {
            pair.master().newTopic(1, spread.name());
        }
        awaitAllWhole();
        startLoad("every pair", spread);
        if (pairs.size() > 1) {
            startLoad("one pair", first.newTopic(1));
        }
        for (Pair pair : pairs) {
            Copies.awaitInTables(true, () -> Tables.hasTopic(pair.slave(), spread.name()));
        }
    }

    private void startLoad(String name, Topic topic) throws Exception {
        String addresses = Server.addresses(nameservers);
        var load = own(new Load(topic, addresses, true));
        loads.put(name, load);
        inboxes.put(load, Inbox.of(own(new Clients(addresses)).pushConsumer(topic.broker().newGroup(), topic, "*")));
    }

    private void replaceNameservers(String program) throws Exception {
        for (Server nameserver : nameservers) {
            restartAs(program, nameserver);
            awaitAllWhole();
        }
    }
}
