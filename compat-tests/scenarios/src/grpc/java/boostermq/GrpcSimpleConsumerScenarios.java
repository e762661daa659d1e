package boostermq;

import static boostermq.support.GrpcClients.FOR_GOOD;
import static boostermq.support.GrpcClients.bodies;
import static boostermq.support.GrpcClients.message;
import static boostermq.support.GrpcClients.receive;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import boostermq.support.GrpcClients;
import boostermq.support.Proxy;
import boostermq.support.Stopwatch;
import boostermq.support.Topic;
import java.time.Duration;
import java.util.List;
import java.util.Optional;
import org.apache.rocketmq.client.apis.consumer.FilterExpression;
import org.apache.rocketmq.client.apis.consumer.FilterExpressionType;
import org.apache.rocketmq.client.apis.consumer.SimpleConsumer;
import org.apache.rocketmq.client.apis.message.MessageView;
import org.apache.rocketmq.client.apis.producer.Producer;
import org.junit.jupiter.api.AutoClose;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

/** The simple consumer, whose receive, ack and change of invisible time the proxy turns into POP. */
class GrpcSimpleConsumerScenarios {
    private static final Duration BRIEF = Duration.ofSeconds(3);

    @AutoClose
    private final GrpcClients clients = new GrpcClients();

    private Topic topic;
    private String group;

    @BeforeEach
    void createTopic() throws Exception {
        topic = Proxy.shared().newTopic("NORMAL", 1);
        group = topic.broker().newGroup();
    }

    @Test
    void anUnackedMessageReturnsAfterItsInvisibleTimeAndAnAckedOneDoesNot() throws Exception {
        Duration invisible = Duration.ofSeconds(8);
        topic.fill(0, List.of("acked", "dropped"));
        SimpleConsumer consumer = consumer(FilterExpression.SUB_ALL);
        var watch = Stopwatch.start();

        List<MessageView> first = receive(consumer, 2, invisible);
        consumer.ack(first.get(0));

        List<MessageView> second = receive(consumer, 1, FOR_GOOD);
        assertTrue(watch.millis() >= invisible.toMillis());
        assertEquals(List.of("dropped"), bodies(second));
        assertEquals(first.get(1).getMessageId(), second.get(0).getMessageId());
        assertEquals(2, second.get(0).getDeliveryAttempt());
        assertEquals(List.of(), consumer.receive(32, FOR_GOOD));
    }

    @Test
    void aShortenedInvisibleTimeBringsAMessageBackSooner() throws Exception {
        topic.fill(0, List.of("hidden", "hurried"));
        SimpleConsumer consumer = consumer(FilterExpression.SUB_ALL);

        consumer.changeInvisibleDuration(receive(consumer, 2, FOR_GOOD).get(1), BRIEF);

        assertEquals(List.of("hurried"), bodies(receive(consumer, 1, FOR_GOOD)));
    }

    @Test
    void theHandleThatAChangeOfInvisibleTimeGivesAcksTheMessage() throws Exception {
        topic.fill(0, List.of("acked", "dropped"));
        SimpleConsumer consumer = consumer(FilterExpression.SUB_ALL);
        List<MessageView> held = receive(consumer, 2, FOR_GOOD);

        consumer.changeInvisibleDuration(held.get(0), Duration.ofSeconds(8));
        consumer.ack(held.get(0));
        consumer.changeInvisibleDuration(held.get(1), Duration.ofSeconds(9));

        assertEquals(List.of("dropped"), bodies(receive(consumer, 1, FOR_GOOD)));
    }

    @ParameterizedTest
    @CsvSource({"TAG, red || blue, red blue", "SQL92, size > 3 AND TAGS <> 'blue', green"})
    void aFilterSelectsItsMessages(FilterExpressionType type, String expression, String expected) throws Exception {
        Producer producer = clients.producer(topic);
        for (String tag : List.of("red", "green", "blue")) {
            producer.send(message(topic, tag).setTag(tag).addProperty("size", "" + tag.length()).build());
        }
        topic.awaitEnd(0, 3);

        List<MessageView> got = receive(consumer(new FilterExpression(expression, type)), 1, FOR_GOOD);

        assertEquals(expected, String.join(" ", bodies(got)));
    }

    @Test
    void aFifoQueueWaitsForTheAckOfItsHead() throws Exception {
        Topic fifo = Proxy.shared().newTopic("FIFO", 1);
        String orderly = Proxy.shared().newGroup(config -> config.setConsumeMessageOrderly(true));
        Producer producer = clients.producer(fifo);
        SimpleConsumer consumer = clients.simpleConsumer(orderly, fifo, FilterExpression.SUB_ALL);
        producer.send(message(fifo, "head").setMessageGroup("order-1").build());
        MessageView head = receive(consumer, 1, FOR_GOOD).get(0);
        producer.send(message(fifo, "next").setMessageGroup("order-1").build());

        assertEquals(List.of(), consumer.receive(32, FOR_GOOD));
        consumer.ack(head);

        assertEquals(Optional.of("order-1"), head.getMessageGroup());
        assertEquals(List.of("next"), bodies(receive(consumer, 1, FOR_GOOD)));
    }

    @Test
    void anOffsetResetReplaysAckedMessages() throws Exception {
        topic.fill(0, List.of("old", "new"));
        SimpleConsumer consumer = consumer(FilterExpression.SUB_ALL);
        for (MessageView got : receive(consumer, 2, FOR_GOOD)) {
            consumer.ack(got);
        }

        topic.broker().admin().resetOffsetByQueueId(topic.broker().address(), group, topic.name(), 0, 1);

        assertEquals(List.of("new"), bodies(receive(consumer, 1, FOR_GOOD)));
    }

    private SimpleConsumer consumer(FilterExpression filter) throws Exception {
        return clients.simpleConsumer(group, topic, filter);
    }
}
