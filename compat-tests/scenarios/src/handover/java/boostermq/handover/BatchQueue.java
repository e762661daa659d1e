package boostermq.handover;

import static boostermq.support.Messages.bodies;
import static boostermq.support.Messages.numbered;
import static org.junit.jupiter.api.Assertions.assertEquals;

import boostermq.support.Await;
import boostermq.support.Broker;
import boostermq.support.Clients;
import boostermq.support.Topic;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import org.apache.rocketmq.client.producer.SendResult;

/** A topic with {@code queue.type=BatchCQ}, where Java keeps a whole batch as one record. */
final class BatchQueue implements Cargo {
    private final Broker broker;
    private final List<String> sent = new ArrayList<>();
    private Topic topic;

    BatchQueue(Broker broker) {
        this.broker = broker;
    }

    @Override
    public void load() throws Exception {
        topic = broker.newTopic(1, config -> config.setAttributes(Map.of("+queue.type", "BatchCQ")));
        send(4);
        send(1);
    }

    @Override
    public void arm(Hop hop) throws Exception {
        send(3);
    }

    @Override
    public void check(Hop hop) throws Exception {
        send(2);
        send(1);
        topic.awaitEnd(0, sent.size());

        assertEquals(sent.size(), topic.end(0));
        try (var clients = new Clients()) {
            var consumer = clients.litePullConsumer(broker.newGroup());
            consumer.start();
            consumer.assign(List.of(topic.queue(0)));
            var received = new ArrayList<String>();
            Await.until("the whole batch queue", () -> {
                received.addAll(bodies(consumer.poll(100)));
                return received.size() >= sent.size();
            });
            assertEquals(sent, received);
        }
    }

    @Override
    public void checkAgain(Hop hop) throws Exception {
        check(hop);
    }

    private void send(int count) throws Exception {
        List<String> bodies = numbered("from " + sent.size(), count);
        SendResult result = count == 1
                ? topic.send(0, topic.message(bodies.get(0)))
                : broker.producer().send(bodies.stream().map(topic::message).toList(), topic.queue(0));
        assertEquals(sent.size(), result.getQueueOffset());
        sent.addAll(bodies);
    }
}
