package boostermq;

import boostermq.support.Broker;
import boostermq.support.Code;
import boostermq.support.Difference;
import boostermq.support.Names;
import boostermq.support.Reply;
import boostermq.support.Requests;
import boostermq.support.Shared;
import boostermq.support.Status;
import boostermq.support.Topic;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

class UnsupportedTopicScenarios {
    @ParameterizedTest
    @ValueSource(strings = {"+message.type=LITE", "+cleanup.policy=COMPACTION"})
    void aLiteOrCompactedTopicIsRefusedAndNotCreated(String attribute) throws Exception {
        Broker broker = Shared.broker();
        var topic = new Topic(broker, Names.unique("topic"));

        Reply reply = broker.call(Requests.creating(Code.UPDATE_AND_CREATE_TOPIC, topic).with("attributes", attribute));

        if (Difference.LITE_AND_COMPACTED_TOPICS_ARE_REFUSED.applies()) {
            reply.expect(Status.REQUEST_CODE_NOT_SUPPORTED);
            broker.call(Requests.pull(broker.newGroup(), topic, 0, 0)).expect(Status.TOPIC_NOT_EXIST);
        } else {
            reply.succeeded();
        }
    }
}
