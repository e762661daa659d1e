package boostermq;

import static boostermq.support.Messages.bodies;
import static boostermq.support.Messages.body;
import static boostermq.support.Messages.numbered;
import static boostermq.support.Messages.offsetId;
import static boostermq.support.Messages.sortedBodies;
import static java.nio.charset.StandardCharsets.UTF_8;
import static java.util.stream.Collectors.joining;
import static org.junit.jupiter.api.Assertions.assertArrayEquals;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertNotEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import boostermq.support.Broker;
import boostermq.support.Difference;
import boostermq.support.Messages;
import boostermq.support.Names;
import boostermq.support.Request;
import boostermq.support.Requests;
import boostermq.support.Shared;
import boostermq.support.Topic;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Random;
import java.util.Set;
import java.util.TreeMap;
import java.util.concurrent.CompletableFuture;
import java.util.stream.IntStream;
import java.util.stream.LongStream;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.SendCallback;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.client.producer.SendStatus;
import org.apache.rocketmq.client.producer.selector.SelectMessageQueueByHash;
import org.apache.rocketmq.common.UtilAll;
import org.apache.rocketmq.common.compression.CompressionType;
import org.apache.rocketmq.common.compression.CompressorFactory;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.common.sysflag.MessageSysFlag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.EnumSource;

class SendScenarios {
    private final Broker broker = Shared.broker();
    private final DefaultMQProducer producer = broker.producer();

    @Test
    void aMessageIsStoredAsSentAndWhereTheReplySays() throws Exception {
        Topic topic = broker.newTopic(2);
        byte[] everyByte = new byte[256];
        IntStream.range(0, 256).forEach(n -> everyByte[n] = (byte) n);
        var message = new Message(topic.name(), "tag", "key-1 key-2", 42, everyByte, true);
        message.putUserProperty("city", "杭州");

        long before = System.currentTimeMillis();
        SendResult result = producer.send(message, topic.queue(1));
        long after = System.currentTimeMillis();

        assertEquals(SendStatus.SEND_OK, result.getSendStatus());
        assertEquals(topic.queue(1), result.getMessageQueue());
        assertEquals(0, result.getQueueOffset());
        assertEquals("DefaultRegion", result.getRegionId());
        assertEquals(result.getMsgId(), result.getTransactionId());

        MessageExt stored = topic.awaitExactly(1, 1).get(0);
        assertArrayEquals(everyByte, stored.getBody());
        assertEquals(UtilAll.crc32(everyByte), stored.getBodyCRC());
        assertEquals(topic.name(), stored.getTopic());
        assertEquals(1, stored.getQueueId());
        assertEquals(42, stored.getFlag());
        assertEquals(0, stored.getSysFlag());
        assertEquals(0, stored.getReconsumeTimes());
        assertEquals(result.getOffsetMsgId(), offsetId(stored));
        assertEquals("/" + broker.address(), stored.getStoreHost().toString());
        var times = List.of(before, stored.getBornTimestamp(), stored.getStoreTimestamp(), after);
        assertEquals(times.stream().sorted().toList(), times);

        var properties = new HashMap<>(stored.getProperties());
        assertEquals(Difference.WHOLE_RECORD_CHECKSUM.applies(), properties.remove("__CRC32#") != null, "__CRC32#");
        // It only tells the broker when to answer, so a broker need not keep it.
        properties.remove("WAIT");
        assertEquals(
                Map.of("TAGS", "tag", "KEYS", "key-1 key-2", "city", "杭州", "UNIQ_KEY", result.getMsgId(),
                        "CLUSTER", broker.cluster(), "MSG_REGION", "DefaultRegion", "TRACE_ON", "true"),
                properties);
    }

    @Test
    void eachQueueCountsItsOffsetsFromZero() throws Exception {
        Topic topic = broker.newTopic(4);
        var offsets = new TreeMap<Integer, List<Long>>();

        for (String body : numbered("m", 12)) {
            SendResult result = producer.send(topic.message(body));
            offsets.computeIfAbsent(result.getMessageQueue().getQueueId(), queue -> new ArrayList<>())
                    .add(result.getQueueOffset());
        }

        assertEquals(Set.of(0, 1, 2, 3), offsets.keySet());
        for (List<Long> ofQueue : offsets.values()) {
            assertEquals(LongStream.range(0, ofQueue.size()).boxed().toList(), ofQueue);
        }
    }

    @Test
    void everyAsynchronousSendLearnsItsOwnOffset() throws Exception {
        Topic topic = broker.newTopic(1);
        var outcomes = new HashMap<String, CompletableFuture<SendResult>>();

        for (String body : numbered("m", 100)) {
            var outcome = new CompletableFuture<SendResult>();
            outcomes.put(body, outcome);
            producer.send(topic.message(body), new SendCallback() {
                @Override
                public void onSuccess(SendResult result) {
                    outcome.complete(result);
                }

                @Override
                public void onException(Throwable failure) {
                    outcome.completeExceptionally(failure);
                }
            });
        }

        for (MessageExt stored : topic.awaitExactly(0, 100)) {
            assertEquals(stored.getQueueOffset(), outcomes.get(body(stored)).get().getQueueOffset());
        }
    }

    @Test
    void oneWaySendsAreStored() throws Exception {
        Topic topic = broker.newTopic(1);
        List<String> sent = numbered("m", 20);

        for (String body : sent) {
            producer.sendOneway(topic.message(body));
        }

        assertEquals(sent, sortedBodies(topic.awaitExactly(0, 20)));
    }

    @Test
    void aBatchBecomesConsecutiveMessagesWithTheirOwnProperties() throws Exception {
        Topic topic = broker.newTopic(1);
        topic.append(0, topic.message("before"));
        List<Message> batch = List.of(topic.tagged("a", "one"), topic.tagged("b", "two"), topic.message("three"));
        batch.get(1).setFlag(7);

        SendResult result = producer.send(batch);

        List<MessageExt> stored = topic.awaitExactly(0, 4).subList(1, 4);
        assertEquals(1, result.getQueueOffset());
        assertEquals(List.of("one", "two", "three"), bodies(stored));
        assertEquals(Arrays.asList("a", "b", null), stored.stream().map(Message::getTags).toList());
        assertEquals(List.of(0, 7, 0), stored.stream().map(Message::getFlag).toList());
        assertEquals(result.getMsgId(), stored.stream().map(MessageExt::getMsgId).collect(joining(",")));
        assertEquals(result.getOffsetMsgId(), stored.stream().map(Messages::offsetId).collect(joining(",")));
        Request filtered = Requests.pull(broker.newGroup(), topic, 0, 0).with("subscription", "b");
        assertEquals(List.of("two"), broker.call(filtered).bodies());
    }

    @Test
    void aBodyThatTheProducerCompressedIsStoredSoAndReadBackWhole() throws Exception {
        Topic topic = broker.newTopic(1);
        String large = "squeeze me ".repeat(10_000);

        producer.send(topic.message(large));

        MessageExt stored = topic.awaitExactly(0, 1).get(0);
        assertEquals(large, body(stored));
        assertTrue(stored.getStoreSize() < large.length() / 10, "stored " + stored.getStoreSize() + " bytes");
    }

    @ParameterizedTest
    @EnumSource
    void theKindOfCompressionReachesTheConsumer(CompressionType type) throws Exception {
        Topic topic = broker.newTopic(1);
        byte[] compressed = CompressorFactory.getCompressor(type).compress("squeezed".getBytes(UTF_8), 5);
        int sysFlag = MessageSysFlag.COMPRESSED_FLAG | type.getCompressionFlag();

        broker.call(Requests.send(topic, 0, "").with("sysFlag", sysFlag).body(compressed)).succeeded();

        assertEquals(List.of("squeezed"), bodies(topic.awaitExactly(0, 1)));
    }

    @Test
    void aLargeBodyArrivesWhole() throws Exception {
        Topic topic = broker.newTopic(1);
        byte[] noise = new byte[3 << 20];
        new Random(1).nextBytes(noise);

        broker.call(Requests.send(topic, 0, "").body(noise)).succeeded();

        assertArrayEquals(noise, topic.awaitExactly(0, 1).get(0).getBody());
    }

    @Test
    void aSelectorKeepsTheMessagesOfOneKeyInOneQueueAndInOrder() throws Exception {
        Topic topic = broker.newTopic(3);

        for (String step : List.of("created", "paid", "shipped")) {
            for (int order = 0; order < 3; order++) {
                producer.send(topic.message(step + order), new SelectMessageQueueByHash(), order);
            }
        }

        for (int order = 0; order < 3; order++) {
            assertEquals(
                    List.of("created" + order, "paid" + order, "shipped" + order),
                    bodies(topic.awaitExactly(order, 3)));
        }
    }

    @Test
    void aNegativeQueueIdLetsTheBrokerChoose() throws Exception {
        Topic topic = broker.newTopic(3);

        int chosen = (int) broker.call(Requests.send(topic, -1, "anywhere")).succeeded().number("queueId");

        assertTrue(chosen >= 0 && chosen < 3, "queue " + chosen);
        assertEquals(List.of("anywhere"), bodies(topic.awaitExactly(chosen, 1)));
    }

    @Test
    void aMessageWithoutAUniqueKeyIsGivenOne() throws Exception {
        Topic topic = broker.newTopic(1);

        broker.call(Requests.send(topic, 0, "one")).succeeded();
        broker.call(Requests.send(topic, 0, "two")).succeeded();

        List<String> keys = topic.awaitExactly(0, 2).stream().map(stored -> stored.getProperty("UNIQ_KEY")).toList();
        keys.forEach(key -> assertTrue(key.matches("[0-9A-F]{32,}"), key));
        assertNotEquals(keys.get(0), keys.get(1));
    }

    @Test
    void theFirstSendCreatesItsTopicWithTheProducersQueueCount() throws Exception {
        var topic = new Topic(broker, Names.unique("topic"));

        SendResult result = producer.send(topic.message("first"));

        if (Difference.NEW_TOPIC_IS_ROUTABLE_AT_ONCE.applies()) {
            assertTrue(topic.hasRoute());
        }
        topic.awaitRoute();
        var queues = broker.admin().examineTopicRouteInfo(topic.name()).getQueueDatas().get(0);
        assertEquals(4, queues.getReadQueueNums());
        assertEquals(4, queues.getWriteQueueNums());
        assertEquals(Topic.READ | Topic.WRITE, queues.getPerm());
        assertEquals(List.of("first"), bodies(topic.awaitExactly(result.getMessageQueue().getQueueId(), 1)));
    }

    @Test
    void aCreatedTopicHasNoMoreQueuesThanTheDefaultTopic() throws Exception {
        var topic = new Topic(broker, Names.unique("topic"));

        broker.call(Requests.send(topic, 0, "first").with("defaultTopicQueueNums", 100)).succeeded();

        topic.awaitRoute();
        assertEquals(8, producer.fetchPublishMessageQueues(topic.name()).size());
    }
}
