package boostermq.support;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.IOException;
import java.util.List;
import java.util.stream.IntStream;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.common.message.MessageClientExt;
import org.apache.rocketmq.common.message.MessageDecoder;
import org.apache.rocketmq.common.message.MessageExt;

/** Messages reduced to the parts that scenarios compare. */
public final class Messages {
    private Messages() {}

    /** Bodies that sort in the order in which they are listed. */
    public static List<String> numbered(String prefix, int count) {
        return IntStream.range(0, count).mapToObj(n -> "%s-%03d".formatted(prefix, n)).toList();
    }

    public static String body(MessageExt message) {
        return new String(message.getBody(), UTF_8);
    }

    public static List<String> bodies(List<MessageExt> messages) {
        return messages.stream().map(Messages::body).toList();
    }

    public static List<String> sortedBodies(List<MessageExt> messages) {
        return bodies(messages).stream().sorted().toList();
    }

    public static long logOffset(SendResult sent) throws IOException {
        return MessageDecoder.decodeMessageId(sent.getOffsetMsgId()).getOffset();
    }

    /** The id made of the store's address and the record's place in the commit log. */
    public static String offsetId(MessageExt message) {
        return ((MessageClientExt) message).getOffsetMsgId();
    }
}
