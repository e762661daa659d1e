package scenarios

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"testing"

	rocketmq "github.com/apache/rocketmq-client-go/v2"
	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
)

// A push consumer fails every message with this body.
const poison = "poison"

// inbox holds what a push consumer was handed, in order of arrival.
type inbox struct {
	t        *testing.T
	lock     sync.Mutex
	messages []*primitive.MessageExt
}

func consume(t *testing.T, topic string, selector consumer.MessageSelector, options ...consumer.Option) *inbox {
	box := &inbox{t: t}
	receiver, err := rocketmq.NewPushConsumer(consumerOptions(options...)...)
	must(t, err)
	must(t, receiver.Subscribe(topic, selector, box.accept))
	run(t, receiver)
	return box
}

func (box *inbox) accept(_ context.Context, messages ...*primitive.MessageExt) (consumer.ConsumeResult, error) {
	box.lock.Lock()
	defer box.lock.Unlock()
	box.messages = append(box.messages, messages...)
	if slices.Contains(bodies(messages), poison) {
		return consumer.ConsumeRetryLater, nil
	}
	return consumer.ConsumeSuccess, nil
}

func (box *inbox) arrived() []*primitive.MessageExt {
	box.lock.Lock()
	defer box.lock.Unlock()
	return slices.Clone(box.messages)
}

// await waits for at least that many messages, and returns all that came.
func (box *inbox) await(count int) []*primitive.MessageExt {
	box.t.Helper()
	await(box.t, fmt.Sprint(count, " messages"), func() bool { return len(box.arrived()) >= count })
	return box.arrived()
}
