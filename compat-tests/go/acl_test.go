package scenarios

import (
	"strings"
	"testing"

	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"
)

func TestSignedClientsSendAndConsumeAndOthersAreRefused(t *testing.T) {
	t.Parallel()
	// A nameserver of its own, or this broker would draw the other tests' first sends.
	private := primitive.NamesrvAddr{startServer("start-namesrv")}
	provider := "org.apache.rocketmq.auth."
	startServer("start-broker",
		"namesrvAddr="+private[0],
		"brokerName=guarded",
		"brokerFastFailureEnable=false",
		"authenticationEnabled=true",
		"authorizationEnabled=true",
		"authenticationMetadataProvider="+provider+"authentication.provider.LocalAuthenticationMetadataProvider",
		"authorizationMetadataProvider="+provider+"authorization.provider.LocalAuthorizationMetadataProvider",
		`initAuthenticationUser={"username":"operator","password":"operator-secret"}`)
	// Every broker has a topic of its own name.
	topic := "guarded"
	await(t, "a route", func() bool {
		return call(t, private[0], getRouteInfoByTopic, fields{"topic": topic}).Code == 0
	})

	operator := primitive.Credentials{AccessKey: "operator", SecretKey: "operator-secret"}
	send(t, newProducer(t, producer.WithNameServer(private), producer.WithCredentials(operator)), message(topic, "signed"))
	box := consume(t, topic, everyTag, consumer.WithNameServer(private), consumer.WithCredentials(operator))
	equal(t, []string{"signed"}, bodies(box.await(1)))

	for _, credentials := range []primitive.Credentials{{}, {AccessKey: "operator", SecretKey: "a guess"}} {
		sender := newProducer(t, producer.WithNameServer(private), producer.WithCredentials(credentials))
		if _, err := sender.SendSync(ctx, message(topic, "unsigned")); err == nil || !strings.Contains(err.Error(), "CODE: 16") {
			t.Fatalf("expected a refusal, got %v", err)
		}
	}
}
