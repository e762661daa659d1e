import java.nio.ByteBuffer;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Collections;
import java.util.List;
import java.util.Locale;
import java.util.concurrent.Semaphore;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.SendCallback;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.client.producer.SendStatus;
import org.apache.rocketmq.common.consumer.ConsumeFromWhere;
import org.apache.rocketmq.common.message.Message;

/**
 * The stock producer, and push consumer, as a load for scripts/compare. It keeps a window of 1 KiB
 * messages unanswered (send) or unconsumed (deliver), and prints a line of JSON for each run.
 *
 * <p>Arguments: send|deliver NAMESERVER TOPIC BROKER-PID WARM-UP-SECONDS RUNS SECONDS
 */
public class StockLoad {
    private final Semaphore window = new Semaphore(256);
    private List<Long> latencies = new ArrayList<>();

    public static void main(String[] arguments) {
        try {
            var load = new StockLoad();
            load.start(arguments[0].equals("deliver"), arguments[1], arguments[2]);
            var broker = ProcessHandle.of(Long.parseLong(arguments[3])).orElseThrow();
            Thread.sleep(1000 * Long.parseLong(arguments[4]));
            for (int run = 0; run < Integer.parseInt(arguments[5]); run++) {
                load.report(broker, Double.parseDouble(arguments[6]));
            }
        } catch (Exception failure) {
            fail(failure);
        }
        Runtime.getRuntime().halt(0);
    }

    private static void fail(Throwable failure) {
        failure.printStackTrace();
        Runtime.getRuntime().halt(1);
    }

    private void start(boolean consumes, String nameserver, String topic) throws Exception {
        var producer = new DefaultMQProducer("stock_load");
        producer.setNamesrvAddr(nameserver);
        producer.setSendMsgTimeout(30_000);
        producer.start();
        // This makes the topic, which a consumer must find in the routes when it starts.
        window.acquire(consumes ? 1 : 0);
        producer.send(message(topic));
        if (consumes) {
            Thread.sleep(1000);
            consume(nameserver, topic);
        }
        new Thread(() -> keepSending(producer, topic, !consumes)).start();
    }

    private static Message message(String topic) {
        return new Message(topic, "TagA", ByteBuffer.allocate(1024).putLong(System.nanoTime()).array());
    }

    private void keepSending(DefaultMQProducer producer, String topic, boolean endsWithReply) {
        try {
            while (true) {
                window.acquire();
                Message message = message(topic);
                producer.send(message, new SendCallback() {
                    @Override
                    public void onSuccess(SendResult result) {
                        if (result.getSendStatus() != SendStatus.SEND_OK) {
                            fail(new IllegalStateException(result.toString()));
                        } else if (endsWithReply) {
                            count(message);
                        }
                    }

                    @Override
                    public void onException(Throwable failure) {
                        fail(failure);
                    }
                });
            }
        } catch (Exception failure) {
            fail(failure);
        }
    }

    private void consume(String nameserver, String topic) throws Exception {
        var consumer = new DefaultMQPushConsumer(topic);
        consumer.setNamesrvAddr(nameserver);
        consumer.setConsumeFromWhere(ConsumeFromWhere.CONSUME_FROM_FIRST_OFFSET);
        consumer.subscribe(topic, "*");
        consumer.registerMessageListener((MessageListenerConcurrently) (messages, context) -> {
            messages.forEach(this::count);
            return ConsumeConcurrentlyStatus.CONSUME_SUCCESS;
        });
        consumer.start();
    }

    private synchronized void count(Message message) {
        latencies.add(System.nanoTime() - ByteBuffer.wrap(message.getBody()).getLong());
        window.release();
    }

    private synchronized List<Long> takeLatencies() {
        List<Long> taken = latencies;
        latencies = new ArrayList<>();
        return taken;
    }

    private void report(ProcessHandle broker, double seconds) throws InterruptedException {
        Duration cpuBefore = broker.info().totalCpuDuration().orElseThrow();
        takeLatencies();
        long began = System.nanoTime();
        Thread.sleep((long) (seconds * 1000));
        List<Long> taken = takeLatencies();
        long nanos = System.nanoTime() - began;
        Duration cpu = broker.info().totalCpuDuration().orElseThrow().minus(cpuBefore);
        Collections.sort(taken);
        System.out.printf(
                Locale.ROOT,
                "{\"per_second\":%f,\"p99_us\":%f,\"cpu_us_per_message\":%f}%n",
                taken.size() * 1e9 / nanos,
                taken.get(taken.size() * 99 / 100) / 1e3,
                cpu.toNanos() / 1e3 / taken.size());
    }
}
