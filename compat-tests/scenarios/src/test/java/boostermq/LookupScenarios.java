package boostermq;

import static boostermq.support.Messages.bodies;
import static boostermq.support.Messages.body;
import static boostermq.support.Messages.numbered;
import static boostermq.support.Messages.offsetId;
import static boostermq.support.Messages.sortedBodies;
import static org.junit.jupiter.api.Assertions.assertEquals;

import boostermq.support.Await;
import boostermq.support.Broker;
import boostermq.support.Code;
import boostermq.support.Reply;
import boostermq.support.Request;
import boostermq.support.Requests;
import boostermq.support.Shared;
import boostermq.support.Status;
import boostermq.support.Topic;
import java.util.List;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.tools.admin.DefaultMQAdminExt;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;

class LookupScenarios {
    private final Broker broker = Shared.broker();
    private final DefaultMQAdminExt admin = broker.admin();
    private Topic topic;

    @BeforeEach
    void createTopic() throws Exception {
        topic = broker.newTopic(2);
    }

    @Test
    void aKeyFindsEveryMessageOfItsTopicThatCarriesIt() throws Exception {
        sendKeyed(broker.newTopic(1), 0, "order-1", "in another topic");
        sendKeyed(topic, 0, "order-1", "first");
        sendKeyed(topic, 1, "order-2", "second");
        sendKeyed(topic, 1, "order-1 订单", "third");

        assertEquals(List.of("first", "third"), query("order-1"));
        assertEquals(List.of("second"), query("order-2"));
        assertEquals(List.of("third"), query("订单"));
    }

    @Test
    void keysWithTheSameHashAreToldApart() throws Exception {
        sendKeyed(topic, 0, "Aa", "one");
        sendKeyed(topic, 0, "BB", "other");

        assertEquals(List.of("one"), query("Aa"));
        assertEquals(List.of("other"), query("BB"));
    }

    @Test
    void aLimitKeepsTheNewestMessages() throws Exception {
        for (String body : numbered("m", 5)) {
            sendKeyed(topic, 0, "shared " + body, body);
        }

        Reply reply = broker.call(Requests.queryByKey(topic, "shared").with("maxNum", 2));

        assertEquals(List.of("m-003", "m-004"), sortedBodies(reply.succeeded().messages()));
    }

    @Test
    void nothingIsFoundUnderAnUnknownKeyOrOutsideTheTimeRange() throws Exception {
        long now = System.currentTimeMillis();
        sendKeyed(topic, 0, "key", "body");

        broker.call(Requests.queryByKey(topic, "unknown")).expect(Status.QUERY_NOT_FOUND);
        broker.call(Requests.queryByKey(topic, "key").with("endTimestamp", now - 60_000))
                .expect(Status.QUERY_NOT_FOUND);
        broker.call(Requests.queryByKey(topic, "key").with("beginTimestamp", now + 600_000))
                .expect(Status.QUERY_NOT_FOUND);
    }

    @Test
    void aMessageIsFoundByItsUniqueKey() throws Exception {
        SendResult result = topic.send(1, topic.message("wanted"));
        sendKeyed(topic, 1, "later", "other");

        Reply reply = broker.call(Requests.queryByKey(topic, result.getMsgId()).with("_UNIQUE_KEY_QUERY", true));

        assertEquals(List.of("wanted"), reply.bodies());
        assertEquals(result.getOffsetMsgId(), offsetId(reply.messages().get(0)));
    }

    @Test
    void aMessageIsFoundByItsOffsetId() throws Exception {
        topic.send(1, topic.message("other"));
        SendResult result = topic.append(1, topic.message("wanted"));

        MessageExt found = admin.viewMessage(topic.name(), result.getOffsetMsgId());

        assertEquals("wanted", body(found));
        assertEquals(result.getMsgId(), found.getMsgId());
        assertEquals(1, found.getQueueId());
        assertEquals(1, found.getQueueOffset());
    }

    @Test
    void anOffsetPastTheLogFindsNothing() throws Exception {
        broker.call(new Request(Code.VIEW_MESSAGE_BY_ID).with("offset", 1L << 50)).expect(Status.SYSTEM_ERROR);
    }

    /** Waits until the last of the keys is in the index, which trails the log. */
    private void sendKeyed(Topic to, int queue, String keys, String body) throws Exception {
        Message message = to.message(body);
        message.setKeys(keys);
        to.append(queue, message);
        String last = keys.substring(keys.lastIndexOf(' ') + 1);
        Request query = Requests.queryByKey(to, last);
        Await.until(last + " to be indexed", () -> bodies(broker.call(query).messages()).contains(body));
    }

    private List<String> query(String key) throws Exception {
        return sortedBodies(admin.queryMessage(topic.name(), key, 32, 0, Long.MAX_VALUE).getMessageList());
    }
}
