package boostermq.support;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.io.UncheckedIOException;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.Objects;

/** A nameserver, broker, controller or proxy that the launcher runs for us, steered through its control port. */
public record Server(String id, String address) implements AutoCloseable {
    public static Server nameserver(String... settings) {
        return start("start-namesrv", List.of(settings));
    }

    /** {@code ours} or the Java release of that version, whatever the run's nameserver is. */
    public static Server nameserverAs(String program, String... settings) {
        return start(List.of("start-namesrv-as", program), List.of(settings)).get(0);
    }

    /** One quorum, whose members are named {@code n0}, {@code n1} and so on. */
    public static List<Server> controllers(int count, String... settings) {
        return start(List.of("start-controllers", String.valueOf(count)), List.of(settings));
    }

    public static List<Server> controllersAs(String program, int count, String... settings) {
        return start(List.of("start-controllers-as", program, String.valueOf(count)), List.of(settings));
    }

    /** As {@code namesrvAddr} and {@code controllerAddr} list them. */
    public static String addresses(List<Server> servers) {
        return String.join(";", servers.stream().map(Server::address).toList());
    }

    public static Server proxy(String... settings) {
        return start("start-proxy", List.of(settings));
    }

    public static Server broker(List<String> settings) {
        return start("start-broker", settings);
    }

    public static Server brokerAs(String program, List<String> settings) {
        return start(List.of("start-broker-as", program), settings).get(0);
    }

    /** The {@code boostermq} binary. Not in containers. */
    public static Path binary() {
        return Path.of(command(List.of("binary"))[1]);
    }

    /** Where a broker serves its slaves, and a nameserver's controller listens. */
    public String nextPortAddress() {
        int colon = address.lastIndexOf(':') + 1;
        return address.substring(0, colon) + (Integer.parseInt(address.substring(colon)) + 1);
    }

    /** Its settings file. Not in containers. */
    public Path settingsFile() {
        return Path.of(command(List.of("settings-file", id))[1]);
    }

    /** The store of a broker or controller. Not in containers. */
    public Path store() {
        return settingsFile().resolveSibling("store");
    }

    /** Sends SIGTERM and waits for the exit. */
    public void stop() {
        command(List.of("stop", id));
    }

    /** Sends SIGKILL. */
    public void kill() {
        command(List.of("kill", id));
    }

    /** Starts again at the same address, on the same store. */
    public void resume() {
        command(List.of("resume", id));
    }

    /** The same as {@code ours}, or as the Java release of that version. Not in containers. */
    public void resumeAs(String program) {
        command(List.of("resume-as", id, program));
    }

    /** Sends SIGSTOP: it keeps its locks and changes no file until it is thawed. */
    public void freeze() {
        command(List.of("freeze", id));
    }

    public void thaw() {
        command(List.of("thaw", id));
    }

    /** Silently drops all packets to and from just these servers, until it restarts. Only in containers. */
    public void cutFrom(List<Server> peers) {
        var words = new ArrayList<>(List.of("cut", id));
        peers.forEach(peer -> words.add(peer.address.substring(0, peer.address.lastIndexOf(':'))));
        command(words);
    }

    public void heal() {
        cutFrom(List.of());
    }

    @Override
    public void close() {
        command(List.of("remove", id));
    }

    private static Server start(String verb, List<String> settings) {
        return start(List.of(verb), settings).get(0);
    }

    private static List<Server> start(List<String> request, List<String> settings) {
        var words = new ArrayList<>(request);
        words.addAll(settings);
        String[] reply = command(words);
        var servers = new ArrayList<Server>();
        for (int at = 1; at < reply.length; at += 2) {
            servers.add(new Server(reply[at], reply[at + 1]));
        }
        return servers;
    }

    private static String[] command(List<String> words) {
        String control = Objects.requireNonNull(
                System.getProperty("compat.control"), "compat.control is not set; use `compat run`");
        try (var socket = Connection.dial(control, Await.PATIENCE)) {
            socket.getOutputStream().write((String.join("\t", words) + "\n").getBytes(UTF_8));
            String reply = new BufferedReader(new InputStreamReader(socket.getInputStream(), UTF_8)).readLine();
            if (reply == null || !reply.startsWith("ok")) {
                throw new IllegalStateException("the launcher answered " + words + " with " + reply);
            }
            return reply.split("\t");
        } catch (IOException e) {
            throw new UncheckedIOException(e);
        }
    }
}
