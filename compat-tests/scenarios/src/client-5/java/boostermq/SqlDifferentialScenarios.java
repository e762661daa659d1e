package boostermq;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import boostermq.support.Code;
import boostermq.support.Difference;
import boostermq.support.Reply;
import boostermq.support.Request;
import boostermq.support.Requests;
import boostermq.support.Shared;
import boostermq.support.Status;
import boostermq.support.Topic;
import java.util.ArrayList;
import java.util.Comparator;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.stream.Collectors;
import java.util.stream.IntStream;
import java.util.stream.LongStream;
import java.util.stream.Stream;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageAccessor;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.filter.FilterFactory;
import org.apache.rocketmq.filter.expression.EvaluationContext;
import org.apache.rocketmq.filter.expression.Expression;
import org.apache.rocketmq.filter.expression.MQFilterException;
import org.apache.rocketmq.remoting.protocol.RemotingSerializable;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;

/** The broker's verdicts on random SQL92 expressions, against those of Java's filter library in this JVM. */
class SqlDifferentialScenarios {
    private static final long SEED = 92;
    private static final int WELL_FORMED_EXPRESSIONS = 10_000;
    private static final int QUEUES = 16;
    private static final int MESSAGES_PER_QUEUE = 12;
    private static final int REQUESTS_IN_FLIGHT = 50;
    private static final String GROUP = "TOOLS_CONSUMER";

    /** A response code, and the offsets of the messages that came with it. */
    private record Verdict(int code, List<Long> selected) {}

    private record Trial(String expression, int queue, Verdict expected) {
        boolean compiles() {
            return expected.code() != Status.SUBSCRIPTION_PARSE_FAILED;
        }
    }

    private record Properties(Map<String, Object> keyValues) implements EvaluationContext {
        @Override
        public Object get(String name) {
            return keyValues.get(name);
        }
    }

    private final RandomSql random = new RandomSql(SEED);
    private final List<List<Properties>> queues = new ArrayList<>();
    private Topic topic;

    @BeforeEach
    void fillTopic() throws Exception {
        topic = Shared.broker().newTopic(QUEUES);
        for (int queue = 0; queue < QUEUES; queue++) {
            var sets = Stream.generate(random::properties).limit(MESSAGES_PER_QUEUE).toList();
            for (Map<String, String> properties : sets) {
                Message message = topic.message("body");
                properties.forEach((name, value) -> MessageAccessor.putProperty(message, name, value));
                topic.send(queue, message);
            }
            topic.awaitEnd(queue, MESSAGES_PER_QUEUE);
            queues.add(sets.stream().map(set -> new Properties(Map.copyOf(set))).toList());
        }
    }

    @Test
    void theBrokerSelectsAndRefusesWhatJavasLibraryDoes() throws Exception {
        List<Trial> trials = trials();
        var disagreements = new ArrayList<String>();

        try (var connection = topic.broker().connect()) {
            for (int from = 0; from < trials.size(); from += REQUESTS_IN_FLIGHT) {
                var inFlight = new LinkedHashMap<Integer, Trial>();
                for (Trial trial : trials.subList(from, Math.min(from + REQUESTS_IN_FLIGHT, trials.size()))) {
                    inFlight.put(connection.submit(request(trial)), trial);
                }
                for (var sent : inFlight.entrySet()) {
                    Trial trial = sent.getValue();
                    Verdict got = verdictIn(connection.replyTo(sent.getKey()));
                    if (!got.equals(trial.expected())) {
                        disagreements.add(describe(trial, got));
                    }
                }
            }
        }

        var shortest = disagreements.stream().sorted(Comparator.comparing(String::length)).limit(20);
        assertEquals(0, disagreements.size(), shortest.collect(Collectors.joining("\n")));
        // Agreement means little unless every outcome is common.
        for (int code : List.of(Status.SUCCESS, Status.PULL_RETRY_IMMEDIATELY, Status.SUBSCRIPTION_PARSE_FAILED)) {
            assertTrue(trials.stream().filter(trial -> trial.expected().code() == code).count() > 1000, "code " + code);
        }
    }

    private List<Trial> trials() {
        var trials = new ArrayList<Trial>();
        for (int wellFormed = 0; wellFormed < WELL_FORMED_EXPRESSIONS; ) {
            String expression = random.expression();
            int queue = trials.size() % QUEUES;
            var trial = new Trial(expression, queue, verdictOfJava(expression, queues.get(queue)));
            trials.add(trial);
            wellFormed += trial.compiles() ? 1 : 0;
        }
        return trials;
    }

    private static Verdict verdictOfJava(String text, List<Properties> messages) {
        Expression expression;
        try {
            expression = FilterFactory.INSTANCE.get("SQL92").compile(text);
        } catch (MQFilterException refused) {
            return new Verdict(Status.SUBSCRIPTION_PARSE_FAILED, List.of());
        }
        List<Long> selected = IntStream.range(0, messages.size())
                .filter(offset -> selects(expression, messages.get(offset)))
                .mapToObj(Long::valueOf)
                .toList();
        return new Verdict(selected.isEmpty() ? Status.PULL_RETRY_IMMEDIATELY : Status.SUCCESS, selected);
    }

    /** As in Java's {@code ExpressionMessageFilter}, a failure rejects the message. */
    private static boolean selects(Expression expression, Properties message) {
        try {
            return Boolean.TRUE.equals(expression.evaluate(message));
        } catch (Exception unreadable) {
            return false;
        }
    }

    private Request request(Trial trial) {
        if (trial.compiles() || Difference.BAD_SQL_IS_REFUSED_WITH_ITS_POSITION.applies()) {
            return Requests.pull(GROUP, topic, trial.queue(), 0)
                    .with("expressionType", "SQL92")
                    .with("subscription", trial.expression());
        }
        var subscription = Map.of("topic", topic.name(), "expressionType", "SQL92", "subString", trial.expression());
        return new Request(Code.CHECK_CLIENT_CONFIG)
                .body(RemotingSerializable.encode(Map.of("group", GROUP, "subscriptionData", subscription)));
    }

    private static Verdict verdictIn(Reply reply) {
        return new Verdict(reply.code(), reply.messages().stream().map(MessageExt::getQueueOffset).toList());
    }

    private String describe(Trial trial, Verdict got) {
        var disputed = LongStream.range(0, MESSAGES_PER_QUEUE)
                .filter(offset -> got.selected().contains(offset) != trial.expected().selected().contains(offset))
                .mapToObj(offset -> queues.get(trial.queue()).get((int) offset));
        return "%s: expected %s, got %s, first on %s"
                .formatted(trial.expression(), trial.expected(), got, disputed.findFirst().orElse(null));
    }
}
