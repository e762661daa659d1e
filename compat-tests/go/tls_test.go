package scenarios

import (
	"testing"

	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/producer"
)

// The servers have no TLS settings, so they make up a certificate.
func TestClientsWithAndWithoutTlsShareAPort(t *testing.T) {
	t.Parallel()
	topic := newTopic(t, 1)
	send(t, newProducer(t, producer.WithTls(true)), message(topic, "encrypted"))
	send(t, newProducer(t), message(topic, "plain"))

	got := consume(t, topic, everyTag, consumer.WithTls(true)).await(2)

	equal(t, []string{"encrypted", "plain"}, sortedBodies(got))
}
