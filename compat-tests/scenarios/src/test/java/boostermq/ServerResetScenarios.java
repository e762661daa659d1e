package boostermq;

import static boostermq.support.Messages.sortedBodies;
import static org.junit.jupiter.api.Assertions.assertEquals;

import boostermq.support.Await;
import boostermq.support.Broker;
import boostermq.support.Clients;
import boostermq.support.Inbox;
import boostermq.support.Names;
import boostermq.support.Reply;
import boostermq.support.Request;
import boostermq.support.Requests;
import boostermq.support.Resets;
import boostermq.support.Shared;
import boostermq.support.Status;
import boostermq.support.Topic;
import java.io.IOException;
import java.util.List;
import java.util.Map;
import org.apache.rocketmq.common.message.MessageQueue;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Order;
import org.junit.jupiter.api.Test;

/** Offset resets that the broker carries out alone, which is the default. */
@Order(1)
class ServerResetScenarios {
    private final Broker broker = Shared.broker();
    private Topic topic;
    private String group;
    private long between;

    @BeforeEach
    void consumeOldAndNewMessages() throws Exception {
        topic = broker.newTopic(2);
        group = broker.newGroup();
        topic.fill(0, List.of("old-0", "old-1"));
        topic.fill(1, List.of("old-2"));
        between = Await.timeBetweenMessages();
        topic.fill(0, List.of("new-0"));
        topic.fill(1, List.of("new-1"));
        topic.commit(group, 0, 3);
        topic.commit(group, 1, 2);
    }

    @Test
    void anOfflineGroupIsMovedToTheFirstMessageAfterTheTime() throws Exception {
        var moved = broker.admin().resetOffsetByTimestamp(topic.name(), group, between, true);

        assertEquals(Map.of(topic.queue(0), 2L, topic.queue(1), 1L), moved);
        assertEquals(2, topic.offsetOf(group, 0));
        assertEquals(1, topic.offsetOf(group, 1));
    }

    @Test
    void aGroupCanBeMovedToTheStartAndWithoutForceToTheEnd() throws Exception {
        assertEquals(Map.of(topic.queue(0), 0L, topic.queue(1), 0L), reset(Resets.toTime(group, topic, 0)));

        Request toEnd = Resets.toTime(group, topic, Resets.LATEST).with("isForce", false);
        assertEquals(Map.of(topic.queue(0), 3L, topic.queue(1), 2L), reset(toEnd));
    }

    @Test
    void oneQueueCanBeMovedByOffsetOrByTime() throws Exception {
        assertEquals(Map.of(topic.queue(0), 1L), reset(Resets.toOffset(group, topic, 0, 1)));
        assertEquals(2, topic.offsetOf(group, 1));

        assertEquals(Map.of(topic.queue(1), 1L), reset(Resets.toTime(group, topic, between).with("queueId", 1)));
        assertEquals(1, topic.offsetOf(group, 0));
    }

    @Test
    void theNextPullIsToldOfTheResetAndUntilThenCommitsAreIgnored() throws Exception {
        reset(Resets.toOffset(group, topic, 0, 1));

        topic.commit(group, 0, 3);
        assertEquals(1, topic.offsetOf(group, 0));
        Reply moved = broker.call(Requests.pull(group, topic, 0, 3)).expect(Status.PULL_OFFSET_MOVED);
        assertEquals(1, moved.number("nextBeginOffset"));

        assertEquals(List.of("old-1", "new-0"), broker.call(Requests.pull(group, topic, 0, 1)).bodies());
        topic.commit(group, 0, 3);
        assertEquals(3, topic.offsetOf(group, 0));
    }

    @Test
    void aResetOutsideTheQueueOrOfAnUnknownTopicOrGroupIsRefused() throws Exception {
        broker.call(Resets.toOffset(group, topic, 0, 100)).expect(Status.SYSTEM_ERROR);
        broker.call(Resets.toOffset(group, topic, 0, -2)).expect(Status.SYSTEM_ERROR);
        broker.call(Resets.toTime(group, new Topic(broker, Names.unique("topic")), 0)).expect(Status.TOPIC_NOT_EXIST);
        broker.call(Resets.toTime(Names.unique("group"), topic, 0)).expect(Status.SUBSCRIPTION_GROUP_NOT_EXIST);

        assertEquals(3, topic.offsetOf(group, 0));
    }

    @Test
    void aRunningPushConsumerConsumesAgainFromTheOffset() throws Exception {
        try (var clients = new Clients()) {
            Inbox inbox = Inbox.of(clients.pushConsumer(group, topic, "*"));
            topic.send(0, topic.message("seen"));
            inbox.await(1);

            reset(Resets.toOffset(group, topic, 0, 2));
            // Java tells a held pull of the reset only when something wakes it.
            topic.send(0, topic.message("waker"));

            assertEquals(List.of("new-0", "seen", "seen", "waker"), sortedBodies(inbox.await(4)));
        }
    }

    private Map<MessageQueue, Long> reset(Request request) throws IOException {
        return Resets.offsetsIn(broker.call(request).succeeded().command());
    }
}
