package boostermq;

import static boostermq.support.Messages.numbered;
import static boostermq.support.Messages.sortedBodies;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import boostermq.support.Await;
import boostermq.support.Broker;
import boostermq.support.Code;
import boostermq.support.Names;
import boostermq.support.Popper;
import boostermq.support.Receipt;
import boostermq.support.Reply;
import boostermq.support.Request;
import boostermq.support.Shared;
import boostermq.support.Status;
import boostermq.support.Stopwatch;
import boostermq.support.Topic;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Set;
import java.util.concurrent.Callable;
import java.util.concurrent.FutureTask;
import org.apache.rocketmq.common.constant.ConsumeInitMode;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

/** What a pop is answered with, and when. */
class PopScenarios {
    private final Broker broker = Shared.broker();
    private Topic topic;
    private Popper popper;

    @BeforeEach
    void createTopic() throws Exception {
        topic = broker.newTopic(2);
        popper = Popper.of(topic);
    }

    @Test
    void aReplyDescribesWhatItTookFromEachQueue() throws Exception {
        topic.fill(0, List.of("a", "b"));
        topic.fill(1, List.of("c"));
        long before = System.currentTimeMillis();

        Reply reply = broker.call(popper.pop()).succeeded();

        assertEquals(List.of("a", "b", "c"), sortedBodies(reply.messages()));
        assertEquals(Set.of("0 0 0", "0 1 0"), Set.of(reply.field("startOffsetInfo").split(";")));
        assertEquals(Set.of("0 0 0,1", "0 1 0"), Set.of(reply.field("msgOffsetInfo").split(";")));
        assertEquals(Popper.FOR_GOOD, reply.number("invisibleTime"));
        assertEquals(0, reply.number("restNum"));
        assertTrue(reply.number("popTime") >= before && reply.number("popTime") <= System.currentTimeMillis());
        assertTrue(reply.number("reviveQid") >= 0 && reply.number("reviveQid") < 8);
    }

    @Test
    void aPopTakesAtMostItsCountFromTheQueueThatItNames() throws Exception {
        topic.fill(0, List.of("elsewhere"));
        topic.fill(1, numbered("m", 5));

        Reply first = broker.call(popper.pop().with("queueId", 1).with("maxMsgNums", 2));
        Reply second = broker.call(popper.poll().with("queueId", 1));

        assertEquals(List.of("m-000", "m-001"), first.bodies());
        assertEquals(3, first.number("restNum"));
        assertEquals(List.of("m-002", "m-003", "m-004"), second.bodies());
        assertEquals("0 1 2", second.field("startOffsetInfo"));
    }

    @Test
    void aPoppedMessageIsHiddenFromItsGroupOnly() throws Exception {
        topic.fill(0, List.of("one"));

        popper.take(1, Popper.FOR_GOOD);

        popper.assertNothingToPop();
        assertEquals(List.of("one"), broker.call(Popper.of(topic).pop()).bodies());
    }

    @Test
    void consumersThatPopAtOnceNeverGetTheSameMessage() throws Exception {
        topic.fill(0, numbered("m", 60));
        var takers = new ArrayList<FutureTask<List<Receipt>>>();

        for (int n = 0; n < 4; n++) {
            takers.add(new FutureTask<>(() -> popper.take(15, Popper.FOR_GOOD, header -> header.setMaxMsgNums(1))));
            new Thread(takers.get(n)).start();
        }

        var taken = new ArrayList<Receipt>();
        for (var taker : takers) {
            taken.addAll(taker.get());
        }
        assertEquals(numbered("m", 60), Receipt.bodies(taken).stream().sorted().toList());
    }

    @Test
    void aPopStartsAtTheGroupsOffsetAndAcksMoveIt() throws Exception {
        topic.fill(0, List.of("a", "b", "c"));
        topic.commit(popper.group(), 0, 1);

        List<Receipt> taken = popper.take(2, Popper.FOR_GOOD);
        for (Receipt receipt : taken) {
            receipt.ack().succeeded();
        }

        assertEquals(List.of("b", "c"), Receipt.bodies(taken));
        Await.equal(3L, () -> topic.offsetOf(popper.group(), 0));
    }

    @Test
    void aNewGroupThatAsksForTheEndStillGetsAllOfAYoungQueue() throws Exception {
        topic.fill(0, List.of("a", "b", "c"));

        assertEquals(List.of("a", "b", "c"), broker.call(popper.pop().with("initMode", ConsumeInitMode.MAX)).bodies());
    }

    @Test
    void aResetMakesAGroupPopAgain() throws Exception {
        topic.fill(0, List.of("a", "b"));
        for (Receipt receipt : popper.take(2, Popper.FOR_GOOD)) {
            receipt.ack().succeeded();
        }
        Await.equal(2L, () -> topic.offsetOf(popper.group(), 0));

        broker.admin().resetOffsetByTimestamp(topic.name(), popper.group(), 0, true);

        assertEquals(List.of("a", "b"), Receipt.bodies(popper.take(2, Popper.FOR_GOOD)));
    }

    @Test
    void aWaitingPollIsCountedAndWokenByAMessageInAnyQueue() throws Exception {
        assertEquals(0, popper.waitingPolls());
        try (var connection = broker.connect()) {
            int poll = connection.submit(popper.poll());
            Await.equal(1L, popper::waitingPolls);

            topic.send(1, topic.message("news"));

            assertEquals(List.of("news"), Popper.woken(connection, poll).bodies());
            assertEquals(0, popper.waitingPolls());
        }
    }

    @Test
    void anEmptyPollEndsAtItsTime() throws Exception {
        var watch = Stopwatch.start();

        broker.call(popper.pop().with("pollTime", 1000)).expect(Status.POLLING_TIMEOUT);

        // Java ends a poll up to 50 ms early.
        assertTrue(watch.millis() >= 900 && watch.millis() < 10_000, watch.millis() + " ms");
    }

    @Test
    void aPollThatItsClientHasGivenUpOnTakesNothing() throws Exception {
        topic.fill(0, List.of("kept"));

        broker.call(popper.pop().with("bornTime", System.currentTimeMillis() - 60_000)).expect(Status.POLLING_TIMEOUT);

        assertEquals(List.of("kept"), broker.call(popper.pop()).bodies());
    }

    @Test
    void aTagFilterPassesOverOtherMessagesForGood() throws Exception {
        for (String tag : List.of("red", "blue", "green")) {
            topic.append(0, topic.tagged(tag, tag));
        }

        Reply reply = broker.call(popper.pop().with("expType", "TAG").with("exp", "red || green"));

        assertEquals(List.of("red", "green"), reply.bodies());
        assertEquals("0 0 0,2", reply.field("msgOffsetInfo"));
        popper.assertNothingToPop();
    }

    @Test
    void aFilteredPollIsAnsweredByTheFirstMessageThatMatches() throws Exception {
        try (var connection = broker.connect()) {
            int poll = connection.submit(popper.poll().with("expType", "TAG").with("exp", "red"));
            topic.append(0, topic.tagged("blue", "blue"));
            connection.assertSilentFor(Duration.ofMillis(300));

            topic.send(0, topic.tagged("red", "red"));

            assertEquals(List.of("red"), Popper.woken(connection, poll).bodies());
        }
    }

    @Test
    void anSqlFilterSelectsWhatIsPoppedAndABadOneIsRefused() throws Exception {
        for (int price : List.of(5, 500, 50)) {
            topic.append(0, topic.messageWith("price", price, "at " + price));
        }

        broker.call(popper.pop().with("expType", "SQL92").with("exp", "price >"))
                .expect(Status.SUBSCRIPTION_PARSE_FAILED);
        Reply reply = broker.call(popper.pop().with("expType", "SQL92").with("exp", "price > 10"));

        assertEquals(List.of("at 500", "at 50"), reply.bodies());
        assertEquals("0 0 1,2", reply.field("msgOffsetInfo"));
    }

    @Test
    void aPeekShowsWhatTheNextPopWouldTakeAndTakesNothing() throws Exception {
        topic.fill(0, List.of("a", "b", "c"));
        popper.take(1, Popper.FOR_GOOD);

        Reply peeked = broker.call(popper.request(Code.PEEK_MESSAGE).with("maxMsgNums", 32));

        assertEquals(List.of("b", "c"), peeked.bodies());
        assertEquals(List.of("b", "c"), Receipt.bodies(popper.take(2, Popper.FOR_GOOD)));
        broker.call(popper.request(Code.PEEK_MESSAGE).with("maxMsgNums", 32)).expect(Status.PULL_NOT_FOUND);
    }

    @Test
    void aNotificationWaitsForAMessageAndTakesNothing() throws Exception {
        assertEquals("false", broker.call(popper.request(Code.NOTIFICATION)).succeeded().field("hasMsg"));
        try (var connection = broker.connect()) {
            int waiting = connection.submit(popper.request(Code.NOTIFICATION).with("pollTime", 30_000));
            connection.assertSilentFor(Duration.ofMillis(300));

            topic.send(1, topic.message("news"));

            assertEquals("true", Popper.woken(connection, waiting).succeeded().field("hasMsg"));
        }
        assertEquals(List.of("news"), Receipt.bodies(popper.take(1, Popper.FOR_GOOD)));
        assertEquals("false", broker.call(popper.request(Code.NOTIFICATION)).succeeded().field("hasMsg"));
    }

    @Test
    void aPopOutsideTheRulesIsRefused() throws Exception {
        Topic unreadable = broker.newTopic(1, config -> config.setPerm(Topic.WRITE));
        Topic strict = Shared.strictBroker().newTopic(1);

        broker.call(popper.pop().with("maxMsgNums", 33)).expect(Status.INVALID_PARAMETER);
        broker.call(popper.pop().with("queueId", 2)).expect(Status.INVALID_PARAMETER);
        broker.call(popper.pop().with("topic", Names.unique("topic"))).expect(Status.TOPIC_NOT_EXIST);
        broker.call(popper.pop().with("topic", unreadable.name())).expect(Status.NO_PERMISSION);
        strict.broker().call(new Popper(strict, "strangers").pop()).expect(Status.SUBSCRIPTION_GROUP_NOT_EXIST);
    }

    @ParameterizedTest
    @ValueSource(ints = {Code.ACK_MESSAGE, Code.CHANGE_MESSAGE_INVISIBLETIME})
    void aHandleForAnUnknownTopicQueueOrOffsetIsRefused(int code) throws Exception {
        topic.fill(0, List.of("one"));
        Receipt receipt = popper.take(1, Popper.FOR_GOOD).get(0);
        Callable<Request> request = () -> receipt.request(code).with("invisibleTime", 1000);

        broker.call(request.call().with("topic", Names.unique("topic"))).expect(Status.TOPIC_NOT_EXIST);
        broker.call(request.call().with("queueId", 2)).expect(Status.MESSAGE_ILLEGAL);
        broker.call(request.call().with("offset", 100)).expect(Status.NO_MESSAGE);
    }
}
