package boostermq.support;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.function.Predicate;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import java.util.stream.Collectors;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.common.message.Message;

/** A nameserver and a broker on which mqadmin is compared. */
public final class Site implements AutoCloseable {
    private static final Map<String, String> VOLATILE = new LinkedHashMap<>();

    static {
        VOLATILE.put("(?m)^\\s+(at |\\.\\.\\. ).*$", "");
        VOLATILE.put("\\b[0-9A-F]{32,56}\\b", "<id>");
        VOLATILE.put("20\\d\\d-\\d\\d-\\d\\d \\d\\d:\\d\\d:\\d\\d([,.]\\d+)?", "<time>");
        VOLATILE.put("(?<![.\\d])(\\d{13}|\\d{17})\\b", "<time>");
        VOLATILE.put("[\\w.:%]+@client-\\d+", "<client>");
        VOLATILE.put("127\\.0\\.0\\.1:\\d+", "<address>");
        VOLATILE.put("(producers|admins)-\\d{4}", "$1");
        // Difference.WHOLE_RECORD_CHECKSUM, which also moves every record in the log.
        VOLATILE.put("__CRC32#=\\d+, |, __CRC32#=\\d+", "");
        VOLATILE.put(
                "(storeSize=|commitLogOffset=|CommitLog Offset:\\s+|physicOffset=|physicSize=|@<id>@)\\d+", "$1<log>");
    }

    private static final Pattern PRINTED_MAP = Pattern.compile("(?<=\\{)[^{}\\n]+(?=})");

    private final Server nameserver;
    private final Broker broker;
    private final List<Broker> slaves = new ArrayList<>();
    private final Clients clients;
    private final Path files = Files.createTempDirectory("site");
    /** What differs between sites, by the word that stands for it in commands and in their output. */
    private final Map<String, String> words = new LinkedHashMap<>();

    private Site(Server nameserver, String brokerProgram, String... settings) throws Exception {
        this.nameserver = nameserver;
        broker = Broker.startAs(brokerProgram, nameserver.address(), settings);
        clients = new Clients(nameserver.address());
        words.put("$CLUSTER", broker.cluster());
        words.put("$BROKER", broker.name());
        words.put("$ADDRESS", broker.address());
        words.put("$FILES", files.toString());
    }

    /**
     * Holds the topic Orders, the group Late that has read a part of it, the topic News with the online group Live,
     * and a traced message.
     */
    public static Site filled(String program) throws Exception {
        var site = new Site(
                Server.nameserverAs(program),
                program,
                "traceTopicEnable=true",
                "flushDiskType=SYNC_FLUSH",
                "cleanFileForciblyEnable=false",
                "enablePropertyFilter=true",
                "recallMessageEnable=true");
        site.fillOrders();
        site.fillNews();
        return site;
    }

    /** Lets only {@link Account#OPERATOR} in, by the ACL version that this mqadmin manages. */
    public static Site guarded(String program) throws Exception {
        String[] plainAcl = {
            "aclEnable=true",
            "rocketmqHome=$HOME",
            "file:conf/plain_acl.yml=accounts:\\n- {accessKey: operator, secretKey: operator-secret, admin: true}"
        };
        var site = new Site(Server.nameserverAs("ours"), program, Mqadmin.is5() ? Account.aclSettings() : plainAcl);
        site.words.put("$HOME", site.broker.server().settingsFile().getParent().toString());
        return site;
    }

    /** The nameserver holds a controller. The broker is master, and has two slaves of ours, one dead. */
    public static Site controlled(String program) throws Exception {
        Server nameserver = Server.nameserverAs(program, "enableControllerInNamesrv=true");
        String[] settings = {
            "enableControllerMode=true", "controllerAddr=" + nameserver.nextPortAddress(), "haSendHeartbeatInterval=500"
        };
        var site = new Site(nameserver, program, settings);
        site.broker.newTopic(1, "Orders").fill(0, List.of("order"));
        for (int id = 2; id <= 3; id++) {
            site.slaves.add(Broker.startInGroup(site.broker.name(), "ours", nameserver.address(), settings));
        }
        site.slaves.get(1).server().kill();
        site.words.put("$CONTROLLER", nameserver.nextPortAddress());
        site.words.put("$SECOND", site.slaves.get(0).address());
        return site;
    }

    private void fillOrders() throws Exception {
        Topic orders = broker.newTopic(2, "Orders");
        for (int n = 0; n < 7; n++) {
            var message = new Message("Orders", n % 3 == 0 ? "red" : "blue", "key" + n, ("order" + n).getBytes(UTF_8));
            SendResult sent = orders.append(n % 2, message);
            words.putIfAbsent("$OFFSET_ID", sent.getOffsetMsgId());
            words.putIfAbsent("$UNIQUE_KEY", sent.getMsgId());
        }
        for (String group : List.of("Late", "Copy")) {
            broker.admin().createAndUpdateSubscriptionGroupConfig(broker.address(), VersionedApi.groupConfig(group));
        }
        // Tools find a group's brokers through its retry topic.
        broker.newTopic(1, "%RETRY%Late");
        broker.newTopic(1, "%RETRY%Copy");
        orders.commit("Late", 0, 3);
        orders.commit("Late", 1, 1);
    }

    private void fillNews() throws Exception {
        Topic news = broker.newTopic(1, "News");
        var producer = new DefaultMQProducer("Reporters", true, null);
        clients.adopt(producer, producer::shutdown);
        producer.setSendMsgTimeout((int) Await.PATIENCE.toMillis());
        producer.setHeartbeatBrokerInterval(1000);
        producer.start();
        SendResult sent = producer.send(news.message("headline"));
        words.put("$TRACED_KEY", sent.getMsgId());
        words.put("$NEWS_ID", sent.getOffsetMsgId());
        var consumer = clients.pushConsumer("Live", news, "*");
        consumer.setPersistConsumerOffsetInterval(200);
        Inbox.of(consumer).await(1);
        words.put("$CLIENT", consumer.buildMQClientId());
    }

    public Broker broker() {
        return broker;
    }

    public void write(String file, String text) throws Exception {
        Files.writeString(files.resolve(file), text);
    }

    /** Runs a command. What it exports to {@code $FILES/out} counts as printed. */
    public Mqadmin.Outcome run(String line, Predicate<String> enough) throws Exception {
        for (var word : words.entrySet()) {
            line = line.replace(word.getKey(), word.getValue());
        }
        Path out = Files.createDirectories(files.resolve("out"));
        Mqadmin.Outcome outcome = Mqadmin.run(nameserver.address(), line, enough);
        var printed = new StringBuilder(outcome.printed());
        try (var exported = Files.list(out)) {
            for (Path file : exported.toList()) {
                printed.append('\n').append(Files.readString(file));
                Files.delete(file);
            }
        }
        return new Mqadmin.Outcome(withoutVolatileFields(printed.toString()), outcome.requests());
    }

    private String withoutVolatileFields(String text) {
        for (var word : words.entrySet()) {
            text = text.replace(word.getValue(), word.getKey());
        }
        for (var mask : VOLATILE.entrySet()) {
            text = text.replaceAll(mask.getKey(), mask.getValue());
        }
        text = PRINTED_MAP.matcher(text).replaceAll(map -> Matcher.quoteReplacement(
                Arrays.stream(map.group().split(", ")).sorted().collect(Collectors.joining(", "))));
        return text.replaceAll("[ \t]+", " ").replaceAll("(?m)^ | $", "");
    }

    @Override
    public void close() {
        clients.close();
        slaves.forEach(Broker::close);
        broker.close();
        nameserver.close();
    }
}
