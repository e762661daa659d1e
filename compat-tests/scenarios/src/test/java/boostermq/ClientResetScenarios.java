package boostermq;

import static boostermq.support.Messages.sortedBodies;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import boostermq.support.Await;
import boostermq.support.Broker;
import boostermq.support.Clients;
import boostermq.support.Code;
import boostermq.support.Connection;
import boostermq.support.Inbox;
import boostermq.support.Names;
import boostermq.support.Requests;
import boostermq.support.Resets;
import boostermq.support.Shared;
import boostermq.support.Status;
import boostermq.support.Topic;
import java.io.IOException;
import java.util.List;
import java.util.Map;
import org.apache.rocketmq.remoting.protocol.RemotingCommand;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Order;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

/** Offset resets that go through the consumers, with {@code useServerSideResetOffset=false}. */
@Order(1)
class ClientResetScenarios {
    private final Broker broker = Shared.strictBroker();
    private Topic topic;
    private String group;
    private long between;

    @BeforeEach
    void fillTopic() throws Exception {
        topic = broker.newTopic(1);
        group = broker.newGroup();
        topic.fill(0, List.of("old-0", "old-1"));
        between = Await.timeBetweenMessages();
        topic.fill(0, List.of("new"));
    }

    @Test
    void aRunningPushConsumerConsumesAgainFromTheTime() throws Exception {
        topic.commit(group, 0, 3);
        try (var clients = new Clients()) {
            Inbox inbox = Inbox.of(clients.pushConsumer(group, topic, "*"));
            topic.send(0, topic.message("newest"));
            inbox.await(1);

            var moved = broker.admin().resetOffsetByTimestamp(topic.name(), group, between, true);

            // The stock client pauses for ten seconds before it obeys.
            assertEquals(Map.of(topic.queue(0), 2L), moved);
            assertEquals(List.of("new", "newest", "newest"), sortedBodies(inbox.await(3)));
        }
    }

    @Test
    void everyMemberIsSentTheNewOffsets() throws Exception {
        topic.commit(group, 0, 3);
        try (var first = member(); var second = member()) {
            broker.call(Resets.toTime(group, topic, between)).succeeded();

            for (Connection member : List.of(first, second)) {
                RemotingCommand order = nextReset(member);
                assertTrue(order.isOnewayRPC());
                assertEquals(topic.name(), order.getExtFields().get("topic"));
                assertEquals(group, order.getExtFields().get("group"));
                assertEquals(Map.of(topic.queue(0), 2L), Resets.offsetsIn(order));
            }
        }
    }

    @ParameterizedTest
    @CsvSource({"false, 1", "true, 3"})
    void onlyForceMovesAnOffsetForward(boolean force, long expected) throws Exception {
        topic.commit(group, 0, 1);
        try (var member = member()) {
            broker.call(Resets.toTime(group, topic, Resets.LATEST).with("isForce", force)).succeeded();

            assertEquals(Map.of(topic.queue(0), expected), Resets.offsetsIn(nextReset(member)));
        }
    }

    @Test
    void aGroupWithNoOffsetOrNoMemberIsRefused() throws Exception {
        broker.call(Resets.toTime(group, topic, between)).expect(Status.SYSTEM_ERROR);

        topic.commit(group, 0, 3);

        broker.call(Resets.toTime(group, topic, between)).expect(Status.CONSUMER_NOT_ONLINE);
        assertEquals(3, topic.offsetOf(group, 0));
    }

    private Connection member() throws IOException {
        Connection connection = broker.connect();
        connection.call(Requests.heartbeat(Names.unique("client"), group, topic, "red")).succeeded();
        return connection;
    }

    private static RemotingCommand nextReset(Connection member) throws IOException {
        RemotingCommand request = member.nextRequest();
        while (request.getCode() == Code.NOTIFY_CONSUMER_IDS_CHANGED) {
            request = member.nextRequest();
        }
        assertEquals(Code.RESET_CONSUMER_CLIENT_OFFSET, request.getCode());
        return request;
    }
}
