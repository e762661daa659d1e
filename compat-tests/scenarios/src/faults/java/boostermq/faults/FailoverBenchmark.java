package boostermq.faults;

import static org.junit.jupiter.api.Assertions.assertEquals;

import boostermq.faults.Fault.Harm;
import boostermq.support.Await;
import boostermq.support.Connection;
import boostermq.support.Reply;
import boostermq.support.Request;
import boostermq.support.Requests;
import boostermq.support.Server;
import boostermq.support.Status;
import java.io.IOException;
import java.util.ArrayList;
import java.util.EnumMap;
import java.util.List;
import java.util.Map;
import java.util.SplittableRandom;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.TimeUnit;
import java.util.function.Predicate;
import java.util.function.Supplier;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.Timeout;

/**
 * The time from the old master's last acknowledgement until the new one has acknowledged a send and is id 0 at
 * both nameservers. Counting from that acknowledgement leaves out the time that Docker takes to cause the fault.
 */
@Timeout(value = 1, unit = TimeUnit.DAYS)
class FailoverBenchmark {
    private static final List<Harm> HARMS = List.of(Harm.KILL, Harm.FREEZE, Harm.ISOLATE);
    /** Java looks for silent brokers this often, so a fault must fall anywhere in that period. */
    private static final int SCAN_MILLIS = 5000;

    @Test
    void measure() throws Exception {
        var results = new ArrayList<Map<Harm, List<Double>>>();
        var programs = List.of(System.getProperty("compat.programs", "java,ours").split(","));
        for (String program : programs) {
            results.add(measure(program));
        }
        for (Harm harm : HARMS) {
            for (int side = 0; side < programs.size(); side++) {
                var millis = results.get(side).get(harm).stream().sorted().toList();
                double median = (millis.get((millis.size() - 1) / 2) + millis.get(millis.size() / 2)) / 2;
                System.out.printf("%-8s %-5s median %6.0f ms, from %.0f to %.0f in %d rounds%n",
                        harm, programs.get(side), median, millis.get(0), millis.get(millis.size() - 1), millis.size());
            }
        }
    }

    private static Map<Harm, List<Double>> measure(String program) throws Exception {
        var millis = new EnumMap<Harm, List<Double>>(Harm.class);
        var random = new SplittableRandom(1);
        try (var cluster = Cluster.start(Cluster.Programs.all(program), 2, List.of())) {
            for (int round = 0; round < Integer.getInteger("compat.rounds", 7); round++) {
                for (Harm harm : HARMS) {
                    double time = failOver(cluster, harm, 1000 + random.nextInt(SCAN_MILLIS));
                    System.out.printf("%s %s: %.0f ms%n", program, harm, time);
                    millis.computeIfAbsent(harm, none -> new ArrayList<>()).add(time);
                }
            }
        }
        return millis;
    }

    private static double failOver(Cluster cluster, Harm harm, int calmMillis) throws Exception {
        Server master = cluster.awaitWhole().master();
        Server heir = Cluster.without(master, cluster.brokers()).get(0);
        Supplier<Request> send = () -> Requests.send(Cluster.TOPIC, 0, "probe");
        Predicate<Reply> accepted = reply -> reply.code() == Status.SUCCESS;

        try (var old = new Probe(master, send, accepted)) {
            Await.until("the master to acknowledge", () -> old.lastNanos != null);
            var signs = new ArrayList<>(List.of(new Probe(heir, send, accepted)));
            for (Server nameserver : cluster.nameservers()) {
                signs.add(new Probe(nameserver, () -> Requests.route(Cluster.TOPIC.name()),
                        route -> heir.address().equals(Cluster.masterIn(route))));
            }
            Thread.sleep(calmMillis);
            assertEquals(0, signs.stream().filter(sign -> sign.firstNanos != null).count(), "a failover came unasked");
            long asked = System.nanoTime();
            harm.inflict(master, cluster);
            Await.until("a new master", () -> signs.stream().allMatch(sign -> sign.firstNanos != null));

            long end = signs.stream().mapToLong(sign -> sign.firstNanos).max().orElseThrow();
            long start = Math.max(asked, old.lastNanos);
            signs.forEach(Probe::close);
            harm.undo(master);
            return (end - start) / 1e6;
        }
    }

    /** Repeats a request a millisecond after each answer, and notes when the answers were as wanted. */
    private static final class Probe implements AutoCloseable {
        private final Connection connection;
        private final CompletableFuture<Void> asking;
        volatile Long firstNanos;
        volatile Long lastNanos;

        Probe(Server server, Supplier<Request> request, Predicate<Reply> wanted) throws IOException {
            connection = new Connection(server.address());
            asking = Threads.start(() -> {
                try {
                    while (true) {
                        if (wanted.test(connection.call(request.get()))) {
                            lastNanos = System.nanoTime();
                            firstNanos = firstNanos == null ? lastNanos : firstNanos;
                        }
                        Thread.sleep(1);
                    }
                } catch (IOException ended) {
                    // By the fault, or by close.
                }
            });
        }

        @Override
        public void close() {
            connection.close();
            asking.join();
        }
    }
}
