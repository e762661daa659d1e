package boostermq.support;

import java.util.Map;
import org.apache.rocketmq.common.message.MessageQueue;
import org.apache.rocketmq.remoting.protocol.RemotingCommand;
import org.apache.rocketmq.remoting.protocol.RemotingSerializable;

/** Requests to reset a group's offsets, and the table that comes back. */
public final class Resets {
    /** As a timestamp, the end of each queue. */
    public static final long LATEST = -1;

    private Resets() {}

    public static Request toTime(String group, Topic topic, long timestamp) {
        return new Request(Code.INVOKE_BROKER_TO_RESET_OFFSET)
                .with("topic", topic.name())
                .with("group", group)
                .with("timestamp", timestamp)
                .with("isForce", true);
    }

    public static Request toOffset(String group, Topic topic, int queue, long offset) {
        return toTime(group, topic, LATEST).with("queueId", queue).with("offset", offset);
    }

    public static Map<MessageQueue, Long> offsetsIn(RemotingCommand frame) {
        return RemotingSerializable.decode(frame.getBody(), Table.class).offsetTable;
    }

    /** The client's own class for this body moved between 4.x and 5.x. */
    public static final class Table {
        public Map<MessageQueue, Long> offsetTable;
    }
}
