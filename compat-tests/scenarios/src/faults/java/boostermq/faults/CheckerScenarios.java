package boostermq.faults;

import static org.junit.jupiter.api.Assertions.assertEquals;

import boostermq.faults.Checker.Breach;
import boostermq.faults.History.Kind;
import boostermq.faults.History.Place;
import boostermq.faults.History.Reader;
import java.util.List;
import java.util.Set;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.EnumSource;

/** The checker on histories made by hand, all of queue 0. */
class CheckerScenarios {
    private final History history = new History();

    @Test
    void repeatsAndEitherFateOfAFailedSendAreAllowed() {
        history.sending("late", Kind.PLAIN);
        history.sending("gone", Kind.PLAIN);
        acknowledge("a", Kind.PLAIN, 0);
        acknowledge("timer", Kind.TIMER, 0);
        acknowledge("undone", Kind.TO_ROLL_BACK, 0);
        read(Reader.Type.REPLICA, "a", "late", "timer", "timer");
        Reader consumer = read(Reader.Type.IN_ORDER, "a", "late", "timer");
        history.saw(consumer, "a", at(0));

        assertBreaches();
    }

    @ParameterizedTest
    @EnumSource(names = {"PLAIN", "DELAYED", "TIMER", "TO_COMMIT"})
    void anAcknowledgedMessageThatOneReplicaLacksIsLost(Kind kind) {
        acknowledge("a", kind, 0);
        read(Reader.Type.GROUP, "a");
        read(Reader.Type.REPLICA, "a");
        read(Reader.Type.REPLICA);

        assertBreaches(Breach.LOST);
    }

    @Test
    void aStoredMessageMustReachEveryConsumer() {
        acknowledge("a", Kind.PLAIN, 0);
        read(Reader.Type.REPLICA, "a");
        read(Reader.Type.IN_ORDER, "a");
        read(Reader.Type.GROUP);

        assertBreaches(Breach.UNCONSUMED);
    }

    @Test
    void aMessageFromNowhereIsFound() {
        read(Reader.Type.GROUP, "stranger");

        assertBreaches(Breach.NEVER_SENT);
    }

    @Test
    void aRolledBackMessageMayNotBeSeen() {
        acknowledge("a", Kind.TO_ROLL_BACK, 0);
        read(Reader.Type.GROUP, "a");

        assertBreaches(Breach.ROLLED_BACK_YET_SEEN);
    }

    @Test
    void aTransactionWhoseHalfFailedMayNotBeSeen() {
        history.sending("a", Kind.TO_COMMIT);
        read(Reader.Type.REPLICA, "a");

        assertBreaches(Breach.ROLLED_BACK_YET_SEEN);
    }

    @Test
    void twoAcknowledgementsMayNotNameOneOffset() {
        acknowledge("a", Kind.PLAIN, 0);
        acknowledge("b", Kind.PLAIN, 0);

        assertBreaches(Breach.TWO_AT_ONE_OFFSET);
    }

    @ParameterizedTest
    @EnumSource
    void aReplicaMayNotReplaceWhatAnyReaderSaw(Reader.Type type) {
        history.sending("a", Kind.PLAIN);
        history.sending("b", Kind.TIMER);
        read(type, "a");
        read(Reader.Type.REPLICA, "b");

        assertBreaches(Breach.TWO_AT_ONE_OFFSET);
    }

    @Test
    void aMessageMustBeWhereItsAcknowledgementSaid() {
        acknowledge("a", Kind.PLAIN, 1);
        read(Reader.Type.REPLICA, "a");

        assertBreaches(Breach.STORED_TWICE);
    }

    @Test
    void aLaterSendMayNotLieBeforeAnAcknowledgedOne() {
        history.sending("slow", Kind.PLAIN);
        acknowledge("a", Kind.PLAIN, 2);
        history.sending("b", Kind.PLAIN);
        read(Reader.Type.REPLICA, "b", "slow", "a");

        assertBreaches(Breach.OUT_OF_ORDER);
    }

    @Test
    void sendsThatOverlapMayLieInEitherOrder() {
        history.sending("a", Kind.PLAIN);
        acknowledge("b", Kind.PLAIN, 0);
        history.acknowledged("a", at(1));
        read(Reader.Type.REPLICA, "b", "a");

        assertBreaches();
    }

    @Test
    void onlyAGroupMayTakeOffsetsOutOfTurn() {
        history.sending("b", Kind.PLAIN);
        history.saw(read(Reader.Type.GROUP), "b", at(1));
        assertBreaches();

        history.saw(read(Reader.Type.IN_ORDER), "b", at(1));
        assertBreaches(Breach.SKIPPED);
    }

    @Test
    void onlyANewAcknowledgedMessageShowsThatAQueueServes() {
        acknowledge("old", Kind.PLAIN, 0);
        long healed = history.now();
        history.sending("failed", Kind.PLAIN);
        Reader reader = read(Reader.Type.GROUP, "old", "failed");
        assertEquals(1, history.stalledSince(healed, 1).size());

        acknowledge("new", Kind.PLAIN, 2);
        history.saw(reader, "new", at(2));
        assertEquals(List.of(), history.stalledSince(healed, 1));
    }

    private void acknowledge(String id, Kind kind, long offset) {
        history.sending(id, kind);
        history.acknowledged(id, at(offset));
    }

    /** A new reader sees these messages from offset 0. */
    private Reader read(Reader.Type type, String... ids) {
        Reader reader = history.newReader("reader " + history.now(), type);
        for (int offset = 0; offset < ids.length; offset++) {
            history.saw(reader, ids[offset], at(offset));
        }
        return reader;
    }

    private static Place at(long offset) {
        return new Place(0, offset);
    }

    private void assertBreaches(Breach... expected) {
        var breaches = Checker.check(history);
        assertEquals(Set.of(expected), breaches.keySet(), () -> Checker.summary(breaches));
    }
}
