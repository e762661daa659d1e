package boostermq.replication;

import static boostermq.support.Account.OPERATOR;
import static org.junit.jupiter.api.Assertions.assertEquals;

import boostermq.support.Account;
import boostermq.support.Broker;
import boostermq.support.Clients;
import boostermq.support.Code;
import boostermq.support.Request;
import boostermq.support.Server;
import boostermq.support.Status;
import boostermq.support.Topic;
import java.util.List;
import java.util.Map;
import org.apache.rocketmq.client.producer.SendStatus;

/** A master and a slave that both demand signatures. */
abstract class GuardedPair extends Story {
    private static final String SIGNING =
            "innerClientAuthenticationCredentials={\"accessKey\":\"%s\",\"secretKey\":\"%s\"}"
                    .formatted(OPERATOR.name(), OPERATOR.secret());

    private final String masterProgram;
    private final String slaveProgram;
    private Group group;
    private Broker master;
    private Broker slave;
    private Topic topic;

    GuardedPair(String masterProgram, String slaveProgram) {
        this.masterProgram = masterProgram;
        this.slaveProgram = slaveProgram;
    }

    @Override
    void plan() {
        change("a slave joins", () -> {
            group = own(new Group(List.of(own(Server.nameserver())), Account.aclSettings()));
            master = group.add(masterProgram, SIGNING, "brokerRole=SYNC_MASTER", "inSyncReplicas=2");
            topic = Account.newTopic(master);
            slave = group.addSlave(slaveProgram, 1, SIGNING);
        });
        check("the master gives its tables to no stranger", () -> {
            for (int code : List.of(
                    Code.GET_ALL_TOPIC_CONFIG, Code.GET_ALL_CONSUMER_OFFSET, Code.GET_TIMER_CHECK_POINT)) {
                master.call(new Request(code)).expect(Status.NO_PERMISSION);
            }
        });
        check("the slave signs its requests for them", () -> Copies.awaitInTables(true, () -> {
            var tables = OPERATOR.call(slave, Code.GET_ALL_TOPIC_CONFIG, Map.of(), "").json();
            return tables.get("topicConfigTable").has(topic.name());
        }));
        check("the slave confirms a send", () -> {
            var producer = OPERATOR.producer(own(new Clients(group.nameservers())));
            assertEquals(SendStatus.SEND_OK, producer.send(topic.message("guarded")).getSendStatus());
        });
    }
}
