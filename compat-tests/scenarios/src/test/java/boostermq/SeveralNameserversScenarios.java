package boostermq;

import static boostermq.support.Messages.bodies;
import static org.junit.jupiter.api.Assertions.assertEquals;

import boostermq.support.Await;
import boostermq.support.Broker;
import boostermq.support.Clients;
import boostermq.support.Code;
import boostermq.support.Connection;
import boostermq.support.Inbox;
import boostermq.support.Json;
import boostermq.support.Names;
import boostermq.support.Reply;
import boostermq.support.Request;
import boostermq.support.Requests;
import boostermq.support.Server;
import boostermq.support.Shared;
import boostermq.support.Status;
import boostermq.support.Topic;
import java.io.IOException;
import java.util.List;
import java.util.Map;
import java.util.concurrent.Callable;
import org.junit.jupiter.api.AfterAll;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.api.MethodOrderer;
import org.junit.jupiter.api.Order;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.TestInstance;
import org.junit.jupiter.api.TestMethodOrder;

/** One broker on two nameservers, which never talk to each other. The second fails and returns. */
@Order(1)
@TestInstance(TestInstance.Lifecycle.PER_CLASS)
@TestMethodOrder(MethodOrderer.OrderAnnotation.class)
class SeveralNameserversScenarios {
    private static final String NAMESPACE = "several-nameservers";

    private Server first;
    private Server second;
    private Broker broker;
    private Topic topic;

    @BeforeAll
    void start() throws Exception {
        second = Server.nameserver();
        first = Shared.nameserver();
        broker = Broker.start(first.address() + ";" + second.address(), "registerNameServerPeriod=10000");
        topic = broker.newTopic(1);
    }

    @AfterAll
    void stop() {
        broker.close();
        second.close();
    }

    @Test
    @Order(1)
    void aBrokerRegistersWithEveryNameserver() throws Exception {
        for (Server nameserver : List.of(first, second)) {
            Json route = awaitRoute(nameserver).get("brokerDatas").items().get(0);

            assertEquals(Map.of("0", broker.address()), route.get("brokerAddrs").textMap());
        }
    }

    @Test
    @Order(2)
    void aNameserverKnowsOnlyWhatItWasTold() throws Exception {
        try (var clients = new Clients(second.address())) {
            clients.admin().createAndUpdateKvConfig(NAMESPACE, "key", "value");
        }

        assertEquals("value", setting(second).succeeded().field("value"));
        setting(first).expect(Status.QUERY_NOT_FOUND);
    }

    @Test
    @Order(3)
    void aNewTopicIsRoutedAndUsedWhileOneNameserverIsDead() throws Exception {
        second.kill();
        try (var clients = new Clients(first.address())) {
            topic = broker.newTopic(1);
            clients.producer().send(topic.message("undisturbed"));
            Inbox inbox = Inbox.of(clients.pushConsumer(Names.unique("group"), topic, "*"));

            assertEquals(List.of("undisturbed"), bodies(inbox.await(1)));
        } finally {
            second.resume();
        }
    }

    @Test
    @Order(4)
    void aRestartedNameserverKeepsItsSettingsAndLearnsTheRoutesItMissed() throws Exception {
        assertEquals("value", setting(second).succeeded().field("value"));
        assertEquals(broker.name(), awaitRoute(second).get("queueDatas").items().get(0).get("brokerName").text());
    }

    private Json awaitRoute(Server nameserver) throws Exception {
        Callable<Reply> ask = () -> Connection.callOnce(nameserver.address(), Requests.route(topic.name()));
        return Await.value("a route", ask, reply -> reply.code() == Status.SUCCESS).json();
    }

    private static Reply setting(Server nameserver) throws IOException {
        Request request = new Request(Code.GET_KV_CONFIG).with("namespace", NAMESPACE).with("key", "key");
        return Connection.callOnce(nameserver.address(), request);
    }
}
