package boostermq.handover;

import static org.junit.jupiter.api.Assertions.assertAll;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertTrue;
import static org.junit.jupiter.api.DynamicTest.dynamicTest;

import boostermq.support.Broker;
import boostermq.support.Shared;
import boostermq.support.Topic;
import java.nio.file.Files;
import java.util.ArrayList;
import java.util.List;
import java.util.Properties;
import org.junit.jupiter.api.AfterAll;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.api.DynamicTest;
import org.junit.jupiter.api.TestFactory;
import org.junit.jupiter.api.TestInstance;
import org.junit.jupiter.api.function.Executable;
import org.junit.jupiter.api.parallel.Execution;
import org.junit.jupiter.api.parallel.ExecutionMode;

/**
 * One {@code broker.conf} and one store under five brokers in turn: Java, ours and Java after clean stops,
 * then ours and Java after kills. Each loads new {@link Cargo}, and checks all that came before.
 */
@TestInstance(TestInstance.Lifecycle.PER_CLASS)
abstract class Journey {
    private static final int SMALL_LOG_FILE_BYTES = 65_536;

    enum Layout {
        USUAL(),
        /** Files so small that all of them roll. Midway, Java also rewrites {@code broker.conf}. */
        UNUSUAL(
                "mappedFileSizeCommitLog=" + SMALL_LOG_FILE_BYTES,
                "mappedFileSizeConsumeQueue=400",
                "mappedFileSizeTimerLog=4096",
                "maxHashSlotNum=100",
                "maxIndexNum=2000",
                "storePathCommitLog=$HOME/store/commitlog-a,$HOME/store/commitlog-b",
                "enableConsumeQueueExt=true",
                "mappedFileSizeConsumeQueueExt=4096");

        private final List<String> settings;

        Layout(String... settings) {
            this.settings = List.of(settings);
        }
    }

    private final String version;
    private final Layout layout;
    private final List<DynamicTest> steps = new ArrayList<>();
    private final List<Cargo> checked = new ArrayList<>();
    private final List<LongHaul> longHauls = new ArrayList<>();
    private Broker broker;
    private Topic messages;
    private ExpiredQueues expired;
    private boolean isStranded;

    Journey(String version, Layout layout) {
        this.version = version;
        this.layout = layout;
    }

    @BeforeAll
    void start() throws Exception {
        var settings = new ArrayList<>(layout.settings);
        settings.addAll(List.of(DelaysAndRetries.LEVELS, LongHaul.ROLL_WINDOW));
        settings.addAll(List.of("recallMessageEnable=true", "flushConsumerOffsetInterval=500"));
        settings.addAll(Transactions.SETTINGS);
        settings.addAll(LightQueueMessages.SETTINGS);
        if (version.equals("5.3.3")) {
            // That release has no such key, and always behaves so. We must be told.
            settings.add("appendTopicForTimerDeleteKey=true");
        }
        broker = Broker.startAs(version, Shared.nameserver().address(), settings.toArray(String[]::new));
        if (layout == Layout.UNUSUAL) {
            expired = new ExpiredQueues(broker, 4, SMALL_LOG_FILE_BYTES);
        }
        messages = broker.newTopic(2);
    }

    @AfterAll
    void stop() {
        broker.close();
    }

    @TestFactory
    @Execution(ExecutionMode.SAME_THREAD)
    List<DynamicTest> nothingIsLostAndOnlyAKillRepeats() {
        String ours = Hop.brokerUnderTest(version);
        plan(new Hop(version, false, ours));
        plan(new Hop(ours, false, version));
        if (layout == Layout.UNUSUAL) {
            step("Java rewrites broker.conf", this::haveJavaRewriteTheSettings);
        }
        plan(new Hop(version, true, ours));
        plan(new Hop(ours, true, version));
        if (isJava5()) {
            step("what the next broker cancelled stays cancelled", () -> {
                for (LongHaul haul : longHauls) {
                    haul.check();
                }
            });
        }
        return steps;
    }

    private boolean isJava5() {
        return version.startsWith("5.");
    }

    private void plan(Hop hop) {
        var metadata = new Metadata(broker, isJava5());
        var hold = new ArrayList<>(List.of(
                metadata,
                new StoredMessages(messages, layout == Layout.UNUSUAL),
                new LightQueueMessages(broker),
                new Transactions(broker),
                new DelaysAndRetries(broker)));
        if (isJava5()) {
            hold.addAll(List.of(new PoppedMessages(broker), new Timers(broker)));
        }
        if (isJava5() && hop.fromJava()) {
            // We append to such a topic, but create none.
            hold.add(0, new BatchQueue(broker));
        }
        hold.add(new SendsInFlight(broker));

        step(hop.toString(), () -> {
            isStranded = true;
            for (Cargo cargo : hold) {
                cargo.load();
            }
            if (hop.killed()) {
                metadata.awaitSaved();
            }
            travel(hop, hold);
            isStranded = false;
        });
        hold.forEach(cargo -> step(hop + ": " + cargo.getClass().getSimpleName(), () -> {
            cargo.check(hop);
            checked.add(cargo);
        }));
        step(hop + ": all that earlier brokers left", () -> assertAll(checked.stream()
                .filter(cargo -> !hold.contains(cargo))
                .<Executable>map(cargo -> () -> cargo.checkAgain(hop))));
        if (expired != null) {
            step(hop + ": expired queues", () -> expired.check(hop));
        }
    }

    private void travel(Hop hop, List<Cargo> hold) throws Exception {
        LongHaul haul = isJava5() && !hop.killed() ? new LongHaul(broker) : null;
        for (Cargo cargo : hold) {
            cargo.arm(hop);
        }
        if (hop.killed()) {
            broker.server().kill();
        } else {
            broker.server().stop();
        }
        if (expired != null) {
            expired.expire();
        }
        broker.server().resumeAs(hop.to());
        messages.awaitRoute();
        if (haul != null) {
            haul.cancel();
            longHauls.add(haul);
        }
    }

    private void haveJavaRewriteTheSettings() throws Exception {
        var change = new Properties();
        change.setProperty("fileReservedTime", "100");

        broker.admin().updateBrokerConfig(broker.address(), change);

        List<String> lines = Files.readAllLines(broker.server().settingsFile());
        assertTrue(lines.size() > 100 && lines.contains("fileReservedTime=100"), lines::toString);
    }

    private void step(String name, Executable action) {
        steps.add(dynamicTest(name, () -> {
            assertFalse(isStranded, "an earlier change of brokers failed");
            action.execute();
        }));
    }
}
