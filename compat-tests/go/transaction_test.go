package scenarios

import (
	"slices"
	"sync"
	"testing"

	rocketmq "github.com/apache/rocketmq-client-go/v2"
	"github.com/apache/rocketmq-client-go/v2/primitive"
)

// decider commits the message "good" and rolls back any other, at once or only when asked.
type decider struct {
	hesitates bool
	checked   sync.Map
}

func (d *decider) ExecuteLocalTransaction(half *primitive.Message) primitive.LocalTransactionState {
	if d.hesitates {
		return primitive.UnkonwnState
	}
	return decide(half.Body)
}

func (d *decider) CheckLocalTransaction(half *primitive.MessageExt) primitive.LocalTransactionState {
	if !d.hesitates {
		return primitive.UnkonwnState
	}
	d.checked.Store(string(half.Body), true)
	return decide(half.Body)
}

func decide(body []byte) primitive.LocalTransactionState {
	if string(body) == "good" {
		return primitive.CommitMessageState
	}
	return primitive.RollbackMessageState
}

func transact(t *testing.T, listener *decider, bodies ...string) *inbox {
	topic := newTopic(t, 1)
	sender, err := rocketmq.NewTransactionProducer(listener, producerOptions()...)
	must(t, err)
	run(t, sender)
	for _, body := range bodies {
		result, err := sender.SendMessageInTransaction(ctx, message(topic, body))
		must(t, err)
		equal(t, primitive.SendOK, result.Status)
	}
	return consume(t, topic, everyTag)
}

func TestOnlyACommittedTransactionArrives(t *testing.T) {
	t.Parallel()

	box := transact(t, &decider{}, "bad", "good")

	equal(t, []string{"good"}, bodies(box.await(1)))
}

func TestAnOpenTransactionIsSettledByTheCheck(t *testing.T) {
	t.Parallel()
	listener := &decider{hesitates: true}

	box := transact(t, listener, "bad", "good")

	await(t, "a check of the bad one", func() bool {
		_, checked := listener.checked.Load("bad")
		return checked
	})
	// Java may ask again before it has noted the answer, and then commits twice.
	equal(t, []string{"good"}, slices.Compact(bodies(box.await(1))))
}
