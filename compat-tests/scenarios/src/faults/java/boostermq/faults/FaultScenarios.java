package boostermq.faults;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import boostermq.faults.Checker.Breach;
import java.util.Set;
import java.util.concurrent.TimeUnit;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.Timeout;

/** A class for each cluster, so that {@code --only} can choose. The launcher's time limit bounds them. */
@Timeout(value = 1, unit = TimeUnit.DAYS)
abstract class FaultScenarios {
    static class PairScenarios extends FaultScenarios {
        @Test
        void aGroupOfTwoKeepsItsPromises() throws Exception {
            assertNoBreach(new Trial("pair", 2), 5);
        }
    }

    static class TrioScenarios extends FaultScenarios {
        @Test
        void aGroupOfThreeKeepsItsPromises() throws Exception {
            assertNoBreach(new Trial("trio", 3), 1001);
        }
    }

    /** Shows that the faults can do harm, and that the checker sees it. */
    static class ControlScenarios extends FaultScenarios {
        @Test
        void withoutTheWaitForReplicasAcknowledgedMessagesAreLost() throws Exception {
            try (var trial = new Trial("control", 2, "allAckInSyncStateSet=false")) {
                trial.play(5, 1);
                assertTrue(trial.judge().containsKey(Breach.LOST), "these rounds lost nothing");
            }
        }
    }

    private static void assertNoBreach(Trial trial, long seed) throws Exception {
        try (trial) {
            trial.play(seed, 2);
            trial.drain();
            assertEquals(Set.of(), trial.judge().keySet());
        }
    }
}
