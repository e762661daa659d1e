package boostermq.support;

import java.util.concurrent.atomic.AtomicInteger;

/** Names that no other scenario of the run uses, so that all can share servers. */
public final class Names {
    private static final AtomicInteger LAST = new AtomicInteger();

    private Names() {}

    public static String unique(String kind) {
        return "%s-%04d".formatted(kind, LAST.incrementAndGet());
    }
}
