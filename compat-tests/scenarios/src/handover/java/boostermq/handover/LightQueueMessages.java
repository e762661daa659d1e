package boostermq.handover;

import static boostermq.support.Messages.bodies;
import static boostermq.support.Messages.numbered;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import boostermq.support.Broker;
import boostermq.support.LightQueues;
import boostermq.support.Names;
import boostermq.support.Topic;
import java.util.ArrayList;
import java.util.List;
import java.util.stream.Stream;

/** Light queues that two brokers append to, and a group's offset in one. */
final class LightQueueMessages implements Cargo {
    static final List<String> SETTINGS = List.of("enableLmq=true", "enableMultiDispatch=true");

    private final Broker broker;
    private final List<Topic> queues;
    private final String group = Names.unique("%LMQ%group");
    private final List<String> sent = new ArrayList<>();
    private Topic parent;

    LightQueueMessages(Broker broker) {
        this.broker = broker;
        queues = Stream.generate(() -> LightQueues.unique(broker)).limit(3).toList();
    }

    @Override
    public void load() throws Exception {
        parent = broker.newTopic(1);
        for (String body : numbered("loaded", 25)) {
            send(body);
        }
        queues.get(0).awaitEnd(0, sent.size());
        queues.get(0).commit(group, 0, 7);
    }

    @Override
    public void arm(Hop hop) throws Exception {
        send("armed");
    }

    @Override
    public void check(Hop hop) throws Exception {
        long offset = queues.get(0).offsetOf(group, 0);
        assertTrue(offset == 7 || (hop.killed() && offset < 7), "the offset is " + offset);
        checkAgain(hop);
    }

    @Override
    public void checkAgain(Hop hop) throws Exception {
        send("sent to " + hop.to());
        for (Topic queue : queues) {
            assertEquals(sent, bodies(queue.awaitExactly(0, sent.size())));
        }
    }

    private void send(String body) throws Exception {
        parent.send(0, LightQueues.message(parent, queues, body));
        sent.add(body);
    }
}
