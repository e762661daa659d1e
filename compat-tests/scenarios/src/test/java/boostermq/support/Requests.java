package boostermq.support;

import java.util.Map;
import java.util.StringJoiner;
import org.apache.rocketmq.common.message.MessageDecoder;

/** The requests that several classes make, filled in as a stock client would. */
public final class Requests {
    /** Bits of a pull's {@code sysFlag}. */
    public static final int PULL_COMMITS = 1;
    public static final int PULL_MAY_SUSPEND = 2;
    public static final int PULL_HAS_SUBSCRIPTION = 4;

    public static final long SUBSCRIPTION_VERSION = 1000;

    private Requests() {}

    public static Request route(String topic) {
        return new Request(Code.GET_ROUTEINFO_BY_TOPIC).with("topic", topic);
    }

    /** Of one queue. */
    public static Request createTopic(Topic topic) {
        return creating(Code.UPDATE_AND_CREATE_TOPIC, topic);
    }

    public static Request creating(int code, Topic topic) {
        return new Request(code)
                .with("topic", topic.name())
                .with("defaultTopic", "TBW102")
                .with("readQueueNums", 1)
                .with("writeQueueNums", 1)
                .with("perm", Topic.READ | Topic.WRITE)
                .with("topicFilterType", "SINGLE_TAG")
                .with("order", false);
    }

    public static Request send(Topic topic, int queue, String body) {
        return onQueue(Code.SEND_MESSAGE, topic, queue)
                .with("producerGroup", "producers")
                .with("defaultTopic", "TBW102")
                .with("defaultTopicQueueNums", 4)
                .with("sysFlag", 0)
                .with("bornTimestamp", System.currentTimeMillis())
                .with("flag", 0)
                .body(body);
    }

    public static Request send(Topic topic, int queue, String body, Map<String, String> properties) {
        return send(topic, queue, body).with("properties", MessageDecoder.messageProperties2String(properties));
    }

    /** A pull of every tag that is answered at once. */
    public static Request pull(String group, Topic topic, int queue, long offset) {
        return onQueue(Code.PULL_MESSAGE, topic, queue)
                .with("consumerGroup", group)
                .with("queueOffset", offset)
                .with("maxMsgNums", 32)
                .with("sysFlag", PULL_HAS_SUBSCRIPTION)
                .with("commitOffset", 0)
                .with("suspendTimeoutMillis", 0)
                .with("subscription", "*")
                .with("subVersion", 0)
                .with("expressionType", "TAG");
    }

    /** A pull from queue 0 that the broker may hold. */
    public static Request heldPull(String group, Topic topic, long offset, long holdMillis) {
        return pull(group, topic, 0, offset)
                .with("sysFlag", PULL_HAS_SUBSCRIPTION | PULL_MAY_SUSPEND)
                .with("suspendTimeoutMillis", holdMillis);
    }

    /** A pull from the start of queue 0 that leaves the filter to the group's heartbeats. */
    public static Request subscribedPull(String group, Topic topic) {
        return pull(group, topic, 0, 0).with("sysFlag", 0).with("subVersion", SUBSCRIPTION_VERSION);
    }

    public static Request maxOffset(Topic topic, int queue) {
        return onQueue(Code.GET_MAX_OFFSET, topic, queue);
    }

    public static Request queryOffset(String group, Topic topic, int queue) {
        return onQueue(Code.QUERY_CONSUMER_OFFSET, topic, queue).with("consumerGroup", group);
    }

    public static Request updateOffset(String group, Topic topic, int queue, long offset) {
        return onQueue(Code.UPDATE_CONSUMER_OFFSET, topic, queue)
                .with("consumerGroup", group)
                .with("commitOffset", offset);
    }

    public static Request queryByKey(Topic topic, String key) {
        return new Request(Code.QUERY_MESSAGE)
                .with("topic", topic.name())
                .with("key", key)
                .with("maxNum", 32)
                .with("beginTimestamp", 0)
                .with("endTimestamp", Long.MAX_VALUE);
    }

    public static Request heartbeat(String client, String group, Topic topic, String tag) {
        return heartbeat(client, group, topic, tag, SUBSCRIPTION_VERSION);
    }

    /** The heartbeat of a clustering push consumer that wants one tag. */
    public static Request heartbeat(String client, String group, Topic topic, String tag, long version) {
        return new Request(Code.HEART_BEAT).body("""
                {"clientID":"%s","producerDataSet":[],"consumerDataSet":[{"groupName":"%s",\
                "consumeType":"CONSUME_PASSIVELY","messageModel":"CLUSTERING",\
                "consumeFromWhere":"CONSUME_FROM_FIRST_OFFSET","unitMode":false,"subscriptionDataSet":[\
                {"topic":"%s","subString":"%s","tagsSet":["%4$s"],"codeSet":[%d],"subVersion":%d,\
                "expressionType":"TAG","classFilterMode":false}]}]}"""
                .formatted(client, group, topic.name(), tag, tag.hashCode(), version));
    }

    /** The heartbeat that makes a connection the one to call back for this producer. */
    public static Request producerHeartbeat(String client, String group) {
        return new Request(Code.HEART_BEAT).body("""
                {"clientID":"%s","producerDataSet":[{"groupName":"%s"}],"consumerDataSet":[]}"""
                .formatted(client, group));
    }

    public static Request members(String group) {
        return new Request(Code.GET_CONSUMER_LIST_BY_GROUP).with("consumerGroup", group);
    }

    /** A request to lock or unlock queues, as the code says. */
    public static Request queueLocks(int code, String client, String group, Topic topic, int... queues) {
        var entries = new StringJoiner(",");
        for (int queue : queues) {
            entries.add("{\"brokerName\":\"%s\",\"queueId\":%d,\"topic\":\"%s\"}"
                    .formatted(topic.broker().name(), queue, topic.name()));
        }
        return new Request(code).body("{\"clientId\":\"%s\",\"consumerGroup\":\"%s\",\"mqSet\":[%s]}"
                .formatted(client, group, entries));
    }

    public static Request onQueue(int code, Topic topic, int queue) {
        return new Request(code).with("topic", topic.name()).with("queueId", queue);
    }
}
