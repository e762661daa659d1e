package boostermq;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertThrows;

import boostermq.support.Broker;
import boostermq.support.Names;
import boostermq.support.Request;
import boostermq.support.Requests;
import boostermq.support.Shared;
import boostermq.support.Status;
import boostermq.support.Topic;
import java.util.List;
import java.util.stream.Stream;
import org.apache.rocketmq.client.exception.MQBrokerException;
import org.apache.rocketmq.client.exception.MQClientException;
import org.apache.rocketmq.common.message.MessageDecoder;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.MethodSource;
import org.junit.jupiter.params.provider.ValueSource;

/** Stock producers catch most of these mistakes themselves, so the requests are made by hand. */
class SendRefusalScenarios {
    private final Broker broker = Shared.strictBroker();

    @Test
    void anUnknownTopicIsRefusedWhenAutomaticCreationIsOff() throws Exception {
        var topic = new Topic(broker, Names.unique("topic"));

        broker.call(Requests.send(topic, 0, "body")).expect(Status.TOPIC_NOT_EXIST);

        assertFalse(topic.hasRoute());
    }

    static Stream<String> badNames() {
        return Stream.of("with space", "with/slash", "..", "主题", "x".repeat(128));
    }

    @ParameterizedTest
    @MethodSource("badNames")
    void aBadTopicNameIsRefusedEvenWhenAutomaticCreationIsOn(String name) throws Exception {
        Broker creating = Shared.broker();

        creating.call(Requests.send(new Topic(creating, name), 0, "body")).expect(Status.INVALID_PARAMETER);
    }

    @ParameterizedTest
    @ValueSource(strings = {"SCHEDULE_TOPIC_XXXX", "RMQ_SYS_TRANS_HALF_TOPIC", "SELF_TEST_TOPIC"})
    void theBrokersOwnTopicsAreClosedToProducers(String name) throws Exception {
        broker.call(Requests.send(new Topic(broker, name), 0, "body")).expect(Status.NO_PERMISSION);
    }

    @Test
    void aQueueThatTheTopicLacksIsRefused() throws Exception {
        Topic topic = broker.newTopic(2);

        var refusal = assertThrows(MQBrokerException.class, () -> topic.send(2, topic.message("body")));

        assertEquals(Status.INVALID_PARAMETER, refusal.getResponseCode());
    }

    @Test
    void anEmptyBodyIsRefused() throws Exception {
        Topic topic = broker.newTopic(1);

        assertRefusedAndNotStored(Status.SYSTEM_ERROR, topic, Requests.send(topic, 0, ""));
    }

    @Test
    void aBodyMayReachMaxMessageSizeButNotPassIt() throws Exception {
        Topic topic = broker.newTopic(2);
        String largest = "x".repeat(Shared.STRICT_MAX_MESSAGE_SIZE);

        broker.call(Requests.send(topic, 1, largest)).succeeded();
        assertRefusedAndNotStored(Status.MESSAGE_ILLEGAL, topic, Requests.send(topic, 0, largest + "x"));
    }

    @Test
    void propertiesOver32KibAreRefused() throws Exception {
        Topic topic = broker.newTopic(1);
        Request send = Requests.send(topic, 0, "body").with("properties", "k\u0001" + "v".repeat(32_768) + "\u0002");

        assertRefusedAndNotStored(Status.MESSAGE_ILLEGAL, topic, send);
    }

    @Test
    void aBatchToARetryTopicIsRefused() throws Exception {
        Broker creating = Shared.broker();
        Topic retries = Topic.retriesOf(creating, creating.newGroup());
        byte[] batch = MessageDecoder.encodeMessages(List.of(retries.message("one"), retries.message("two")));

        creating.call(Requests.send(retries, 0, "").with("batch", true).body(batch)).expect(Status.MESSAGE_ILLEGAL);
    }

    @Test
    void aProducerFindsNoQueueInAReadOnlyTopic() throws Exception {
        Topic topic = broker.newTopic(1, config -> config.setPerm(Topic.READ));

        assertEquals(Topic.READ, broker.admin().examineTopicRouteInfo(topic.name()).getQueueDatas().get(0).getPerm());
        assertThrows(MQClientException.class, () -> broker.producer().fetchPublishMessageQueues(topic.name()));
    }

    private void assertRefusedAndNotStored(int status, Topic topic, Request send) throws Exception {
        try (var connection = broker.connect()) {
            connection.call(send).expect(status);

            assertEquals(0, connection.call(Requests.send(topic, 0, "next")).succeeded().number("queueOffset"));
        }
    }
}
