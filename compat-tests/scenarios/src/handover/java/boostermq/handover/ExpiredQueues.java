package boostermq.handover;

import static boostermq.support.Messages.numbered;
import static org.junit.jupiter.api.Assertions.assertEquals;

import boostermq.support.Broker;
import boostermq.support.Messages;
import boostermq.support.Request;
import boostermq.support.Requests;
import boostermq.support.Status;
import boostermq.support.Topic;
import java.io.IOException;
import java.util.Collections;
import java.util.List;

/** Queues whose messages have all expired, so that only their last files know their next offsets. */
final class ExpiredQueues {
    private static final int MESSAGES = 30;

    private final Topic topic;
    private final long firstKeptRecord;
    private int used;

    /** Must come first on a new store with small log files. Each {@link #check} uses up one queue. */
    ExpiredQueues(Broker broker, int queues, int logFileBytes) throws Exception {
        topic = broker.newTopic(queues);
        for (int queue = 0; queue < queues; queue++) {
            topic.fill(queue, numbered("expiring", MESSAGES));
        }
        Topic filler = broker.newTopic(1);
        filler.fill(0, Collections.nCopies(logFileBytes / 2000, " ".repeat(2000)));
        firstKeptRecord = Messages.logOffset(filler.send(0, filler.message("kept")));
    }

    /** Java's retention first runs a minute after its start, so this stands in for it, on a broker that is down. */
    void expire() throws IOException {
        StoreFiles.of(topic.broker()).deleteLogFilesBefore(firstKeptRecord);
    }

    void check(Hop hop) throws Exception {
        int queue = used++;
        Request tooEarly = Requests.pull("TOOLS_CONSUMER", topic, queue, 1);
        assertEquals(MESSAGES, topic.end(queue));
        // 4.9.7 does not raise the start of a queue that has no message left, and only fails to read each one.
        int status = hop.to().equals("4.9.7") ? Status.PULL_RETRY_IMMEDIATELY : Status.PULL_OFFSET_MOVED;
        topic.broker().call(tooEarly).expect(status);

        assertEquals(MESSAGES, topic.append(queue, topic.message("new")).getQueueOffset());

        for (int revived = 0; revived <= queue; revived++) {
            Request pull = Requests.pull("TOOLS_CONSUMER", topic, revived, MESSAGES);
            assertEquals(List.of("new"), topic.broker().call(pull).bodies());
        }
    }
}
