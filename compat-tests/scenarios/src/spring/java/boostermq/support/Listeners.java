package boostermq.support;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import org.apache.rocketmq.common.consumer.ConsumeFromWhere;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.spring.annotation.ConsumeMode;
import org.apache.rocketmq.spring.annotation.MessageModel;
import org.apache.rocketmq.spring.annotation.RocketMQMessageListener;
import org.apache.rocketmq.spring.annotation.RocketMQTransactionListener;
import org.apache.rocketmq.spring.annotation.SelectorType;
import org.apache.rocketmq.spring.core.RocketMQLocalTransactionListener;
import org.apache.rocketmq.spring.core.RocketMQLocalTransactionState;
import org.apache.rocketmq.spring.core.RocketMQReplyListener;
import org.springframework.messaging.Message;

/** The annotated beans of the {@link Application}. Each scenario has a topic, or bodies, of its own. */
public final class Listeners {
    private Listeners() {}

    @RocketMQMessageListener(topic = "plain", consumerGroup = "plain")
    public static class Plain extends Recorder {}

    @RocketMQMessageListener(topic = "orderly", consumerGroup = "orderly", consumeMode = ConsumeMode.ORDERLY)
    public static class Orderly extends Recorder {}

    @RocketMQMessageListener(topic = "filtered", consumerGroup = "by-tag", selectorExpression = "red || blue")
    public static class ByTag extends Recorder {}

    @RocketMQMessageListener(
            topic = "filtered",
            consumerGroup = "by-sql",
            selectorType = SelectorType.SQL92,
            selectorExpression = "size > 3")
    public static class BySql extends Recorder {}

    @RocketMQMessageListener(
            topic = "broadcast",
            consumerGroup = "broadcast",
            messageModel = MessageModel.BROADCASTING,
            consumeFromWhere = ConsumeFromWhere.CONSUME_FROM_FIRST_OFFSET,
            instanceName = "left")
    public static class LeftEar extends Recorder {}

    @RocketMQMessageListener(
            topic = "broadcast",
            consumerGroup = "broadcast",
            messageModel = MessageModel.BROADCASTING,
            consumeFromWhere = ConsumeFromWhere.CONSUME_FROM_FIRST_OFFSET,
            instanceName = "right")
    public static class RightEar extends Recorder {}

    @RocketMQMessageListener(topic = "failing", consumerGroup = "failing", maxReconsumeTimes = 2)
    public static class Failing extends Recorder {
        @Override
        public void onMessage(MessageExt message) {
            super.onMessage(message);
            throw new IllegalStateException("this listener always fails");
        }
    }

    @RocketMQMessageListener(topic = "rewound", consumerGroup = "rewound")
    public static class Rewound extends Recorder {}

    @RocketMQMessageListener(topic = "traced", consumerGroup = "traced", enableMsgTrace = true)
    public static class Traced extends Recorder {}

    @RocketMQMessageListener(topic = "questions", consumerGroup = "questions", replyTimeout = 40_000)
    public static class Answering implements RocketMQReplyListener<String, String>, QuickHeartbeats {
        @Override
        public String onMessage(String question) {
            return "answer to " + question;
        }
    }

    @RocketMQMessageListener(topic = "transactions", consumerGroup = "transactions")
    public static class Committed extends Recorder {}

    /** A body such as "UNKNOWN COMMIT" gives the local decision, and then the answer to a check. */
    @RocketMQTransactionListener
    @SuppressWarnings("rawtypes") // The starter's interface has them.
    public static class Deciding implements RocketMQLocalTransactionListener {
        public final Set<String> checked = ConcurrentHashMap.newKeySet();

        @Override
        public RocketMQLocalTransactionState executeLocalTransaction(Message message, Object argument) {
            return RocketMQLocalTransactionState.valueOf(text(message).split(" ")[0]);
        }

        @Override
        public RocketMQLocalTransactionState checkLocalTransaction(Message message) {
            checked.add(text(message));
            return RocketMQLocalTransactionState.valueOf(text(message).split(" ")[1]);
        }

        private static String text(Message<?> message) {
            return new String((byte[]) message.getPayload(), UTF_8);
        }
    }
}
