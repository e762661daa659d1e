package boostermq;

import static java.util.stream.Collectors.toSet;
import static org.junit.jupiter.api.Assertions.assertEquals;

import boostermq.support.Broker;
import boostermq.support.Code;
import boostermq.support.Names;
import boostermq.support.Reply;
import boostermq.support.Requests;
import boostermq.support.Shared;
import boostermq.support.Topic;
import java.io.IOException;
import java.util.Set;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;

/** Each request here has a connection of its own: a lock belongs to a client id. */
class QueueLockScenarios {
    private final Broker broker = Shared.broker();
    private final String group = Names.unique("group");
    private Topic topic;

    @BeforeEach
    void createTopic() throws Exception {
        topic = broker.newTopic(3);
    }

    @Test
    void aClientIsGrantedTheQueuesThatAreFreeOrAlreadyItsOwn() throws Exception {
        assertEquals(Set.of(0, 1), lock("alice", group, 0, 1));
        assertEquals(Set.of(2), lock("bob", group, 1, 2));
        assertEquals(Set.of(0, 1), lock("alice", group, 0, 1, 2));
    }

    @Test
    void onlyTheOwnerCanUnlock() throws Exception {
        lock("alice", group, 0, 1);

        unlock("bob", 0);
        assertEquals(Set.of(), lock("bob", group, 0, 1));

        unlock("alice", 0);
        assertEquals(Set.of(0), lock("bob", group, 0, 1));
    }

    @Test
    void groupsLockIndependently() throws Exception {
        assertEquals(Set.of(0), lock("alice", group, 0));
        assertEquals(Set.of(0), lock("bob", Names.unique("group"), 0));
    }

    private Set<Integer> lock(String client, String inGroup, int... queues) throws IOException {
        Reply reply = broker.call(Requests.queueLocks(Code.LOCK_BATCH_MQ, client, inGroup, topic, queues));
        return reply.json().get("lockOKMQSet").items().stream()
                .map(queue -> queue.get("queueId").integer())
                .collect(toSet());
    }

    private void unlock(String client, int... queues) throws IOException {
        broker.call(Requests.queueLocks(Code.UNLOCK_BATCH_MQ, client, group, topic, queues)).succeeded();
    }
}
