package boostermq.replication;

import static java.util.stream.Collectors.toSet;

import boostermq.support.Await;
import boostermq.support.Broker;
import java.util.List;
import java.util.Objects;
import java.util.Set;
import java.util.stream.Stream;
import org.apache.rocketmq.client.exception.MQBrokerException;
import org.apache.rocketmq.remoting.exception.RemotingException;
import org.apache.rocketmq.remoting.protocol.body.BrokerReplicasInfo.ReplicaIdentity;
import org.apache.rocketmq.remoting.protocol.body.BrokerReplicasInfo.ReplicasInfo;

/** A quorum of controllers, asked through the stock admin client of one of its brokers. */
record Controllers(String addresses) {
    /** The lines that put a broker under these controllers, and some more. */
    String[] brokerSettings(String... more) {
        var mode = Stream.of(
                "enableControllerMode=true",
                "controllerAddr=" + addresses,
                // On a busy machine, no role and no set may change unasked.
                "controllerHeartBeatTimeoutMills=30000",
                "haMaxTimeSlaveNotCatchup=30000");
        return Stream.concat(mode, Stream.of(more)).toArray(String[]::new);
    }

    /** Waits until the group has this master, and exactly these slaves beside it in its sync-state set. */
    ReplicasInfo awaitInSync(Broker master, Broker... slaves) throws Exception {
        Set<String> set = Stream.concat(Stream.of(master), Stream.of(slaves)).map(Broker::address).collect(toSet());
        Await.equal(List.of(master.address(), set), () -> {
            try {
                ReplicasInfo state = stateOf(master);
                var members = state.getInSyncReplicas().stream().map(ReplicaIdentity::getBrokerAddress);
                return List.of(Objects.toString(state.getMasterAddress()), members.collect(toSet()));
            } catch (MQBrokerException | RemotingException | NullPointerException leaderless) {
                // Without a leader the stock client dials the address null.
                return List.of(leaderless);
            }
        });
        return stateOf(master);
    }

    /** As {@code mqadmin electMaster} does. */
    void elect(Broker member) throws Exception {
        long id = stateOf(member).getInSyncReplicas().stream()
                .filter(replica -> replica.getBrokerAddress().equals(member.address()))
                .findFirst()
                .orElseThrow()
                .getBrokerId();
        member.admin().electMaster(any(), member.cluster(), member.name(), id);
    }

    private ReplicasInfo stateOf(Broker member) throws Exception {
        var groups = member.admin().getInSyncStateData(any(), List.of(member.name()));
        return groups.getReplicasInfoTable().get(member.name());
    }

    private String any() {
        return addresses.split(";")[0];
    }
}
