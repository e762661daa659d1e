package boostermq.replication;

import static boostermq.replication.Programs.JAVA_551;
import static boostermq.replication.Programs.OUR_BROKER;

import boostermq.support.Await;
import boostermq.support.Broker;
import java.util.List;
import java.util.Map;
import java.util.function.Function;

/** Two pairs. Each broker keeps its role: slaves go first on the way there, and masters on the way back. */
abstract class ClassicReplacement extends Replacement {
    @Override
    List<Pair> startPairs() throws Exception {
        return List.of(startPair(), startPair());
    }

    private Pair startPair() throws Exception {
        var group = own(new Group(nameservers, "inSyncReplicas=2", "slaveTimeout=3000"));
        return new Pair(group, group.add(JAVA_551, "brokerRole=SYNC_MASTER"), group.addSlave(JAVA_551, 1));
    }

    @Override
    void awaitWhole(Pair pair) throws Exception {
        Broker master = pair.master();
        pair.group().awaitListed(Map.of(0, master, 1, pair.slave()));
        Await.equal(1, () -> Await.answer("its status", () -> master.admin().getBrokerHAStatus(master.address()))
                .getInSyncSlaveNums());
    }

    @Override
    void planThereAndBack() {
        replace("our slaves come in", () -> replaceEach(Pair::slave, OUR_BROKER));
        replace("our masters come in", () -> replaceEach(Pair::master, OUR_BROKER));
        replace("Java's masters return", () -> replaceEach(Pair::master, JAVA_551));
        replace("Java's slaves return", () -> replaceEach(Pair::slave, JAVA_551));
    }

    private void replaceEach(Function<Pair, Broker> role, String program) throws Exception {
        for (Pair pair : pairs) {
            restartAs(program, role.apply(pair).server());
            awaitWhole(pair);
        }
    }
}
