package boostermq;

import static boostermq.support.Messages.body;
import static boostermq.support.Messages.sortedBodies;
import static org.junit.jupiter.api.Assertions.assertEquals;

import boostermq.support.Await;
import boostermq.support.Broker;
import boostermq.support.Code;
import boostermq.support.Difference;
import boostermq.support.Request;
import boostermq.support.Requests;
import boostermq.support.Shared;
import boostermq.support.Status;
import boostermq.support.Topic;
import java.io.IOException;
import java.util.List;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;

/** Look-ups beyond a plain key: equal hashes, tags and ranges of time. */
class IndexScenarios {
    private final Broker broker = Shared.broker();
    private Topic topic;

    @BeforeEach
    void createTopic() throws Exception {
        topic = broker.newTopic(1);
    }

    @Test
    void theBrokerItselfTellsKeysWithTheSameHashApart() throws Exception {
        appendIndexed(topic.messageWith("KEYS", "Aa", "wanted"));
        appendIndexed(topic.messageWith("KEYS", "BB", "other"));

        boolean exact = Difference.NO_FALSE_KEY_MATCHES.applies();
        assertEquals(exact ? List.of("wanted") : List.of("other", "wanted"), found(Requests.queryByKey(topic, "Aa")));
        assertEquals(List.of(exact ? "wanted" : "other"), found(Requests.queryByKey(topic, "Aa").with("maxNum", 1)));
        broker.call(Requests.queryByKey(topic, "C#")).expect(exact ? Status.QUERY_NOT_FOUND : Status.SUCCESS);
    }

    @Test
    void theBrokerItselfTellsTopicsWithTheSameHashApart() throws Exception {
        Topic wanted = broker.newTopic(1, topic.name() + "Aa");
        Topic other = broker.newTopic(1, topic.name() + "BB");
        appendIndexed(wanted.messageWith("KEYS", "key", "wanted"));
        appendIndexed(other.messageWith("KEYS", "key", "other"));

        assertEquals(
                Difference.NO_FALSE_KEY_MATCHES.applies() ? List.of("wanted") : List.of("other", "wanted"),
                found(Requests.queryByKey(wanted, "key")));
    }

    @Test
    void tagsHaveAnIndexApartFromKeys() throws Exception {
        appendIndexed(topic.tagged("red", "tagged first"));
        appendIndexed(topic.tagged("blue", "other"));
        appendIndexed(topic.tagged("red", "tagged second"));
        appendIndexed(topic.messageWith("KEYS", "red", "keyed"));

        Request byTag = Requests.queryByKey(topic, "red").with("indexType", "T");
        assertEquals(List.of("tagged first", "tagged second"), found(byTag));
        assertEquals(List.of("keyed"), found(Requests.queryByKey(topic, "red").with("indexType", "K")));
        assertEquals(List.of("keyed"), found(Requests.queryByKey(topic, "red")));
    }

    @Test
    void aTimeRangeSelectsAmongTheMessagesOfAKey() throws Exception {
        // The index keeps whole seconds, so the messages are over a second apart.
        Await.clockPasses(appendIndexed(topic.messageWith("KEYS", "key", "early")) + 1000);
        long middle = appendIndexed(topic.messageWith("KEYS", "key", "middle"));
        Await.clockPasses(middle + 1000);
        appendIndexed(topic.messageWith("KEYS", "key", "late"));

        assertEquals(List.of("early", "middle"), foundBetween(0, middle));
        assertEquals(List.of("middle"), foundBetween(middle - 1000, middle));
        assertEquals(List.of("late", "middle"), foundBetween(middle - 1000, Long.MAX_VALUE));
    }

    @Test
    void anOffsetIdOpensNoMessageOfAnotherTopic() throws Exception {
        topic.append(0, topic.message("private"));
        long offset = topic.read(0).get(0).getCommitLogOffset();
        Request view = new Request(Code.VIEW_MESSAGE_BY_ID).with("offset", offset);

        assertEquals(List.of("private"), broker.call(view.with("topic", topic.name())).bodies());
        broker.call(view.with("topic", broker.newTopic(1).name())).expect(Status.NO_PERMISSION);
    }

    /** Waits until the message's last entry is in the index, which trails the log. Returns its store time. */
    private long appendIndexed(Message message) throws Exception {
        var to = new Topic(broker, message.getTopic());
        long offset = to.append(0, message).getQueueOffset();
        MessageExt stored = to.read(0).get((int) offset);
        Request query = stored.getTags() == null
                ? Requests.queryByKey(to, stored.getKeys())
                : Requests.queryByKey(to, stored.getTags()).with("indexType", "T");
        Await.until(body(stored) + " to be indexed", () -> found(query).contains(body(stored)));
        return stored.getStoreTimestamp();
    }

    private List<String> foundBetween(long begin, long end) throws IOException {
        return found(Requests.queryByKey(topic, "key").with("beginTimestamp", begin).with("endTimestamp", end));
    }

    private List<String> found(Request query) throws IOException {
        return sortedBodies(broker.call(query).messages());
    }
}
