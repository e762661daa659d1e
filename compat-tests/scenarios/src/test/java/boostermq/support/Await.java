package boostermq.support;

import static org.junit.jupiter.api.Assertions.assertTrue;

import java.time.Duration;
import java.util.Objects;
import java.util.concurrent.Callable;
import java.util.concurrent.atomic.AtomicReference;
import java.util.function.Predicate;
import org.apache.rocketmq.client.exception.MQClientException;
import org.apache.rocketmq.remoting.exception.RemotingException;

/** Waits on a condition. An exception from the probe fails the scenario at once. */
public final class Await {
    /** Long enough for a Java server on a machine that is busy starting others. */
    public static final Duration PATIENCE = Duration.ofSeconds(40);

    private Await() {}

    public static void until(String what, Callable<Boolean> condition) throws Exception {
        value(what, condition, met -> met);
    }

    /** Like {@link #until}, but leaves the verdict to the caller. */
    public static boolean happens(Callable<Boolean> condition) throws Exception {
        return poll(condition, met -> met, PATIENCE);
    }

    /** For a stock client's call that fails while the client is still connecting. */
    public static <T> T answer(String what, Callable<T> call) throws Exception {
        var answer = new AtomicReference<T>();
        value(what, () -> {
            try {
                answer.set(call.call());
                return null;
            } catch (RemotingException | MQClientException failure) {
                return failure;
            }
        }, Objects::isNull);
        return answer.get();
    }

    public static <T> void equal(T expected, Callable<T> probe) throws Exception {
        value(String.valueOf(expected), probe, expected::equals);
    }

    public static <T> T value(String what, Callable<T> probe, Predicate<T> wanted) throws Exception {
        return value(what, probe, wanted, PATIENCE);
    }

    public static <T> T value(String what, Callable<T> probe, Predicate<T> wanted, Duration patience)
            throws Exception {
        T seen = poll(probe, wanted, patience);
        assertTrue(wanted.test(seen), () -> "gave up waiting for " + what + "; last saw " + seen);
        return seen;
    }

    /** Returns a time after the stamp of all that is stored, and before that of all that follows. */
    public static long timeBetweenMessages() throws Exception {
        long between = System.currentTimeMillis() + 1;
        until("the clock to move on", () -> System.currentTimeMillis() > between);
        return between;
    }

    public static void clockPasses(long epochMillis) throws Exception {
        until("the clock to pass " + epochMillis, () -> System.currentTimeMillis() > epochMillis);
    }

    private static <T> T poll(Callable<T> probe, Predicate<T> wanted, Duration patience) throws Exception {
        var watch = Stopwatch.start();
        for (long pauseMillis = 10; ; pauseMillis = Math.min(2 * pauseMillis, 200)) {
            T seen = probe.call();
            if (wanted.test(seen) || watch.millis() > patience.toMillis()) {
                return seen;
            }
            Thread.sleep(pauseMillis);
        }
    }
}
