package boostermq.handover;

import static org.junit.jupiter.api.Assertions.assertTrue;

import boostermq.support.Broker;
import boostermq.support.Half;
import boostermq.support.Names;
import boostermq.support.Status;
import java.util.List;
import org.apache.rocketmq.remoting.protocol.RemotingCommand;

/** Transactions that are decided, open and already asked about, and open and new. */
final class Transactions implements Cargo {
    static final List<String> SETTINGS = List.of(
            "transactionTimeOut=3000",
            "transactionCheckInterval=1000",
            "transactionCheckMax=1000",
            "transactionOpBatchInterval=500");

    private final Broker broker;
    private final String group = Names.unique("producers");
    private Deliveries committed;
    private List<Half> decided;
    private Half asked;
    private Half fresh;

    Transactions(Broker broker) {
        this.broker = broker;
    }

    @Override
    public void load() throws Exception {
        committed = new Deliveries(broker.newTopic(1));
        decided = List.of(begin("committed"), Half.produce(committed.topic(), group, "rolled back"));
        decided.get(0).end(Half.COMMIT).succeeded();
        decided.get(1).end(Half.ROLLBACK).succeeded();
        asked = begin("asked about");
        try (var producer = Half.producer(broker, group)) {
            asked.nextCheck(producer);
        }
    }

    @Override
    public void arm(Hop hop) throws Exception {
        fresh = begin("fresh");
    }

    @Override
    public void check(Hop hop) throws Exception {
        // Java stores a half anew when it asks about it, and we then take only the answer to a check.
        boolean freshIsOpen = fresh.end(Half.COMMIT).code() != Status.SUCCESS;
        assertTrue(!freshIsOpen || hop.fromJava(), "the commit with the old offsets was refused");

        try (var producer = Half.producer(broker, group)) {
            // A whole round of checks lies between these two.
            asked.nextCheck(producer);
            RemotingCommand check = asked.nextCheckOfNone(decided, producer);
            broker.call(asked.answering(check, Half.COMMIT)).succeeded();
            if (freshIsOpen) {
                broker.call(fresh.answering(fresh.nextCheck(producer), Half.COMMIT)).succeeded();
            }
        }
        committed.check(false);
    }

    @Override
    public void checkAgain(Hop hop) throws Exception {
        committed.checkAgain(hop);
    }

    private Half begin(String body) throws Exception {
        committed.expect(body, 0);
        return Half.produce(committed.topic(), group, body);
    }
}
