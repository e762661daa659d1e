package boostermq;

import static boostermq.support.Messages.sortedBodies;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;

import boostermq.support.Await;
import boostermq.support.Clients;
import boostermq.support.Connection;
import boostermq.support.Inbox;
import boostermq.support.Names;
import boostermq.support.Requests;
import boostermq.support.Server;
import boostermq.support.Shared;
import boostermq.support.Topic;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.Random;
import java.util.stream.Collectors;
import org.apache.rocketmq.common.TopicConfig;
import org.apache.rocketmq.remoting.exception.RemotingException;
import org.apache.rocketmq.remoting.netty.TlsSystemConfig;
import org.apache.rocketmq.tools.admin.DefaultMQAdminExt;
import org.junit.jupiter.api.AfterAll;
import org.junit.jupiter.api.Order;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.parallel.Execution;
import org.junit.jupiter.api.parallel.ExecutionMode;

/** Stock clients with {@code useTLS}. Their TLS settings are static, so these run one at a time. */
@Order(1)
@Execution(ExecutionMode.SAME_THREAD)
class TlsScenarios {
    private static final Path CERTIFICATES = Path.of(System.getProperty("compat.repository", "../.."), "tests/certificates");

    @AfterAll
    static void restoreTestMode() {
        TlsSystemConfig.tlsTestModeEnable = true;
    }

    @Test
    void serversWithNoSettingsTakeTlsBesidePlainConnections() throws Exception {
        restoreTestMode();
        Topic topic = Shared.broker().newTopic(1);

        sendAndReceive(Shared.nameserver().address(), topic);
    }

    @Test
    void anEnforcingClusterServesOnlyClientsWithACertificateFromItsAuthority() throws Exception {
        // Certificates of version 1 and keys under RC4, as RocketMQ's guide makes them.
        var flags = new ArrayList<>(List.of(
                "-Dtls.server.mode=enforcing",
                "-Dtls.test.mode.enable=false",
                "-Dtls.server.need.client.auth=require",
                "-Dtls.server.authClient=true",
                "-Dtls.client.authServer=true"));
        for (String end : List.of("-Dtls.server.", "-Dtls.client.")) {
            flags.add(end + "certPath=$HOME/old.pem");
            flags.add(end + "keyPath=$HOME/old-rc4.key");
            flags.add(end + "keyPassword=secret");
            flags.add(end + "trustCertPath=$HOME/authority.pem");
        }
        for (String name : List.of("old.pem", "old-rc4.key", "authority.pem")) {
            flags.add("file:" + name + "=" + String.join("\\n", Files.readAllLines(CERTIFICATES.resolve(name))));
        }
        try (Server nameserver = Server.nameserver(flags.toArray(String[]::new));
                Server broker = startBroker(flags, nameserver);
                var clients = new Clients(nameserver.address())) {
            show("client");
            DefaultMQAdminExt admin = admin(clients);
            var topic = new Topic(null, Names.unique("topic"));
            admin.createAndUpdateTopicConfig(broker.address(), new TopicConfig(topic.name(), 1, 1, 6));
            Await.until("a route", () -> admin.fetchAllTopicList().getTopicList().contains(topic.name()));

            sendAndReceive(nameserver.address(), topic);

            for (Server server : List.of(nameserver, broker)) {
                assertThrows(IOException.class, () -> Connection.callOnce(server.address(), Requests.route("T")));
            }
            for (String name : List.of("forged", "old-forged")) {
                show(name);
                DefaultMQAdminExt stranger = admin(clients);
                assertThrows(RemotingException.class, () -> stranger.getBrokerConfig(broker.address()));
            }
        }
    }

    private static Server startBroker(List<String> flags, Server nameserver) {
        var settings = new ArrayList<>(flags);
        settings.add("namesrvAddr=" + nameserver.address());
        // Java sheds requests when the machine is busy.
        settings.addAll(List.of("brokerFastFailureEnable=false", "osPageCacheBusyTimeOutMills=60000"));
        return Server.broker(settings);
    }

    /** Clients that start from now on show this certificate, and check the server's. */
    private static void show(String name) {
        TlsSystemConfig.tlsTestModeEnable = false;
        TlsSystemConfig.tlsClientAuthServer = true;
        TlsSystemConfig.tlsClientTrustCertPath = CERTIFICATES.resolve("authority.pem").toString();
        TlsSystemConfig.tlsClientCertPath = CERTIFICATES.resolve(name + ".pem").toString();
        TlsSystemConfig.tlsClientKeyPath = CERTIFICATES.resolve(name + ".key").toString();
    }

    private static DefaultMQAdminExt admin(Clients clients) throws Exception {
        var admin = new DefaultMQAdminExt(Names.unique("admins"), Await.PATIENCE.toMillis());
        clients.adopt(admin, admin::shutdown);
        admin.setUseTLS(true);
        admin.start();
        return admin;
    }

    private static void sendAndReceive(String nameserver, Topic topic) throws Exception {
        String large = new Random(1).ints(100_000).mapToObj(Integer::toString).collect(Collectors.joining());
        try (var clients = new Clients(nameserver)) {
            var producer = clients.producer(starting -> starting.setUseTLS(true));
            // A send whose first look-up fails would take the queues of the default topic.
            var queue = Await.answer("a route", () -> producer.fetchPublishMessageQueues(topic.name())).get(0);
            producer.send(topic.message("small"), queue);
            producer.send(topic.message(large), queue);
            var consumer = clients.pushConsumer(Names.unique("group"), topic, "*");
            consumer.setUseTLS(true);

            assertEquals(List.of(large, "small"), sortedBodies(Inbox.of(consumer).await(2)));
        }
    }
}
