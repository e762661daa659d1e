package boostermq.handover;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertNotEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import boostermq.support.Broker;
import boostermq.support.Command;
import boostermq.support.Shared;
import boostermq.support.Topic;
import java.util.List;
import java.util.Map;
import org.apache.rocketmq.common.message.Message;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.function.Executable;

/** Stores that a broker must leave alone: one that another holds, and those that only Java can serve. */
class RefusalScenarios {
    private static final String JAVA = "5.5.1";

    @Test
    void eachSideRefusesAStoreThatTheOtherHasLocked() throws Throwable {
        try (var broker = start()) {
            Topic topic = filled(broker.newTopic(1));
            var store = StoreFiles.of(broker);
            String sameStore = "storePathRootDir=" + store.root();

            broker.server().freeze();
            store.awaitStill();
            store.assertUntouchedBy(() -> assertRefused("another broker", () -> startAs(Hop.OURS, sameStore)));
            store.assertUntouchedBy(() -> assertNotEquals(0, store.run("repair").exitCode()));
            broker.server().thaw();
            assertEquals(1, topic.append(0, topic.message("still Java's")).getQueueOffset());

            broker.server().stop();
            broker.server().resumeAs(Hop.OURS);
            assertRefused("Lock failed", () -> startAs(JAVA, sameStore));
        }
    }

    @Test
    void aStoreWithACompactedTopicIsRefusedUntouched() throws Throwable {
        try (var broker = start()) {
            filled(broker.newTopic(1, config -> config.setAttributes(Map.of("+cleanup.policy", "COMPACTION"))));
            broker.server().stop();

            assertRefusedUntouched("compact", broker);
        }
    }

    @Test
    void aStoreInRocksDbIsRefusedUntouchedWhateverTheSettingsSay() throws Throwable {
        try (var broker = start("storeType=defaultRocksDB")) {
            filled(broker.newTopic(1));
            broker.server().stop();

            assertRefusedUntouched("RocksDB", broker);
            StoreFiles.of(broker).dropSetting("storeType");
            assertRefusedUntouched("RocksDB", broker);
        }
    }

    private static Broker start(String... settings) throws Exception {
        return startAs(JAVA, settings);
    }

    private static Broker startAs(String program, String... settings) throws Exception {
        return Broker.startAs(program, Shared.nameserver().address(), settings);
    }

    private static Topic filled(Topic topic) throws Exception {
        Message message = topic.message("Java's");
        message.setKeys("key");
        topic.append(0, message);
        return topic;
    }

    private static void assertRefusedUntouched(String cause, Broker broker) throws Throwable {
        var store = StoreFiles.of(broker);
        store.assertUntouchedBy(() -> {
            assertRefused(cause, () -> broker.server().resumeAs(Hop.OURS));
            for (String verb : List.of("check", "repair")) {
                Command outcome = store.run(verb);
                assertTrue(outcome.exitCode() != 0 && outcome.output().contains(cause), verb + ": " + outcome);
            }
        });
    }

    private static void assertRefused(String cause, Executable start) {
        String failure = assertThrows(IllegalStateException.class, start).getMessage();
        int exit = failure.indexOf("exited with");
        assertTrue(exit >= 0 && failure.substring(exit).contains(cause), failure);
    }
}
