package boostermq.support;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.ByteArrayOutputStream;
import java.io.PrintStream;
import java.lang.reflect.Field;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Set;
import java.util.concurrent.ConcurrentSkipListSet;
import java.util.function.Predicate;
import org.apache.rocketmq.remoting.RPCHook;
import org.apache.rocketmq.remoting.protocol.RemotingCommand;
import org.apache.rocketmq.tools.command.MQAdminStartup;
import org.apache.rocketmq.tools.command.SubCommand;

/** The stock mqadmin, run inside this JVM. One at a time, since it prints to and reads from globals. */
public final class Mqadmin {
    /** What a command printed to either stream, and the codes of its requests, which only 5.x tells. */
    public record Outcome(String printed, Set<Integer> requests) {}

    private Mqadmin() {}

    public static boolean is5() {
        return System.getProperty("compat.client").startsWith("mqadmin-5");
    }

    public static synchronized List<String> commands() throws Exception {
        registry().clear();
        MQAdminStartup.initCommand();
        return registry().stream().map(command -> ((SubCommand) command).commandName()).toList();
    }

    public static Outcome run(String nameserver, String line) throws Exception {
        return run(nameserver, line, printed -> false);
    }

    /** A command that would run for ever is interrupted once it has printed {@code enough}. */
    public static synchronized Outcome run(String nameserver, String line, Predicate<String> enough)
            throws Exception {
        prepareHome();
        // Some commands keep their client, which the next run would find shut down.
        registry().clear();
        var words = new ArrayList<>(List.of(line.split(" ")));
        words.addAll(List.of("-n", nameserver));
        var requests = new ConcurrentSkipListSet<Integer>();
        var threads = new ThreadGroup("mqadmin");
        var command = new Thread(threads, () -> MQAdminStartup.main0(words.toArray(String[]::new), new RPCHook() {
            @Override
            public void doBeforeRequest(String address, RemotingCommand request) {
                requests.add(request.getCode());
                Account.OPERATOR.hook().doBeforeRequest(address, request);
            }

            @Override
            public void doAfterResponse(String address, RemotingCommand request, RemotingCommand response) {}
        }));

        var printed = new ByteArrayOutputStream();
        PrintStream out = System.out;
        PrintStream err = System.err;
        try (var capture = new PrintStream(printed, true, UTF_8)) {
            System.setOut(capture);
            System.setErr(capture);
            command.start();
            Await.until(line + " to end", () -> hasEnded(command, threads) || enough.test(printed.toString(UTF_8)));
            var outcome = new Outcome(printed.toString(UTF_8), Set.copyOf(requests));
            command.interrupt();
            Await.until(line + " to stop", () -> hasEnded(command, threads));
            return outcome;
        } finally {
            System.setOut(out);
            System.setErr(err);
        }
    }

    /** A client that shuts down waits up to 3 s for one of its threads to wake, unless that is interrupted. */
    private static boolean hasEnded(Thread command, ThreadGroup threads) throws InterruptedException {
        if (Arrays.stream(command.getStackTrace()).anyMatch(call -> call.getMethodName().equals("shutdown"))) {
            var all = new Thread[threads.activeCount()];
            Arrays.stream(all, 0, threads.enumerate(all))
                    .filter(thread -> thread.getName().contains("NettyEventExecutor"))
                    .forEach(Thread::interrupt);
        }
        command.join(20);
        return !command.isAlive();
    }

    /** 4.x does not start without a file that sets up its log, and signs as another file says. */
    private static void prepareHome() throws Exception {
        Path home = Path.of(System.getProperty("user.home"));
        Path conf = Files.createDirectories(home.resolve("conf"));
        Files.writeString(conf.resolve("logback_tools.xml"), "<configuration><root level=\"OFF\"/></configuration>");
        Files.writeString(conf.resolve("tools.yml"),
                "accessKey: %s\nsecretKey: %s\n".formatted(Account.OPERATOR.name(), Account.OPERATOR.secret()));
        System.setProperty("rocketmq.home.dir", home.toString());
    }

    /** The list of commands, whose name differs between the releases. */
    private static List<?> registry() throws Exception {
        prepareHome();
        for (Field field : MQAdminStartup.class.getDeclaredFields()) {
            if (field.getType() == List.class) {
                field.setAccessible(true);
                return (List<?>) field.get(null);
            }
        }
        throw new AssertionError("mqadmin has no list of commands");
    }
}
