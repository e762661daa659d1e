package boostermq.support;

/** Elapsed time on the monotonic clock. */
public record Stopwatch(long startNanos) {
    public static Stopwatch start() {
        return new Stopwatch(System.nanoTime());
    }

    public long millis() {
        return (System.nanoTime() - startNanos) / 1_000_000;
    }
}
