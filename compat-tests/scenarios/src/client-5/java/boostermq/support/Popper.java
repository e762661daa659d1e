package boostermq.support;

import static org.junit.jupiter.api.Assertions.assertTrue;

import java.io.IOException;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.function.Consumer;
import org.apache.rocketmq.client.consumer.PopCallback;
import org.apache.rocketmq.client.consumer.PopResult;
import org.apache.rocketmq.client.consumer.PopStatus;
import org.apache.rocketmq.client.impl.MQClientManager;
import org.apache.rocketmq.common.constant.ConsumeInitMode;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.remoting.protocol.header.PopMessageRequestHeader;

/** One group popping one topic: through the stock client for handles, and by hand for codes and fields. */
public record Popper(Topic topic, String group) {
    /** An invisible time that no scenario outlasts. */
    public static final long FOR_GOOD = 600_000;

    private static final long POLL_MILLIS = 30_000;

    public static Popper of(Topic topic) throws Exception {
        return new Popper(topic, topic.broker().newGroup());
    }

    /** Pops until it has that many messages. */
    public List<Receipt> take(int count, long invisibleMillis) throws Exception {
        return take(count, invisibleMillis, header -> {});
    }

    public List<Receipt> takeInOrder(int count, long invisibleMillis, String attempt) throws Exception {
        return take(count, invisibleMillis, header -> {
            header.setOrder(true);
            header.setAttemptId(attempt);
        });
    }

    public List<Receipt> take(int count, long invisibleMillis, Consumer<PopMessageRequestHeader> adjust)
            throws Exception {
        var taken = new ArrayList<Receipt>();
        Await.until(count + " popped messages", () -> {
            var header = new PopMessageRequestHeader();
            header.setConsumerGroup(group);
            header.setTopic(topic.name());
            header.setQueueId(-1);
            header.setMaxMsgNums(Math.min(32, count - taken.size()));
            header.setInvisibleTime(invisibleMillis);
            header.setPollTime(1000);
            header.setBornTime(System.currentTimeMillis());
            header.setInitMode(ConsumeInitMode.MIN);
            adjust.accept(header);
            popWithStockClient(header).forEach(m -> taken.add(new Receipt(this, m, m.getProperty("POP_CK"))));
            return taken.size() >= count;
        });
        return taken;
    }

    /** A pop of all queues from their start, answered at once. Its {@code bornTime} of 0 is never too old. */
    public Request pop() {
        return request(Code.POP_MESSAGE)
                .with("maxMsgNums", 32)
                .with("invisibleTime", FOR_GOOD)
                .with("initMode", ConsumeInitMode.MIN);
    }

    /** A pop that the broker holds for longer than any scenario should take to wake it. */
    public Request poll() {
        return pop().with("pollTime", POLL_MILLIS);
    }

    public Request request(int code) {
        return new Request(code)
                .with("consumerGroup", group)
                .with("topic", topic.name())
                .with("queueId", -1)
                .with("pollTime", 0)
                .with("bornTime", code == Code.POP_MESSAGE ? 0 : System.currentTimeMillis());
    }

    /** Fails if the reply came only because the poll ran out. */
    public static Reply woken(Connection connection, int poll) throws IOException {
        var watch = Stopwatch.start();
        Reply reply = connection.replyTo(poll);
        assertTrue(watch.millis() < POLL_MILLIS * 2 / 3, "the poll was not woken");
        return reply;
    }

    public long waitingPolls() throws IOException {
        return topic.broker().call(request(Code.POLLING_INFO)).succeeded().number("pollingNum");
    }

    public void assertNothingToPop() throws IOException {
        topic.broker().call(pop()).expect(Status.POLLING_TIMEOUT);
    }

    private List<MessageExt> popWithStockClient(PopMessageRequestHeader header) throws Exception {
        Broker broker = topic.broker();
        var outcome = new CompletableFuture<PopResult>();
        var api = MQClientManager.getInstance().getOrCreateMQClientInstance(broker.producer()).getMQClientAPIImpl();
        api.popMessageAsync(broker.name(), broker.address(), header, Await.PATIENCE.toMillis(), new PopCallback() {
            @Override
            public void onSuccess(PopResult result) {
                outcome.complete(result);
            }

            @Override
            public void onException(Throwable failure) {
                outcome.completeExceptionally(failure);
            }
        });
        PopResult result = outcome.get();
        return result.getPopStatus() == PopStatus.FOUND ? result.getMsgFoundList() : List.of();
    }
}
