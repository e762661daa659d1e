package boostermq;

import static boostermq.support.Messages.numbered;
import static org.junit.jupiter.api.Assertions.assertEquals;

import boostermq.support.Await;
import boostermq.support.Broker;
import boostermq.support.Difference;
import boostermq.support.Names;
import boostermq.support.Requests;
import boostermq.support.Shared;
import boostermq.support.Status;
import boostermq.support.Topic;
import org.apache.rocketmq.common.message.MessageQueue;
import org.apache.rocketmq.tools.admin.DefaultMQAdminExt;
import org.junit.jupiter.api.Test;

class OffsetScenarios {
    private final Broker broker = Shared.broker();
    private final DefaultMQAdminExt admin = broker.admin();

    @Test
    void anOffsetIsKeptPerGroupAndQueueAndMayMoveBack() throws Exception {
        Topic topic = broker.newTopic(2);
        topic.fill(0, numbered("m", 5));
        topic.fill(1, numbered("m", 5));
        String group = broker.newGroup();
        String other = broker.newGroup();

        topic.commit(group, 0, 5);
        topic.commit(group, 1, 4);
        topic.commit(other, 0, 3);
        topic.commit(group, 0, 2);

        assertEquals(2, topic.offsetOf(group, 0));
        assertEquals(4, topic.offsetOf(group, 1));
        assertEquals(3, topic.offsetOf(other, 0));
    }

    @Test
    void aNewGroupHasNoOffsetInAnEmptyQueueAndZeroInAYoungOne() throws Exception {
        Topic topic = broker.newTopic(1);
        String group = broker.newGroup();
        broker.call(Requests.queryOffset(group, topic, 0)).expect(Status.QUERY_NOT_FOUND);

        topic.fill(0, numbered("m", 2));

        assertEquals(0, topic.offsetOf(group, 0));
    }

    @Test
    void aCommitPastTheEndOfAQueueSkipsNothingYetToCome() throws Exception {
        Topic topic = broker.newTopic(1);
        topic.fill(0, numbered("m", 2));
        String group = broker.newGroup();

        topic.commit(group, 0, 50);

        assertEquals(Difference.NO_OFFSET_PAST_THE_END.applies() ? 2 : 50, topic.offsetOf(group, 0));
    }

    @Test
    void aCommitNeedsAKnownGroupAndTopic() throws Exception {
        Broker strict = Shared.strictBroker();

        strict.call(Requests.updateOffset(Names.unique("group"), strict.newTopic(1), 0, 0))
                .expect(Status.SUBSCRIPTION_GROUP_NOT_EXIST);
        strict.call(Requests.updateOffset(strict.newGroup(), new Topic(strict, Names.unique("topic")), 0, 0))
                .expect(Status.TOPIC_NOT_EXIST);
    }

    @Test
    void aQueueReportsItsBoundsAndTheTimeOfItsFirstMessage() throws Exception {
        Topic topic = broker.newTopic(2);
        topic.fill(0, numbered("m", 3));

        assertEquals(0, admin.minOffset(topic.queue(0)));
        assertEquals(3, admin.maxOffset(topic.queue(0)));
        assertEquals(topic.read(0).get(0).getStoreTimestamp(), admin.earliestMsgStoreTime(topic.queue(0)));
        assertEquals(0, admin.minOffset(topic.queue(1)));
        assertEquals(0, admin.maxOffset(topic.queue(1)));
    }

    @Test
    void aSearchByTimeFindsTheFirstMessageStoredThenOrLater() throws Exception {
        Topic topic = broker.newTopic(2);
        topic.fill(0, numbered("early", 3));
        long between = Await.timeBetweenMessages();
        topic.fill(0, numbered("late", 3));
        long afterAll = Await.timeBetweenMessages();
        MessageQueue queue = topic.queue(0);

        assertEquals(0, admin.searchOffset(queue, 1));
        assertEquals(3, admin.searchOffset(queue, between));
        assertEquals(3, admin.searchOffset(queue, topic.read(0).get(3).getStoreTimestamp()));
        assertEquals(6, admin.searchOffset(queue, afterAll));
        assertEquals(0, admin.searchOffset(topic.queue(1), afterAll));
    }
}
