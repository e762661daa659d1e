package boostermq.faults;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import boostermq.faults.Cluster.View;
import boostermq.support.Server;
import java.io.File;
import java.nio.charset.StandardCharsets;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.concurrent.TimeUnit;
import java.util.stream.Collectors;
import java.util.stream.IntStream;
import org.apache.rocketmq.remoting.protocol.RemotingSerializable;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.Timeout;

/** Sends as fast as a group of two takes it, and fails if that brings about an election. Needs processes. */
@Timeout(value = 1, unit = TimeUnit.DAYS)
class FullLoadBenchmark {
    private static final long MAX_STORE_BYTES = 10_000_000_000L;
    private static final List<String> SETTINGS = List.of(
            "mappedFileSizeCommitLog=268435456",
            "maxHashSlotNum=1000000",
            "maxIndexNum=4000000",
            // Every log file but the newest goes at the next look.
            "fileReservedTime=0",
            "cleanResourceInterval=3000",
            "deleteWhen=" + IntStream.range(0, 24).mapToObj("%02d"::formatted).collect(Collectors.joining(";")));

    @Test
    void measure() throws Exception {
        try (var cluster = Cluster.start(Cluster.Programs.ofRun(), 2, SETTINGS)) {
            View before = cluster.awaitWhole();
            var homes = cluster.brokers().stream().map(broker -> broker.settingsFile().getParent().toFile()).toList();
            long seconds = Math.round(60 * Double.parseDouble(System.getProperty("compat.minutes", "10")));
            Process bench = new ProcessBuilder(
                            Server.binary().toString(), "bench", "send", "--json", "--size", "128",
                            "--topic", Cluster.TOPIC.name(), "--queues", String.valueOf(Cluster.QUEUES),
                            "--seconds", String.valueOf(seconds), "-n", Server.addresses(cluster.nameservers()))
                    .redirectError(ProcessBuilder.Redirect.INHERIT)
                    .start();
            long peakBytes = 0;
            try {
                while (!bench.waitFor(200, TimeUnit.MILLISECONDS)) {
                    assertNoElection(before, cluster.view());
                    peakBytes = Math.max(peakBytes, homes.stream().mapToLong(FullLoadBenchmark::size).sum());
                    assertTrue(peakBytes < MAX_STORE_BYTES, "retention does not keep up");
                }
                String report = new String(bench.getInputStream().readAllBytes(), StandardCharsets.UTF_8);
                System.out.println(report);
                assertEquals(0, bench.exitValue());
                assertEquals(0, RemotingSerializable.fromJson(report, Map.class).get("errors"), "refused sends");
            } finally {
                bench.destroyForcibly();
            }
            View after = cluster.awaitWhole();
            assertNoElection(before, Optional.of(after));
            System.out.printf("no election in %d s; the sync-state set changed %d times; the stores peaked at %d MB%n",
                    seconds, after.setEpoch() - before.setEpoch(), peakBytes / 1_000_000);
        }
    }

    /** A controller's terms are hidden, so its election shows as a time without a leader, or as a new one. */
    private static void assertNoElection(View before, Optional<View> now) {
        assertEquals(Optional.of(before.leader()), now.map(View::leader), "the leading controller");
        assertEquals(before.epoch(), now.orElseThrow().epoch(), "the master's epoch");
    }

    /** Files that go meanwhile count as empty. */
    private static long size(File file) {
        File[] children = file.listFiles();
        return children == null ? file.length() : List.of(children).stream().mapToLong(FullLoadBenchmark::size).sum();
    }
}
