package boostermq;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertTrue;

import boostermq.support.Await;
import boostermq.support.Broker;
import boostermq.support.Code;
import boostermq.support.Connection;
import boostermq.support.Half;
import boostermq.support.Popper;
import boostermq.support.Request;
import boostermq.support.Requests;
import boostermq.support.Scrape;
import boostermq.support.Shared;
import boostermq.support.Status;
import boostermq.support.Topic;
import java.io.IOException;
import java.net.BindException;
import java.net.InetAddress;
import java.net.ServerSocket;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.TreeMap;
import java.util.TreeSet;
import java.util.concurrent.ThreadLocalRandom;
import org.apache.rocketmq.common.message.MessageExt;
import org.junit.jupiter.api.AfterAll;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.api.Order;
import org.junit.jupiter.api.Test;

/** One round of traffic, and what Prometheus then reads. */
@Order(1)
class MetricsScenarios {
    private static final String COMMON = "cluster node_id node_type otel_scope_name zone";
    private static final String IN = "topic message_type is_system";
    private static final String PAIR = "consumer_group topic is_system";
    private static final String CLIENT = "language version protocol_type";
    private static final String STORE = "storage_type storage_medium";

    /** The labels of each metric beside the common ones, and after a colon its buckets. */
    private static final Map<String, String> METRICS = Map.ofEntries(
            Map.entry("broker_permission", ""),
            Map.entry("topic_number", ""),
            Map.entry("consumer_group_number", ""),
            Map.entry("lmq_number", ""),
            Map.entry("messages_in_total", IN),
            Map.entry("throughput_in_total", IN),
            Map.entry("message_size", IN + ":1024 4096 524288 1048576 2097152 4194304"),
            Map.entry("messages_out_total", PAIR + " is_retry"),
            Map.entry("throughput_out_total", PAIR + " is_retry"),
            Map.entry("send_to_dlq_messages_total", PAIR),
            Map.entry("pop_revive_retry_messages_total", "consumer_group topic put_status"),
            Map.entry("rpc_latency_milliseconds",
                    "request_code response_code is_long_polling result protocol_type:1 3 5 7 10 100 1000 2000 3000"),
            Map.entry("producer_connections", CLIENT),
            Map.entry("consumer_connections", CLIENT + " consumer_group consume_mode is_system"),
            Map.entry("consumer_lag_messages", PAIR + " is_retry"),
            Map.entry("consumer_lag_latency_milliseconds", PAIR + " is_retry"),
            Map.entry("consumer_inflight_messages", PAIR + " is_retry"),
            Map.entry("consumer_ready_messages", PAIR + " is_retry"),
            Map.entry("consumer_queueing_latency_milliseconds", PAIR + " is_retry"),
            Map.entry("half_messages", "topic"),
            Map.entry("commit_messages_total", "topic"),
            Map.entry("rollback_messages_total", "topic"),
            Map.entry("finish_message_latency_milliseconds", "topic:5 60 600 3600 43200 86400"),
            Map.entry("storage_size_bytes", STORE),
            Map.entry("storage_flush_behind_bytes", STORE),
            Map.entry("storage_dispatch_behind_bytes", STORE),
            Map.entry("storage_message_reserve_time_milliseconds", STORE),
            Map.entry("timing_messages", STORE + " topic"),
            Map.entry("timer_enqueue_total", STORE + " topic"),
            Map.entry("timer_dequeue_total", STORE + " topic"),
            Map.entry("timer_enqueue_lag", STORE),
            Map.entry("timer_dequeue_lag", STORE),
            Map.entry("timer_enqueue_latency_milliseconds", STORE),
            Map.entry("timer_dequeue_latency_milliseconds", STORE),
            Map.entry("timer_message_snapshot", STORE + " timer_bound_s"),
            Map.entry("delay_message_latency_seconds", STORE + " topic:60 600 3600 43200 86400 259200"));

    /** Those that docs/monitoring.md lists as Java's alone. */
    private static final String JAVAS_OWN = "processor_watermark|.*_create_execution_time_.*|pop_.*buffer_.*"
            + "|pop_revive_(in|out|lag|latency)_.*";

    private static Broker broker;
    private static String endpoint;
    private static Connection client;
    private static Topic plain;
    private static Topic parked;
    private static Topic popped;
    private static String puller;
    private static String filterer;
    private static Popper popper;
    private static List<MessageExt> pulled;

    @BeforeAll
    static void makeTraffic() throws Exception {
        int port = freePort();
        broker = Broker.start(
                Shared.nameserver().address(),
                "metricsExporterType=PROM",
                "metricsPromExporterPort=" + port,
                "metricsLabel=zone:a",
                "enableLmq=true",
                "enableMultiDispatch=true",
                "transactionTimeOut=600000",
                "messageDelayLevel=1s");
        endpoint = broker.address().replaceAll("\\d+$", String.valueOf(port));
        client = broker.connect();
        client.call(Requests.producerHeartbeat("client", "producers")).succeeded();
        popTwice();
        park();
        sendAndPull();
    }

    /** Below the launcher's ports and those of outgoing connections. */
    private static int freePort() throws IOException {
        while (true) {
            int port = ThreadLocalRandom.current().nextInt(20_000, 21_000);
            try (var socket = new ServerSocket(port, 1, InetAddress.getLoopbackAddress())) {
                return socket.getLocalPort();
            } catch (BindException taken) {
                continue;
            }
        }
    }

    /** Of five messages, one is acknowledged, two are in flight, one is ready, and one has come back. */
    private static void popTwice() throws Exception {
        popped = broker.newTopic(1);
        popped.fill(0, List.of("returns"));
        popper = Popper.of(popped);
        popper.take(1, 1000);
        popper.take(1, Popper.FOR_GOOD);
        popped.fill(0, List.of("acked", "in flight", "in flight too", "ready"));
        popper.take(3, Popper.FOR_GOOD).get(0).ack().succeeded();
    }

    private static void park() throws Exception {
        parked = broker.newTopic(1);
        parked.send(0, parked.delayed(1, "delayed"));
        parked.send(0, parked.messageWith("TIMER_DELAY_MS", 1500, "soon"));
        parked.send(0, parked.messageWith("TIMER_DELAY_SEC", 10_000, "late"));
        Half.send(parked, "producers", "committed").end(Half.COMMIT).succeeded();
        Half.send(parked, "producers", "rolled back").end(Half.ROLLBACK).succeeded();
        Half.send(parked, "producers", "open");
    }

    /** Of six messages, a group has pulled three and committed one. */
    private static void sendAndPull() throws Exception {
        plain = broker.newTopic(1);
        plain.send(0, plain.tagged("red", "first"));
        plain.send(0, plain.message("x".repeat(2000)));
        plain.send(0, plain.tagged("red", "third"));
        broker.producer().send(List.of(plain.message("one of"), plain.message("a batch")));
        plain.append(0, plain.messageWith("__SHARDINGKEY", "key", "ordered"));

        puller = broker.newGroup();
        pulled = client.call(Requests.pull(puller, plain, 0, 0).with("maxMsgNums", 3)).messages();
        plain.commit(puller, 0, 1);
        client.call(new Request(Code.CONSUMER_SEND_MSG_BACK)
                        .with("group", puller)
                        .with("offset", pulled.get(0).getCommitLogOffset())
                        .with("originTopic", plain.name())
                        .with("maxReconsumeTimes", 16)
                        .with("delayLevel", -1))
                .succeeded();

        filterer = broker.newGroup();
        client.call(Requests.heartbeat("client", filterer, plain, "red")).succeeded();
        client.submit(Requests.updateOffset(filterer, plain, 0, 0).oneWay());
        client.call(Requests.heldPull(broker.newGroup(), plain, 6, 1)).expect(Status.PULL_NOT_FOUND);
    }

    @AfterAll
    static void stopBroker() {
        client.close();
        broker.close();
    }

    private static long sum(String metric, String... labels) throws IOException {
        return Scrape.of(endpoint).sum("rocketmq_" + metric, labels);
    }

    private static void expect(long value, String metric, String... labels) throws Exception {
        Await.value(metric + List.of(labels) + " to be " + value, () -> sum(metric, labels), seen -> seen == value);
    }

    private static String of(Topic topic) {
        return "topic=" + topic.name();
    }

    @Test
    void metricsHaveTheseNamesLabelsAndBuckets() throws Exception {
        expect(1, "timer_dequeue_total", of(parked));
        var expected = new TreeMap<String, Set<String>>();
        METRICS.forEach((name, shape) -> {
            String[] parts = (COMMON + " " + shape).split(":");
            var words = new TreeSet<>(List.of(parts[0].split(" ")));
            if (parts.length > 1) {
                List.of(parts[1].split(" ")).forEach(bound -> words.add("le=" + bound + ".0"));
                words.add("le=+Inf");
            }
            expected.put(name, words);
        });

        var found = new TreeMap<String, Set<String>>();
        for (var sample : Scrape.of(endpoint).samples()) {
            String name = sample.name().replaceAll("^rocketmq_|_(bucket|count|sum)$", "");
            if (!name.matches("boostermq_.*|" + JAVAS_OWN)) {
                var words = found.computeIfAbsent(name, any -> new TreeSet<>());
                sample.labels().forEach((label, value) -> words.add(label.equals("le") ? "le=" + value : label));
            }
        }

        assertEquals(expected.keySet(), found.keySet());
        expected.forEach((name, words) -> assertEquals(words, found.get(name), name));
        expect(6, "broker_permission", "cluster=" + broker.cluster(), "node_id=" + broker.name(),
                "node_type=broker", "zone=a");
    }

    @Test
    void sendsCountByTopicAndType() throws Exception {
        expect(5, "messages_in_total", of(plain), "message_type=normal", "is_system=false");
        expect(1, "messages_in_total", of(plain), "message_type=fifo");
        expect(plain.read(0).stream().mapToLong(MessageExt::getStoreSize).sum(), "throughput_in_total", of(plain));
        // A batch counts once.
        expect(5, "message_size_count", of(plain));
        expect(4, "message_size_bucket", of(plain), "le=1024.0");
    }

    @Test
    void aParkedMessageCountsInTheTopicWhereItWaits() throws Exception {
        expect(1, "messages_in_total", "topic=SCHEDULE_TOPIC_XXXX", "message_type=delay", "is_system=true");
        expect(2, "messages_in_total", "topic=rmq_sys_wheel_timer", "message_type=delay", "is_system=true");
        expect(3, "messages_in_total", "topic=RMQ_SYS_TRANS_HALF_TOPIC", "message_type=transaction");
        // Only the delayed one counts again when it arrives.
        parked.awaitEnd(0, 3);
        expect(1, "messages_in_total", of(parked), "message_type=delay");
    }

    @Test
    void aPullingGroupHasItsTrafficAndLag() throws Exception {
        String[] pair = {of(plain), "consumer_group=" + puller, "is_system=false"};
        expect(3, "messages_out_total", pair);
        expect(pulled.stream().mapToLong(MessageExt::getStoreSize).sum(), "throughput_out_total", pair);
        expect(1, "send_to_dlq_messages_total", pair);
        expect(5, "consumer_lag_messages", pair);
        expect(2, "consumer_inflight_messages", pair);
        expect(3, "consumer_ready_messages", pair);

        List<MessageExt> all = plain.read(0);
        for (var oldest : Map.of("lag", all.get(1), "queueing", all.get(3)).entrySet()) {
            long before = System.currentTimeMillis();
            long age = sum("consumer_" + oldest.getKey() + "_latency_milliseconds", pair);
            long scrapedAt = oldest.getValue().getStoreTimestamp() + age;
            assertTrue(before <= scrapedAt && scrapedAt <= System.currentTimeMillis(), oldest.getKey() + " " + age);
        }
    }

    @Test
    void lagLeavesOutTheTagsThatAGroupDoesNotWant() throws Exception {
        expect(2, "consumer_lag_messages", of(plain), "consumer_group=" + filterer);
    }

    @Test
    void aPoppingGroupHasItsRetriesApart() throws Exception {
        String group = "consumer_group=" + popper.group();
        expect(4, "messages_out_total", of(popped), group, "is_retry=false");
        expect(1, "messages_out_total", of(popped), group, "is_retry=true");
        expect(1, "pop_revive_retry_messages_total", of(popped), group, "put_status=PUT_OK");
        expect(2, "consumer_inflight_messages", of(popped), group, "is_retry=false");
        expect(1, "consumer_ready_messages", of(popped), group, "is_retry=false");
        expect(3, "consumer_lag_messages", of(popped), group, "is_retry=false");
        expect(1, "consumer_lag_messages", of(popped), group, "is_retry=true");
    }

    @Test
    void transactionsAndTimersCountByTheirRealTopic() throws Exception {
        for (String once : List.of("half_messages", "commit_messages_total", "rollback_messages_total",
                "finish_message_latency_milliseconds_count", "timer_dequeue_total", "timing_messages")) {
            expect(1, once, of(parked));
        }
        expect(2, "timer_enqueue_total", of(parked));
        expect(1, "delay_message_latency_seconds_bucket", of(parked), "le=3600.0");
        expect(1, "timer_message_snapshot", "timer_bound_s=14400");
    }

    @Test
    void requestsCountByCodeAndOutcome() throws Exception {
        String calls = "rpc_latency_milliseconds_count";
        expect(3, calls, "request_code=send_message", "response_code=success", "result=success");
        expect(1, calls, "request_code=send_batch_message", "is_long_polling=false");
        expect(1, calls, "request_code=consumer_send_msg_back");
        expect(1, calls, "request_code=update_consumer_offset", "result=oneway");
        expect(1, calls, "request_code=pull_message", "response_code=pull_not_found", "is_long_polling=true");
    }

    @Test
    void connectionsTopicsAndGroupsAreCounted() throws Exception {
        expect(1, "consumer_connections", "consumer_group=" + filterer, "consume_mode=push", "language=java",
                "version=v5_5_1");
        assertFalse(Scrape.of(endpoint).select("rocketmq_producer_connections", "version=v5_5_1").isEmpty());
        long timeout = Await.PATIENCE.toMillis();
        expect(broker.admin().getAllTopicConfig(broker.address(), timeout).getTopicConfigTable().size(),
                "topic_number");
        expect(broker.admin().getAllSubscriptionGroup(broker.address(), timeout).getSubscriptionGroupTable().size(),
                "consumer_group_number");
    }
}
