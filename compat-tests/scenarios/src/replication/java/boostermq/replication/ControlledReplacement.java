package boostermq.replication;

import static boostermq.replication.Programs.JAVA_551;
import static boostermq.replication.Programs.OUR_BROKER;
import static boostermq.replication.Programs.OUR_CONTROLLER;
import static java.util.concurrent.CompletableFuture.runAsync;

import boostermq.support.Await;
import boostermq.support.Broker;
import boostermq.support.Command;
import boostermq.support.Server;
import java.io.IOException;
import java.nio.file.Files;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;

/** One pair under three controllers. Only slaves are restarted, and the controllers change all at once. */
abstract class ControlledReplacement extends Replacement {
    private List<Server> quorum;
    private Controllers controllers;
    private Pair pair;

    @Override
    List<Pair> startPairs() throws Exception {
        quorum = Server.controllersAs(JAVA_551, Integer.getInteger("compat.controllers", 3));
        quorum.forEach(this::own);
        controllers = new Controllers(Server.addresses(quorum));
        String[] settings = controllers.brokerSettings("allAckInSyncStateSet=true", "slaveTimeout=3000");
        var group = own(new Group(nameservers, settings));
        pair = new Pair(group, group.add(JAVA_551), group.add(JAVA_551));
        return List.of(pair);
    }

    @Override
    void awaitWhole(Pair pair) throws Exception {
        pair.group().awaitListed(Map.of(0, pair.master(), 2, pair.slave()));
        controllers.awaitInSync(pair.master(), pair.slave());
    }

    @Override
    void planThereAndBack() {
        replace("our brokers come in", () -> replaceBrokers(OUR_BROKER));
        replace("our controllers come in", this::bringInOurControllers);
        replace("Java's brokers return", () -> replaceBrokers(JAVA_551));
        replace("Java's controllers return, with an outage", () -> withoutSenders(this::startAfresh));
    }

    private void replaceBrokers(String program) throws Exception {
        restartAs(program, pair.slave().server());
        awaitWhole(pair);
        controllers.elect(pair.slave());
        pair.group().awaitListed(Map.of(0, pair.slave(), 1, pair.master()));
        restartAs(program, pair.master().server());
        pair.group().awaitListed(Map.of(0, pair.slave(), 1, pair.master()));
        controllers.awaitInSync(pair.slave(), pair.master());
        controllers.elect(pair.master());
        awaitWhole(pair);
    }

    private void bringInOurControllers() throws Exception {
        String export = quorum.get(0).settingsFile().resolveSibling("export.json").toString();
        String addresses = controllers.addresses();
        Command.ours("controller", "export", export, "-a", addresses, "-n", Server.addresses(nameservers)).succeeded();
        quorum.forEach(Server::stop);
        resumeQuorumAs(OUR_CONTROLLER);
        if (!Programs.isJava(OUR_CONTROLLER)) {
            Command.ours("controller", "import", export, "-a", addresses).succeeded();
        }
        awaitAllWhole();
    }

    /** Java's controllers cannot be told of later epochs, so ids and epochs begin anew on equal logs. */
    private void startAfresh() throws Exception {
        var admin = pair.master().admin();
        Await.until("equal logs", () -> admin.getBrokerEpochCache(pair.master().address()).getMaxOffset()
                == admin.getBrokerEpochCache(pair.slave().address()).getMaxOffset());
        for (Server controller : quorum) {
            controller.stop();
            Command.run("rm", "-r", controller.store().toString()).succeeded();
        }
        for (Broker broker : List.of(pair.master(), pair.slave())) {
            broker.server().stop();
            forgetTheControllers(broker);
        }
        resumeQuorumAs(JAVA_551);
        pair.master().server().resume();
        pair.group().awaitListed(Map.of(0, pair.master()));
        pair.slave().server().resume();
        awaitAllWhole();
    }

    /** All at once, because two Java controllers keep the processors busy while they miss the third. */
    private void resumeQuorumAs(String program) {
        quorum.stream()
                .map(controller -> runAsync(() -> controller.resumeAs(program), start -> new Thread(start).start()))
                .toList()
                .forEach(CompletableFuture::join);
    }

    private static void forgetTheControllers(Broker broker) throws IOException {
        for (String name : List.of("brokerIdentity", "epochFileCheckpoint", "epochFileCheckpoint.bak")) {
            Files.deleteIfExists(broker.server().store().resolve(name));
        }
    }
}
