package boostermq;

import static boostermq.support.Messages.bodies;
import static boostermq.support.Messages.numbered;
import static boostermq.support.Messages.sortedBodies;
import static java.util.stream.Collectors.groupingBy;
import static java.util.stream.Collectors.toSet;
import static org.junit.jupiter.api.Assertions.assertEquals;

import boostermq.support.Await;
import boostermq.support.Broker;
import boostermq.support.Clients;
import boostermq.support.Code;
import boostermq.support.Inbox;
import boostermq.support.Names;
import boostermq.support.Reply;
import boostermq.support.Requests;
import boostermq.support.Shared;
import boostermq.support.Topic;
import boostermq.support.VersionedApi;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Set;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.listener.ConsumeOrderlyStatus;
import org.apache.rocketmq.client.consumer.store.ReadOffsetType;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.common.message.MessageQueue;
import org.junit.jupiter.api.AutoClose;
import org.junit.jupiter.api.Test;

class PushConsumerScenarios {
    private final Broker broker = Shared.broker();
    private final String group = Names.unique("group");

    @AutoClose
    private final Clients clients = new Clients();

    @Test
    void aConsumerGetsTheBacklogAndThenNewMessagesOnceEach() throws Exception {
        Topic topic = broker.newTopic(2);
        List<String> sent = numbered("m", 100);
        topic.fill(0, sent.subList(0, 40));
        topic.fill(1, sent.subList(40, 80));

        Inbox inbox = Inbox.of(clients.pushConsumer(group, topic, "*"));
        inbox.await(80);
        topic.fill(0, sent.subList(80, 100));

        assertEquals(sent, sortedBodies(inbox.await(100)));
    }

    @Test
    @SuppressWarnings("deprecation") // Only its offset store tells when a consumer has finished a message.
    void aGroupGoesOnWhereItsLastMemberStopped() throws Exception {
        Topic topic = broker.newTopic(1);
        topic.fill(0, numbered("old", 5));
        var first = clients.pushConsumer(group, topic, "*");
        Inbox.of(first).await(5);
        Await.equal(5L, () -> first.getOffsetStore().readOffset(topic.queue(0), ReadOffsetType.READ_FROM_MEMORY));
        first.shutdown();
        Await.equal(5L, () -> topic.offsetOf(group, 0));

        topic.fill(0, numbered("new", 3));

        assertEquals(numbered("new", 3), sortedBodies(Inbox.of(clients.pushConsumer(group, topic, "*")).await(3)));
    }

    @Test
    void membersShareTheQueuesAndOneTakesOverWhenTheOtherLeaves() throws Exception {
        Topic topic = broker.newTopic(2);
        var staying = clients.pushConsumer(group, topic, "*");
        var leaving = clients.pushConsumer(group, topic, "*");
        Inbox ofStaying = Inbox.of(staying);
        Await.equal(Set.of(0, 1), () -> heldQueues(staying, topic));
        Inbox ofLeaving = Inbox.of(leaving);
        // Members take queues in the order of their ids.
        Await.equal(Set.of(0), () -> heldQueues(staying, topic));
        Await.equal(Set.of(1), () -> heldQueues(leaving, topic));

        topic.fill(0, numbered("a", 5));
        topic.fill(1, numbered("b", 5));
        assertEquals(numbered("a", 5), sortedBodies(ofStaying.await(5)));
        assertEquals(numbered("b", 5), sortedBodies(ofLeaving.await(5)));

        leaving.shutdown();
        topic.fill(1, List.of("inherited"));
        Await.until("the takeover", () -> bodies(ofStaying.messages()).contains("inherited"));
    }

    @Test
    void everyGroupGetsEveryMessage() throws Exception {
        Topic topic = broker.newTopic(1);
        Inbox first = Inbox.of(clients.pushConsumer(group, topic, "*"));
        Inbox second = Inbox.of(clients.pushConsumer(Names.unique("group"), topic, "*"));

        topic.fill(0, numbered("m", 10));

        assertEquals(numbered("m", 10), sortedBodies(first.await(10)));
        assertEquals(numbered("m", 10), sortedBodies(second.await(10)));
    }

    @Test
    void everyMemberOfABroadcastGroupGetsEveryMessage() throws Exception {
        Topic topic = broker.newTopic(2);
        var inboxes = new ArrayList<Inbox>();
        for (int member = 0; member < 2; member++) {
            var consumer = clients.pushConsumer(group, topic, "*");
            VersionedApi.broadcast(consumer);
            inboxes.add(Inbox.of(consumer));
        }
        List<String> sent = numbered("m", 10);

        topic.fill(0, sent.subList(0, 5));
        topic.fill(1, sent.subList(5, 10));

        for (Inbox inbox : inboxes) {
            assertEquals(sent, sortedBodies(inbox.await(10)));
        }
    }

    @Test
    void aConsumerGetsOnlyItsTags() throws Exception {
        Topic topic = broker.newTopic(1);
        for (String tag : List.of("red", "green", "订单", "blue", "🚀")) {
            topic.append(0, topic.tagged(tag, tag));
        }

        Inbox inbox = Inbox.of(clients.pushConsumer(group, topic, "red || 订单||🚀"));

        assertEquals(List.of("red", "订单", "🚀"), sortedBodies(inbox.await(3)));
    }

    @Test
    void anOrderlyConsumerLocksItsQueuesAndGetsEachInOrder() throws Exception {
        Topic topic = broker.newTopic(2);
        topic.fill(0, numbered("q0", 40));
        topic.fill(1, numbered("q1", 40));

        Inbox inbox = Inbox.orderly(ConsumeOrderlyStatus.SUCCESS, clients.pushConsumer(group, topic, "*"));

        Map<Integer, List<MessageExt>> byQueue = inbox.await(80).stream().collect(groupingBy(MessageExt::getQueueId));
        assertEquals(numbered("q0", 40), bodies(byQueue.get(0)));
        assertEquals(numbered("q1", 40), bodies(byQueue.get(1)));
        Reply rival = broker.call(Requests.queueLocks(Code.LOCK_BATCH_MQ, "rival", group, topic, 0, 1));
        assertEquals(List.of(), rival.json().get("lockOKMQSet").items());
    }

    @SuppressWarnings("deprecation") // The client shows its share of the queues in no other way.
    private static Set<Integer> heldQueues(DefaultMQPushConsumer consumer, Topic topic) {
        return consumer.getDefaultMQPushConsumerImpl().getRebalanceImpl().getProcessQueueTable().keySet().stream()
                .filter(queue -> queue.getTopic().equals(topic.name()))
                .map(MessageQueue::getQueueId)
                .collect(toSet());
    }
}
