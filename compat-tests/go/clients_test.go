package scenarios

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"

	rocketmq "github.com/apache/rocketmq-client-go/v2"
	"github.com/apache/rocketmq-client-go/v2/admin"
	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"
)

var (
	ctx      = context.Background()
	everyTag = consumer.MessageSelector{}
	lastName atomic.Int32

	sharedAdmin = sync.OnceValues(func() (admin.Admin, error) {
		return admin.NewAdmin(admin.WithResolver(primitive.NewPassthroughResolver([]string{nameserver})))
	})
)

func unique(kind string) string {
	return fmt.Sprintf("%s-%04d", kind, lastName.Add(1))
}

func newTopic(t *testing.T, queues int) string {
	return createTopic(t, unique("topic"), queues)
}

func createTopic(t *testing.T, topic string, queues int) string {
	operator, err := sharedAdmin()
	must(t, err)
	must(t, operator.CreateTopic(ctx, admin.WithBrokerAddrCreate(broker), admin.WithTopicCreate(topic),
		admin.WithReadQueueNums(queues), admin.WithWriteQueueNums(queues)))
	awaitRoute(t, topic)
	return topic
}

func awaitRoute(t *testing.T, topic string) {
	await(t, "a route to "+topic, func() bool {
		return call(t, nameserver, getRouteInfoByTopic, fields{"topic": topic}).Code == 0
	})
}

// run starts a client, and shuts it down when the test ends.
func run(t *testing.T, client interface {
	Start() error
	Shutdown() error
}) {
	must(t, client.Start())
	t.Cleanup(func() { must(t, client.Shutdown()) })
}

// producerOptions give a producer connections of its own, and let the test see every refusal.
func producerOptions(more ...producer.Option) []producer.Option {
	return append([]producer.Option{
		producer.WithNameServer([]string{nameserver}),
		producer.WithGroupName(unique("producers")),
		producer.WithInstanceName(unique("client")),
		producer.WithSendMsgTimeout(patience),
		producer.WithRetry(0),
	}, more...)
}

func newProducer(t *testing.T, options ...producer.Option) rocketmq.Producer {
	sender, err := rocketmq.NewProducer(producerOptions(options...)...)
	must(t, err)
	run(t, sender)
	return sender
}

func consumerOptions(more ...consumer.Option) []consumer.Option {
	return append([]consumer.Option{
		consumer.WithNameServer([]string{nameserver}),
		consumer.WithGroupName(unique("group")),
		consumer.WithInstance(unique("client")),
		consumer.WithConsumeFromWhere(consumer.ConsumeFromFirstOffset),
	}, more...)
}

func message(topic, body string) *primitive.Message {
	return primitive.NewMessage(topic, []byte(body))
}

func send(t *testing.T, sender rocketmq.Producer, messages ...*primitive.Message) *primitive.SendResult {
	t.Helper()
	result, err := sender.SendSync(ctx, messages...)
	must(t, err)
	equal(t, primitive.SendOK, result.Status)
	return result
}

// fill sends that many messages, whose bodies sort in the order of sending, and returns the bodies.
func fill(t *testing.T, topic string, count int) []string {
	sender, sent := newProducer(t), numbered(count)
	for _, body := range sent {
		send(t, sender, message(topic, body))
	}
	return sent
}

func numbered(count int) (bodies []string) {
	for n := range count {
		bodies = append(bodies, fmt.Sprintf("body-%03d", n))
	}
	return bodies
}

func bodies(messages []*primitive.MessageExt) (bodies []string) {
	for _, message := range messages {
		bodies = append(bodies, string(message.Body))
	}
	return bodies
}

func sortedBodies(messages []*primitive.MessageExt) []string {
	return slices.Sorted(slices.Values(bodies(messages)))
}
