package boostermq;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertNull;

import boostermq.support.Broker;
import boostermq.support.Popper;
import boostermq.support.Receipt;
import boostermq.support.Shared;
import boostermq.support.Topic;
import java.util.List;
import java.util.Map;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.common.message.Message;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

/** A priority is a queue id, and a pop reads the highest queue first. */
class PriorityScenarios {
    private static final String PRIORITY = "_SYS_MSG_PRIORITY_";

    private final Broker broker = Shared.broker();
    private Topic topic;

    @BeforeEach
    void createTopic() throws Exception {
        topic = broker.newTopic(4, config -> config.setAttributes(Map.of("+message.type", "PRIORITY")));
    }

    @ParameterizedTest
    @CsvSource({"0, 0", "2, 2", "99, 3", "-1, 1", "high, 1"})
    void aPriorityReplacesTheQueueUnlessItIsNegativeOrUnreadable(String priority, int queue) throws Exception {
        SendResult result = topic.send(1, topic.messageWith(PRIORITY, priority, "body"));

        assertEquals(queue, result.getMessageQueue().getQueueId());
        assertEquals(priority, topic.awaitExactly(queue, 1).get(0).getProperty(PRIORITY));
    }

    @Test
    void aPriorityPicksTheQueueOfAnOrdinaryTopicToo() throws Exception {
        Topic ordinary = broker.newTopic(4);

        assertEquals(2, ordinary.send(0, ordinary.messageWith(PRIORITY, 2, "body")).getMessageQueue().getQueueId());
    }

    @ParameterizedTest
    @CsvSource({"__SHARDINGKEY, order-1", "DELAY, 1", "TIMER_DELAY_MS, 100"})
    void anOrderedOrDelayedMessageLosesItsPriority(String property, String value) throws Exception {
        Message message = topic.messageWith(property, value, "body");
        message.setPriority(3);

        topic.send(1, message);

        assertNull(topic.awaitExactly(1, 1).get(0).getProperty(PRIORITY));
    }

    @Test
    void popsTakeHigherPrioritiesFirstAndEachInOrder() throws Exception {
        for (String body : List.of("0a", "2a", "1a", "3a", "0b", "3b", "2b")) {
            append(body.charAt(0) - '0', body);
        }
        Popper popper = Popper.of(topic);

        assertEquals(List.of("3a", "3b", "2a"), Receipt.bodies(popper.take(3, Popper.FOR_GOOD)));
        append(3, "3c");
        assertEquals(List.of("3c", "2b", "1a", "0a", "0b"), Receipt.bodies(popper.take(5, Popper.FOR_GOOD)));
    }

    private void append(int priority, String body) throws Exception {
        Message message = topic.message(body);
        message.setPriority(priority);
        topic.awaitEnd(priority, topic.send(0, message).getQueueOffset() + 1);
    }
}
