package boostermq.faults;

import java.util.List;
import java.util.concurrent.CompletableFuture;

/** Work on threads of its own, whose failure reaches whoever joins it. */
final class Threads {
    interface Task {
        void run() throws Exception;
    }

    private Threads() {}

    static CompletableFuture<Void> start(Task task) {
        var outcome = new CompletableFuture<Void>();
        var thread = new Thread(() -> {
            try {
                task.run();
                outcome.complete(null);
            } catch (Exception | AssertionError failure) {
                outcome.completeExceptionally(failure);
            }
        });
        thread.setDaemon(true);
        thread.start();
        return outcome;
    }

    /** Waits for all, even after one has failed. */
    static void runAll(List<Task> tasks) {
        CompletableFuture.allOf(tasks.stream().map(Threads::start).toArray(CompletableFuture<?>[]::new)).join();
    }
}
