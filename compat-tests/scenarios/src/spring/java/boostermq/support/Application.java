package boostermq.support;

import java.util.List;
import org.apache.rocketmq.spring.core.RocketMQTemplate;
import org.springframework.boot.Banner;
import org.springframework.boot.autoconfigure.EnableAutoConfiguration;
import org.springframework.boot.builder.SpringApplicationBuilder;
import org.springframework.context.ConfigurableApplicationContext;

/** The Spring Boot application that all Spring scenarios share, set up only by properties and annotations. */
@EnableAutoConfiguration
public class Application {
    private static final List<String> TOPICS = List.of(
            "plain", "filtered", "broadcast", "failing", "rewound", "traced", "questions", "transactions", "pulled");

    private static ConfigurableApplicationContext context;

    public static RocketMQTemplate template() throws Exception {
        return bean(RocketMQTemplate.class);
    }

    public static synchronized <T> T bean(Class<T> type) throws Exception {
        if (context == null) {
            context = start();
            Shared.closeAtEnd(context::close);
        }
        return context.getBean(type);
    }

    private static ConfigurableApplicationContext start() throws Exception {
        // A listener looks for a missing topic only every 30 s, so all exist before it starts.
        Broker broker = Shared.broker();
        for (String topic : TOPICS) {
            broker.newTopic(1, topic);
        }
        broker.newTopic(4, "orderly");
        broker.newTopic(1, Topic.retriesOf(broker, "failing").name());

        // The admin client brings an SLF4J that is too new for Boot's Logback.
        System.setProperty("org.springframework.boot.logging.LoggingSystem", "none");
        return new SpringApplicationBuilder(Application.class)
                .sources(Listeners.class.getClasses())
                .bannerMode(Banner.Mode.OFF)
                .properties(
                        "rocketmq.name-server=" + Shared.nameserver().address(),
                        "rocketmq.producer.group=spring",
                        "rocketmq.producer.send-message-timeout=" + Await.PATIENCE.toMillis(),
                        "rocketmq.producer.enable-msg-trace=true",
                        "rocketmq.pull-consumer.group=pulled",
                        "rocketmq.pull-consumer.topic=pulled")
                .run();
    }
}
