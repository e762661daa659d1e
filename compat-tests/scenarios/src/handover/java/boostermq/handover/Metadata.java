package boostermq.handover;

import static boostermq.support.Messages.numbered;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertNull;
import static org.junit.jupiter.api.Assertions.assertTrue;

import boostermq.support.Await;
import boostermq.support.Broker;
import boostermq.support.Names;
import boostermq.support.Topic;
import boostermq.support.VersionedApi;
import java.util.List;
import java.util.Map;
import java.util.Set;
import org.apache.rocketmq.common.TopicConfig;
import org.apache.rocketmq.remoting.protocol.subscription.SubscriptionGroupConfig;

/** A topic and a group with settings of their own, a deleted topic, and a consumer offset. */
final class Metadata implements Cargo {
    private static final int INHERIT = 1;

    private final Broker broker;
    private final boolean hasAttributes;
    private final String group = Names.unique("group");
    private Topic topic;
    private Topic deleted;
    private long offset;

    Metadata(Broker broker, boolean hasAttributes) {
        this.broker = broker;
        this.hasAttributes = hasAttributes;
    }

    @Override
    public void load() throws Exception {
        topic = broker.newTopic(3, config -> {
            config.setReadQueueNums(5);
            config.setPerm(Topic.READ | Topic.WRITE | INHERIT);
            config.setAttributes(hasAttributes ? Map.of("+message.type", "FIFO") : Map.of());
        });
        SubscriptionGroupConfig config = VersionedApi.groupConfig(group);
        config.setRetryMaxTimes(7);
        config.setConsumeBroadcastEnable(false);
        broker.admin().createAndUpdateSubscriptionGroupConfig(broker.address(), config);

        deleted = broker.newTopic(1);
        deleted.fill(0, List.of("deleted"));
        broker.admin().deleteTopicInBroker(Set.of(broker.address()), deleted.name());

        topic.fill(2, numbered("message", 4));
        topic.commit(group, 2, 2);
    }

    @Override
    public void arm(Hop hop) throws Exception {
        topic.commit(group, 2, 3);
    }

    /** Offsets are saved now and then, so only this makes a kill's outcome certain. */
    void awaitSaved() throws Exception {
        var store = StoreFiles.of(broker);
        Await.until("the offset to be saved", () -> store.tablesMention(topic.name() + "@" + group));
    }

    @Override
    public void check(Hop hop) throws Exception {
        offset = topic.offsetOf(group, 2);
        assertTrue(offset == 3 || (hop.killed() && offset == 2), "the offset is " + offset);
        checkAgain(hop);
    }

    @Override
    public void checkAgain(Hop hop) throws Exception {
        assertEquals(offset, topic.offsetOf(group, 2));

        long timeout = Await.PATIENCE.toMillis();
        var topics = broker.admin().getAllTopicConfig(broker.address(), timeout).getTopicConfigTable();
        TopicConfig config = topics.get(topic.name());
        assertEquals(
                List.of(3, 5, 7), List.of(config.getWriteQueueNums(), config.getReadQueueNums(), config.getPerm()));
        assertEquals(hasAttributes ? "FIFO" : null, config.getAttributes().get("message.type"));
        assertNull(topics.get(deleted.name()));
        topic.awaitRoute();

        SubscriptionGroupConfig kept = broker.admin().examineSubscriptionGroupConfig(broker.address(), group);
        assertEquals(7, kept.getRetryMaxTimes());
        assertFalse(kept.isConsumeBroadcastEnable());
    }
}
