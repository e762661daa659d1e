package boostermq;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertTrue;

import boostermq.support.Await;
import boostermq.support.Broker;
import boostermq.support.Code;
import boostermq.support.Difference;
import boostermq.support.Half;
import boostermq.support.Json;
import boostermq.support.Messages;
import boostermq.support.Names;
import boostermq.support.Reply;
import boostermq.support.Request;
import boostermq.support.Requests;
import boostermq.support.Shared;
import boostermq.support.Status;
import boostermq.support.Topic;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.stream.Stream;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.remoting.protocol.RemotingSerializable;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

/** The admin requests that the dashboard, the exporter and the admin API send, and no mqadmin command shows. */
class AdminRequestScenarios {
    private final Broker broker = Shared.broker();
    private Topic topic;
    private String group;

    @BeforeEach
    void fillATopic() throws Exception {
        topic = broker.newTopic(1);
        group = broker.newGroup();
        topic.fill(0, Messages.numbered("m", 3));
    }

    private Request aboutBoth(int code) {
        return new Request(code).with("topic", topic.name()).with("group", group);
    }

    private Reply stats(String name, String key) throws Exception {
        return broker.call(new Request(Code.VIEW_BROKER_STATS_DATA).with("statsName", name).with("statsKey", key));
    }

    private void awaitSumOfTheMinute(int expected, String name, String key) throws Exception {
        Await.equal(expected, () -> {
            Reply reply = stats(name, key);
            return reply.code() == Status.SUCCESS ? reply.json().get("statsMinute").get("sum").integer() : -1;
        });
    }

    @Test
    void statsCountTheMessagesAndBytesOfATopicAndOfAGroup() throws Exception {
        String pair = topic.name() + "@" + group;
        stats("GROUP_GET_NUMS", pair).expect(Status.SYSTEM_ERROR);
        List<MessageExt> pulled = broker.call(Requests.pull(group, topic, 0, 1)).succeeded().messages();
        broker.call(new Request(Code.CONSUMER_SEND_MSG_BACK)
                        .with("offset", pulled.get(0).getCommitLogOffset())
                        .with("group", group)
                        .with("maxReconsumeTimes", 16)
                        .with("delayLevel", 0))
                .succeeded();

        int recordBytes = pulled.get(0).getStoreSize();
        awaitSumOfTheMinute(3, "TOPIC_PUT_NUMS", topic.name());
        awaitSumOfTheMinute(2, "GROUP_GET_NUMS", pair);
        awaitSumOfTheMinute(2 * recordBytes, "GROUP_GET_SIZE", pair);
        awaitSumOfTheMinute(1, "SNDBCK_PUT_NUMS", pair);
        awaitSumOfTheMinute(3 * recordBytes, "TOPIC_PUT_SIZE", topic.name());
        for (String name : List.of("BROKER_PUT_NUMS", "BROKER_GET_NUMS")) {
            Await.until(name, () -> stats(name, broker.cluster()).json().get("statsMinute").get("sum").integer() > 1);
        }
    }

    @Test
    void runtimeInfoHasTheFormsThatTheExporterParses() throws Exception {
        broker.producer().send(topic.delayed(1, "later"));
        topic.awaitEnd(0, 4);
        Map<String, String> info = Await.value(
                "rates",
                () -> broker.call(new Request(Code.GET_BROKER_RUNTIME_INFO)).json().get("table").textMap(),
                table -> !table.get("putTps").isBlank() && table.containsKey("scheduleMessageOffset_1"));

        Map.of(
                        "putTps", "([\\d.E-]+ *){1,3}",
                        "getTotalTps", "([\\d.E-]+ *){1,3}",
                        "commitLogDirCapacity", "Total : [\\d.]+ .iB, Free : [\\d.]+ .iB\\.",
                        "remainHowManyDataToFlush", "-?[\\d.]+ (.i)?B",
                        "scheduleMessageOffset_1", "\\d+,[1-9]\\d*",
                        "commitLogDiskRatio", "[01]\\.\\d\\d?",
                        "msgPutTotalTodayNow", "[1-9]\\d*")
                .forEach((key, form) -> assertTrue(info.get(key).matches(form), key + " is " + info.get(key)));
        assertTrue(Long.parseLong(info.get("earliestMessageTimeStamp")) >= Long.parseLong(info.get("bootTimestamp")));
        Json cursors = broker.call(new Request(Code.GET_ALL_DELAY_OFFSET)).json().get("offsetTable");
        assertTrue(cursors.textMap().containsKey("1"));
    }

    @Test
    void aTimeSpanGivesTheFirstLastAndLastConsumedMessage() throws Exception {
        topic.commit(group, 0, 2);
        List<MessageExt> stored = topic.read(0);
        long waitedAtLeast = System.currentTimeMillis() - stored.get(2).getStoreTimestamp();

        Json reply = broker.call(aboutBoth(Code.QUERY_CONSUME_TIME_SPAN)).json();
        Json span = reply.get("consumeTimeSpanSet").items().get(0);

        assertEquals(
                stored.stream().map(message -> String.valueOf(message.getStoreTimestamp())).toList(),
                Stream.of("minTimeStamp", "consumeTimeStamp", "maxTimeStamp")
                        .map(key -> span.get(key).text())
                        .toList());
        assertTrue(span.get("delayTime").integer() >= waitedAtLeast);
    }

    @Test
    void offsetsAreListedClonedAndSearchedForTheSlowest() throws Exception {
        String copy = broker.newGroup();
        topic.commit(group, 0, 2);

        broker.call(aboutBoth(Code.CLONE_GROUP_OFFSET).with("srcGroup", group).with("destGroup", copy)).succeeded();
        assertEquals(2, topic.offsetOf(copy, 0));
        assertEquals(
                List.of(topic.name()),
                broker.call(aboutBoth(Code.QUERY_TOPICS_BY_CONSUMER)).json().get("topicList").sortedTexts());

        topic.commit(copy, 0, 1);
        Request slowest = aboutBoth(Code.QUERY_CORRECTION_OFFSET).with("compareGroup", group);
        assertEquals(Map.of("0", "1"), broker.call(slowest).json().get("correctionOffsets").textMap());
        slowest.with("filterGroups", copy);
        assertEquals(Map.of("0", "2"), broker.call(slowest).json().get("correctionOffsets").textMap());

        Json all = broker.call(new Request(Code.GET_ALL_CONSUMER_OFFSET)).json().get("offsetTable");
        assertEquals(Map.of("0", "2"), all.get(topic.name() + "@" + group).textMap());
        assertEquals(
                Difference.ASKING_FOR_OFFSETS_DELETES_NONE.applies(),
                all.textMap().containsKey(topic.name() + "@" + copy));
    }

    @Test
    void anOnlineGroupShowsItsSubscriptionAndOnlyItsTopics() throws Exception {
        Topic abandoned = broker.newTopic(1);
        abandoned.commit(group, 0, 0);
        topic.commit(group, 0, 0);
        try (var consumer = broker.connect()) {
            consumer.call(Requests.heartbeat(Names.unique("client"), group, topic, "red")).succeeded();

            Json reply = broker.call(aboutBoth(Code.QUERY_SUBSCRIPTION_BY_CONSUMER)).json();
            String stats = broker.call(new Request(Code.GET_CONSUME_STATS).with("consumerGroup", group)).text();

            assertEquals("red", reply.get("subscriptionData").get("subString").text());
            assertTrue(stats.contains(topic.name()) && !stats.contains(abandoned.name()), stats);
        }
    }

    @Test
    void aBarredGroupCannotPullUntilTheBarIsLifted() throws Exception {
        try (var consumer = broker.connect()) {
            consumer.call(Requests.heartbeat(Names.unique("client"), group, topic, "red")).succeeded();
            topic.append(0, topic.tagged("red", "wanted"));
            for (boolean readable : List.of(false, true)) {
                broker.call(aboutBoth(Code.UPDATE_AND_GET_GROUP_FORBIDDEN).with("readable", readable)).succeeded();

                Json state = broker.call(aboutBoth(Code.UPDATE_AND_GET_GROUP_FORBIDDEN)).json();
                assertEquals(readable, state.get("readable").value());
                int status = readable ? Status.SUCCESS : Status.NO_PERMISSION;
                consumer.call(Requests.subscribedPull(group, topic)).expect(status);
                consumer.call(Requests.pull(group, topic, 0, 0))
                        .expect(Difference.A_BAR_HOLDS_FOR_EVERY_READ.applies() ? status : Status.SUCCESS);
            }
        }
    }

    @Test
    void aTopicGetsBatchQueuesAtItsCreationOnly() throws Exception {
        var batched = new Topic(broker, Names.unique("topic"));

        broker.call(Requests.createTopic(batched).with("attributes", "+queue.type=BatchCQ")).succeeded();
        broker.call(Requests.createTopic(batched).with("attributes", "-queue.type")).expect(Status.SYSTEM_ERROR);
        broker.call(Requests.createTopic(topic).with("attributes", "+queue.type=BatchCQ")).expect(Status.SYSTEM_ERROR);

        broker.call(Requests.send(batched, 0, "one")).succeeded();
        assertEquals(List.of("one"), Messages.bodies(batched.awaitExactly(0, 1)));
    }

    @Test
    void severalTopicsOrGroupsAreDeletedTogetherOrNotAtAll() throws Exception {
        Topic second = broker.newTopic(1);
        String topics = "{\"topicList\":[\"%s\",\"%s\"]}";
        topic.commit(group, 0, 2);

        broker.call(new Request(Code.DELETE_SUBSCRIPTION_GROUP_LIST)
                        .body("{\"groupNameList\":[\"%s\",\"absent\"],\"cleanOffset\":true}".formatted(group)))
                .succeeded();
        broker.call(Requests.queryOffset(group, topic, 0).with("setZeroIfNotFound", false))
                .expect(Status.QUERY_NOT_FOUND);
        broker.call(new Request(Code.DELETE_TOPIC_IN_BROKER_LIST).body(topics.formatted(topic.name(), "TBW102")))
                .expect(Status.INVALID_PARAMETER);
        assertEquals(3, topic.end(0));
        broker.call(new Request(Code.DELETE_TOPIC_IN_BROKER_LIST).body(topics.formatted(topic.name(), second.name())))
                .succeeded();

        for (Topic gone : List.of(topic, second)) {
            broker.call(new Request(Code.GET_TOPIC_CONFIG).with("topic", gone.name())).expect(Status.TOPIC_NOT_EXIST);
        }
        List<String> system =
                broker.call(new Request(Code.GET_SYSTEM_TOPIC_LIST_FROM_BROKER)).json().get("topicList").sortedTexts();
        assertTrue(system.containsAll(List.of("TBW102", "SCHEDULE_TOPIC_XXXX", broker.cluster())), system::toString);
        assertFalse(system.contains(broker.newTopic(1).name()));
    }

    @ParameterizedTest
    @CsvSource({"21, topic, Topic, topicConfigTable", "201, group, Group, subscriptionGroupTable"})
    void pagesGiveEveryEntryOnceInTheOrderOfTheNames(int code, String kind, String capitalized, String table)
            throws Exception {
        // Other scenarios change the table, so this starts over as a client does.
        Await.until("a reading of one version", () -> {
            Json whole = broker.call(new Request(code)).json();
            List<String> names = List.copyOf(whole.get(table).textMap().keySet());
            var pages = new ArrayList<List<String>>();
            for (int first = 0; first < names.size(); first += pages.get(pages.size() - 1).size()) {
                Reply page = broker.call(new Request(code)
                        .with(kind + "Seq", first)
                        .with("max" + capitalized + "Num", first == 0 ? 2 : names.size() - 3)
                        .with("dataVersion", RemotingSerializable.toJson(whole.get("dataVersion").value(), false)));
                if (!page.json().get("dataVersion").equals(whole.get("dataVersion"))
                        || page.number("total" + capitalized + "Num") != names.size()) {
                    return false;
                }
                pages.add(List.copyOf(page.json().get(table).textMap().keySet()));
            }
            assertEquals(Difference.NO_PAGE_LEAVES_ONE_ENTRY_BEHIND.applies() ? 2 : 3, pages.size());
            return pages.stream().flatMap(List::stream).toList().equals(names);
        });
    }

    @Test
    void aTransactionThatWasSetAsideIsCheckedAgainOnRequest() throws Exception {
        Topic target = broker.newTopic(1);
        var setAside = new Topic(broker, "TRANS_CHECK_MAX_TIME_TOPIC");
        try (var producer = Half.producer(broker, group)) {
            Half half = Half.send(target, group, "forgotten");
            for (int count = 0; count < Shared.TRANSACTION_CHECK_MAX; count++) {
                half.nextCheck(producer);
            }
            setAside.awaitEnd(0, 1);
            List<MessageExt> kept = Await.value(
                    "the half to be set aside",
                    () -> setAside.read(0).stream().filter(message -> message.getMsgId().equals(half.id())).toList(),
                    found -> !found.isEmpty());

            broker.call(resuming(kept.get(0))).succeeded();
            broker.call(half.answering(half.nextCheck(producer), Half.COMMIT)).succeeded();

            assertEquals(List.of("forgotten"), Half.committedTo(target));
        }
        if (Difference.ONLY_A_HALF_THAT_WAS_SET_ASIDE_RESUMES.applies()) {
            broker.call(resuming(topic.read(0).get(0))).expect(Status.SYSTEM_ERROR);
        }
    }

    private static Request resuming(MessageExt message) {
        return new Request(Code.RESUME_CHECK_HALF_MESSAGE)
                .with("topic", message.getTopic())
                .with("msgId", Messages.offsetId(message));
    }
}
