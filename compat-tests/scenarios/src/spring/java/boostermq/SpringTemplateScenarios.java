package boostermq;

import static boostermq.support.Messages.bodies;
import static boostermq.support.Messages.numbered;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import boostermq.support.Application;
import boostermq.support.Await;
import boostermq.support.Listeners;
import boostermq.support.Recorder;
import boostermq.support.Shared;
import java.util.ArrayList;
import java.util.List;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import org.apache.rocketmq.client.producer.SendCallback;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.client.producer.SendStatus;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.spring.core.RocketMQLocalRequestCallback;
import org.apache.rocketmq.spring.core.RocketMQTemplate;
import org.apache.rocketmq.spring.support.RocketMQHeaders;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import org.springframework.messaging.Message;
import org.springframework.messaging.support.MessageBuilder;

/** Every way in which {@code RocketMQTemplate} sends, as an annotated listener receives it. */
class SpringTemplateScenarios {
    private RocketMQTemplate template;
    private Recorder plain;

    @BeforeEach
    void startApplication() throws Exception {
        template = Application.template();
        plain = Application.bean(Listeners.Plain.class);
    }

    @Test
    void aMessageArrivesWithItsIdTagKeysAndHeaders() throws Exception {
        SendResult result = template.syncSend("plain:red", MessageBuilder.withPayload("你好")
                .setHeader(RocketMQHeaders.KEYS, "k1")
                .setHeader("city", "杭州")
                .build());

        MessageExt got = plain.awaitBody("你好");
        assertEquals(SendStatus.SEND_OK, result.getSendStatus());
        assertEquals(
                List.of(result.getMsgId(), "red", "k1", "杭州"),
                List.of(got.getMsgId(), got.getTags(), got.getKeys(), got.getProperty("city")));
    }

    @Test
    void anAsynchronousSendReportsWhereItWasStored() throws Exception {
        var result = new CompletableFuture<SendResult>();

        template.asyncSend("plain", "async", new SendCallback() {
            @Override
            public void onSuccess(SendResult sent) {
                result.complete(sent);
            }

            @Override
            public void onException(Throwable failure) {
                result.completeExceptionally(failure);
            }
        });

        assertEquals(result.get().getQueueOffset(), plain.awaitBody("async").getQueueOffset());
    }

    @Test
    void aOneWayMessageArrives() throws Exception {
        template.sendOneWay("plain:unanswered", "one-way");

        assertEquals("unanswered", plain.awaitBody("one-way").getTags());
    }

    @Test
    void aBatchArrivesAsConsecutiveMessages() throws Exception {
        List<String> sent = numbered("batch", 5);

        long offset = template.syncSend("plain", sent.stream().map(SpringTemplateScenarios::message).toList())
                .getQueueOffset();

        for (String text : sent) {
            assertEquals(offset++, plain.awaitBody(text).getQueueOffset());
        }
    }

    @Test
    void aLargeBodyIsStoredCompressedAndArrivesWhole() throws Exception {
        String large = "compressible ".repeat(5000);

        template.syncSend("plain", large);

        assertTrue(plain.awaitBody(large).getStoreSize() < large.length() / 10);
    }

    @Test
    void aDelayLevelHoldsAMessageBack() throws Exception {
        long due = System.currentTimeMillis() + Shared.delayMillis(4);

        template.syncSend("plain", message("level"), Await.PATIENCE.toMillis(), 4);

        assertTrue(plain.awaitArrival("level") >= due);
    }

    @Test
    void eachKindOfTimerHoldsAMessageBack() throws Exception {
        // Java keeps timers by the second.
        long due = (System.currentTimeMillis() / 1000 + 3) * 1000;

        template.syncSendDelayTimeSeconds("plain", "seconds", 3);
        template.syncSendDelayTimeMills("plain", "millis", 3000);
        template.syncSendDeliverTimeMills("plain", "instant", due);

        for (String text : List.of("seconds", "millis", "instant")) {
            assertTrue(plain.awaitArrival(text) >= due, text);
        }
    }

    @Test
    void onlyTransactionsCommittedAtOnceOrByACheckArrive() throws Exception {
        for (String decisions : List.of("ROLLBACK ROLLBACK", "UNKNOWN ROLLBACK", "COMMIT UNKNOWN", "UNKNOWN COMMIT")) {
            template.sendMessageInTransaction("transactions", message(decisions), null);
        }

        Recorder committed = Application.bean(Listeners.Committed.class);
        committed.awaitBody("UNKNOWN COMMIT");
        assertEquals(Set.of("COMMIT UNKNOWN", "UNKNOWN COMMIT"), Set.copyOf(bodies(committed.await(2))));
        Await.until("a check", () -> Application.bean(Listeners.Deciding.class).checked.contains("UNKNOWN ROLLBACK"));
    }

    @Test
    void aRequestGetsTheListenersReply() throws Exception {
        var reply = new CompletableFuture<String>();
        var callback = new RocketMQLocalRequestCallback<String>() {
            @Override
            public void onSuccess(String answer) {
                reply.complete(answer);
            }

            @Override
            public void onException(Throwable failure) {
                reply.completeExceptionally(failure);
            }
        };

        // Without both a callback and a hash key, client 5.3.2 gives up as soon as the request is stored.
        template.sendAndReceive("questions", "life", callback, "key", Await.PATIENCE.toMillis());

        assertEquals("answer to life", reply.get());
    }

    @Test
    void theTemplatePullsWhatItSent() throws Exception {
        List<String> sent = numbered("pulled", 15);
        sent.forEach(text -> template.syncSend("pulled", text));
        var got = new ArrayList<String>();

        Await.equal(sent, () -> {
            got.addAll(template.receive(String.class, 100));
            return got;
        });
    }

    private static Message<String> message(String text) {
        return MessageBuilder.withPayload(text).build();
    }
}
