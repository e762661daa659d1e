package boostermq.handover;

import static boostermq.support.Messages.bodies;
import static boostermq.support.Messages.numbered;
import static org.junit.jupiter.api.Assertions.assertEquals;

import boostermq.support.Broker;
import boostermq.support.Reply;
import boostermq.support.Requests;
import boostermq.support.Status;
import boostermq.support.Topic;
import java.io.IOException;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;
import java.util.concurrent.FutureTask;

/** A producer that sends until the broker is gone under it. */
final class SendsInFlight implements Cargo {
    private static final int MAX_SENDS = 5000;

    private final Broker broker;
    private final Map<Long, String> acknowledged = new TreeMap<>();
    private final FutureTask<Void> sender = new FutureTask<>(this::sendUntilRefused);
    private Topic topic;

    SendsInFlight(Broker broker) {
        this.broker = broker;
    }

    @Override
    public void load() throws Exception {
        topic = broker.newTopic(1);
    }

    @Override
    public void arm(Hop hop) throws Exception {
        new Thread(sender).start();
        topic.awaitEnd(0, 50);
    }

    @Override
    public void check(Hop hop) throws Exception {
        sender.get();
        List<String> stored = bodies(topic.read(0));

        acknowledged.forEach((offset, body) ->
                assertEquals(body, offset < stored.size() ? stored.get(offset.intValue()) : "nothing", "at " + offset));
        assertEquals(numbered("message", stored.size()), stored);
        assertEquals(stored.size(), topic.send(0, topic.message("next")).getQueueOffset());
    }

    private Void sendUntilRefused() throws IOException {
        try (var connection = broker.connect()) {
            for (String body : numbered("message", MAX_SENDS)) {
                Reply reply;
                try {
                    reply = connection.call(Requests.send(topic, 0, body));
                } catch (IOException gone) {
                    break;
                }
                if (reply.code() != Status.SUCCESS) {
                    break;
                }
                acknowledged.put(reply.number("queueOffset"), body);
            }
        }
        return null;
    }
}
