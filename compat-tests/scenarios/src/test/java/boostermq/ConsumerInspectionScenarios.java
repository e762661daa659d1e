package boostermq;

import static boostermq.support.Messages.bodies;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertNull;
import static org.junit.jupiter.api.Assertions.assertTrue;

import boostermq.support.Await;
import boostermq.support.Broker;
import boostermq.support.Clients;
import boostermq.support.Code;
import boostermq.support.Inbox;
import boostermq.support.Names;
import boostermq.support.Request;
import boostermq.support.Shared;
import boostermq.support.Status;
import boostermq.support.Topic;
import java.util.List;
import java.util.Map;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.tools.admin.DefaultMQAdminExt;
import org.junit.jupiter.api.AutoClose;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;

/** Questions that the broker passes from an operator to a running consumer. */
class ConsumerInspectionScenarios {
    private final Broker broker = Shared.broker();
    private final DefaultMQAdminExt admin = broker.admin();
    private final String group = Names.unique("group");
    private Topic topic;
    private SendResult unwanted;
    private Inbox inbox;
    private String client;

    @AutoClose
    private final Clients clients = new Clients();

    @BeforeEach
    void startConsumer() throws Exception {
        topic = broker.newTopic(1);
        unwanted = topic.send(0, topic.tagged("blue", "unwanted"));
        topic.send(0, topic.tagged("red", "wanted"));
        DefaultMQPushConsumer consumer = clients.pushConsumer(group, topic, "red");
        inbox = Inbox.of(consumer);
        client = consumer.buildMQClientId();
        inbox.await(1);
        // The admin client finds the broker through this route.
        Topic.retriesOf(broker, group).awaitRoute();
    }

    @Test
    void theStatusIsTheOffsetsThatEachConsumerHolds() throws Exception {
        var expected = Map.of(client, Map.of(topic.queue(0), 2L));

        Await.equal(expected, () -> admin.getConsumeStatus(topic.name(), group, ""));
        assertEquals(expected, admin.getConsumeStatus(topic.name(), group, client));
        assertEquals(Map.of(), admin.getConsumeStatus(topic.name(), group, "stranger"));
    }

    @Test
    void theRunningInfoIsTheConsumersOwnAccount() throws Exception {
        var info = admin.getConsumerRunningInfo(group, client, true);

        assertEquals(group, info.getProperties().get("consumerGroup"));
        assertTrue(info.getMqTable().containsKey(topic.queue(0)), info.getMqTable()::toString);
        assertTrue(info.getJstack().contains("RebalanceService"), info::getJstack);
        assertNull(admin.getConsumerRunningInfo(group, client, false).getJstack());
    }

    @Test
    void aMessageCanBeHandedStraightToOneConsumer() throws Exception {
        var result = admin.consumeMessageDirectly(group, client, topic.name(), unwanted.getOffsetMsgId());

        assertEquals("CR_SUCCESS", result.getConsumeResult().name());
        assertEquals(List.of("wanted", "unwanted"), bodies(inbox.messages()));
        assertEquals(unwanted.getMsgId(), inbox.messages().get(1).getProperty("UNIQ_KEY"));
    }

    @Test
    void aQuestionForAConsumerThatIsNotOnlineIsRefused() throws Exception {
        for (int code : List.of(Code.GET_CONSUMER_RUNNING_INFO, Code.CONSUME_MESSAGE_DIRECTLY)) {
            Request question = new Request(code)
                    .with("consumerGroup", group)
                    .with("clientId", "stranger")
                    .with("msgId", unwanted.getOffsetMsgId());
            broker.call(question).expect(Status.SYSTEM_ERROR);
        }
        Request status = new Request(Code.INVOKE_BROKER_TO_GET_CONSUMER_STATUS)
                .with("topic", topic.name())
                .with("group", broker.newGroup());
        broker.call(status).expect(Status.SYSTEM_ERROR);
    }
}
