package boostermq.support;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.IOException;
import java.util.HashMap;
import java.util.Map;
import org.apache.rocketmq.acl.common.AclClientRPCHook;
import org.apache.rocketmq.acl.common.SessionCredentials;
import org.apache.rocketmq.client.exception.MQClientException;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.remoting.RPCHook;
import org.apache.rocketmq.remoting.protocol.RemotingCommand;

/** Somebody who signs requests, with the stock client's hook. */
public record Account(String name, String secret) {
    public static final Account OPERATOR = new Account("operator", "operator-secret");

    /** The {@code broker.conf} lines that turn ACL 2.0 on, with {@link #OPERATOR} as its super user. */
    public static String[] aclSettings() {
        return new String[] {
            "authenticationEnabled=true",
            "authorizationEnabled=true",
            "authenticationMetadataProvider=org.apache.rocketmq.auth.authentication.provider.LocalAuthenticationMetadataProvider",
            "authorizationMetadataProvider=org.apache.rocketmq.auth.authorization.provider.LocalAuthorizationMetadataProvider",
            "initAuthenticationUser={\"username\":\"operator\",\"password\":\"operator-secret\"}",
        };
    }

    /** Has the operator make an ordinary user, who may do nothing yet. */
    public static Account newUser(Broker broker) throws IOException {
        var user = new Account(Names.unique("user"), Names.unique("secret"));
        OPERATOR.call(broker, 3001, Map.of("username", user.name), "{\"password\":\"" + user.secret + "\"}").succeeded();
        return user;
    }

    /** Has the operator create a topic with one queue, and waits for its route. */
    public static Topic newTopic(Broker broker) throws Exception {
        var topic = new Topic(broker, Names.unique("topic"));
        var fields = Map.of("topic", topic.name(), "defaultTopic", "TBW102", "readQueueNums", "1",
                "writeQueueNums", "1", "perm", "6", "topicFilterType", "SINGLE_TAG", "order", "false");
        OPERATOR.call(broker, 17, fields, "").succeeded();
        topic.awaitRoute();
        return topic;
    }

    public void grant(Broker broker, String resource, String action, String decision) throws IOException {
        String entry = "{\"resource\":\"%s\",\"actions\":[\"%s\"],\"decision\":\"%s\"}".formatted(resource, action, decision);
        String acl = "{\"subject\":\"User:%s\",\"policies\":[{\"entries\":[%s]}]}".formatted(name, entry);
        OPERATOR.call(broker, 3006, Map.of("subject", "User:" + name), acl).succeeded();
    }

    public RPCHook hook() {
        return new AclClientRPCHook(new SessionCredentials(name, secret));
    }

    public DefaultMQProducer producer(Clients clients) throws MQClientException {
        var producer = new DefaultMQProducer(Names.unique("producers"), hook());
        clients.adopt(producer, producer::shutdown);
        producer.setSendMsgTimeout((int) Await.PATIENCE.toMillis());
        producer.setRetryTimesWhenSendFailed(0);
        producer.start();
        return producer;
    }

    public Reply call(Broker broker, int code, Map<String, String> fields, String body) throws IOException {
        RemotingCommand command = RemotingCommand.createRequestCommand(code, null);
        command.setExtFields(new HashMap<>(fields));
        command.setBody(body.getBytes(UTF_8));
        hook().doBeforeRequest(broker.address(), command);
        var request = new Request(code).body(body);
        command.getExtFields().forEach(request::with);
        return broker.call(request);
    }
}
