package boostermq;

import static boostermq.support.Messages.numbered;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import boostermq.support.Await;
import boostermq.support.Broker;
import boostermq.support.Connection;
import boostermq.support.Difference;
import boostermq.support.Names;
import boostermq.support.Reply;
import boostermq.support.Request;
import boostermq.support.Requests;
import boostermq.support.Shared;
import boostermq.support.Status;
import boostermq.support.Stopwatch;
import boostermq.support.Topic;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import org.junit.jupiter.api.AutoClose;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;

class LongPollingScenarios {
    /** Longer than any scenario waits, so an answer to such a pull is never its expiry. */
    private static final long FOREVER_MILLIS = 600_000;

    /** Java looks over its held pulls this often. Three rounds that each need a sweep take two periods. */
    private static final long SWEEP_MILLIS = 5000;

    private static final Duration A_WHILE = Duration.ofMillis(500);

    private final Broker broker = Shared.broker();
    private final String group = Names.unique("group");
    private Topic topic;

    @AutoClose
    private Connection connection;

    @BeforeEach
    void connect() throws Exception {
        topic = broker.newTopic(2);
        connection = broker.connect();
    }

    @Test
    void aPullWithoutTheSuspendFlagIsNotHeld() throws Exception {
        Request pull = Requests.pull(group, topic, 0, 0).with("suspendTimeoutMillis", FOREVER_MILLIS);

        connection.call(pull).expect(Status.PULL_NOT_FOUND);
    }

    @Test
    void onlyAPullAtTheEndOfItsQueueIsHeld() throws Exception {
        topic.append(0, topic.tagged("red", "ready"));

        assertEquals(List.of("ready"), connection.call(heldPull(0)).bodies());
        connection.call(heldPull(0).with("subscription", "blue")).expect(Status.PULL_RETRY_IMMEDIATELY);
        connection.call(heldPull(2)).expect(Status.PULL_OFFSET_MOVED);
    }

    @Test
    void aHeldPullWakesAtOnceOnAMessage() throws Exception {
        long waitedMillis = 0;
        for (int offset = 0; offset < 3; offset++) {
            int pull = connection.submit(heldPull(offset));
            connection.assertSilentFor(A_WHILE);

            topic.send(0, topic.message("m" + offset));
            var sinceSend = Stopwatch.start();
            Reply reply = connection.replyTo(pull);
            waitedMillis += sinceSend.millis();

            assertEquals(List.of("m" + offset), reply.bodies());
            assertEquals(offset + 1, reply.number("nextBeginOffset"));
        }
        assertTrue(waitedMillis < SWEEP_MILLIS, "three wake-ups took " + waitedMillis + " ms");
    }

    @Test
    void aHeldPullStaysHeldUntilAMessageMatchesItsFilter() throws Exception {
        // Java's sweep releases a pull whose queue has grown, so there the check begins right after one.
        connection.call(Requests.heldPull(group, topic, 0, 1)).expect(Status.PULL_NOT_FOUND);
        int pull = connection.submit(heldPull(0).with("subscription", "wanted"));
        connection.assertSilentFor(A_WHILE);

        topic.append(0, topic.tagged("other", "unwanted"));
        connection.assertSilentFor(A_WHILE);
        topic.send(0, topic.tagged("wanted", "wanted"));

        Reply reply = connection.replyTo(pull);
        assertEquals(List.of("wanted"), reply.bodies());
        assertEquals(2, reply.number("nextBeginOffset"));
    }

    @Test
    void aMessageInAnotherQueueDoesNotWakeAHeldPull() throws Exception {
        connection.submit(heldPull(0));
        connection.assertSilentFor(A_WHILE);

        topic.append(1, topic.message("elsewhere"));

        connection.assertSilentFor(A_WHILE);
    }

    @Test
    void oneMessageWakesEveryPullThatWaitsForIt() throws Exception {
        var pulls = new ArrayList<Integer>();
        for (int n = 0; n < 50; n++) {
            pulls.add(connection.submit(heldPull(0)));
        }
        connection.assertSilentFor(A_WHILE);

        topic.send(0, topic.message("for all"));

        for (int pull : pulls) {
            assertEquals(List.of("for all"), connection.replyTo(pull).bodies());
        }
    }

    @Test
    void aHeldPullEndsEmptyAtItsDeadline() throws Exception {
        long holdMillis = 400;
        boolean punctual = Difference.HELD_PULL_ENDS_AT_ITS_DEADLINE.applies();
        var total = Stopwatch.start();

        for (int round = 0; round < (punctual ? 3 : 1); round++) {
            var held = Stopwatch.start();
            Reply reply = connection.call(Requests.heldPull(group, topic, 0, holdMillis));

            assertEquals(0, reply.expect(Status.PULL_NOT_FOUND).number("nextBeginOffset"));
            assertNotSooner(holdMillis, held);
        }
        if (punctual) {
            assertTrue(total.millis() < SWEEP_MILLIS, "three holds took " + total.millis() + " ms");
        }
    }

    @Test
    void aWokenPullDoesNotCommitItsOffsetAgain() throws Exception {
        topic.fill(0, numbered("m", 3));
        int flags = Requests.PULL_HAS_SUBSCRIPTION | Requests.PULL_MAY_SUSPEND | Requests.PULL_COMMITS;
        int pull = connection.submit(heldPull(3).with("sysFlag", flags).with("commitOffset", 1));
        Await.equal(1L, () -> topic.offsetOf(group, 0));
        topic.commit(group, 0, 3);

        topic.send(0, topic.message("wake"));

        assertEquals(List.of("wake"), connection.replyTo(pull).bodies());
        assertEquals(3, topic.offsetOf(group, 0));
    }

    @Test
    void aConsumerThatDisconnectsWhileHeldLeavesItsGroupAndTakesNothingAlong() throws Exception {
        try (var leaving = broker.connect()) {
            leaving.call(Requests.heartbeat("leaving", group, topic, "red")).succeeded();
            leaving.nextRequest();
            leaving.submit(heldPull(0));
            leaving.assertSilentFor(A_WHILE);
        }
        int pull = connection.submit(heldPull(0));

        Await.equal(Status.SYSTEM_ERROR, () -> broker.call(Requests.members(group)).code());
        topic.send(0, topic.message("for the living"));
        assertEquals(List.of("for the living"), connection.replyTo(pull).bodies());
    }

    @Test
    void withLongPollingOffAPullIsHeldForTheShortPollingTimeWhateverItAsks() throws Exception {
        Broker shortPolling = Shared.strictBroker();
        Topic empty = shortPolling.newTopic(1);
        String known = shortPolling.newGroup();

        for (long askedMillis : new long[] {1, FOREVER_MILLIS}) {
            var held = Stopwatch.start();
            shortPolling.call(Requests.heldPull(known, empty, 0, askedMillis)).expect(Status.PULL_NOT_FOUND);

            assertNotSooner(Shared.SHORT_POLLING_MILLIS, held);
        }
    }

    @Test
    void withLongPollingOffAHeldPullStillGetsAMessageThatArrivesMeanwhile() throws Exception {
        Broker shortPolling = Shared.strictBroker();
        Topic quiet = shortPolling.newTopic(1);
        try (var held = shortPolling.connect()) {
            int pull = held.submit(Requests.heldPull(shortPolling.newGroup(), quiet, 0, FOREVER_MILLIS));
            held.assertSilentFor(Duration.ofMillis(50));

            held.call(Requests.send(quiet, 0, "meanwhile")).succeeded();

            assertEquals(List.of("meanwhile"), held.replyTo(pull).bodies());
        }
    }

    private Request heldPull(long offset) {
        return Requests.heldPull(group, topic, offset, FOREVER_MILLIS);
    }

    private static void assertNotSooner(long millis, Stopwatch held) {
        // Both sides round to whole milliseconds.
        assertTrue(held.millis() >= millis - 2, "held for only " + held.millis() + " ms");
    }
}
