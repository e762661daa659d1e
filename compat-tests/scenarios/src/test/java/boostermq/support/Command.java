package boostermq.support;

import static java.nio.charset.StandardCharsets.UTF_8;
import static org.junit.jupiter.api.Assertions.assertEquals;

import java.util.stream.Stream;

/** A program that has run to its end, with what it printed to either stream. */
public record Command(int exitCode, String output) {
    public static Command run(String... words) throws Exception {
        Process process = new ProcessBuilder(words).redirectErrorStream(true).start();
        String output = new String(process.getInputStream().readAllBytes(), UTF_8);
        return new Command(process.waitFor(), output);
    }

    /** Runs {@code boostermq}. Not in containers. */
    public static Command ours(String... arguments) throws Exception {
        return run(Stream.concat(Stream.of(Server.binary().toString()), Stream.of(arguments)).toArray(String[]::new));
    }

    public void succeeded() {
        assertEquals(0, exitCode, output);
    }
}
