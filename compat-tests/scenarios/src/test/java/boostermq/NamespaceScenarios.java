package boostermq;

import static boostermq.support.Messages.bodies;
import static org.junit.jupiter.api.Assertions.assertEquals;

import boostermq.support.Broker;
import boostermq.support.Clients;
import boostermq.support.Inbox;
import boostermq.support.Names;
import boostermq.support.Requests;
import boostermq.support.Shared;
import boostermq.support.Topic;
import java.util.List;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.exception.MQClientException;
import org.apache.rocketmq.common.message.MessageExt;
import org.junit.jupiter.api.AutoClose;
import org.junit.jupiter.api.Test;

/** A client's namespace is a prefix on its topics and groups. 5.x deprecates the setter, and still obeys it. */
@SuppressWarnings("deprecation")
class NamespaceScenarios {
    private final Broker broker = Shared.broker();
    private final Topic bare = new Topic(broker, Names.unique("topic"));
    private final String group = Names.unique("group");

    @AutoClose
    private final Clients clients = new Clients();

    @Test
    void theSameTopicAndGroupInTwoNamespacesShareNothing() throws Exception {
        Topic east = broker.newTopic(1, "east%" + bare.name());
        Topic west = broker.newTopic(1, "west%" + bare.name());

        send("east");
        send("west");

        assertEquals(List.of("from east"), bodies(east.awaitExactly(0, 1)));
        assertEquals(List.of("from west"), bodies(west.awaitExactly(0, 1)));
        for (String namespace : List.of("east", "west")) {
            List<MessageExt> received = Inbox.of(consumer(namespace)).await(1);
            assertEquals(List.of("from " + namespace), bodies(received));
            assertEquals(bare.name(), received.get(0).getTopic());
        }
    }

    @Test
    void retriesAndDeadLettersStayInTheNamespace() throws Exception {
        Topic east = broker.newTopic(1, "east%" + bare.name());
        DefaultMQPushConsumer consumer = consumer("east");
        consumer.setMaxReconsumeTimes(1);
        Inbox inbox = Inbox.answering(ConsumeConcurrentlyStatus.RECONSUME_LATER, consumer);

        send("east");

        MessageExt dead = Topic.deadLettersOf(broker, "east%" + group).awaitExactly(0, 1).get(0);
        assertEquals(east.name(), dead.getProperty("RETRY_TOPIC"));
        assertEquals(1, Topic.retriesOf(broker, "east%" + group).end(0));
        assertEquals(List.of("from east", "from east"), bodies(inbox.messages()));
    }

    @Test
    void aNamespaceInTheHeaderDoesNotRenameTheTopic() throws Exception {
        Topic topic = broker.newTopic(1);

        broker.call(Requests.send(topic, 0, "body").with("nsd", true).with("ns", "east")).succeeded();

        assertEquals(List.of("body"), bodies(topic.awaitExactly(0, 1)));
    }

    private void send(String namespace) throws Exception {
        clients.producer(producer -> producer.setNamespace(namespace)).send(bare.message("from " + namespace));
    }

    private DefaultMQPushConsumer consumer(String namespace) throws MQClientException {
        DefaultMQPushConsumer consumer = clients.pushConsumer(group, bare, "*");
        consumer.unsubscribe(bare.name());
        consumer.setNamespace(namespace);
        consumer.subscribe(bare.name(), "*");
        return consumer;
    }
}
