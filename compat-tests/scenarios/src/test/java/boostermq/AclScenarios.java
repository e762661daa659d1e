package boostermq;

import static boostermq.support.Account.OPERATOR;
import static java.nio.charset.StandardCharsets.UTF_8;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertNotEquals;
import static org.junit.jupiter.api.Assertions.assertNull;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import boostermq.support.Account;
import boostermq.support.Await;
import boostermq.support.Broker;
import boostermq.support.Clients;
import boostermq.support.Inbox;
import boostermq.support.Messages;
import boostermq.support.Names;
import boostermq.support.Request;
import boostermq.support.Shared;
import boostermq.support.Topic;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.rebalance.AllocateMessageQueueAveragely;
import org.apache.rocketmq.client.producer.LocalTransactionState;
import org.apache.rocketmq.client.producer.TransactionListener;
import org.apache.rocketmq.client.producer.TransactionMQProducer;
import org.apache.rocketmq.common.consumer.ConsumeFromWhere;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.tools.admin.DefaultMQAdminExt;
import org.junit.jupiter.api.AfterAll;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

/** ACL 2.0, with stock clients that sign. */
class AclScenarios {
    private static final int NO_PERMISSION = 16;
    private static Broker broker;

    @BeforeAll
    static void start() throws Exception {
        var settings = new ArrayList<>(List.of(Account.aclSettings()));
        settings.add("messageDelayLevel=1s 1s 1s 1s");
        broker = Broker.start(Shared.nameserver().address(), settings.toArray(String[]::new));
    }

    @AfterAll
    static void stop() {
        broker.close();
    }

    private static Message message(Topic topic, String body) {
        return new Message(topic.name(), "", "key", body.getBytes(UTF_8));
    }

    @Test
    void aUserWithJustItsRightsSendsCommitsFindsConsumesAndRetries() throws Exception {
        Topic topic = Account.newTopic(broker);
        Account writer = Account.newUser(broker);
        Account reader = Account.newUser(broker);
        String group = Names.unique("group");
        writer.grant(broker, "Topic:" + topic.name(), "Pub", "Allow");
        reader.grant(broker, "Topic:" + topic.name(), "Sub", "Allow");
        reader.grant(broker, "Group:" + group, "Sub", "Allow");
        try (var clients = new Clients()) {
            var producer = writer.producer(clients);
            String uniqueKey = producer.send(message(topic, "single")).getMsgId();
            producer.send(List.of(message(topic, "batch-1"), message(topic, "batch-2")));
            var committer = new TransactionMQProducer(Names.unique("producers"), writer.hook());
            clients.adopt(committer, committer::shutdown);
            committer.setSendMsgTimeout((int) Await.PATIENCE.toMillis());
            committer.setTransactionListener(new Commits());
            committer.start();
            committer.sendMessageInTransaction(message(topic, "committed"), null);

            var consumer = new DefaultMQPushConsumer(group, reader.hook(), new AllocateMessageQueueAveragely());
            clients.adopt(consumer, consumer::shutdown);
            consumer.setPollNameServerInterval(1000);
            consumer.setHeartbeatBrokerInterval(1000);
            consumer.setConsumeFromWhere(ConsumeFromWhere.CONSUME_FROM_FIRST_OFFSET);
            consumer.setMaxReconsumeTimes(1);
            consumer.subscribe(topic.name(), "*");
            var twice = List.of("batch-1", "batch-1", "batch-2", "batch-2", "committed", "committed", "single", "single");
            assertEquals(twice, Messages.sortedBodies(Inbox.answering(ConsumeConcurrentlyStatus.RECONSUME_LATER, consumer).await(8)));

            var finder = new DefaultMQAdminExt(reader.hook(), Await.PATIENCE.toMillis());
            clients.adopt(finder, finder::shutdown);
            finder.start();
            assertEquals("single", Messages.body(finder.viewMessage(topic.name(), uniqueKey)));
            var refused = assertThrows(Exception.class, () -> reader.producer(clients).send(message(topic, "no")));
            assertTrue((refused + " " + refused.getCause()).contains("has no permission"), refused::toString);
        }
    }

    @Test
    void aStrangerAWrongSecretAndADisabledUserAreRefused() throws Exception {
        Account user = Account.newUser(broker);
        user.grant(broker, "*", "All", "Allow");
        user.call(broker, 26, Map.of(), "").succeeded();
        broker.call(new Request(26)).expect(NO_PERMISSION);
        new Account("stranger", user.secret()).call(broker, 26, Map.of(), "").expect(NO_PERMISSION);
        new Account(user.name(), "a guess").call(broker, 26, Map.of(), "").expect(NO_PERMISSION);
        OPERATOR.call(broker, 3002, Map.of("username", user.name()), "{\"userStatus\":\"disable\"}").succeeded();
        user.call(broker, 26, Map.of(), "").expect(NO_PERMISSION);
    }

    @ParameterizedTest
    @CsvSource({
        "Topic:pay, Allow, Topic:pay*, Deny, true",
        "Topic:pay*, Allow, Topic:p*, Deny, true",
        "Topic:p*, Deny, Topic:*, Allow, false",
        "Topic:*, Allow, *, Deny, true",
        "Topic:pay, Deny, *, Allow, false",
        "Topic:q*, Allow, Group:pay, Allow, false",
    })
    void theMoreSpecificEntryDecides(String first, String firstSays, String second, String secondSays, boolean allowed)
            throws Exception {
        Account user = Account.newUser(broker);
        user.grant(broker, second, "Get", secondSays);
        user.grant(broker, first, "Get", firstSays);
        assertEquals(allowed, user.call(broker, 31, Map.of("topic", "pay", "queueId", "0"), "").code() == 0);
    }

    /** Each grant is needed, and together they are enough. */
    @ParameterizedTest
    @CsvSource({
        "11, Topic=Sub Group=Sub", "12, Topic=Sub", "12, Topic=Get", "14, Topic=Get Group=Sub",
        "15, Topic=Update Group=Sub", "17, Topic=Create", "21, Topic=List", "26, Cluster=Get", "28, Cluster=Get",
        "29, Topic=Sub", "30, Topic=Sub", "31, Topic=Get", "32, Topic=Get", "34, Topic=Sub Group=Sub", "35, Group=Sub",
        "38, Group=Get", "41, Topic=Sub Group=Sub", "43, Cluster=Get", "200, Group=Create", "201, Group=List",
        "202, Topic=Get", "203, Group=Get", "204, Cluster=Get", "207, Group=Delete", "208, Topic=Get Group=Get",
        "215, Topic=Delete", "222, Topic=Update Group=Update", "300, Topic=Get", "303, Topic=Get Group=Get",
        "305, Topic=List", "306, Cluster=Update", "307, Group=Get", "317, Cluster=Get", "328, Cluster=Get",
        "343, Group=Get", "351, Topic=Get", "352, Group=Get", "400, Topic=Sub Group=Sub", "401, Topic=Sub Group=Update",
        "402, Topic=List Group=List", "3003, Cluster=Update", "3005, Cluster=Get", "200051, Topic=Sub Group=Sub",
        "200055, Topic=Get Group=Get",
    })
    void aRequestNeeds(int code, String grants) throws Exception {
        String topic = Names.unique("topic");
        String group = Names.unique("group");
        var fields = new HashMap<String, String>();
        for (String number : List.of("queueId", "queueOffset", "maxMsgNums", "sysFlag", "commitOffset", "offset",
                "suspendTimeoutMillis", "subVersion", "maxNum", "beginTimestamp", "endTimestamp", "timestamp",
                "readQueueNums", "writeQueueNums", "perm")) {
            fields.put(number, "0");
        }
        List.of("consumerGroup", "group", "groupName").forEach(name -> fields.put(name, group));
        List.of("key", "clientID", "clientId", "producerGroup", "defaultTopic", "username").forEach(name -> fields.put(name, "x"));
        List.of("order", "isForce", "isOrder").forEach(name -> fields.put(name, "false"));
        fields.putAll(Map.of("topic", topic, "topicFilterType", "SINGLE_TAG", "extraInfo", "0 0 0 0 0 x 0 0"));
        String body = ("{'topic':'T','groupName':'G','consumerGroup':'G','clientId':'x','clientID':'x','mode':'PULL',"
                        + "'mqSet':[{'topic':'T','brokerName':'x','queueId':0}],'consumerDataSet':[{'groupName':'G',"
                        + "'consumeType':'CONSUME_PASSIVELY','messageModel':'CLUSTERING','subscriptionDataSet':[{'topic':'T','subString':'*'}]}]}")
                .replace("'T'", "'" + topic + "'").replace("'G'", "'" + group + "'").replace('\'', '"');

        List<String> needed = List.of(grants.split(" "));
        for (int left = 0; left <= needed.size(); left++) {
            Account user = Account.newUser(broker);
            for (int index = 0; index < needed.size(); index++) {
                String[] grant = needed.get(index).split("=");
                user.grant(broker, grant[0] + ":*", index == left ? "Pub" : grant[1], "Allow");
            }
            var reply = user.call(broker, code, fields, body).command();
            boolean refused = reply.getCode() == NO_PERMISSION && reply.getRemark().contains("has no permission");
            assertEquals(left < needed.size(), refused, reply::toString);
            assertNotEquals("parse authorization context error.", reply.getRemark());
        }
    }

    @Test
    void usersAndPoliciesAreListedChangedAndDeleted() throws Exception {
        Account user = Account.newUser(broker);
        var subject = Map.of("subject", "User:" + user.name());
        OPERATOR.call(broker, 3001, Map.of("username", user.name()), "{\"password\":\"again\"}").expect(NO_PERMISSION);
        String listed = OPERATOR.call(broker, 3005, Map.of("filter", user.name()), "").text();
        assertTrue(listed.contains("\"userType\":\"Normal\"") && listed.contains(user.secret()), listed);
        assertNull(OPERATOR.call(broker, 3009, subject, "").succeeded().command().getBody());

        user.grant(broker, "topic:a*", "pub", "allow");
        user.grant(broker, "Group:g", "Sub", "Deny");
        String acl = OPERATOR.call(broker, 3010, Map.of("subjectFilter", user.name(), "resourceFilter", "Topic"), "").text();
        assertTrue(acl.contains("\"Topic:a*\"") && acl.contains("[\"Pub\"]") && acl.contains("\"Custom\"") && !acl.contains("Group"), acl);
        OPERATOR.call(broker, 3008, Map.of("subject", "User:" + user.name(), "resource", "Topic:a*"), "").succeeded();
        acl = OPERATOR.call(broker, 3009, subject, "").text();
        assertTrue(acl.contains("Group:g") && !acl.contains("Topic"), acl);
        OPERATOR.call(broker, 3003, Map.of("username", user.name()), "").succeeded();
        OPERATOR.call(broker, 3009, subject, "").expect(NO_PERMISSION);
    }

    private static final class Commits implements TransactionListener {
        @Override
        public LocalTransactionState executeLocalTransaction(Message message, Object argument) {
            return LocalTransactionState.COMMIT_MESSAGE;
        }

        @Override
        public LocalTransactionState checkLocalTransaction(MessageExt message) {
            return LocalTransactionState.COMMIT_MESSAGE;
        }
    }
}
