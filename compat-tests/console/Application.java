import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.util.Base64;
import java.util.HashMap;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.locks.LockSupport;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.common.consumer.ConsumeFromWhere;
import org.apache.rocketmq.common.message.Message;

/** Stock clients, steered by lines of words between tabs. Each line is answered with one. */
public class Application {
    private final String nameserver;
    private final DefaultMQProducer producer = new DefaultMQProducer("producers", true, null);
    private final Map<String, DefaultMQPushConsumer> consumers = new HashMap<>();
    /** By group: works, fails or hangs. */
    private final Map<String, String> moods = new ConcurrentHashMap<>();
    /** How often a group has accepted a message, by group, topic and key. */
    private final Map<String, Integer> accepted = new ConcurrentHashMap<>();

    Application(String nameserver) throws Exception {
        this.nameserver = nameserver;
        producer.setNamesrvAddr(nameserver);
        producer.setSendMsgTimeout(60_000);
        producer.setMqClientApiTimeout(60_000);
        producer.start();
    }

    public static void main(String[] arguments) {
        try {
            var application = new Application(arguments[0]);
            var lines = new BufferedReader(new InputStreamReader(System.in, UTF_8));
            for (String line; (line = lines.readLine()) != null; ) {
                System.out.println("answer\t" + application.obey(line.split("\t", -1)));
            }
        } catch (Exception failure) {
            failure.printStackTrace();
        }
        Runtime.getRuntime().halt(0);
    }

    private Object obey(String[] words) throws Exception {
        return switch (words[0]) {
            case "send" -> {
                var message = new Message(words[1], words[2], words[3], Base64.getDecoder().decode(words[4]));
                for (int at = 5; at < words.length; at += 2) {
                    message.getProperties().put(words[at], words[at + 1]);
                }
                yield producer.send(message).getMsgId();
            }
            case "consume" -> consume(words[1], words[2]);
            case "mood" -> moods.put(words[1], words[2]);
            case "stop" -> {
                consumers.remove(words[1]).shutdown();
                yield "stopped";
            }
            case "accepted" -> accepted.getOrDefault(String.join(" ", words[1], words[2], words[3]), 0);
            default -> throw new IllegalArgumentException(words[0]);
        };
    }

    private String consume(String group, String topic) throws Exception {
        var consumer = new DefaultMQPushConsumer(group, true, null);
        consumer.setNamesrvAddr(nameserver);
        consumer.setConsumeFromWhere(ConsumeFromWhere.CONSUME_FROM_FIRST_OFFSET);
        consumer.setMqClientApiTimeout(60_000);
        consumer.setMaxReconsumeTimes(0);
        consumer.setPersistConsumerOffsetInterval(200);
        consumer.subscribe(topic, "*");
        moods.put(group, "works");
        consumer.registerMessageListener((MessageListenerConcurrently) (messages, context) -> {
            while (moods.get(group).equals("hangs")) {
                LockSupport.parkNanos(20_000_000);
            }
            if (moods.get(group).equals("fails")) {
                return ConsumeConcurrentlyStatus.RECONSUME_LATER;
            }
            messages.forEach(got -> accepted.merge(String.join(" ", group, got.getTopic(), got.getKeys()), 1, Integer::sum));
            return ConsumeConcurrentlyStatus.CONSUME_SUCCESS;
        });
        consumer.start();
        consumers.put(group, consumer);
        return consumer.buildMQClientId();
    }
}
