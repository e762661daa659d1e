package boostermq;

import org.junit.jupiter.api.Order;

@Order(0)
class AsyncFlushRecoveryScenarios extends Recovery {
    AsyncFlushRecoveryScenarios() {
        super("ASYNC_FLUSH");
    }
}
