package boostermq.support;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.ByteArrayOutputStream;
import java.io.DataOutputStream;
import java.io.IOException;
import java.util.ArrayList;
import java.util.List;
import java.util.StringJoiner;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.zip.DeflaterOutputStream;
import org.apache.rocketmq.common.TopicConfig;
import org.apache.rocketmq.common.UtilAll;

/** A broker's side of the talk with a nameserver. Its addresses are only names: nothing dials them. */
public final class PretendBroker implements AutoCloseable {
    /** Compressed registrations have this form before 5.0, which appends static topics. */
    private static final int VERSION_4_9_7 = 407;

    private static final AtomicInteger LAST_PORT = new AtomicInteger();

    public final String cluster;
    public final String name;
    public final long id;
    public final String address = "127.0.0.1:" + LAST_PORT.incrementAndGet();
    public final String replicationAddress = "127.0.0.1:" + LAST_PORT.incrementAndGet();

    private final Connection connection;
    private final List<TopicConfig> topics = new ArrayList<>();
    private int dataVersion;

    public PretendBroker(Server nameserver, String cluster, String name, long id) throws IOException {
        this.cluster = cluster;
        this.name = name;
        this.id = id;
        connection = new Connection(nameserver.address());
        // Like a real broker, it starts with several topics: a lone one would read as an update.
        add(new TopicConfig(cluster, 1, 1, 7));
        add(new TopicConfig(name, 1, 1, 7));
    }

    public void add(TopicConfig topic) {
        topics.removeIf(held -> held.getTopicName().equals(topic.getTopicName()));
        topics.add(topic);
        dataVersion++;
    }

    public Reply register() throws IOException {
        return call(registration(topics)).succeeded();
    }

    public Reply call(Request request) throws IOException {
        return connection.call(request);
    }

    /** A request that says which broker makes it. */
    public Request request(int code) {
        return new Request(code)
                .with("clusterName", cluster)
                .with("brokerName", name)
                .with("brokerId", id)
                .with("brokerAddr", address);
    }

    public String dataVersion() {
        return "{\"counter\":%d,\"stateVersion\":0,\"timestamp\":1700000000000}".formatted(dataVersion);
    }

    public Request registration() {
        return registration(topics);
    }

    public Request registration(List<TopicConfig> listed) {
        var table = new StringJoiner(",");
        for (TopicConfig topic : listed) {
            table.add("""
                    "%s":{"topicName":"%1$s","readQueueNums":%d,"writeQueueNums":%d,"perm":%d,\
                    "topicSysFlag":%d,"topicFilterType":"SINGLE_TAG","order":false}"""
                    .formatted(topic.getTopicName(), topic.getReadQueueNums(), topic.getWriteQueueNums(),
                            topic.getPerm(), topic.getTopicSysFlag()));
        }
        String body = """
                {"filterServerList":[],"topicConfigSerializeWrapper":{"dataVersion":%s,"topicConfigTable":{%s}}}"""
                .formatted(dataVersion(), table);
        return registrationOf(body.getBytes(UTF_8)).with("compressed", false);
    }

    public Request compressedRegistration() throws IOException {
        var body = new ByteArrayOutputStream();
        try (var output = new DataOutputStream(new DeflaterOutputStream(body))) {
            writeText(output, dataVersion());
            output.writeInt(topics.size());
            for (TopicConfig topic : topics) {
                writeText(output, topic.encode());
            }
            writeText(output, "[]");
        }
        return registrationOf(body.toByteArray()).with("compressed", true).version(VERSION_4_9_7);
    }

    /** Drops the connection, as the death of a broker does. */
    @Override
    public void close() {
        connection.close();
    }

    private Request registrationOf(byte[] body) {
        return request(Code.REGISTER_BROKER)
                .with("haServerAddr", replicationAddress)
                .with("bodyCrc32", UtilAll.crc32(body))
                .body(body);
    }

    private static void writeText(DataOutputStream output, String text) throws IOException {
        byte[] bytes = text.getBytes(UTF_8);
        output.writeInt(bytes.length);
        output.write(bytes);
    }
}
