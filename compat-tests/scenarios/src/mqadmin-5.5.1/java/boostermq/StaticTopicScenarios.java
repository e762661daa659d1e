package boostermq;

import static java.util.Comparator.comparing;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;

import boostermq.support.Await;
import boostermq.support.Broker;
import boostermq.support.Clients;
import boostermq.support.Code;
import boostermq.support.Inbox;
import boostermq.support.Messages;
import boostermq.support.Mqadmin;
import boostermq.support.Names;
import boostermq.support.Reply;
import boostermq.support.Request;
import boostermq.support.Requests;
import boostermq.support.Server;
import boostermq.support.Status;
import boostermq.support.Topic;
import java.util.ArrayList;
import java.util.List;
import java.util.stream.Collectors;
import java.util.stream.IntStream;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.common.message.MessageExt;
import org.junit.jupiter.api.AfterAll;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.parallel.Execution;
import org.junit.jupiter.api.parallel.ExecutionMode;

/** A logical queue moves between a Java broker and two of ours, and each kind reads from the other. */
@Execution(ExecutionMode.SAME_THREAD)
class StaticTopicScenarios {
    private static final int NOT_LEADER_FOR_QUEUE = 501;
    /** mqadmin starts each new owner at the next multiple of this. */
    private static final long BLOCK = 10_000;

    private static Server nameserver;
    private static Broker java;
    private static Broker first;
    private static Broker second;

    @BeforeAll
    static void start() throws Exception {
        nameserver = Server.nameserver();
        String always = IntStream.range(0, 24).mapToObj(String::valueOf).collect(Collectors.joining(";"));
        java = Broker.startAs("5.5.1", nameserver.address());
        first = Broker.startAs("ours", nameserver.address());
        second = Broker.startAs("ours", nameserver.address(), "cleanResourceInterval=20", "deleteWhen=" + always);
    }

    @AfterAll
    static void stop() {
        List.of(java, first, second).forEach(Broker::close);
        nameserver.close();
    }

    @Test
    void ourBrokerLeadsAQueueThatBeganOnJava() throws Exception {
        Topic topic = travel(java, first, second);
        assertReadsWhole(topic);

        // Java's own search goes wrong across owners.
        List<MessageExt> middle = ask(topic, Requests.pull("TOOLS_CONSUMER", topic, 0, BLOCK)).messages();
        long before = middle.get(0).getStoreTimestamp() - 1;
        assertEquals(BLOCK, offset(topic, search(topic, before)));
        assertEquals(1, offset(topic, search(topic, before).with("boundaryType", "UPPER")));
        assertEquals(2 * BLOCK + 2, offset(topic, search(topic, Long.MAX_VALUE)));

        String group = Names.unique("group");
        ask(topic, Requests.pull(group, topic, 0, 2 * BLOCK)
                .with("sysFlag", Requests.PULL_HAS_SUBSCRIPTION | Requests.PULL_COMMITS)
                .with("commitOffset", 2 * BLOCK + 1));
        assertEquals(2 * BLOCK + 1, topic.offsetOf(group, 0));

        second.server().stop();
        second.server().resume();
        Await.equal(Status.SUCCESS, () -> second.call(Requests.pull(group, topic, 0, 0)).code());
        assertEquals(2 * BLOCK + 2, topic.end(0));
    }

    @Test
    void javaLeadsAQueueThatBeganOnOurBrokersAndEachReadsTheOthersMappingFile() throws Exception {
        Topic topic = travel(first, second, java);
        assertReadsWhole(topic);

        replaceJavaBy("ours");
        assertEquals(2 * BLOCK + 2, topic.end(0));
        mqadmin("remappingStaticTopic -t %s -b %s".formatted(topic.name(), first.name()));

        replaceJavaBy("5.5.1");
        java.call(Requests.maxOffset(topic, 0)).expect(NOT_LEADER_FOR_QUEUE);
    }

    private static void replaceJavaBy(String program) throws Exception {
        java.server().stop();
        java.server().resumeAs(program);
        Await.until("the broker to register", java::isRegistered);
    }

    @Test
    void anOwnerWithNoMessagesLeftIsForgotten() throws Exception {
        var topic = new Topic(second, Names.unique("static"));
        mqadmin("updateStaticTopic -t %s -b %s -qn 1".formatted(topic.name(), first.name()));
        mqadmin("remappingStaticTopic -t %s -b %s".formatted(topic.name(), second.name()));

        Await.equal(BLOCK, () -> offset(topic, Requests.onQueue(Code.GET_MIN_OFFSET, topic, 0)));
    }

    @Test
    void aMappingOfAnEarlierEpochIsRefusedAndOneWithoutAnOffsetTakesSendsOnly() throws Exception {
        for (Broker broker : List.of(java, first)) {
            var topic = new Topic(broker, Names.unique("static"));
            String item = "{\"gen\":%d,\"queueId\":0,\"bname\":\"%s\",\"logicOffset\":%d,"
                    + "\"startOffset\":0,\"endOffset\":-1}";
            String items = item.formatted(0, second.name(), 0) + "," + item.formatted(1, broker.name(), -1);

            broker.call(mapping(topic, 5, items)).succeeded();
            broker.call(mapping(topic, 4, items)).expect(Status.SYSTEM_ERROR);
            broker.call(mapping(topic, 6, items + "," + items)).expect(Status.SYSTEM_ERROR);

            Reply sent = broker.call(Requests.send(topic, 7, "moving")).succeeded();
            assertEquals(List.of(7L, -1L), List.of(sent.number("queueId"), sent.number("queueOffset")));
            broker.call(Requests.send(topic, 0, "elsewhere")).expect(NOT_LEADER_FOR_QUEUE);
        }
    }

    private static Request mapping(Topic topic, long epoch, String items) {
        return Requests.creating(Code.UPDATE_AND_CREATE_STATIC_TOPIC, topic)
                .body("""
                        {"topic":"%s","bname":"%s","scope":"__global__","epoch":%d,"totalQueues":8,\
                        "hostedQueues":{7:[%s]}}""".formatted(topic.name(), topic.broker().name(), epoch, items));
    }

    /** Has each owner in turn lead the one queue and take two messages. Returns the topic at the last. */
    private static Topic travel(Broker... owners) throws Exception {
        String name = Names.unique("static");
        for (int n = 0; n < owners.length; n++) {
            var topic = new Topic(owners[n], name);
            String command = n == 0 ? "updateStaticTopic -qn 1" : "remappingStaticTopic";
            mqadmin(command + " -t " + name + " -b " + owners[n].name());
            long start = n * BLOCK;
            try (var clients = new Clients(nameserver.address())) {
                var producer = clients.producer();
                for (long offset = start; offset < start + 2; offset++) {
                    SendResult sent = producer.send(topic.message("at " + offset));
                    assertEquals(topic.queue(0), sent.getMessageQueue());
                    assertEquals(offset, sent.getQueueOffset());
                }
            }
            topic.awaitEnd(0, start + 2);
        }
        var former = new Topic(owners[owners.length - 2], name);
        former.broker().call(Requests.send(former, 0, "late")).expect(NOT_LEADER_FOR_QUEUE);
        former.broker().call(Requests.pull("TOOLS_CONSUMER", former, 0, 0)).expect(NOT_LEADER_FOR_QUEUE);
        return new Topic(owners[owners.length - 1], name);
    }

    private static void assertReadsWhole(Topic topic) throws Exception {
        // Java learns the addresses of other brokers on a timer.
        Await.equal(Status.SUCCESS, () -> topic.broker().call(Requests.pull("TOOLS_CONSUMER", topic, 0, 0)).code());
        var outcomes = new ArrayList<String>();
        for (long offset : List.of(1L, 2L, BLOCK, BLOCK + 500, 2 * BLOCK + 1, 2 * BLOCK + 2)) {
            Reply reply = topic.broker().call(Requests.pull("TOOLS_CONSUMER", topic, 0, offset));
            List<String> bodies = Messages.bodies(reply.messages());
            outcomes.add(reply.code() + " " + bodies + " " + reply.number("nextBeginOffset"));
        }
        assertEquals(
                List.of(
                        "0 [at 1] 2",
                        "20 [] 10000",
                        "0 [at 10000, at 10001] 10002",
                        "20 [] 20000",
                        "0 [at 20001] 20002",
                        "19 [] 20002"),
                outcomes);
        assertEquals(0, offset(topic, Requests.onQueue(Code.GET_MIN_OFFSET, topic, 0)));
        assertEquals(
                ask(topic, Requests.pull("TOOLS_CONSUMER", topic, 0, 0)).messages().get(0).getStoreTimestamp(),
                ask(topic, Requests.onQueue(Code.GET_EARLIEST_MSG_STORETIME, topic, 0)).number("timestamp"));

        String group = Names.unique("group");
        assertEquals(-1, topic.offsetOf(group, 0));
        try (var clients = new Clients(nameserver.address())) {
            List<MessageExt> all = Inbox.of(clients.pushConsumer(group, topic, "*")).await(6).stream()
                    .sorted(comparing(MessageExt::getQueueOffset))
                    .toList();
            assertEquals(List.of("at 0", "at 1", "at 10000", "at 10001", "at 20000", "at 20001"), Messages.bodies(all));
            all.forEach(message -> assertEquals("at " + message.getQueueOffset(), Messages.body(message)));
        }
        for (long offset : List.of(1L, BLOCK + 1, 2 * BLOCK + 1)) {
            topic.commit("SELF_TEST_C_GROUP", 0, offset);
            assertEquals(offset, topic.offsetOf("SELF_TEST_C_GROUP", 0));
        }
    }

    private static Request search(Topic topic, long time) {
        return Requests.onQueue(Code.SEARCH_OFFSET_BY_TIMESTAMP, topic, 0).with("timestamp", time);
    }

    private static Reply ask(Topic topic, Request request) throws Exception {
        return topic.broker().call(request).succeeded();
    }

    private static long offset(Topic topic, Request request) throws Exception {
        return ask(topic, request).number("offset");
    }

    private static void mqadmin(String line) throws Exception {
        String printed = Mqadmin.run(nameserver.address(), line).printed();
        assertFalse(printed.contains("Exception"), printed);
    }
}
