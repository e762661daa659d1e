package boostermq;

import static boostermq.support.Messages.bodies;
import static boostermq.support.Messages.body;
import static boostermq.support.Messages.numbered;
import static boostermq.support.Messages.sortedBodies;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertNotNull;
import static org.junit.jupiter.api.Assertions.assertNull;
import static org.junit.jupiter.api.Assertions.assertThrows;

import boostermq.support.Await;
import boostermq.support.Broker;
import boostermq.support.Clients;
import boostermq.support.Code;
import boostermq.support.Connection;
import boostermq.support.Inbox;
import boostermq.support.Reply;
import boostermq.support.Request;
import boostermq.support.Requests;
import boostermq.support.Shared;
import boostermq.support.Status;
import boostermq.support.Topic;
import java.io.IOException;
import java.util.HashSet;
import java.util.List;
import java.util.Set;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.exception.MQClientException;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.common.message.MessageQueueAssignment;
import org.apache.rocketmq.common.message.MessageRequestMode;
import org.apache.rocketmq.remoting.protocol.RemotingSerializable;
import org.apache.rocketmq.remoting.protocol.body.QueryAssignmentRequestBody;
import org.apache.rocketmq.remoting.protocol.body.QueryAssignmentResponseBody;
import org.apache.rocketmq.remoting.protocol.heartbeat.MessageModel;
import org.junit.jupiter.api.AutoClose;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Order;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

/** Push consumers that let the broker assign their queues, and say whether to pull or pop. */
@Order(1)
class AssignmentScenarios {
    private final Broker broker = Shared.broker();
    private Topic topic;
    private String group;

    @AutoClose
    private final Clients clients = new Clients();

    @BeforeEach
    void createTopic() throws Exception {
        topic = broker.newTopic(4);
        group = broker.newGroup();
    }

    @ParameterizedTest
    @CsvSource({"AVG, 0, 1, 2, 3", "AVG_BY_CIRCLE, 0, 2, 1, 3"})
    void byDefaultMembersShareTheQueuesAndPull(String strategy, int a1, int a2, int b1, int b2) throws Exception {
        try (var b = broker.connect(); var a = broker.connect()) {
            join(b, "b");
            join(a, "a");

            assertEquals(Set.of("PULL " + a1, "PULL " + a2), assigned("a", strategy));
            assertEquals(Set.of("PULL " + b1, "PULL " + b2), assigned("b", strategy));
        }
    }

    @Test
    void inPopModeEveryMemberGetsTheWholeBroker() throws Exception {
        popMode(-1);
        try (var a = broker.connect(); var b = broker.connect()) {
            join(a, "a");
            join(b, "b");

            assertEquals(Set.of("POP -1"), assigned("a", "AVG"));
            assertEquals(Set.of("POP -1"), assigned("b", "AVG"));
        }
    }

    @Test
    void withAShareOfOneAMemberAlsoPopsTheQueuesOfTheNext() throws Exception {
        popMode(1);
        try (var a = broker.connect(); var b = broker.connect(); var c = broker.connect()) {
            join(a, "a");
            join(b, "b");
            join(c, "c");

            assertEquals(Set.of("POP 0", "POP 1", "POP 2"), assigned("a", "AVG"));
            assertEquals(Set.of("POP 3", "POP 0", "POP 1"), assigned("c", "AVG"));
        }
    }

    @Test
    void withNoMemberOrAnUnknownStrategyThereIsNoAssignmentRatherThanAnEmptyOne() throws Exception {
        assertNull(query("a", "AVG"));
        try (var a = broker.connect()) {
            join(a, "a");

            assertNull(query("a", "UNHEARD_OF"));
        }
    }

    @Test
    void aRetryTopicCannotBePutInPopMode() {
        var refusal = assertThrows(MQClientException.class, () -> broker.admin().setMessageRequestMode(
                broker.address(), "%RETRY%" + group, group, MessageRequestMode.POP, -1, Await.PATIENCE.toMillis()));

        assertEquals(Status.NO_PERMISSION, refusal.getResponseCode());
    }

    @Test
    void aPushConsumerInPopModeGetsWhatItsFilterSelectsFromEveryQueue() throws Exception {
        popMode(-1);
        for (int queue = 0; queue < 4; queue++) {
            topic.send(queue, topic.tagged("blue", "unwanted"));
            topic.send(queue, topic.tagged("red", "m-00" + queue));
        }

        List<MessageExt> received = Inbox.of(assignedConsumer("red")).await(4);

        assertEquals(numbered("m", 4), sortedBodies(received));
        received.forEach(message -> assertNotNull(message.getProperty("POP_CK"), "it was pulled"));
        Await.equal(2L, () -> topic.offsetOf(group, 3));
    }

    @Test
    void aPushConsumerInPopModeGetsAFailedMessageAgain() throws Exception {
        popMode(-1);
        topic.send(0, topic.message("failing"));

        // The stock client asks for it to stay invisible for ten seconds.
        Inbox inbox = Inbox.answering(ConsumeConcurrentlyStatus.RECONSUME_LATER, assignedConsumer("*"));

        List<MessageExt> received = inbox.await(2);
        assertEquals(List.of("failing", "failing"), bodies(received));
        assertEquals(1, received.get(1).getReconsumeTimes());
        assertEquals(topic.name(), received.get(1).getTopic());
    }

    @Test
    void aPushConsumerInPullModeGetsItsQueuesFromTheBroker() throws Exception {
        topic.send(3, topic.message("pulled"));

        MessageExt received = Inbox.of(assignedConsumer("*")).await(1).get(0);

        assertEquals("pulled", body(received));
        assertNull(received.getProperty("POP_CK"));
    }

    private DefaultMQPushConsumer assignedConsumer(String tags) throws MQClientException {
        DefaultMQPushConsumer consumer = clients.pushConsumer(group, topic, tags);
        consumer.setClientRebalance(false);
        return consumer;
    }

    private void popMode(int share) throws Exception {
        broker.admin().setMessageRequestMode(
                broker.address(), topic.name(), group, MessageRequestMode.POP, share, Await.PATIENCE.toMillis());
    }

    private void join(Connection connection, String client) throws IOException {
        connection.call(Requests.heartbeat(client, group, topic, "red")).succeeded();
    }

    private Set<String> assigned(String client, String strategy) throws Exception {
        // Java gives none while another request is fetching routes.
        var assignments = Await.value("an assignment", () -> query(client, strategy), found -> found != null);
        var queues = new HashSet<String>();
        for (MessageQueueAssignment assignment : assignments) {
            int queue = assignment.getMessageQueue().getQueueId();
            assertEquals(topic.queue(queue), assignment.getMessageQueue());
            queues.add(assignment.getMode() + " " + queue);
        }
        return queues;
    }

    private Set<MessageQueueAssignment> query(String client, String strategy) throws IOException {
        var query = new QueryAssignmentRequestBody();
        query.setTopic(topic.name());
        query.setConsumerGroup(group);
        query.setClientId(client);
        query.setStrategyName(strategy);
        query.setMessageModel(MessageModel.CLUSTERING);
        Reply reply = broker.call(new Request(Code.QUERY_ASSIGNMENT).body(query.encode())).succeeded();
        return RemotingSerializable.fromJson(reply.text(), QueryAssignmentResponseBody.class)
                .getMessageQueueAssignments();
    }
}
