package boostermq.replication;

import boostermq.support.Await;
import boostermq.support.Broker;
import boostermq.support.Code;
import boostermq.support.Json;
import boostermq.support.Request;
import boostermq.support.Topic;
import boostermq.support.VersionedApi;
import java.io.IOException;
import java.util.ArrayList;
import java.util.List;
import java.util.Set;
import org.apache.rocketmq.common.TopicConfig;
import org.apache.rocketmq.common.message.MessageRequestMode;
import org.apache.rocketmq.remoting.protocol.subscription.SubscriptionGroupConfig;

/** Topics, groups, an offset and a request mode, which reach a slave outside the log. */
final class Tables {
    private final Broker master;
    private final boolean hasRequestModes;
    private final Topic kept;
    private final Topic doomed;
    private final String keptGroup;
    private final String doomedGroup;

    Tables(Broker master, boolean hasRequestModes) throws Exception {
        this.master = master;
        this.hasRequestModes = hasRequestModes;
        kept = master.newTopic(3, config -> config.setReadQueueNums(5));
        doomed = master.newTopic(1);
        keptGroup = master.newGroup();
        doomedGroup = master.newGroup();
        if (hasRequestModes) {
            setRequestMode(2);
        }
    }

    /** Deletes one topic and one group, and changes all else. */
    void change() throws Exception {
        var admin = master.admin();
        admin.deleteTopicInBroker(Set.of(master.address()), doomed.name());
        admin.deleteSubscriptionGroup(master.address(), doomedGroup);
        var resized = new TopicConfig(kept.name(), 6, 4, Topic.READ | Topic.WRITE);
        admin.createAndUpdateTopicConfig(master.address(), resized);
        SubscriptionGroupConfig config = VersionedApi.groupConfig(keptGroup);
        config.setRetryQueueNums(3);
        admin.createAndUpdateSubscriptionGroupConfig(master.address(), config);
        kept.fill(0, List.of("read", "unread"));
        kept.commit(keptGroup, 0, 1);
        if (hasRequestModes) {
            setRequestMode(7);
        }
    }

    void awaitCopied(Broker slave) throws Exception {
        Copies.awaitInTables(seenBy(master), () -> seenBy(slave));
    }

    static boolean hasTopic(Broker broker, String name) throws IOException {
        return topicsOf(broker).has(name);
    }

    private static Json topicsOf(Broker broker) throws IOException {
        return table(broker, Code.GET_ALL_TOPIC_CONFIG, "topicConfigTable");
    }

    private static Json table(Broker broker, int code, String name) throws IOException {
        return broker.call(new Request(code)).json().get(name);
    }

    private void setRequestMode(int sharedQueues) throws Exception {
        long timeout = Await.PATIENCE.toMillis();
        master.admin().setMessageRequestMode(
                master.address(), kept.name(), keptGroup, MessageRequestMode.POP, sharedQueues, timeout);
    }

    /** From the whole tables, because asking for one group would create it. */
    private List<String> seenBy(Broker broker) throws Exception {
        var seen = new ArrayList<String>();
        var topics = topicsOf(broker);
        for (String name : List.of(kept.name(), doomed.name())) {
            seen.add(topics.has(name) ? topics.get(name).fields("readQueueNums", "writeQueueNums", "perm") : "none");
        }
        var groups = table(broker, Code.GET_ALL_SUBSCRIPTIONGROUP_CONFIG, "subscriptionGroupTable");
        for (String name : List.of(keptGroup, doomedGroup)) {
            seen.add(groups.has(name) ? groups.get(name).fields("retryQueueNums") : "none");
        }
        var offsets = table(broker, Code.GET_ALL_CONSUMER_OFFSET, "offsetTable");
        String key = kept.name() + "@" + keptGroup;
        seen.add(offsets.has(key) ? offsets.get(key).fields("0") : "none");
        if (hasRequestModes) {
            var modes = table(broker, Code.GET_ALL_MESSAGE_REQUEST_MODE, "messageRequestModeMap");
            boolean isSet = modes.has(kept.name());
            seen.add(isSet ? modes.get(kept.name()).get(keptGroup).fields("mode", "popShareQueueNum") : "none");
        }
        return seen;
    }
}
