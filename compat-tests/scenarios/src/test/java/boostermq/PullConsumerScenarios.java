package boostermq;

import static boostermq.support.Messages.bodies;
import static boostermq.support.Messages.numbered;
import static boostermq.support.Messages.sortedBodies;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;

import boostermq.support.Await;
import boostermq.support.Broker;
import boostermq.support.Clients;
import boostermq.support.Names;
import boostermq.support.Shared;
import boostermq.support.Topic;
import java.util.ArrayList;
import java.util.List;
import java.util.Set;
import org.apache.rocketmq.client.consumer.DefaultLitePullConsumer;
import org.apache.rocketmq.client.consumer.DefaultMQPullConsumer;
import org.apache.rocketmq.client.consumer.PullResult;
import org.apache.rocketmq.client.consumer.PullStatus;
import org.apache.rocketmq.client.exception.MQClientException;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.common.message.MessageQueue;
import org.junit.jupiter.api.AutoClose;
import org.junit.jupiter.api.Test;

@SuppressWarnings("deprecation") // DefaultMQPullConsumer and commitSync are deprecated, and widely used.
class PullConsumerScenarios {
    private final Broker broker = Shared.broker();
    private final String group = Names.unique("group");

    @AutoClose
    private final Clients clients = new Clients();

    @Test
    void aPullConsumerWalksAQueueAndSavesItsOffset() throws Exception {
        Topic topic = broker.newTopic(2);
        List<String> sent = numbered("m", 5);
        topic.fill(1, sent);
        MessageQueue queue = topic.queue(1);
        var consumer = new DefaultMQPullConsumer(group);
        clients.adopt(consumer, consumer::shutdown);
        consumer.start();
        assertEquals(Set.of(topic.queue(0), queue), consumer.fetchSubscribeMessageQueues(topic.name()));

        PullResult first = consumer.pull(queue, "*", 0, 3);
        PullResult rest = consumer.pull(queue, "*", first.getNextBeginOffset(), 3);

        assertEquals(sent.subList(0, 3), bodies(first.getMsgFoundList()));
        assertEquals(sent.subList(3, 5), bodies(rest.getMsgFoundList()));
        assertEquals(PullStatus.NO_NEW_MSG, consumer.pull(queue, "*", 5, 3).getPullStatus());
        assertEquals(PullStatus.NO_MATCHED_MSG, consumer.pull(queue, "absent", 0, 3).getPullStatus());
        assertEquals(PullStatus.OFFSET_ILLEGAL, consumer.pull(queue, "*", 6, 3).getPullStatus());

        consumer.updateConsumeOffset(queue, 4);
        consumer.getOffsetStore().persist(queue);
        Await.equal(4L, () -> topic.offsetOf(group, 1));
        assertEquals(4, consumer.fetchConsumeOffset(queue, true));
    }

    @Test
    void aSubscribedLitePullConsumerGetsItsTagFromEveryQueueAndCommits() throws Exception {
        Topic topic = broker.newTopic(2);
        for (int queue = 0; queue < 2; queue++) {
            topic.append(queue, topic.tagged("other", "unwanted"));
            topic.append(queue, topic.tagged("wanted", "from " + queue));
        }
        var consumer = clients.litePullConsumer(group);
        consumer.subscribe(topic.name(), "wanted");
        consumer.start();

        assertEquals(List.of("from 0", "from 1"), sortedBodies(poll(consumer, 2)));

        consumer.commitSync();
        consumer.shutdown();
        Await.equal(List.of(2L, 2L), () -> List.of(topic.offsetOf(group, 0), topic.offsetOf(group, 1)));
    }

    @Test
    void aLitePullConsumerSeeksByOffset() throws Exception {
        Topic topic = broker.newTopic(1);
        List<String> sent = numbered("m", 6);
        topic.fill(0, sent);

        var consumer = pausedOn(topic.queue(0));
        assertThrows(MQClientException.class, () -> consumer.seek(topic.queue(0), 7));
        consumer.seek(topic.queue(0), 4);
        consumer.resume(List.of(topic.queue(0)));

        assertEquals(sent.subList(4, 6), bodies(poll(consumer, 2)));
    }

    @Test
    void aLitePullConsumerSeeksByTime() throws Exception {
        Topic topic = broker.newTopic(1);
        topic.fill(0, numbered("early", 3));
        long between = Await.timeBetweenMessages();
        topic.fill(0, numbered("late", 2));

        var consumer = pausedOn(topic.queue(0));
        consumer.seek(topic.queue(0), consumer.offsetForTimestamp(topic.queue(0), between));
        consumer.resume(List.of(topic.queue(0)));

        assertEquals(numbered("late", 2), bodies(poll(consumer, 2)));
    }

    /** Paused, because the client races a seek against a pull that is under way. */
    private DefaultLitePullConsumer pausedOn(MessageQueue queue) throws Exception {
        var consumer = clients.litePullConsumer(group);
        consumer.assign(List.of(queue));
        consumer.pause(List.of(queue));
        consumer.start();
        return consumer;
    }

    private static List<MessageExt> poll(DefaultLitePullConsumer consumer, int count) throws Exception {
        var polled = new ArrayList<MessageExt>();
        Await.until(count + " messages", () -> {
            polled.addAll(consumer.poll(200));
            return polled.size() >= count;
        });
        return polled;
    }
}
