package boostermq;

import static boostermq.support.Messages.bodies;
import static boostermq.support.Messages.numbered;
import static boostermq.support.Messages.sortedBodies;
import static org.junit.jupiter.api.Assertions.assertEquals;

import boostermq.support.Application;
import boostermq.support.Await;
import boostermq.support.Listeners;
import boostermq.support.Recorder;
import boostermq.support.Resets;
import boostermq.support.Shared;
import boostermq.support.Topic;
import java.util.Collections;
import java.util.List;
import java.util.Set;
import java.util.stream.Collectors;
import java.util.stream.Stream;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.spring.core.RocketMQTemplate;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import org.springframework.messaging.support.MessageBuilder;

/** Every way in which {@code @RocketMQMessageListener} consumes. */
class SpringListenerScenarios {
    private RocketMQTemplate template;

    @BeforeEach
    void startApplication() throws Exception {
        template = Application.template();
    }

    @Test
    void anOrderlyListenerGetsEachKeysMessagesInOrder() throws Exception {
        List<String> keys = List.of("a", "b", "c");
        List<String> steps = numbered("step", 10);

        for (String step : steps) {
            keys.forEach(key -> template.syncSendOrderly("orderly:" + key, step, key));
        }

        List<MessageExt> got = Application.bean(Listeners.Orderly.class).await(keys.size() * steps.size());
        for (String key : keys) {
            assertEquals(steps, bodies(got.stream().filter(message -> message.getTags().equals(key)).toList()));
        }
    }

    @Test
    void tagAndSqlSelectorsPickTheirMessages() throws Exception {
        for (String tag : List.of("red", "green", "blue")) {
            var message = MessageBuilder.withPayload(tag).setHeader("size", tag.length()).build();
            template.syncSend("filtered:" + tag, message);
        }

        assertEquals(List.of("blue", "red"), sortedBodies(Application.bean(Listeners.ByTag.class).await(2)));
        assertEquals(List.of("blue", "green"), sortedBodies(Application.bean(Listeners.BySql.class).await(2)));
    }

    @Test
    void everyBroadcastListenerGetsEveryMessage() throws Exception {
        List<String> sent = numbered("news", 5);

        sent.forEach(text -> template.syncSend("broadcast", text));

        assertEquals(sent, sortedBodies(Application.bean(Listeners.LeftEar.class).await(sent.size())));
        assertEquals(sent, sortedBodies(Application.bean(Listeners.RightEar.class).await(sent.size())));
    }

    @Test
    void aFailingMessageIsRetriedAndThenBecomesADeadLetter() throws Exception {
        template.syncSend("failing", "poison");

        assertEquals(List.of("poison"), bodies(Topic.deadLettersOf(Shared.broker(), "failing").awaitExactly(0, 1)));
        List<MessageExt> attempts = Application.bean(Listeners.Failing.class).await(3);
        assertEquals(List.of(0, 1, 2), attempts.stream().map(MessageExt::getReconsumeTimes).toList());
    }

    @Test
    void anOffsetResetReplaysAListenersMessages() throws Exception {
        Recorder rewound = Application.bean(Listeners.Rewound.class);
        var topic = new Topic(Shared.broker(), "rewound");
        template.syncSend("rewound", "twice");
        Await.equal(1L, () -> topic.offsetOf("rewound", 0));

        topic.broker().call(Resets.toTime("rewound", topic, 0)).succeeded();
        // The reset shows at the next pull, and this ends the one that is held.
        template.syncSend("rewound", "nudge");

        Await.until("a replay", () -> Collections.frequency(bodies(rewound.await(1)), "twice") == 2);
    }

    @Test
    void aTracedMessageLeavesRecordsOfItsSendAndConsumption() throws Exception {
        String id = template.syncSend("traced", "followed").getMsgId();
        var traces = new Topic(Shared.broker(), "RMQ_SYS_TRACE_TOPIC");

        Await.equal(Set.of("Pub", "SubBefore", "SubAfter"), () -> bodies(traces.read(0)).stream()
                .flatMap(records -> Stream.of(records.split("\2")))
                .filter(record -> record.contains(id))
                .map(record -> record.split("\1")[0])
                .collect(Collectors.toSet()));
    }
}
