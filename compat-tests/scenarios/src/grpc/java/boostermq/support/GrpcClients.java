package boostermq.support;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.Closeable;
import java.io.IOException;
import java.time.Duration;
import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.Deque;
import java.util.List;
import java.util.Map;
import org.apache.rocketmq.client.apis.ClientConfiguration;
import org.apache.rocketmq.client.apis.ClientServiceProvider;
import org.apache.rocketmq.client.apis.consumer.FilterExpression;
import org.apache.rocketmq.client.apis.consumer.MessageListener;
import org.apache.rocketmq.client.apis.consumer.SimpleConsumer;
import org.apache.rocketmq.client.apis.message.MessageBuilder;
import org.apache.rocketmq.client.apis.message.MessageView;
import org.apache.rocketmq.client.apis.producer.Producer;
import org.apache.rocketmq.client.apis.producer.ProducerBuilder;
import org.apache.rocketmq.client.apis.producer.TransactionChecker;

/** Makes stock gRPC clients of the shared proxy, and shuts them down on close. */
public final class GrpcClients implements AutoCloseable {
    /** An invisible time that no scenario outlasts. */
    public static final Duration FOR_GOOD = Duration.ofMinutes(10);

    private static final ClientServiceProvider PROVIDER = ClientServiceProvider.loadService();

    private final Deque<Closeable> clients = new ArrayDeque<>();

    public static MessageBuilder message(Topic topic, String body) {
        return PROVIDER.newMessageBuilder().setTopic(topic.name()).setBody(body.getBytes(UTF_8));
    }

    public static String body(MessageView message) {
        return UTF_8.decode(message.getBody()).toString();
    }

    public static List<String> bodies(List<MessageView> messages) {
        return messages.stream().map(GrpcClients::body).toList();
    }

    /** Receives until at least that many messages have come, and returns all that did. */
    public static List<MessageView> receive(SimpleConsumer consumer, int count, Duration invisible) throws Exception {
        var messages = new ArrayList<MessageView>();
        Await.until(count + " messages", () -> {
            messages.addAll(consumer.receive(32, invisible));
            return messages.size() >= count;
        });
        return messages;
    }

    public Producer producer(Topic topic) throws Exception {
        return adopt(producerOf(topic).build());
    }

    public Producer producer(Topic topic, TransactionChecker checker) throws Exception {
        return adopt(producerOf(topic).setTransactionChecker(checker).build());
    }

    /** A consumer of every message, in a new group. */
    public SimpleConsumer simpleConsumer(Topic topic) throws Exception {
        return simpleConsumer(topic.broker().newGroup(), topic, FilterExpression.SUB_ALL);
    }

    public SimpleConsumer simpleConsumer(String group, Topic topic, FilterExpression filter) throws Exception {
        return adopt(PROVIDER.newSimpleConsumerBuilder()
                .setClientConfiguration(configuration())
                .setConsumerGroup(group)
                .setSubscriptionExpressions(Map.of(topic.name(), filter))
                .setAwaitDuration(Duration.ofSeconds(2))
                .build());
    }

    public void pushConsumer(String group, Topic topic, MessageListener listener) throws Exception {
        adopt(PROVIDER.newPushConsumerBuilder()
                .setClientConfiguration(configuration())
                .setConsumerGroup(group)
                .setSubscriptionExpressions(Map.of(topic.name(), FilterExpression.SUB_ALL))
                .setConsumptionThreadCount(4)
                .setMessageListener(listener)
                .build());
    }

    @Override
    public void close() throws IOException {
        for (Closeable client : clients) {
            client.close();
        }
    }

    private static ProducerBuilder producerOf(Topic topic) throws Exception {
        return PROVIDER.newProducerBuilder()
                .setClientConfiguration(configuration())
                .setTopics(topic.name())
                .setMaxAttempts(1);
    }

    private static ClientConfiguration configuration() throws Exception {
        return ClientConfiguration.newBuilder()
                .setEndpoints(Proxy.shared().endpoint())
                .setRequestTimeout(Await.PATIENCE)
                .enableSsl(false)
                .build();
    }

    private <T extends Closeable> T adopt(T client) {
        clients.push(client);
        return client;
    }
}
