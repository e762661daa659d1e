package boostermq.support;

import java.util.ArrayDeque;
import java.util.Deque;
import java.util.function.Consumer;
import org.apache.rocketmq.client.ClientConfig;
import org.apache.rocketmq.client.consumer.DefaultLitePullConsumer;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.exception.MQClientException;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.common.consumer.ConsumeFromWhere;
import org.apache.rocketmq.tools.admin.DefaultMQAdminExt;

/** Makes stock clients, each with connections and an id of its own, and shuts them down on close. */
public final class Clients implements AutoCloseable {
    private static final int TIMEOUT_MILLIS = (int) Await.PATIENCE.toMillis();

    private final String nameservers;
    private final Deque<Runnable> shutdowns = new ArrayDeque<>();

    public Clients() {
        this(Shared.nameserver().address());
    }

    public Clients(String nameservers) {
        this.nameservers = nameservers;
    }

    public DefaultMQProducer producer() throws MQClientException {
        return producer(producer -> {});
    }

    /** A started producer that never retries, so that a scenario sees every refusal. */
    public DefaultMQProducer producer(Consumer<DefaultMQProducer> adjust) throws MQClientException {
        var producer = new DefaultMQProducer(Names.unique("producers"));
        adopt(producer, producer::shutdown);
        producer.setSendMsgTimeout(TIMEOUT_MILLIS);
        producer.setRetryTimesWhenSendFailed(0);
        producer.setRetryTimesWhenSendAsyncFailed(0);
        adjust.accept(producer);
        producer.start();
        return producer;
    }

    public DefaultMQAdminExt admin() throws MQClientException {
        var admin = new DefaultMQAdminExt(Names.unique("admins"), TIMEOUT_MILLIS);
        adopt(admin, admin::shutdown);
        admin.start();
        return admin;
    }

    /** A push consumer that begins at the first offset. The caller adds a listener and starts it. */
    public DefaultMQPushConsumer pushConsumer(String group, Topic topic, String tags) throws MQClientException {
        var consumer = new DefaultMQPushConsumer(group);
        adopt(consumer, consumer::shutdown);
        // The group's retry topic appears only after the first heartbeat.
        consumer.setPollNameServerInterval(1000);
        // The client drops a heartbeat that meets another, and would then wait 30 s for the next.
        consumer.setHeartbeatBrokerInterval(1000);
        consumer.setConsumeFromWhere(ConsumeFromWhere.CONSUME_FROM_FIRST_OFFSET);
        consumer.setConsumeThreadMin(2);
        consumer.setConsumeThreadMax(2);
        consumer.subscribe(topic.name(), tags);
        return consumer;
    }

    /** A lite pull consumer that commits only when told. The caller starts it. */
    public DefaultLitePullConsumer litePullConsumer(String group) {
        var consumer = new DefaultLitePullConsumer(group);
        adopt(consumer, consumer::shutdown);
        consumer.setConsumeFromWhere(ConsumeFromWhere.CONSUME_FROM_FIRST_OFFSET);
        consumer.setAutoCommit(false);
        consumer.setPullThreadNums(4);
        return consumer;
    }

    /** Points a client that was made elsewhere at our nameservers, and shuts it down on close. */
    public void adopt(ClientConfig client, Runnable shutdown) {
        client.setNamesrvAddr(nameservers);
        client.setInstanceName(Names.unique("client"));
        client.setMqClientApiTimeout(TIMEOUT_MILLIS);
        shutdowns.push(shutdown);
    }

    @Override
    public void close() {
        shutdowns.forEach(Runnable::run);
    }
}
