package boostermq.replication;

import static org.junit.jupiter.api.Assumptions.assumeFalse;
import static org.junit.jupiter.api.DynamicTest.dynamicTest;

import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.Deque;
import java.util.List;
import org.junit.jupiter.api.AfterAll;
import org.junit.jupiter.api.DynamicTest;
import org.junit.jupiter.api.TestFactory;
import org.junit.jupiter.api.TestInstance;
import org.junit.jupiter.api.function.Executable;
import org.junit.jupiter.api.parallel.Execution;
import org.junit.jupiter.api.parallel.ExecutionMode;

/** Steps that follow one another on one cluster, because Java servers are slow to start. Stories run side by side. */
@TestInstance(TestInstance.Lifecycle.PER_CLASS)
abstract class Story {
    private final List<DynamicTest> steps = new ArrayList<>();
    private final Deque<AutoCloseable> owned = new ArrayDeque<>();
    private boolean isStranded;

    /** Lists the steps, through {@link #change} and {@link #check}. */
    abstract void plan();

    /** A step without which the later ones make no sense. */
    final void change(String promise, Executable action) {
        check(promise, () -> {
            isStranded = true;
            action.execute();
            isStranded = false;
        });
    }

    final void check(String promise, Executable action) {
        steps.add(dynamicTest(promise, () -> {
            assumeFalse(isStranded, "an earlier step failed");
            action.execute();
        }));
    }

    /** Closes it when the story ends. */
    final <T extends AutoCloseable> T own(T thing) {
        owned.push(thing);
        return thing;
    }

    @TestFactory
    @Execution(ExecutionMode.SAME_THREAD)
    final List<DynamicTest> steps() {
        plan();
        return steps;
    }

    @AfterAll
    final void close() throws Exception {
        for (AutoCloseable thing : owned) {
            thing.close();
        }
    }
}
