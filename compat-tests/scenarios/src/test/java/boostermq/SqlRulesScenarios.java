package boostermq;

import static boostermq.support.Messages.bodies;
import static org.junit.jupiter.api.Assertions.assertEquals;

import boostermq.support.Reply;
import boostermq.support.Requests;
import boostermq.support.Shared;
import boostermq.support.Status;
import boostermq.support.Topic;
import java.io.IOException;
import java.util.Map;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageAccessor;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.api.TestInstance;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

/** What SQL92 expressions mean. Each row is an expression and the messages that it selects. */
@TestInstance(TestInstance.Lifecycle.PER_CLASS)
class SqlRulesScenarios {
    private Topic topic;

    @BeforeAll
    void fillTopic() throws Exception {
        topic = Shared.broker().newTopic(1);
        append("one", Map.of("a", "1", "b", "1.0"));
        append("two", Map.of("a", "2", "b", "10", "TAGS", "red"));
        append("signed", Map.of("a", "+01", "b", "+01"));
        append("spaced", Map.of("a", " 1"));
        append("minus", Map.of("a", "-3", "b", "x"));
        append("real", Map.of("a", "1.5", "TAGS", "blue"));
        append("huge", Map.of("a", "3000000000", "$_x9", "y"));
        append("text", Map.of("a", "it's 杭州", "b", "5"));
        append("yes", Map.of("a", "TRUE"));
        append("none", Map.of("b", "5"));
    }

    @ParameterizedTest(name = "{0}")
    @CsvSource(delimiter = '|', quoteCharacter = '"', textBlock = """
            a = 1                 | one signed
            a <> 1                | two minus
            a > 1                 | two
            a >= 1                | one two signed
            a < 1                 | minus
            a <= 1                | one signed minus
            1 = a                 | one signed
            1 < a                 | two
            a = -3                | minus
            a = +1                | one signed
            a = 1L                | one signed
            a > 1.0               | two real huge
            a = 1.0               | one signed spaced
            a = 15e-1             | real
            a > .5                | one two signed spaced real huge
            a < 2.                | one signed spaced minus real
            a = 3000000000        | huge
            a < 3000000000        | one two signed minus
            a > 2147483647        |
            a BETWEEN 1 AND 2     | one two signed
            a BETWEEN 1.0 AND 2.0 | one two signed spaced real
            a BETWEEN -3 AND 1    | one signed minus
            a NOT BETWEEN 1 AND 2 | minus
            a = '1'               | one
            a <> '1'              | two signed spaced minus real huge text yes
            a = TRUE              | yes
            a = FALSE             | one two signed spaced minus real huge text
            -a = 3                |
            """)
    void aPropertyIsReadAsTheTypeOfTheLiteral(String expression, String expected) throws Exception {
        assertSelects(expression, expected);
    }

    @ParameterizedTest(name = "{0}")
    @CsvSource(delimiter = '|', quoteCharacter = '"', textBlock = """
            a = b             | signed
            a <> b            | one two spaced minus real huge text yes
            b = a             | signed
            a < b             | two
            a >= b            | one signed
            a BETWEEN 1 AND b | one two signed
            """)
    void twoPropertiesAreEqualAsTextAndOrderedAsNumbers(String expression, String expected) throws Exception {
        assertSelects(expression, expected);
    }

    @ParameterizedTest(name = "{0}")
    @CsvSource(delimiter = '|', quoteCharacter = '"', textBlock = """
            a = 'it''s 杭州'                             | text
            a = 'true'                                   |
            a IN ('1', '2', 'TRUE')                      | one two yes
            a NOT IN ('1', '2', 'TRUE')                  | signed spaced minus real huge text
            a CONTAINS '1'                               | one signed spaced real
            a CONTAINS '杭'                              | text
            a NOT CONTAINS '1'                           | two minus huge text yes
            a STARTSWITH '1'                             | one real
            a NOT STARTSWITH '1'                         | two signed spaced minus huge text yes
            a ENDSWITH '1'                               | one signed spaced
            a NOT ENDSWITH '1'                           | two minus real huge text yes
            a CONTAINS ''                                |
            a NOT CONTAINS ''                            |
            TAGS = 'red'                                 | two
            TAGS IS NOT NULL AND TAGS IN ('red', 'blue') | two real
            """)
    void textIsMatchedExactly(String expression, String expected) throws Exception {
        assertSelects(expression, expected);
    }

    @ParameterizedTest(name = "{0}")
    @CsvSource(delimiter = '|', quoteCharacter = '"', textBlock = """
            a IS NULL                | none
            a IS NOT NULL            | one two signed spaced minus real huge text yes
            c = 1                    |
            c <> 1                   |
            NOT (c = 1)              |
            NOT (c > 1)              |
            NOT (c IN ('1'))         |
            c NOT IN ('1')           |
            c NOT BETWEEN 1 AND 2    |
            c NOT CONTAINS '1'       |
            NOT (a CONTAINS '1')     | two minus huge text yes none
            c = 1 OR a = '2'         | two
            c = 1 AND a = '2'        |
            NOT (c = 1 AND a <> '2') | two
            NOT (c = 1 OR a = '2')   |
            c = d AND a = '2'        | two
            'x' <> a AND b = '5'     | text none
            NULL                     |
            NOT NULL                 |
            """)
    void aMissingPropertyIsUnknownAndOnlyTrueSelects(String expression, String expected) throws Exception {
        assertSelects(expression, expected);
    }

    @ParameterizedTest(name = "{0}")
    @CsvSource(delimiter = '|', quoteCharacter = '"', textBlock = """
            a = 1 OR b = '5'      | one signed none
            b = '5' OR a = 1      | one signed text none
            NOT (a = 1)           | two minus
            NOT (a = 1 AND FALSE) | one two signed minus none
            NOT (FALSE AND a = 1) | one two signed spaced minus real huge text yes none
            """)
    void anUnreadableValueRejectsTheMessageOnceReached(String expression, String expected) throws Exception {
        assertSelects(expression, expected);
    }

    @ParameterizedTest(name = "{0}")
    @CsvSource(delimiter = '|', quoteCharacter = '"', textBlock = """
            TRUE                                | one two signed spaced minus real huge text yes none
            FALSE                               |
            a                                   |
            NOT a                               | one two signed spaced minus real huge text yes
            NOT a = '1'                         |
            a = '1' OR a = '2' AND b = '5'      | one
            (a = '1' OR a = '2') AND b = '10'   | two
            a between 1 And 2 aNd b iS nOt NuLl | one two signed
            A = 1                               |
            $_x9 = 'y'                          | huge
            a='2'AND(b=10)                      | two
            a /* remark */ = 2                  | two
            1 = 1.0 AND a = '2'                 | two
            (a = '2') = TRUE                    | two
            """)
    void theGrammarIsJavas(String expression, String expected) throws Exception {
        assertSelects(expression, expected);
    }

    private void assertSelects(String expression, String expected) throws IOException {
        Reply reply = topic.broker().call(Requests.pull("TOOLS_CONSUMER", topic, 0, 0)
                .with("expressionType", "SQL92")
                .with("subscription", expression));

        reply.expect(expected == null ? Status.PULL_RETRY_IMMEDIATELY : Status.SUCCESS);
        assertEquals(expected == null ? "" : expected, String.join(" ", bodies(reply.messages())));
    }

    private void append(String body, Map<String, String> properties) throws Exception {
        Message message = topic.message(body);
        properties.forEach((name, value) -> MessageAccessor.putProperty(message, name, value));
        topic.append(0, message);
    }
}
