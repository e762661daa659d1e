package boostermq;

import static boostermq.support.Account.OPERATOR;
import static java.nio.charset.StandardCharsets.UTF_8;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import boostermq.support.Account;
import boostermq.support.Broker;
import boostermq.support.Clients;
import boostermq.support.Server;
import boostermq.support.Shared;
import boostermq.support.Topic;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.StandardOpenOption;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import org.apache.commons.cli.DefaultParser;
import org.apache.commons.cli.Options;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.tools.command.SubCommand;
import org.apache.rocketmq.tools.command.auth.CopyAclsSubCommand;
import org.apache.rocketmq.tools.command.auth.CopyUsersSubCommand;
import org.junit.jupiter.api.Test;

/** The rules that a Java broker had hold on ours. */
class AclHandoverScenarios {
    private static final String ACCOUNTS = """
            accounts:
              - accessKey: operator
                secretKey: operator-secret
                admin: true
              - accessKey: publisher
                # A number, as in RocketMQ's own example.
                secretKey: 12345678
                whiteRemoteAddress:
                defaultTopicPerm: PUB
                defaultGroupPerm: DENY
                topicPerms:
                  - Closed=DENY
                  - Inbox=SUB
            """;

    private static String run(Broker broker, int status, String... words) throws Exception {
        var command = new ArrayList<>(List.of(Server.binary().toString()));
        command.addAll(List.of(words));
        command.addAll(List.of("-c", broker.server().settingsFile().toString()));
        Process process = new ProcessBuilder(command).redirectErrorStream(true).start();
        String output = new String(process.getInputStream().readAllBytes(), UTF_8);
        assertEquals(status, process.waitFor(), output);
        return output;
    }

    private static void mqadmin(SubCommand command, String... words) throws Exception {
        Options options = command.buildCommandlineOptions(new Options());
        // It talks to brokers alone, but must not look for a nameserver by itself.
        System.setProperty("rocketmq.namesrv.addr", Shared.nameserver().address());
        command.execute(new DefaultParser().parse(options, words), options, OPERATOR.hook());
    }

    private static void assertReadsOnly(Broker broker, Account user, String topic) throws Exception {
        user.call(broker, 31, Map.of("topic", topic, "queueId", "0"), "").succeeded();
        user.call(broker, 31, Map.of("topic", "Other", "queueId", "0"), "").expect(16);
    }

    @Test
    void usersComeOverByExportAndByMqadminInBothDirections() throws Exception {
        String nameserver = Shared.nameserver().address();
        try (var java = Broker.startAs("5.5.1", nameserver, Account.aclSettings());
                var ours = Broker.startAs("ours", nameserver, Account.aclSettings())) {
            Account fromJava = Account.newUser(java);
            Account fromOurs = Account.newUser(ours);
            fromJava.grant(java, "Topic:Pay*", "Get", "Allow");
            fromOurs.grant(ours, "Topic:Rates", "Get", "Allow");
            for (var way : List.of(List.of(java, ours), List.of(ours, java))) {
                mqadmin(new CopyUsersSubCommand(), "-f", way.get(0).address(), "-t", way.get(1).address());
                mqadmin(new CopyAclsSubCommand(), "-f", way.get(0).address(), "-t", way.get(1).address());
            }
            assertReadsOnly(ours, fromJava, "Payments");
            assertReadsOnly(java, fromOurs, "Rates");

            assertTrue(run(java, 1, "store", "check").contains("acl export"));
            assertTrue(run(java, 0, "acl", "export").contains("3 users"));
            java.server().stop();
            java.server().resumeAs("ours");
            assertReadsOnly(java, fromJava, "Payments");
            assertReadsOnly(java, fromOurs, "Rates");
        }
    }

    @Test
    void anAcl1FileMeansTheSameToBothAndJavaReadsWhatWeWrite() throws Exception {
        try (var broker = Broker.startAs("ours", Shared.nameserver().address())) {
            Topic open = broker.newTopic(1);
            var refused = List.of(broker.newTopic(1, "Closed"), broker.newTopic(1, "Inbox"));
            Path settings = broker.server().settingsFile();
            Files.writeString(settings.resolveSibling("conf/plain_acl.yml"), ACCOUNTS);
            Files.writeString(settings, "\naclEnable=true\nrocketmqHome=" + settings.getParent() + "\n", StandardOpenOption.APPEND);
            var added = new Account("newcomer", "00000000");
            for (String program : List.of("ours", "4.9.7")) {
                broker.server().stop();
                broker.server().resumeAs(program);
                open.awaitRoute();
                if (program.equals("ours")) {
                    var fields = Map.of("accessKey", added.name(), "secretKey", added.secret(), "topicPerms", open.name() + "=PUB|SUB");
                    OPERATOR.call(broker, 50, fields, "").succeeded();
                }
                try (var clients = new Clients()) {
                    for (var account : List.of(new Account("publisher", "12345678"), added)) {
                        var producer = account.producer(clients);
                        producer.send(new Message(open.name(), "yes".getBytes(UTF_8)));
                        for (Topic topic : refused) {
                            topic.awaitRoute();
                            var failure = assertThrows(Exception.class, () -> producer.send(new Message(topic.name(), "no".getBytes(UTF_8))));
                            assertTrue((failure + " " + failure.getCause()).contains(" permission "), failure::toString);
                        }
                        account.call(broker, 26, Map.of(), "").succeeded();
                        account.call(broker, 215, Map.of("topic", open.name()), "").expect(1);
                    }
                }
                new Account("publisher", "a guess").call(broker, 26, Map.of(), "").expect(1);
                assertTrue(OPERATOR.call(broker, 52, Map.of(), "").succeeded().field("version").contains("\"counter\":1"));
            }
        }
    }
}
