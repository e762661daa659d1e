package boostermq;

import static boostermq.support.GrpcClients.bodies;
import static boostermq.support.GrpcClients.body;
import static boostermq.support.GrpcClients.message;
import static boostermq.support.Messages.numbered;
import static org.junit.jupiter.api.Assertions.assertEquals;

import boostermq.support.Await;
import boostermq.support.GrpcClients;
import boostermq.support.Messages;
import boostermq.support.Proxy;
import boostermq.support.Topic;
import java.util.List;
import java.util.Optional;
import java.util.concurrent.CopyOnWriteArrayList;
import org.apache.rocketmq.client.apis.consumer.ConsumeResult;
import org.apache.rocketmq.client.apis.message.MessageView;
import org.apache.rocketmq.client.apis.producer.Producer;
import org.apache.rocketmq.remoting.protocol.subscription.CustomizedRetryPolicy;
import org.apache.rocketmq.remoting.protocol.subscription.GroupRetryPolicyType;
import org.apache.rocketmq.remoting.protocol.subscription.SubscriptionGroupConfig;
import org.junit.jupiter.api.AutoClose;
import org.junit.jupiter.api.Test;

/** The push consumer, which takes its order and retry policy from the group's settings on the broker. */
class GrpcPushConsumerScenarios {
    private final List<MessageView> delivered = new CopyOnWriteArrayList<>();

    @AutoClose
    private final GrpcClients clients = new GrpcClients();

    @Test
    void aWaitingConsumerGetsTheMessagesOfEveryQueue() throws Exception {
        Topic topic = Proxy.shared().newTopic("NORMAL", 4);
        consume(topic.broker().newGroup(), topic);
        Producer producer = clients.producer(topic);
        List<String> sent = numbered("push", 20);

        for (String text : sent) {
            producer.send(message(topic, text).build());
        }

        Await.equal(sent, () -> bodies(delivered).stream().sorted().toList());
    }

    @Test
    void eachMessageGroupIsConsumedInOrder() throws Exception {
        Topic topic = Proxy.shared().newTopic("FIFO", 4);
        consume(Proxy.shared().newGroup(config -> config.setConsumeMessageOrderly(true)), topic);
        Producer producer = clients.producer(topic);
        List<String> orders = List.of("order-1", "order-2", "order-3");
        List<String> steps = numbered("step", 10);

        for (String step : steps) {
            for (String order : orders) {
                producer.send(message(topic, step).setMessageGroup(order).build());
            }
        }

        Await.equal(orders.size() * steps.size(), delivered::size);
        for (String order : orders) {
            var ofOrder = delivered.stream().filter(got -> got.getMessageGroup().equals(Optional.of(order)));
            assertEquals(steps, bodies(ofOrder.toList()));
        }
    }

    @Test
    void aFailingMessageIsRetriedAndThenBecomesADeadLetter() throws Exception {
        Topic topic = Proxy.shared().newTopic("NORMAL", 1);
        String group = Proxy.shared().newGroup(GrpcPushConsumerScenarios::retryOnce);
        consume(group, topic);

        clients.producer(topic).send(message(topic, "poison").build());

        assertEquals(List.of("poison"), deadLetters(topic, group));
        assertEquals(List.of(1, 2), delivered.stream().map(MessageView::getDeliveryAttempt).toList());
    }

    @Test
    void aFailingFifoMessageHoldsUpItsGroupUntilItIsADeadLetter() throws Exception {
        Topic topic = Proxy.shared().newTopic("FIFO", 1);
        String group = Proxy.shared().newGroup(config -> {
            config.setConsumeMessageOrderly(true);
            retryOnce(config);
        });
        consume(group, topic);
        Producer producer = clients.producer(topic);

        producer.send(message(topic, "poison").setMessageGroup("order-1").build());
        producer.send(message(topic, "next").setMessageGroup("order-1").build());

        assertEquals(List.of("poison"), deadLetters(topic, group));
        Await.equal(List.of("poison", "poison", "next"), () -> bodies(delivered));
    }

    private void consume(String group, Topic topic) throws Exception {
        clients.pushConsumer(group, topic, got -> {
            delivered.add(got);
            return body(got).equals("poison") ? ConsumeResult.FAILURE : ConsumeResult.SUCCESS;
        });
    }

    private static void retryOnce(SubscriptionGroupConfig config) {
        var pauses = new CustomizedRetryPolicy();
        pauses.setNext(new long[] {1000, 1000, 1000, 1000});
        config.getGroupRetryPolicy().setType(GroupRetryPolicyType.CUSTOMIZED);
        config.getGroupRetryPolicy().setCustomizedRetryPolicy(pauses);
        config.setRetryMaxTimes(1);
    }

    private static List<String> deadLetters(Topic topic, String group) throws Exception {
        return Messages.bodies(Topic.deadLettersOf(topic.broker(), group).awaitExactly(0, 1));
    }
}
