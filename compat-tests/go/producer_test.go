package scenarios

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/apache/rocketmq-client-go/v2/primitive"
)

func TestAMessageArrivesWithItsIdTagKeysAndProperties(t *testing.T) {
	t.Parallel()
	topic := newTopic(t, 4)
	sent := message(topic, "你好").WithTag("red").WithKeys([]string{"k1", "k2"})
	sent.WithProperty("city", "杭州")

	result := send(t, newProducer(t), sent)

	got := consume(t, topic, everyTag).await(1)[0]
	equal(t, []string{"你好", "red", "杭州"}, []string{string(got.Body), got.GetTags(), got.GetProperty("city")})
	equal(t, []string{"k1", "k2"}, strings.Fields(got.GetKeys()))
	equal(t, result.MsgID, got.MsgId)
	equal(t, result.OffsetMsgID, got.OffsetMsgId)
	equal(t, result.MessageQueue.QueueId, got.Queue.QueueId)
}

func TestAsynchronousSendsAreEachConfirmedAndArrive(t *testing.T) {
	t.Parallel()
	topic, sender, sent := newTopic(t, 4), newProducer(t), numbered(20)
	outcomes := make(chan error, len(sent))
	confirm := func(_ context.Context, _ *primitive.SendResult, err error) { outcomes <- err }

	for _, body := range sent {
		must(t, sender.SendAsync(ctx, confirm, message(topic, body)))
	}

	await(t, "every callback", func() bool { return len(outcomes) == len(sent) })
	for range sent {
		must(t, <-outcomes)
	}
	equal(t, sent, sortedBodies(consume(t, topic, everyTag).await(len(sent))))
}

func TestAOneWayMessageArrives(t *testing.T) {
	t.Parallel()
	topic := newTopic(t, 1)

	must(t, newProducer(t).SendOneWay(ctx, message(topic, "one-way")))

	equal(t, []string{"one-way"}, bodies(consume(t, topic, everyTag).await(1)))
}

func TestABatchArrivesAsConsecutiveMessagesWithTheirOwnTags(t *testing.T) {
	t.Parallel()
	topic, sent := newTopic(t, 4), numbered(5)
	var batch []*primitive.Message
	for _, body := range sent {
		batch = append(batch, message(topic, body).WithTag(body))
	}

	send(t, newProducer(t), batch...)

	got := consume(t, topic, everyTag).await(len(sent))
	equal(t, sent, sortedBodies(got))
	for _, message := range got {
		equal(t, sent[message.QueueOffset], message.GetTags())
	}
}

func TestALargeBodyIsStoredCompressedAndArrivesWhole(t *testing.T) {
	t.Parallel()
	topic, large := newTopic(t, 1), strings.Repeat("compressible ", 5000)

	send(t, newProducer(t), message(topic, large))

	got := consume(t, topic, everyTag).await(1)[0]
	equal(t, large, string(got.Body))
	if int(got.StoreSize) > len(large)/10 {
		t.Fatalf("stored as %d bytes", got.StoreSize)
	}
}

func TestADelayLevelHoldsAMessageBack(t *testing.T) {
	t.Parallel()
	topic, sender := newTopic(t, 1), newProducer(t)
	due := time.Now().Add(2 * time.Second)

	send(t, sender, message(topic, "later").WithDelayTimeLevel(2))

	expectNoEarlier(t, topic, "later", due)
}

func TestATimerHoldsAMessageBack(t *testing.T) {
	t.Parallel()
	topic, sender := newTopic(t, 1), newProducer(t)
	// Java keeps timers by the second.
	due := time.Now().Add(3 * time.Second).Truncate(time.Second)

	send(t, sender, message(topic, "later").WithDelayTimestamp(due))

	expectNoEarlier(t, topic, "later", due)
}

func expectNoEarlier(t *testing.T, topic, body string, due time.Time) {
	got := consume(t, topic, everyTag).await(1)
	equal(t, []string{body}, bodies(got))
	if early := due.UnixMilli() - got[0].StoreTimestamp; early > 0 {
		t.Fatalf("released %d ms early", early)
	}
}
