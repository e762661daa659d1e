package boostermq.handover;

import static org.junit.jupiter.api.Assertions.assertEquals;

import boostermq.support.Broker;
import boostermq.support.Shared;
import boostermq.support.Topic;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.FutureTask;
import org.junit.jupiter.api.Test;

/** {@code boostermq store} on a store that only Java serves. */
class StoreToolScenarios {
    private static final String JAVA = "5.5.1";

    @Test
    void checkChangesNothingBesideJavaAndJavaServesWhatRepairRebuilds() throws Throwable {
        var settings = new ArrayList<>(
                List.of("mappedFileSizeCommitLog=65536", "mappedFileSizeConsumeQueue=400", DelaysAndRetries.LEVELS));
        settings.addAll(LightQueueMessages.SETTINGS);
        try (var broker = Broker.startAs(JAVA, Shared.nameserver().address(), settings.toArray(String[]::new))) {
            var store = StoreFiles.of(broker);
            Topic topic = broker.newTopic(2);
            List<Cargo> hold = List.of(
                    new StoredMessages(topic, false),
                    new Metadata(broker, true),
                    new LightQueueMessages(broker),
                    new BatchQueue(broker),
                    new DelaysAndRetries(broker));
            for (Cargo cargo : hold) {
                cargo.load();
            }

            checkWhileJavaWrites(broker);
            broker.server().freeze();
            store.awaitStill();
            store.assertUntouchedBy(() -> store.runWell("check"));
            broker.server().thaw();

            var hop = new Hop(JAVA, false, JAVA);
            for (Cargo cargo : hold) {
                cargo.arm(hop);
            }
            broker.server().stop();
            store.deleteDirectory("consumequeue/" + topic.name());
            store.deleteDirectory("index");
            store.runWell("repair");
            store.runWell("check");
            broker.server().resume();
            topic.awaitRoute();

            for (Cargo cargo : hold) {
                cargo.check(hop);
            }
        }
    }

    private static void checkWhileJavaWrites(Broker broker) throws Exception {
        Topic busy = broker.newTopic(1);
        var check = new FutureTask<>(() -> StoreFiles.of(broker).run("check"));
        new Thread(check).start();
        while (!check.isDone()) {
            busy.send(0, busy.message(" ".repeat(2000)));
        }
        assertEquals(0, check.get().exitCode(), check.get().output());
    }
}
