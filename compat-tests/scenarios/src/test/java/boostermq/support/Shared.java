package boostermq.support;

import java.util.Deque;
import java.util.List;
import java.util.concurrent.Callable;
import java.util.concurrent.ConcurrentLinkedDeque;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.FutureTask;

/**
 * Servers that many classes use, because a Java server takes seconds to start. Each starts on first
 * use. No scenario may stop one or change its settings.
 */
public final class Shared {
    /** The delay of levels 1 to 5 on {@link #broker()}. Retries use level 3 first, then 4. */
    public static final List<Integer> DELAY_SECONDS = List.of(1, 2, 1, 3, 4);

    public static final int SHORT_POLLING_MILLIS = 2500;
    public static final int STRICT_MAX_MESSAGE_SIZE = 65_536;
    public static final long STRICT_TIMER_MAX_DELAY_SECONDS = 365 * 86_400;

    public static final int TRANSACTION_TIMEOUT_MILLIS = 1000;
    public static final int TRANSACTION_CHECK_MAX = 5;

    private static final Deque<Runnable> STOPS = new ConcurrentLinkedDeque<>();

    private static final FutureTask<Server> NAMESERVER = new FutureTask<>(() -> {
        var nameserver = Server.nameserver();
        STOPS.push(nameserver::close);
        return nameserver;
    });

    private static final FutureTask<Broker> BROKER = lazyBroker(() -> Broker.start(
            nameserver().address(),
            "autoCreateTopicEnable=true",
            "enablePropertyFilter=true",
            "recallMessageEnable=true",
            "traceTopicEnable=true",
            "enableLmq=true",
            "enableMultiDispatch=true",
            "transactionTimeOut=" + TRANSACTION_TIMEOUT_MILLIS,
            "transactionCheckInterval=1000",
            "transactionCheckMax=" + TRANSACTION_CHECK_MAX,
            // Java goes on checking a transaction until it has written the decision.
            "transactionOpBatchInterval=100",
            "messageDelayLevel=" + String.join(" ", DELAY_SECONDS.stream().map(s -> s + "s").toList())));

    private static final FutureTask<Broker> STRICT_BROKER = lazyBroker(() -> Broker.start(
            nameserver().address(),
            "autoCreateSubscriptionGroup=false",
            "maxMessageSize=" + STRICT_MAX_MESSAGE_SIZE,
            "enablePropertyFilter=false",
            "recallMessageEnable=false",
            "useServerSideResetOffset=false",
            "enableRetryTopicV2=true",
            "timerMaxDelaySec=" + STRICT_TIMER_MAX_DELAY_SECONDS,
            "longPollingEnable=false",
            "shortPollingTimeMills=" + SHORT_POLLING_MILLIS));

    private Shared() {}

    public static Server nameserver() {
        return started(NAMESERVER);
    }

    /** A broker with every feature on, short delay levels and quick transaction checks. */
    public static Broker broker() {
        return started(BROKER);
    }

    /**
     * A broker that creates nothing by itself, takes only small messages and has long polling off. Where a
     * feature has a switch, it is set the other way than on {@link #broker()}.
     */
    public static Broker strictBroker() {
        return started(STRICT_BROKER);
    }

    public static long delayMillis(int level) {
        return 1000L * DELAY_SECONDS.get(level - 1);
    }

    static void closeAtEnd(Runnable close) {
        STOPS.push(close);
    }

    static void close() {
        STOPS.forEach(Runnable::run);
    }

    private static FutureTask<Broker> lazyBroker(Callable<Broker> start) {
        return new FutureTask<>(() -> {
            Broker broker = start.call();
            STOPS.push(broker::close);
            return broker;
        });
    }

    private static <T> T started(FutureTask<T> start) {
        start.run(); // Does nothing after the first call.
        try {
            return start.get();
        } catch (ExecutionException | InterruptedException e) {
            throw new IllegalStateException("a shared server did not start", e);
        }
    }
}
