package boostermq;

import org.junit.jupiter.api.Order;

@Order(0)
class SyncFlushRecoveryScenarios extends Recovery {
    SyncFlushRecoveryScenarios() {
        super("SYNC_FLUSH");
    }
}
