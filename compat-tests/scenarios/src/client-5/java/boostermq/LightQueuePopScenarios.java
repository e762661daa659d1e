package boostermq;

import static org.junit.jupiter.api.Assertions.assertEquals;

import boostermq.support.Await;
import boostermq.support.Broker;
import boostermq.support.LightQueues;
import boostermq.support.Names;
import boostermq.support.Popper;
import boostermq.support.Receipt;
import boostermq.support.Shared;
import boostermq.support.Topic;
import java.util.List;
import org.apache.rocketmq.remoting.protocol.header.ExtraInfoUtil;
import org.junit.jupiter.api.Test;

class LightQueuePopScenarios {
    private final Broker broker = Shared.broker();
    private final Topic light = LightQueues.unique(broker);
    private final Popper popper = new Popper(light, Names.unique("%LMQ%group"));

    @Test
    void aPopsHandlesNameTheLightQueuesOwnOffsets() throws Exception {
        Topic parent = broker.newTopic(2);
        parent.send(1, parent.message("parent only"));
        parent.send(1, LightQueues.message(parent, List.of(light), "first"));
        parent.send(1, LightQueues.message(parent, List.of(light), "second"));

        List<Receipt> taken = popper.take(2, Popper.FOR_GOOD);

        assertEquals(List.of("first", "second"), Receipt.bodies(taken));
        for (int offset = 0; offset < 2; offset++) {
            assertEquals(0, ExtraInfoUtil.getQueueId(taken.get(offset).parts()));
            assertEquals(offset, ExtraInfoUtil.getQueueOffset(taken.get(offset).parts()));
            taken.get(offset).ack().succeeded();
        }
        popper.assertNothingToPop();
        Await.equal(2L, () -> light.offsetOf(popper.group(), 0));
    }

    @Test
    void aWaitingPollIsWokenByALightQueuesFirstMessage() throws Exception {
        Topic parent = broker.newTopic(1);
        try (var connection = broker.connect()) {
            int poll = connection.submit(popper.poll());
            Await.equal(1L, popper::waitingPolls);

            parent.send(0, LightQueues.message(parent, List.of(light), "first"));

            assertEquals(List.of("first"), Popper.woken(connection, poll).bodies());
        }
    }
}
