package boostermq;

import static boostermq.support.Messages.body;
import static boostermq.support.Messages.offsetId;
import static java.nio.charset.StandardCharsets.UTF_8;
import static org.junit.jupiter.api.Assertions.assertEquals;

import boostermq.support.Await;
import boostermq.support.Broker;
import boostermq.support.Clients;
import boostermq.support.Code;
import boostermq.support.Inbox;
import boostermq.support.Names;
import boostermq.support.Reply;
import boostermq.support.Request;
import boostermq.support.Requests;
import boostermq.support.Shared;
import boostermq.support.Status;
import boostermq.support.Topic;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;
import java.util.concurrent.FutureTask;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.client.producer.SendStatus;
import org.apache.rocketmq.client.utils.MessageUtil;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageDecoder;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.remoting.protocol.RemotingCommand;
import org.junit.jupiter.api.Test;

class RequestReplyScenarios {
    private final Broker broker = Shared.broker();
    private final Topic replies = new Topic(broker, broker.cluster() + "_REPLY_TOPIC");

    @Test
    void eachStockRequesterGetsTheReplyToItsOwnRequest() throws Exception {
        Topic topic = broker.newTopic(1);
        try (var clients = new Clients()) {
            Inbox inbox = Inbox.of(clients.pushConsumer(Names.unique("group"), topic, "*"));
            var answers = new TreeMap<String, FutureTask<Message>>();
            for (String question : List.of("first", "second")) {
                DefaultMQProducer requester = clients.producer();
                var answer = new FutureTask<>(
                        () -> requester.request(topic.message(question), Await.PATIENCE.toMillis()));
                new Thread(answer).start();
                answers.put(question, answer);
            }

            for (MessageExt request : inbox.await(2)) {
                byte[] answer = ("answer to " + body(request)).getBytes(UTF_8);
                SendResult result = broker.producer().send(MessageUtil.createReplyMessage(request, answer));
                assertEquals(SendStatus.SEND_OK, result.getSendStatus());
            }

            assertEquals("answer to first", new String(answers.get("first").get().getBody(), UTF_8));
            assertEquals("answer to second", new String(answers.get("second").get().getBody(), UTF_8));
        }
    }

    @Test
    void aReplyIsPushedToTheProducerThatItNamesAndAlsoStored() throws Exception {
        String client = Names.unique("client");
        try (var requester = broker.connect(); var replier = broker.connect()) {
            requester.call(Requests.producerHeartbeat(client, Names.unique("producers"))).succeeded();
            int sent = replier.submit(replyTo(client));

            RemotingCommand push = requester.nextRequest();

            assertEquals(Code.PUSH_REPLY_MESSAGE_TO_CLIENT, push.getCode());
            assertEquals("for " + client, new String(push.getBody(), UTF_8));
            assertEquals(replies.name(), push.getExtFields().get("topic"));
            var properties = MessageDecoder.string2messageProperties(push.getExtFields().get("properties"));
            assertEquals("42", properties.get("CORRELATION_ID"));

            RemotingCommand receipt = RemotingCommand.createResponseCommand(Status.SUCCESS, null);
            receipt.setOpaque(push.getOpaque());
            requester.write(receipt.encode().array());

            Reply reply = replier.replyTo(sent).succeeded();
            int offset = (int) reply.number("queueOffset");
            replies.awaitEnd(0, offset + 1);
            MessageExt stored = replies.read(0).get(offset);
            assertEquals("for " + client, body(stored));
            assertEquals(offsetId(stored), reply.field("msgId"));
        }
    }

    @Test
    void aReplyToNobodyOrToAProducerThatIsNotOnlineFails() throws Exception {
        broker.call(replyTo("stranger")).expect(Status.SYSTEM_ERROR);
        broker.call(replyTo("stranger").with("properties", "CORRELATION_ID\u000142")).expect(Status.SYSTEM_ERROR);
    }

    private Request replyTo(String client) {
        var properties = Map.of("MSG_TYPE", "reply", "CORRELATION_ID", "42", "REPLY_TO_CLIENT", client);
        return new Request(Code.SEND_REPLY_MESSAGE)
                .with("producerGroup", "repliers")
                .with("topic", replies.name())
                .with("defaultTopic", "TBW102")
                .with("defaultTopicQueueNums", 4)
                .with("queueId", 0)
                .with("sysFlag", 0)
                .with("bornTimestamp", System.currentTimeMillis())
                .with("flag", 0)
                .with("properties", MessageDecoder.messageProperties2String(properties))
                .body("for " + client);
    }
}
