package boostermq;

import static boostermq.support.Messages.bodies;
import static boostermq.support.Messages.numbered;
import static java.nio.charset.StandardCharsets.UTF_8;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import boostermq.support.Broker;
import boostermq.support.Clients;
import boostermq.support.Code;
import boostermq.support.Connection;
import boostermq.support.Difference;
import boostermq.support.Names;
import boostermq.support.Reply;
import boostermq.support.Request;
import boostermq.support.Requests;
import boostermq.support.Shared;
import boostermq.support.Status;
import boostermq.support.Topic;
import java.io.ByteArrayOutputStream;
import java.nio.ByteBuffer;
import java.time.Duration;
import java.util.Arrays;
import java.util.HexFormat;
import java.util.List;
import java.util.Map;
import java.util.stream.Stream;
import org.apache.rocketmq.common.MixAll;
import org.apache.rocketmq.remoting.protocol.SerializeType;
import org.junit.jupiter.api.AutoClose;
import org.junit.jupiter.api.Named;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.Arguments;
import org.junit.jupiter.params.provider.EnumSource;
import org.junit.jupiter.params.provider.MethodSource;

class RemotingScenarios {
    enum Peer {
        BROKER,
        NAMESERVER;

        Connection connect() throws Exception {
            return new Connection(this == BROKER ? Shared.broker().address() : Shared.nameserver().address());
        }

        /** A request that this peer always answers with success. */
        Request harmlessRequest() {
            return this == BROKER
                    ? Requests.maxOffset(new Topic(Shared.broker(), "unused"), 0)
                    : new Request(Code.GET_BROKER_CLUSTER_INFO);
        }
    }

    private static final int UNKNOWN_CODE = 9999;
    private static final Duration A_WHILE = Duration.ofMillis(500);

    private final Broker broker = Shared.broker();

    @AutoClose
    private final Clients clients = new Clients();

    @ParameterizedTest
    @EnumSource
    void eitherKindOfHeaderCarriesAnyText(SerializeType header) throws Exception {
        Topic topic = broker.newTopic(1);
        String text = "订单 \"é\" \\ 🚀\t\n";

        Request send = Requests.send(topic, 0, "body").with("properties", "note\u0001" + text + "\u0002");
        assertEquals(0, broker.call(send.header(header)).succeeded().number("queueOffset"));
        topic.awaitEnd(0, 1);

        Reply pulled = broker.call(Requests.pull(broker.newGroup(), topic, 0, 0).header(header));
        assertEquals(List.of("body"), pulled.bodies());
        assertEquals(text, pulled.messages().get(0).getProperty("note"));
    }

    @ParameterizedTest
    @EnumSource
    void theNameserverReadsEitherKindOfHeader(SerializeType header) throws Exception {
        Topic topic = broker.newTopic(3);

        Reply route = Connection.callOnce(Shared.nameserver().address(), Requests.route(topic.name()).header(header));

        assertEquals(3, route.json().get("queueDatas").items().get(0).get("readQueueNums").integer());
    }

    @Test
    void aOneWayRequestIsServedButNeverAnsweredEvenWhenItFails() throws Exception {
        Topic topic = broker.newTopic(1);
        try (var connection = broker.connect()) {
            connection.submit(new Request(UNKNOWN_CODE).oneWay());
            connection.submit(Requests.send(topic, 7, "no such queue").oneWay());
            connection.submit(Requests.send(topic, 0, "served").oneWay());

            assertEquals(List.of("served"), bodies(topic.awaitExactly(0, 1)));
            connection.assertSilentFor(A_WHILE);
        }
    }

    @Test
    void aLaterRequestIsAnsweredWhileAnEarlierOneWaits() throws Exception {
        Topic topic = broker.newTopic(1);
        try (var connection = broker.connect()) {
            int earlier = connection.submit(Requests.heldPull(broker.newGroup(), topic, 0, 60_000));

            assertEquals(0, connection.call(Requests.maxOffset(topic, 0)).number("offset"));
            connection.assertSilentFor(A_WHILE);

            connection.call(Requests.send(topic, 0, "at last")).succeeded();
            assertEquals(List.of("at last"), connection.replyTo(earlier).bodies());
        }
    }

    @Test
    void eachOfManyRequestsInOneWriteGetsItsOwnReply() throws Exception {
        Topic topic = broker.newTopic(1);
        List<String> sent = numbered("piped", 200);
        List<Request> requests = sent.stream().map(body -> Requests.send(topic, 0, body)).toList();
        var frames = new ByteArrayOutputStream();
        requests.forEach(request -> frames.writeBytes(request.frame()));

        try (var connection = broker.connect()) {
            connection.write(frames.toByteArray());

            List<String> stored = bodies(topic.awaitExactly(0, sent.size()));
            for (int n = 0; n < sent.size(); n++) {
                Reply reply = connection.replyTo(requests.get(n).opaque()).succeeded();
                assertEquals(sent.get(n), stored.get((int) reply.number("queueOffset")));
            }
            if (Difference.SENDS_KEEP_ARRIVAL_ORDER.applies()) {
                assertEquals(sent, stored);
            }
        }
    }

    @ParameterizedTest
    @EnumSource
    void aFrameMayArriveInPieces(Peer peer) throws Exception {
        Request request = peer.harmlessRequest();
        byte[] frame = request.frame();
        try (var connection = peer.connect()) {
            int from = 0;
            for (int to : new int[] {2, 6, frame.length - 1}) {
                connection.write(Arrays.copyOfRange(frame, from, to));
                connection.assertSilentFor(Duration.ofMillis(100));
                from = to;
            }
            connection.write(Arrays.copyOfRange(frame, from, frame.length));

            connection.replyTo(request.opaque()).succeeded();
        }
    }

    @ParameterizedTest
    @EnumSource
    void anUnknownCodeIsNotSupportedAndTheConnectionGoesOn(Peer peer) throws Exception {
        try (var connection = peer.connect()) {
            connection.call(new Request(UNKNOWN_CODE)).expect(Status.REQUEST_CODE_NOT_SUPPORTED);
            connection.call(peer.harmlessRequest()).succeeded();
        }
    }

    @ParameterizedTest
    @EnumSource
    void aReplyThatNobodyAwaitsIsIgnored(Peer peer) throws Exception {
        try (var connection = peer.connect()) {
            connection.write(jsonFrame("{\"code\":0,\"flag\":1,\"language\":\"JAVA\",\"opaque\":7,\"version\":0}"));

            connection.assertSilentFor(A_WHILE);
            connection.call(peer.harmlessRequest()).succeeded();
        }
    }

    static Stream<Arguments> badFrames() {
        var frames = Map.of(
                "a header that is not JSON", jsonFrame("{\"code\":30,]"),
                "a header longer than its frame", hex("00000008 00000100 7b7d2020"),
                "an unknown kind of header", hex("00000006 07000002 7b7d"),
                "a frame too short for a header", hex("00000002 0000"),
                "a cut binary header", hex("00000007 01000003 001e00"),
                "a remark of 2 GiB", hex("00000019 01000015 001e 00 0000 00000001 00000000 7fffffff 00000000"),
                "a length over 16 MiB", hex("01000001 00000002 7b7d"),
                "a length of 2 GiB", hex("7fffffff 00000002 7b7d"),
                "a negative length", hex("ffffffff 00000002 7b7d"));
        return Stream.of(Peer.values()).flatMap(peer -> frames.entrySet().stream()
                .map(frame -> Arguments.of(peer, Named.of(frame.getKey(), frame.getValue()))));
    }

    @ParameterizedTest
    @MethodSource("badFrames")
    void aBadFrameClosesOnlyItsOwnConnection(Peer peer, byte[] frame) throws Exception {
        try (var offender = peer.connect(); var bystander = peer.connect()) {
            offender.call(peer.harmlessRequest()).succeeded();
            bystander.call(peer.harmlessRequest()).succeeded();

            offender.write(frame);

            assertTrue(offender.endsWithoutReply());
            bystander.call(peer.harmlessRequest()).succeeded();
        }
    }

    @Test
    void theSecondPortServesAProducerOnTheVipChannel() throws Exception {
        Topic topic = broker.newTopic(1);

        clients.producer(producer -> producer.setVipChannelEnabled(true)).send(topic.message("important"));

        assertEquals(List.of("important"), bodies(topic.awaitExactly(0, 1)));
        String secondPort = MixAll.brokerVIPChannel(true, broker.address());
        assertEquals(1, Connection.callOnce(secondPort, Requests.maxOffset(topic, 0)).number("offset"));
    }

    @Test
    void aHeaderMayHaveNumbersUnknownKeysAndATrailingNewlineAsFromTheCppClient() throws Exception {
        Topic topic = broker.newTopic(2);
        topic.fill(1, numbered("m", 3));
        try (var connection = broker.connect()) {
            connection.write(jsonFrame("""
                    {"code":30,"extFields":{"queueId":1,"topic":"%s","unheardOf":"x"},"flag":0,\
                    "language":"CPP","opaque":-5,"remark":"","unheardOf":[{}],"version":333}
                    """.formatted(topic.name())));

            assertEquals(3, connection.replyTo(-5).succeeded().number("offset"));
        }
    }

    @Test
    void aBodyMayHaveOrdinalsForEnumsAndQuotedNumbers() throws Exception {
        Topic topic = topicWithRedAndBlue();
        String group = Names.unique("group");
        try (var connection = broker.connect()) {
            connection.call(new Request(Code.HEART_BEAT).body("""
                    {"clientID":"c","consumerDataSet":[{"groupName":"%s","consumeType":1,"messageModel":1,\
                    "consumeFromWhere":0,"subscriptionDataSet":[{"topic":"%s","subString":"blue",\
                    "tagsSet":["blue"],"codeSet":["%d"],"subVersion":"1700000000000000000"}]}]}
                    """.formatted(group, topic.name(), "blue".hashCode()))).succeeded();

            assertEquals(List.of("blue"), connection.call(Requests.subscribedPull(group, topic)).bodies());
        }
    }

    @Test
    void aBodyMayReferBackToAnEarlierObject() throws Exception {
        Topic topic = topicWithRedAndBlue();
        String second = Names.unique("group");
        try (var connection = broker.connect()) {
            connection.call(new Request(Code.HEART_BEAT).body("""
                    {"clientID":"c","consumerDataSet":[\
                    {"groupName":"%s","consumeType":"CONSUME_PASSIVELY","messageModel":"CLUSTERING",\
                    "subscriptionDataSet":[{"topic":"%s","subString":"blue","tagsSet":["blue"],\
                    "codeSet":[%d],"subVersion":1000,"expressionType":"TAG"}]},\
                    {"groupName":"%s","consumeType":"CONSUME_PASSIVELY","messageModel":"CLUSTERING",\
                    "subscriptionDataSet":[{"$ref":"$.consumerDataSet[0].subscriptionDataSet[0]"}]}]}"""
                    .formatted(Names.unique("group"), topic.name(), "blue".hashCode(), second))).succeeded();

            assertEquals(List.of("blue"), connection.call(Requests.subscribedPull(second, topic)).bodies());
        }
    }

    @Test
    void aTableKeyedByQueueHasObjectsAsItsKeys() throws Exception {
        Topic topic = broker.newTopic(1);

        String stats = broker.call(new Request(Code.GET_TOPIC_STATS_INFO).with("topic", topic.name())).text();

        String key = "{\"brokerName\":\"%s\",\"queueId\":0,\"topic\":\"%s\"}".formatted(broker.name(), topic.name());
        assertTrue(stats.contains("\"offsetTable\":{" + key + ":{"), stats);
    }

    private Topic topicWithRedAndBlue() throws Exception {
        Topic topic = broker.newTopic(1);
        topic.append(0, topic.tagged("red", "red"));
        topic.append(0, topic.tagged("blue", "blue"));
        return topic;
    }

    private static byte[] jsonFrame(String header) {
        byte[] bytes = header.getBytes(UTF_8);
        return ByteBuffer.allocate(8 + bytes.length).putInt(4 + bytes.length).putInt(bytes.length).put(bytes).array();
    }

    private static byte[] hex(String digits) {
        return HexFormat.of().parseHex(digits.replace(" ", ""));
    }
}
