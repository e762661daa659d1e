package scenarios

import (
	"testing"
	"time"

	rocketmq "github.com/apache/rocketmq-client-go/v2"
	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
)

func newPullConsumer(t *testing.T, group, topic string) rocketmq.PullConsumer {
	puller, err := rocketmq.NewPullConsumer(consumerOptions(consumer.WithGroupName(group))...)
	must(t, err)
	must(t, puller.Subscribe(topic, everyTag))
	run(t, puller)
	return puller
}

func TestAPullBeginsAtTheOffsetFoundForATime(t *testing.T) {
	t.Parallel()
	topic := newTopic(t, 1)
	fill(t, topic, 2)
	between := time.Now().UnixMilli() + 1
	await(t, "the clock to move on", func() bool { return time.Now().UnixMilli() > between })
	later := fill(t, topic, 3)
	// Java may answer a send before the queue shows the message.
	consume(t, topic, everyTag).await(5)
	puller := newPullConsumer(t, unique("group"), topic)
	queue := &primitive.MessageQueue{Topic: topic, BrokerName: brokerName}

	offset, err := puller.OffsetForTimestamp(queue, between)
	must(t, err)
	result, err := puller.PullFrom(ctx, queue, offset, 32)
	must(t, err)

	equal(t, later, bodies(result.GetMessageExts()))
	equal(t, 5, result.NextBeginOffset)
}

func TestPolledAndAckedMessagesMoveTheGroupsOffset(t *testing.T) {
	t.Parallel()
	topic, group := newTopic(t, 1), unique("group")
	sent := fill(t, topic, 5)
	puller := newPullConsumer(t, group, topic)

	var got []string
	await(t, "every message", func() bool {
		if request, err := puller.Poll(ctx, time.Second); err == nil {
			got = append(got, bodies(request.GetMsgList())...)
			puller.ACK(ctx, request, consumer.ConsumeSuccess)
		}
		return len(got) >= len(sent)
	})
	must(t, puller.PersistOffset(ctx, topic))

	equal(t, sent, got)
	awaitOffset(t, group, topic, len(sent))
}
