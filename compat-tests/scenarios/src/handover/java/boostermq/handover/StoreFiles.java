package boostermq.handover;

import static org.junit.jupiter.api.Assertions.assertEquals;

import boostermq.support.Await;
import boostermq.support.Broker;
import boostermq.support.Command;
import boostermq.support.Topic;
import java.io.IOException;
import java.io.OutputStream;
import java.nio.ByteBuffer;
import java.nio.file.Files;
import java.nio.file.NoSuchFileException;
import java.nio.file.Path;
import java.util.Comparator;
import java.util.List;
import java.util.Set;
import java.util.TreeSet;
import java.util.stream.Stream;
import java.util.zip.CRC32;
import java.util.zip.CheckedInputStream;
import org.junit.jupiter.api.function.Executable;

/** A broker's settings file and store, as an operator on its machine has them. */
record StoreFiles(Path settings) {
    static StoreFiles of(Broker broker) {
        return new StoreFiles(broker.server().settingsFile());
    }

    Path root() {
        return settings.resolveSibling("store");
    }

    /** Runs {@code boostermq store VERB} on it. */
    Command run(String verb) throws Exception {
        return Command.ours("store", verb, "-c", settings.toString());
    }

    void runWell(String verb) throws Exception {
        run(verb).succeeded();
    }

    /** Fails if the action adds, removes, touches or changes a file or directory. */
    void assertUntouchedBy(Executable action) throws Throwable {
        Set<String> before = snapshot();
        action.execute();
        Set<String> after = snapshot();

        assertEquals(
                List.of(),
                Stream.concat(before.stream(), after.stream())
                        .filter(entry -> !before.contains(entry) || !after.contains(entry))
                        .toList());
    }

    /** Waits until a broker that has been told to freeze has done so. */
    void awaitStill() throws Exception {
        Await.until("the files to stand still", () -> snapshot().equals(snapshot()));
    }

    boolean tablesMention(String text) throws IOException {
        for (String name : List.of("consumerOffset.json", "lmqConsumerOffset.json")) {
            try {
                if (Files.readString(root().resolve("config").resolve(name)).contains(text)) {
                    return true;
                }
            } catch (NoSuchFileException absent) {
                // Java renames the file away while it saves it.
            }
        }
        return false;
    }

    /** The offset in the timer topic from which the next broker would read. */
    long timersFiled() throws IOException {
        return ByteBuffer.wrap(Files.readAllBytes(root().resolve("config/timercheck"))).getLong(24);
    }

    /** Whether the queue's files have the entry of its newest message. */
    boolean hasNewestEntry(Topic topic, int queue) throws IOException {
        long at = 20 * (topic.end(queue) - 1);
        Path directory = root().resolve("consumequeue/" + topic.name() + "/" + queue);
        try (var files = Files.list(directory)) {
            for (Path file : files.filter(path -> path.getFileName().toString().matches("\\d+")).toList()) {
                long within = at - Long.parseLong(file.getFileName().toString());
                if (within >= 0 && within < Files.size(file)) {
                    return ByteBuffer.wrap(Files.readAllBytes(file)).getInt((int) within + 8) > 0;
                }
            }
        } catch (NoSuchFileException absent) {
            // The first entry makes the directory.
        }
        return false;
    }

    /** The files in the store's directories {@code commitlog*}, oldest first. */
    List<Path> logFiles() throws IOException {
        try (var files = Files.find(root(), 2, (path, attributes) -> attributes.isRegularFile())) {
            return files.filter(file -> file.getParent().getFileName().toString().startsWith("commitlog"))
                    .sorted(Comparator.comparing(Path::getFileName))
                    .toList();
        }
    }

    void deleteLogFilesBefore(long offset) throws IOException {
        for (Path file : logFiles()) {
            if (Long.parseLong(file.getFileName().toString()) + Files.size(file) <= offset) {
                Files.delete(file);
            }
        }
    }

    void deleteDirectory(String name) throws IOException {
        try (var paths = Files.walk(root().resolve(name))) {
            for (Path path : paths.sorted(Comparator.reverseOrder()).toList()) {
                Files.delete(path);
            }
        }
    }

    void dropSetting(String key) throws IOException {
        List<String> lines = Files.readAllLines(settings);
        Files.write(settings, lines.stream().filter(line -> !line.startsWith(key + "=")).toList());
    }

    private Set<String> snapshot() throws IOException {
        var entries = new TreeSet<String>();
        try (var paths = Stream.concat(Stream.of(settings), Files.walk(root()))) {
            for (Path path : paths.toList()) {
                long checksum = Files.isRegularFile(path) ? checksum(path) : 0;
                entries.add(path + " " + Files.getLastModifiedTime(path) + " " + checksum);
            }
        }
        return entries;
    }

    private static long checksum(Path file) throws IOException {
        try (var input = new CheckedInputStream(Files.newInputStream(file), new CRC32())) {
            input.transferTo(OutputStream.nullOutputStream());
            return input.getChecksum().getValue();
        }
    }
}
