package boostermq;

import static boostermq.support.Messages.bodies;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import boostermq.support.Await;
import boostermq.support.Broker;
import boostermq.support.Clients;
import boostermq.support.Code;
import boostermq.support.Difference;
import boostermq.support.Inbox;
import boostermq.support.Names;
import boostermq.support.Reply;
import boostermq.support.Request;
import boostermq.support.Requests;
import boostermq.support.Shared;
import boostermq.support.Status;
import boostermq.support.Topic;
import java.time.Duration;
import java.util.List;
import org.apache.rocketmq.client.consumer.DefaultLitePullConsumer;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.MessageSelector;
import org.apache.rocketmq.client.exception.MQClientException;
import org.junit.jupiter.api.AutoClose;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.ValueSource;

/** How SQL92 subscriptions reach the broker, and which of them it refuses. */
class SqlFilterScenarios {
    private final Broker broker = Shared.broker();
    private final String group = Names.unique("group");
    private Topic topic;

    @AutoClose
    private final Clients clients = new Clients();

    @BeforeEach
    void fillTopic() throws Exception {
        topic = broker.newTopic(1);
        topic.send(0, topic.messageWith("price", 5, "cheap"));
        topic.append(0, topic.messageWith("price", 500, "dear"));
    }

    @Test
    void aPushConsumerGetsOnlyWhatMatches() throws Exception {
        Inbox inbox = Inbox.of(pushConsumer("price > 100"));
        inbox.await(1);

        topic.send(0, topic.message("priceless"));
        topic.send(0, topic.messageWith("price", 600, "dearer"));

        assertEquals(List.of("dear", "dearer"), bodies(inbox.await(2)));
    }

    @Test
    void aLitePullConsumerGetsOnlyWhatMatches() throws Exception {
        DefaultLitePullConsumer consumer = clients.litePullConsumer(group);
        consumer.subscribe(topic.name(), MessageSelector.bySql("price > 100"));
        consumer.start();

        assertEquals(List.of("dear"), bodies(consumer.poll(Await.PATIENCE.toMillis())));
    }

    @Test
    void aPullThatMatchesNothingMovesOn() throws Exception {
        Reply reply = broker.call(pull("price > 1000")).expect(Status.PULL_RETRY_IMMEDIATELY);

        assertEquals(2, reply.number("nextBeginOffset"));
    }

    @Test
    void aHeldPullIsAnsweredByTheFirstMessageThatMatches() throws Exception {
        try (var connection = broker.connect()) {
            int held = connection.submit(sql(Requests.heldPull(group, topic, 2, 30_000), "price > 100"));
            connection.assertSilentFor(Duration.ofMillis(300));

            topic.send(0, topic.messageWith("price", 600, "dearer"));

            assertEquals(List.of("dearer"), connection.replyTo(held).bodies());
        }
    }

    @Test
    void aPushConsumerWithABadExpressionDoesNotStart() throws Exception {
        DefaultMQPushConsumer consumer = pushConsumer("price >");

        var refusal = assertThrows(MQClientException.class, () -> Inbox.of(consumer));

        assertEquals(Status.SUBSCRIPTION_PARSE_FAILED, refusal.getResponseCode());
    }

    @ParameterizedTest
    @ValueSource(strings = {
        "price >", "(price > 1", "price = 'open", "price == 1", "AND price > 1", "price IS 1", "price IN ()",
        "price IN (1, 2)", "'a' IN ('a')", "price > 'a'", "price > TRUE", "price = NULL", "price <> NULL",
        "price BETWEEN 2 AND 1", "price BETWEEN 'a' AND 'b'", "price CONTAINS 1", "1", "'a' OR TRUE",
        "price > 9223372036854775808", "价格 > 1"
    })
    void aBadExpressionIsRefused(String expression) throws Exception {
        broker.call(check(topic, expression)).expect(Status.SUBSCRIPTION_PARSE_FAILED);
    }

    @Test
    void aPullWithABadExpressionIsRefusedWithItsPosition() throws Exception {
        Reply reply = broker.call(pull("price > 100 AND )"));

        if (Difference.BAD_SQL_IS_REFUSED_WITH_ITS_POSITION.applies()) {
            assertRefusedAt(17, reply);
        } else {
            assertEquals(List.of("cheap", "dear"), reply.bodies());
        }
    }

    @ParameterizedTest
    @CsvSource(delimiter = '|', value = {"price LIKE '5%' | 7", "price > 100 price | 13", "price > 100) | 12"})
    void textAfterAWholeExpressionIsRefusedWithItsPosition(String expression, int column) throws Exception {
        Reply reply = broker.call(check(topic, expression));

        if (Difference.BAD_SQL_IS_REFUSED_WITH_ITS_POSITION.applies()) {
            assertRefusedAt(column, reply);
        } else {
            reply.succeeded();
        }
    }

    @ParameterizedTest
    @CsvSource({"'(', ')'", "'NOT ', ''"})
    void anExpressionNestedTooDeeplyIsRefused(String open, String close) throws Exception {
        String expression = open.repeat(100_000) + "TRUE" + close.repeat(100_000);

        broker.call(check(topic, expression)).expect(Status.SUBSCRIPTION_PARSE_FAILED);
    }

    @Test
    void modestNestingAndALongFlatExpressionAreServed() throws Exception {
        String nested = "(".repeat(30) + "price > 100" + ")".repeat(30);
        String flat = "price = 0 OR ".repeat(500) + "price = 500";

        assertEquals(List.of("dear"), broker.call(pull(nested)).bodies());
        assertEquals(List.of("dear"), broker.call(pull(flat)).bodies());
    }

    @Test
    void aBrokerWithTheFilterOffRefusesSql() throws Exception {
        Broker strict = Shared.strictBroker();
        Topic unfiltered = strict.newTopic(1);

        strict.call(check(unfiltered, "price > 100")).expect(Status.SYSTEM_ERROR);
        strict.call(sql(Requests.pull(strict.newGroup(), unfiltered, 0, 0), "price > 100")).expect(Status.SYSTEM_ERROR);
    }

    /** Columns count from 1. */
    private static void assertRefusedAt(int column, Reply reply) {
        String remark = reply.expect(Status.SUBSCRIPTION_PARSE_FAILED).command().getRemark();
        assertTrue(remark.matches("(?s).*\\b" + column + "\\b.*"), remark);
    }

    private DefaultMQPushConsumer pushConsumer(String expression) throws MQClientException {
        DefaultMQPushConsumer consumer = clients.pushConsumer(group, topic, "*");
        consumer.subscribe(topic.name(), MessageSelector.bySql(expression));
        return consumer;
    }

    private Request pull(String expression) {
        return sql(Requests.pull(group, topic, 0, 0), expression);
    }

    private static Request sql(Request pull, String expression) {
        return pull.with("expressionType", "SQL92").with("subscription", expression);
    }

    private Request check(Topic on, String expression) {
        return new Request(Code.CHECK_CLIENT_CONFIG).body("""
                {"clientId":"client","group":"%s","subscriptionData":\
                {"topic":"%s","subString":"%s","expressionType":"SQL92","subVersion":1}}"""
                .formatted(group, on.name(), expression));
    }
}
