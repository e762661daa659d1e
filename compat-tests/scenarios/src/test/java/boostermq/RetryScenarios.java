package boostermq;

import static boostermq.support.Messages.bodies;
import static boostermq.support.Messages.body;
import static boostermq.support.Messages.offsetId;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import boostermq.support.Broker;
import boostermq.support.Clients;
import boostermq.support.Code;
import boostermq.support.Inbox;
import boostermq.support.Names;
import boostermq.support.Request;
import boostermq.support.Requests;
import boostermq.support.Shared;
import boostermq.support.Status;
import boostermq.support.Topic;
import boostermq.support.VersionedApi;
import java.util.List;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.ConsumeOrderlyStatus;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;
import org.junit.jupiter.api.AutoClose;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;

class RetryScenarios {
    private final Broker broker = Shared.broker();
    private final String group = Names.unique("group");
    private final Topic retries = Topic.retriesOf(broker, group);
    private final Topic deadLetters = Topic.deadLettersOf(broker, group);
    private Topic topic;
    private MessageExt original;

    @AutoClose
    private final Clients clients = new Clients();

    @BeforeEach
    void sendTheMessageThatWillFail() throws Exception {
        topic = broker.newTopic(1);
        Message message = topic.tagged("red", "poison");
        message.putUserProperty("city", "杭州");
        topic.send(0, message);
        original = topic.awaitExactly(0, 1).get(0);
    }

    @Test
    void aFailingMessageReturnsAfterGrowingDelaysAndThenBecomesADeadLetter() throws Exception {
        var consumer = clients.pushConsumer(group, topic, "red");
        consumer.setMaxReconsumeTimes(2);

        Inbox inbox = Inbox.answering(ConsumeConcurrentlyStatus.RECONSUME_LATER, consumer);

        MessageExt dead = deadLetters.awaitExactly(0, 1).get(0);
        assertCopyOfOriginal(3, dead);
        List<MessageExt> attempts = inbox.messages();
        assertEquals(List.of(0, 1, 2), attempts.stream().map(MessageExt::getReconsumeTimes).toList());
        for (int retry = 1; retry <= 2; retry++) {
            MessageExt attempt = attempts.get(retry);
            assertEquals(topic.name(), attempt.getTopic());
            assertEquals(original.getMsgId(), attempt.getMsgId());
            assertEquals(2 + retry, attempt.getDelayTimeLevel());
            long waited = attempt.getStoreTimestamp() - attempts.get(retry - 1).getStoreTimestamp();
            assertTrue(waited >= Shared.delayMillis(2 + retry), "retry " + retry + " waited " + waited + " ms");
        }
        assertEquals(1, topic.end(0));
        assertEquals(2, retries.end(0));
    }

    @Test
    void anOrderlyConsumerThatGivesUpMakesADeadLetterAndGoesOn() throws Exception {
        topic.append(0, topic.message("next"));
        var consumer = clients.pushConsumer(group, topic, "*");
        consumer.setMaxReconsumeTimes(1);
        consumer.setSuspendCurrentQueueTimeMillis(10);

        Inbox inbox = Inbox.orderly(ConsumeOrderlyStatus.SUSPEND_CURRENT_QUEUE_A_MOMENT, consumer);

        assertEquals(List.of("poison", "next"), bodies(deadLetters.awaitExactly(0, 2)));
        assertEquals(List.of("poison", "poison", "next", "next"), bodies(inbox.messages()));
    }

    @Test
    void aMessageSentBackReachesTheRetryTopicAfterTheLevelAsked() throws Exception {
        long sentAt = System.currentTimeMillis();

        broker.call(sendBack(original, 2)).succeeded();

        MessageExt retry = retries.awaitExactly(0, 1).get(0);
        assertCopyOfOriginal(1, retry);
        assertEquals(2, retry.getDelayTimeLevel());
        assertTrue(retry.getStoreTimestamp() >= sentAt + Shared.delayMillis(2), "delivered early");
    }

    @Test
    void aNegativeLevelMakesADeadLetterAtOnceInAReadableTopic() throws Exception {
        broker.call(sendBack(original, -1)).succeeded();

        assertCopyOfOriginal(1, deadLetters.awaitExactly(0, 1).get(0));
        deadLetters.awaitRoute();
        var queues = broker.admin().examineTopicRouteInfo(deadLetters.name()).getQueueDatas().get(0);
        assertEquals(1, queues.getReadQueueNums());
        assertEquals(Topic.READ | Topic.WRITE, queues.getPerm());
    }

    @Test
    void theGroupsLimitHoldsWhenTheConsumerNamesNone() throws Exception {
        var config = VersionedApi.groupConfig(group);
        config.setRetryMaxTimes(1);
        broker.admin().createAndUpdateSubscriptionGroupConfig(broker.address(), config);

        broker.call(sendBack(original, 1)).succeeded();
        broker.call(sendBack(retries.awaitExactly(0, 1).get(0), 1)).succeeded();

        assertCopyOfOriginal(2, deadLetters.awaitExactly(0, 1).get(0));
    }

    @Test
    void aPlainSendToTheRetryTopicBecomesADeadLetterOnlyPastTheLimit() throws Exception {
        for (int count : new int[] {2, 3}) {
            broker.call(Requests.send(retries, 0, "count " + count)
                    .with("reconsumeTimes", count)
                    .with("maxReconsumeTimes", 2)).succeeded();
        }

        assertEquals(List.of("count 2"), bodies(retries.awaitExactly(0, 1)));
        assertEquals(List.of("count 3"), bodies(deadLetters.awaitExactly(0, 1)));
    }

    @Test
    void sendingBackAnOffsetPastTheLogFails() throws Exception {
        broker.call(sendBack(original, 1).with("offset", 1L << 50)).expect(Status.SYSTEM_ERROR);
    }

    @Test
    void sendingBackForAnUnknownGroupFails() throws Exception {
        Topic strictTopic = Shared.strictBroker().newTopic(1);
        strictTopic.send(0, strictTopic.message("poison"));

        Shared.strictBroker().call(sendBack(strictTopic.awaitExactly(0, 1).get(0), 1))
                .expect(Status.SUBSCRIPTION_GROUP_NOT_EXIST);
    }

    private Request sendBack(MessageExt message, int level) {
        return new Request(Code.CONSUMER_SEND_MSG_BACK)
                .with("group", group)
                .with("offset", message.getCommitLogOffset())
                .with("delayLevel", level)
                .with("originMsgId", message.getMsgId())
                .with("originTopic", message.getTopic())
                .with("unitMode", false);
    }

    private void assertCopyOfOriginal(int reconsumeTimes, MessageExt copy) {
        assertEquals(reconsumeTimes, copy.getReconsumeTimes());
        assertEquals("poison", body(copy));
        assertEquals("red", copy.getTags());
        assertEquals("杭州", copy.getProperty("city"));
        assertEquals(original.getMsgId(), copy.getMsgId());
        assertEquals(original.getBornTimestamp(), copy.getBornTimestamp());
        assertEquals(original.getBornHost(), copy.getBornHost());
        assertEquals(topic.name(), copy.getProperty("RETRY_TOPIC"));
        assertEquals(offsetId(original), copy.getProperty("ORIGIN_MESSAGE_ID"));
    }
}
