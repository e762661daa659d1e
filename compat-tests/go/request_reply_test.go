package scenarios

import (
	"testing"

	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
)

func TestARequestGetsItsReply(t *testing.T) {
	t.Parallel()
	topic, asker := newTopic(t, 1), newProducer(t)
	var reply *primitive.Message
	asked := make(chan error, 1)

	go func() {
		var err error
		reply, err = asker.Request(ctx, patience, message(topic, "question"))
		asked <- err
	}()
	answer, err := consumer.CreateReplyMessage(consume(t, topic, everyTag).await(1)[0], nil)
	must(t, err)
	// CreateReplyMessage drops the body that it is given.
	answer.Body = []byte("answer")
	awaitRoute(t, answer.Topic)
	replier := newProducer(t)
	// The broker cannot reach the asker before its first heartbeat, a second after its start.
	await(t, "the broker to pass the reply on", func() bool {
		_, err := replier.SendSync(ctx, answer)
		return err == nil
	})

	must(t, <-asked)
	equal(t, "answer", string(reply.Body))
}
