package boostermq;

import static boostermq.support.Messages.body;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import boostermq.support.Await;
import boostermq.support.Broker;
import boostermq.support.Clients;
import boostermq.support.Inbox;
import boostermq.support.Names;
import boostermq.support.Requests;
import boostermq.support.Shared;
import boostermq.support.Topic;
import java.io.IOException;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.client.trace.TraceContext;
import org.apache.rocketmq.client.trace.TraceDataEncoder;
import org.apache.rocketmq.client.trace.TraceType;
import org.apache.rocketmq.common.consumer.ConsumeFromWhere;
import org.apache.rocketmq.common.message.MessageExt;
import org.junit.jupiter.api.Order;
import org.junit.jupiter.api.Test;

@Order(1)
class TraceScenarios {
    private static final String TRACE_TOPIC = "RMQ_SYS_TRACE_TOPIC";

    private final Broker broker = Shared.broker();

    @Test
    void aMessagesSendAndConsumptionAreFoundUnderItsId() throws Exception {
        Topic topic = broker.newTopic(1);
        try (var clients = new Clients()) {
            var producer = new DefaultMQProducer(Names.unique("producers"), true, null);
            clients.adopt(producer, producer::shutdown);
            producer.setSendMsgTimeout((int) Await.PATIENCE.toMillis());
            producer.start();
            var consumer = new DefaultMQPushConsumer(Names.unique("group"), true, null);
            clients.adopt(consumer, consumer::shutdown);
            consumer.setConsumeFromWhere(ConsumeFromWhere.CONSUME_FROM_FIRST_OFFSET);
            consumer.subscribe(topic.name(), "*");
            Inbox.of(consumer);

            SendResult result = producer.send(topic.message("traced"));

            Map<TraceType, TraceContext> steps =
                    Await.value("three steps", () -> traceOf(result.getMsgId()), found -> found.size() == 3);
            TraceContext sent = steps.get(TraceType.Pub);
            assertEquals(producer.getProducerGroup(), sent.getGroupName());
            assertEquals("DefaultRegion", sent.getRegionId());
            assertEquals(result.getOffsetMsgId(), sent.getTraceBeans().get(0).getOffsetMsgId());
            assertEquals(consumer.getConsumerGroup(), steps.get(TraceType.SubBefore).getGroupName());
            assertTrue(steps.get(TraceType.SubAfter).isSuccess());
        }
    }

    @Test
    void onlyABrokerWithTheTraceTopicOnServesIt() throws Exception {
        assertTrue(Shared.strictBroker().isRegistered());

        var queues = broker.admin().examineTopicRouteInfo(TRACE_TOPIC).getQueueDatas();

        assertEquals(List.of(broker.name()), queues.stream().map(data -> data.getBrokerName()).toList());
        assertEquals(1, queues.get(0).getWriteQueueNums());
    }

    private Map<TraceType, TraceContext> traceOf(String id) throws IOException {
        var steps = new HashMap<TraceType, TraceContext>();
        for (MessageExt record : broker.call(Requests.queryByKey(new Topic(broker, TRACE_TOPIC), id)).messages()) {
            TraceDataEncoder.decoderFromTraceDataString(body(record))
                    .forEach(step -> steps.put(step.getTraceType(), step));
        }
        return steps;
    }
}
