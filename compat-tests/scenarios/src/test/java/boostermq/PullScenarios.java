package boostermq;

import static boostermq.support.Messages.numbered;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;

import boostermq.support.Await;
import boostermq.support.Broker;
import boostermq.support.Names;
import boostermq.support.Reply;
import boostermq.support.Requests;
import boostermq.support.Shared;
import boostermq.support.Status;
import boostermq.support.Topic;
import boostermq.support.VersionedApi;
import java.util.List;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.ValueSource;

/** The answers to a single pull. Clients steer by them, and hide them from the application. */
class PullScenarios {
    private final Broker broker = Shared.broker();
    private final String group = Names.unique("group");

    @ParameterizedTest
    @CsvSource(textBlock = """
            # offset, code, remark,         next offset
            0,        0,  FOUND,                 3
            2,        0,  FOUND,                 3
            3,        19, OFFSET_OVERFLOW_ONE,   3
            4,        21, OFFSET_OVERFLOW_BADLY, 3
            9999999,  21, OFFSET_OVERFLOW_BADLY, 3
            -1,       21, OFFSET_TOO_SMALL,      0
            """)
    void aQueueOfThreeTellsEveryOffsetWhereToGoOn(long offset, int code, String remark, long next) throws Exception {
        Topic topic = broker.newTopic(1);
        topic.fill(0, numbered("m", 3));

        Reply reply = broker.call(Requests.pull(group, topic, 0, offset));

        assertAnswer(code, next, 3, reply);
        assertEquals(remark, reply.command().getRemark());
        assertEquals(code == Status.SUCCESS ? 3 - offset : 0, reply.messages().size());
    }

    @Test
    void aQueueThatWasNeverWrittenBeginsAtZero() throws Exception {
        Topic topic = broker.newTopic(1);

        assertAnswer(Status.PULL_NOT_FOUND, 0, 0, broker.call(Requests.pull(group, topic, 0, 0)));
        assertAnswer(Status.PULL_OFFSET_MOVED, 0, 0, broker.call(Requests.pull(group, topic, 0, 5)));
    }

    @Test
    void aReplyHoldsWhatWasAskedForButAtMost32Messages() throws Exception {
        Topic topic = broker.newTopic(1);
        List<String> sent = numbered("m", 40);
        topic.fill(0, sent);

        Reply few = broker.call(Requests.pull(group, topic, 0, 1).with("maxMsgNums", 2));
        Reply many = broker.call(Requests.pull(group, topic, 0, 0).with("maxMsgNums", 100));

        assertEquals(sent.subList(1, 3), few.bodies());
        assertAnswer(Status.SUCCESS, 3, 40, few);
        assertEquals(sent.subList(0, 32), many.bodies());
        assertAnswer(Status.SUCCESS, 32, 40, many);
    }

    @Test
    void aReplyStopsShortOf256Kib() throws Exception {
        Topic topic = broker.newTopic(1);
        for (int n = 0; n < 3; n++) {
            broker.call(Requests.send(topic, 0, "x".repeat(100 * 1024))).succeeded();
        }
        topic.awaitEnd(0, 3);

        assertAnswer(Status.SUCCESS, 2, 3, broker.call(Requests.pull(group, topic, 0, 0)));
    }

    @ParameterizedTest
    @CsvSource(delimiter = ';', textBlock = """
            red;                 red
            red || blue;         red blue
            '  blue||  订单 ';   blue 订单
            🚀;                  🚀
            *;                   red blue 订单 🚀 untagged
            """)
    void theBrokerFiltersByTagAndMovesPastTheRest(String expression, String expected) throws Exception {
        Topic topic = broker.newTopic(1);
        for (String tag : List.of("red", "blue", "订单", "🚀")) {
            topic.send(0, topic.tagged(tag, tag));
        }
        topic.append(0, topic.message("untagged"));

        Reply reply = broker.call(Requests.pull(group, topic, 0, 0).with("subscription", expression));

        assertEquals(List.of(expected.split(" ")), reply.bodies());
        assertAnswer(Status.SUCCESS, 5, 5, reply);
    }

    @Test
    void aPullThatMatchesNothingIsToldToRetryFurtherOn() throws Exception {
        Topic topic = broker.newTopic(1);
        topic.fill(0, numbered("m", 3));

        Reply reply = broker.call(Requests.pull(group, topic, 0, 0).with("subscription", "absent"));

        assertAnswer(Status.PULL_RETRY_IMMEDIATELY, 3, 3, reply);
    }

    @Test
    void aPullCommitsItsOffsetOnlyWithTheFlag() throws Exception {
        Topic topic = broker.newTopic(1);
        topic.fill(0, numbered("m", 3));

        broker.call(Requests.pull(group, topic, 0, 2)
                .with("sysFlag", Requests.PULL_HAS_SUBSCRIPTION | Requests.PULL_COMMITS)
                .with("commitOffset", 1)).succeeded();
        Await.equal(1L, () -> topic.offsetOf(group, 0));

        broker.call(Requests.pull(group, topic, 0, 2).with("commitOffset", 2)).succeeded();
        assertEquals(1, topic.offsetOf(group, 0));
    }

    @Test
    void anUnknownTopicIsRefusedAndNotCreated() throws Exception {
        var topic = new Topic(broker, Names.unique("topic"));

        broker.call(Requests.pull(group, topic, 0, 0)).expect(Status.TOPIC_NOT_EXIST);

        assertFalse(topic.hasRoute());
    }

    @ParameterizedTest
    @ValueSource(ints = {-1, 2})
    void aQueueThatTheTopicLacksIsRefused(int queue) throws Exception {
        broker.call(Requests.pull(group, broker.newTopic(2), queue, 0)).expect(Status.INVALID_PARAMETER);
    }

    @Test
    void aWriteOnlyTopicIsRefused() throws Exception {
        Topic topic = broker.newTopic(1, config -> config.setPerm(Topic.WRITE));

        broker.call(Requests.pull(group, topic, 0, 0)).expect(Status.NO_PERMISSION);
    }

    @Test
    void aDisabledGroupIsRefused() throws Exception {
        var config = VersionedApi.groupConfig(group);
        config.setConsumeEnable(false);
        broker.admin().createAndUpdateSubscriptionGroupConfig(broker.address(), config);

        broker.call(Requests.pull(group, broker.newTopic(1), 0, 0)).expect(Status.NO_PERMISSION);
    }

    @Test
    void anUnknownGroupIsRefusedWhenAutomaticCreationIsOff() throws Exception {
        Broker strict = Shared.strictBroker();

        strict.call(Requests.pull(group, strict.newTopic(1), 0, 0)).expect(Status.SUBSCRIPTION_GROUP_NOT_EXIST);
    }

    private static void assertAnswer(int code, long next, long max, Reply reply) {
        reply.expect(code);
        assertEquals(next, reply.number("nextBeginOffset"), "nextBeginOffset");
        assertEquals(0, reply.number("minOffset"), "minOffset");
        assertEquals(max, reply.number("maxOffset"), "maxOffset");
        assertEquals(0, reply.number("suggestWhichBrokerId"), "suggestWhichBrokerId");
    }
}
