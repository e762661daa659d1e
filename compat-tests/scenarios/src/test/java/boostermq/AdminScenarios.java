package boostermq;

import static boostermq.support.Messages.bodies;
import static boostermq.support.Messages.numbered;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import boostermq.support.Await;
import boostermq.support.Broker;
import boostermq.support.Clients;
import boostermq.support.Code;
import boostermq.support.Inbox;
import boostermq.support.Request;
import boostermq.support.Requests;
import boostermq.support.Shared;
import boostermq.support.Status;
import boostermq.support.Topic;
import boostermq.support.VersionedApi;
import java.util.List;
import java.util.Map;
import java.util.Set;
import org.apache.rocketmq.client.exception.MQBrokerException;
import org.apache.rocketmq.common.MQVersion;
import org.apache.rocketmq.common.TopicConfig;
import org.apache.rocketmq.common.consumer.ConsumeFromWhere;
import org.apache.rocketmq.remoting.protocol.LanguageCode;
import org.apache.rocketmq.tools.admin.DefaultMQAdminExt;
import org.junit.jupiter.api.AutoClose;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

class AdminScenarios {
    private static final long TIMEOUT_MILLIS = Await.PATIENCE.toMillis();

    /** It creates nothing by itself, so all that it lists was asked for. */
    private final Broker broker = Shared.strictBroker();

    private final DefaultMQAdminExt admin = broker.admin();

    @AutoClose
    private final Clients clients = new Clients();

    @Test
    void aCreatedTopicIsListedByBrokerAndNameserver() throws Exception {
        Topic topic = broker.newTopic(5, config -> config.setWriteQueueNums(3));

        TopicConfig listed = topics().get(topic.name());
        assertEquals(5, listed.getReadQueueNums());
        assertEquals(3, listed.getWriteQueueNums());
        assertEquals(Topic.READ | Topic.WRITE, listed.getPerm());
        assertEquals(5, admin.examineTopicConfig(broker.address(), topic.name()).getReadQueueNums());
        assertTrue(admin.fetchAllTopicList().getTopicList().contains(topic.name()));
        assertTrue(admin.fetchTopicsByCLuster(broker.cluster()).getTopicList().contains(topic.name()));
    }

    @Test
    void aTopicGrowsAndKeepsItsMessages() throws Exception {
        Topic topic = broker.newTopic(1);
        topic.fill(0, List.of("kept"));

        admin.createAndUpdateTopicConfig(broker.address(), new TopicConfig(topic.name(), 4, 4, 6));

        Await.equal(4, () -> admin.examineTopicRouteInfo(topic.name()).getQueueDatas().get(0).getWriteQueueNums());
        assertEquals(0, topic.send(3, topic.message("new queue")).getQueueOffset());
        assertEquals(List.of("kept"), bodies(topic.read(0)));
    }

    @ParameterizedTest
    @ValueSource(strings = {"with/slash", "SCHEDULE_TOPIC_XXXX"})
    void aTopicWithABadOrReservedNameIsNotCreated(String name) throws Exception {
        Request create = new Request(Code.UPDATE_AND_CREATE_TOPIC)
                .with("topic", name)
                .with("defaultTopic", "TBW102")
                .with("readQueueNums", 1)
                .with("writeQueueNums", 1)
                .with("perm", 6)
                .with("topicFilterType", "SINGLE_TAG")
                .with("order", false);

        broker.call(create).expect(Status.INVALID_PARAMETER);
    }

    @Test
    void aDeletedTopicIsGoneAndBeginsEmptyWhenMadeAnew() throws Exception {
        Topic topic = broker.newTopic(1);
        String group = broker.newGroup();
        topic.fill(0, numbered("old", 3));
        topic.commit(group, 0, 3);

        admin.deleteTopicInBroker(Set.of(broker.address()), topic.name());
        // A registration that was under way may bring the route back once.
        Await.until("the route to go", () -> {
            VersionedApi.deleteRoute(admin, topic.name());
            return !topic.hasRoute();
        });

        assertFalse(topics().containsKey(topic.name()));
        broker.call(Requests.send(topic, 0, "refused")).expect(Status.TOPIC_NOT_EXIST);

        admin.createAndUpdateTopicConfig(broker.address(), new TopicConfig(topic.name(), 1, 1, 6));
        assertEquals(0, broker.call(Requests.send(topic, 0, "new")).succeeded().number("queueOffset"));
        assertEquals(List.of("new"), bodies(topic.awaitExactly(0, 1)));
        assertEquals(0, topic.offsetOf(group, 0));
    }

    @Test
    void aGroupIsCreatedListedAndChanged() throws Exception {
        String group = broker.newGroup();
        assertEquals(16, admin.examineSubscriptionGroupConfig(broker.address(), group).getRetryMaxTimes());

        var change = VersionedApi.groupConfig(group);
        change.setRetryMaxTimes(3);
        change.setRetryQueueNums(2);
        change.setConsumeBroadcastEnable(false);
        admin.createAndUpdateSubscriptionGroupConfig(broker.address(), change);

        var groups = admin.getAllSubscriptionGroup(broker.address(), TIMEOUT_MILLIS).getSubscriptionGroupTable();
        var listed = groups.get(group);
        assertEquals(3, listed.getRetryMaxTimes());
        assertEquals(2, listed.getRetryQueueNums());
        assertFalse(listed.isConsumeBroadcastEnable());
    }

    @Test
    void aDeletedGroupIsGoneAndLosesItsOffsetsOnlyWhenAsked() throws Exception {
        Topic topic = broker.newTopic(1);
        String group = broker.newGroup();
        topic.fill(0, numbered("m", 3));
        topic.commit(group, 0, 2);

        admin.deleteSubscriptionGroup(broker.address(), group);

        var groups = admin.getAllSubscriptionGroup(broker.address(), TIMEOUT_MILLIS).getSubscriptionGroupTable();
        assertFalse(groups.containsKey(group));
        broker.call(Requests.pull(group, topic, 0, 0)).expect(Status.SUBSCRIPTION_GROUP_NOT_EXIST);
        admin.createAndUpdateSubscriptionGroupConfig(broker.address(), VersionedApi.groupConfig(group));
        assertEquals(2, topic.offsetOf(group, 0));

        // By hand, because the 4.x admin client names this field otherwise, and Java 5 ignores it.
        broker.call(new Request(Code.DELETE_SUBSCRIPTIONGROUP).with("groupName", group).with("cleanOffset", true))
                .succeeded();
        admin.createAndUpdateSubscriptionGroupConfig(broker.address(), VersionedApi.groupConfig(group));
        assertEquals(0, topic.offsetOf(group, 0));
    }

    @Test
    void topicStatsGiveEachQueuesBoundsAndLastStoreTime() throws Exception {
        Topic topic = broker.newTopic(2);
        topic.fill(0, numbered("m", 3));

        var stats = admin.examineTopicStats(topic.name()).getOffsetTable();

        assertEquals(Set.of(topic.queue(0), topic.queue(1)), stats.keySet());
        var written = stats.get(topic.queue(0));
        assertEquals(0, written.getMinOffset());
        assertEquals(3, written.getMaxOffset());
        assertEquals(topic.read(0).get(2).getStoreTimestamp(), written.getLastUpdateTimestamp());
        assertEquals(0, stats.get(topic.queue(1)).getMaxOffset());
        assertEquals(0, stats.get(topic.queue(1)).getLastUpdateTimestamp());
    }

    @Test
    void consumeStatsGiveAGroupsProgressInEachQueue() throws Exception {
        Topic topic = broker.newTopic(2);
        topic.fill(0, numbered("m", 5));
        topic.fill(1, numbered("m", 2));
        String group = broker.newGroup();
        topic.commit(group, 0, 3);
        // The admin client finds a group's brokers by its retry topic, which a heartbeat creates.
        broker.call(Requests.heartbeat("gone", group, topic, "red")).succeeded();
        Topic.retriesOf(broker, group).awaitRoute();

        var stats = admin.examineConsumeStats(group);

        assertEquals(Set.of(topic.queue(0), topic.queue(1)), stats.getOffsetTable().keySet());
        var progress = stats.getOffsetTable().get(topic.queue(0));
        assertEquals(5, progress.getBrokerOffset());
        assertEquals(3, progress.getConsumerOffset());
        assertEquals(topic.read(0).get(2).getStoreTimestamp(), progress.getLastTimestamp());
        assertEquals(4, stats.computeTotalDiff());
        assertEquals(4, admin.examineConsumeStats(group, topic.name()).computeTotalDiff());
    }

    @Test
    void consumerConnectionsShowWhoIsOnlineAndWhatTheyWant() throws Exception {
        Topic topic = broker.newTopic(1);
        String group = broker.newGroup();
        var consumer = clients.pushConsumer(group, topic, "red || blue");
        Inbox.of(consumer);
        Await.equal(Status.SUCCESS, () -> broker.call(Requests.members(group)).code());
        Topic.retriesOf(broker, group).awaitRoute();

        var online = admin.examineConsumerConnectionInfo(group);

        assertEquals(1, online.getConnectionSet().size());
        var connection = online.getConnectionSet().iterator().next();
        assertEquals(consumer.buildMQClientId(), connection.getClientId());
        assertEquals(LanguageCode.JAVA, connection.getLanguage());
        assertEquals(MQVersion.CURRENT_VERSION, connection.getVersion());
        assertEquals("CONSUME_PASSIVELY", online.getConsumeType().name());
        assertEquals("CLUSTERING", online.getMessageModel().name());
        assertEquals(ConsumeFromWhere.CONSUME_FROM_FIRST_OFFSET, online.getConsumeFromWhere());
        assertEquals(Set.of("red", "blue"), online.getSubscriptionTable().get(topic.name()).getTagsSet());

        consumer.shutdown();
        Await.equal(Status.SYSTEM_ERROR, () -> broker.call(Requests.members(group)).code());
        var offline = assertThrows(MQBrokerException.class, () -> admin.examineConsumerConnectionInfo(group));
        assertEquals(Status.CONSUMER_NOT_ONLINE, offline.getResponseCode());
    }

    private Map<String, TopicConfig> topics() throws Exception {
        return admin.getAllTopicConfig(broker.address(), TIMEOUT_MILLIS).getTopicConfigTable();
    }
}
