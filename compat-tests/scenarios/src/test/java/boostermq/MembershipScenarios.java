package boostermq;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import boostermq.support.Await;
import boostermq.support.Broker;
import boostermq.support.Code;
import boostermq.support.Connection;
import boostermq.support.Names;
import boostermq.support.Request;
import boostermq.support.Requests;
import boostermq.support.Shared;
import boostermq.support.Status;
import boostermq.support.Topic;
import java.io.IOException;
import java.time.Duration;
import java.util.List;
import org.apache.rocketmq.remoting.protocol.RemotingCommand;
import org.junit.jupiter.api.AutoClose;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;

class MembershipScenarios {
    private final Broker broker = Shared.broker();
    private final String group = Names.unique("group");
    private Topic topic;

    @AutoClose
    private Connection alice;

    @AutoClose
    private Connection bob;

    @BeforeEach
    void connect() throws Exception {
        topic = broker.newTopic(1);
        alice = broker.connect();
        bob = broker.connect();
    }

    @Test
    void aHeartbeatCreatesTheGroupAndItsRetryTopic() throws Exception {
        alice.call(Requests.heartbeat("alice", group, topic, "red")).succeeded();

        assertEquals(List.of("alice"), members());
        Topic retries = Topic.retriesOf(broker, group);
        retries.awaitRoute();
        assertEquals(List.of(retries.queue(0)), broker.producer().fetchPublishMessageQueues(retries.name()));
        var groups = broker.admin().getAllSubscriptionGroup(broker.address(), Await.PATIENCE.toMillis());
        assertEquals(16, groups.getSubscriptionGroupTable().get(group).getRetryMaxTimes());
    }

    @Test
    void aHeartbeatForAGroupThatMayNotBeCreatedSucceedsAndJoinsNothing() throws Exception {
        try (var connection = Shared.strictBroker().connect()) {
            connection.call(Requests.heartbeat("alice", group, topic, "red")).succeeded();

            connection.call(Requests.members(group)).expect(Status.SYSTEM_ERROR);
        }
    }

    @Test
    void everyMemberIsToldOfANewcomerButNotOfARepeatedHeartbeat() throws Exception {
        joinBoth();
        assertEquals(List.of("alice", "bob"), members());

        bob.call(Requests.heartbeat("bob", group, topic, "red")).succeeded();

        alice.assertSilentFor(Duration.ofMillis(500));
    }

    @Test
    void theOthersAreToldWhenAMemberUnregisters() throws Exception {
        joinBoth();

        bob.call(new Request(Code.UNREGISTER_CLIENT).with("clientID", "bob").with("consumerGroup", group)).succeeded();

        assertNotified(alice);
        assertEquals(List.of("alice"), members());
    }

    @Test
    void theOthersAreToldWhenAMemberDisconnects() throws Exception {
        joinBoth();

        bob.close();

        assertNotified(alice);
        assertEquals(List.of("alice"), members());
    }

    @Test
    void aGroupWithoutMembersIsAnErrorRatherThanAnEmptyList() throws Exception {
        broker.call(Requests.members(group)).expect(Status.SYSTEM_ERROR);
        alice.call(Requests.heartbeat("alice", group, topic, "red")).succeeded();
        assertEquals(List.of("alice"), members());

        alice.close();

        Await.equal(Status.SYSTEM_ERROR, () -> broker.call(Requests.members(group)).code());
    }

    @Test
    void aPullWithoutAFilterUsesTheNewestSubscriptionOfItsGroup() throws Exception {
        for (String tag : List.of("red", "blue", "green")) {
            topic.append(0, topic.tagged(tag, tag));
        }
        long version = Requests.SUBSCRIPTION_VERSION;

        alice.call(Requests.heartbeat("alice", group, topic, "red", version)).succeeded();
        assertEquals(List.of("red"), alice.call(Requests.subscribedPull(group, topic)).bodies());

        bob.call(Requests.heartbeat("bob", group, topic, "blue", version + 2)).succeeded();
        alice.call(Requests.heartbeat("alice", group, topic, "green", version + 1)).succeeded();
        assertEquals(List.of("blue"), alice.call(Requests.subscribedPull(group, topic)).bodies());
    }

    @Test
    void aPullWithoutAFilterIsRefusedUntilAHeartbeatBringsItsSubscription() throws Exception {
        alice.call(Requests.subscribedPull(group, topic)).expect(Status.SUBSCRIPTION_NOT_EXIST);

        alice.call(Requests.heartbeat("alice", group, topic, "red", Requests.SUBSCRIPTION_VERSION - 1)).succeeded();
        alice.call(Requests.subscribedPull(group, topic)).expect(Status.SUBSCRIPTION_NOT_LATEST);

        alice.call(Requests.heartbeat("alice", group, topic, "red")).succeeded();
        alice.call(Requests.subscribedPull(group, topic)).expect(Status.PULL_NOT_FOUND);
    }

    @Test
    void aTopicThatAHeartbeatLeavesOutIsUnsubscribed() throws Exception {
        alice.call(Requests.heartbeat("alice", group, topic, "red")).succeeded();
        assertNotified(alice);

        alice.call(Requests.heartbeat("alice", group, broker.newTopic(1), "red")).succeeded();

        assertNotified(alice);
        alice.call(Requests.subscribedPull(group, topic)).expect(Status.SUBSCRIPTION_NOT_EXIST);
    }

    private void joinBoth() throws Exception {
        alice.call(Requests.heartbeat("alice", group, topic, "red")).succeeded();
        assertNotified(alice);
        bob.call(Requests.heartbeat("bob", group, topic, "red")).succeeded();
        assertNotified(alice);
        assertNotified(bob);
    }

    private void assertNotified(Connection member) throws IOException {
        RemotingCommand notice = member.nextRequest();
        assertEquals(Code.NOTIFY_CONSUMER_IDS_CHANGED, notice.getCode());
        assertEquals(group, notice.getExtFields().get("consumerGroup"));
        assertTrue(notice.isOnewayRPC());
    }

    private List<String> members() throws IOException {
        return broker.call(Requests.members(group)).json().get("consumerIdList").sortedTexts();
    }
}
