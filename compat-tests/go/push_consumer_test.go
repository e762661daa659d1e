package scenarios

import (
	"encoding/json"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"
)

func TestAnOrderlyConsumerGetsEachKeysMessagesInOrder(t *testing.T) {
	t.Parallel()
	topic, keys, steps := newTopic(t, 4), []string{"a", "b", "c"}, numbered(10)
	sender := newProducer(t, producer.WithQueueSelector(producer.NewHashQueueSelector()))
	for _, step := range steps {
		for _, key := range keys {
			send(t, sender, message(topic, step).WithShardingKey(key))
		}
	}

	got := map[string][]string{}
	for _, message := range consume(t, topic, everyTag, consumer.WithConsumerOrder(true)).await(30) {
		got[message.GetShardingKey()] = append(got[message.GetShardingKey()], string(message.Body))
	}

	equal(t, map[string][]string{"a": steps, "b": steps, "c": steps}, got)
}

func TestTagAndSqlSelectorsPickTheirMessages(t *testing.T) {
	t.Parallel()
	topic, sender := newTopic(t, 1), newProducer(t)
	for _, tag := range []string{"red", "green", "blue"} {
		tagged := message(topic, tag).WithTag(tag)
		tagged.WithProperty("size", strconv.Itoa(len(tag)))
		send(t, sender, tagged)
	}

	byTag := consume(t, topic, consumer.MessageSelector{Type: consumer.TAG, Expression: "red || blue"})
	bySQL := consume(t, topic, consumer.MessageSelector{Type: consumer.SQL92, Expression: "size > 3"})

	equal(t, []string{"blue", "red"}, sortedBodies(byTag.await(2)))
	equal(t, []string{"blue", "green"}, sortedBodies(bySQL.await(2)))
}

func TestEveryBroadcastConsumerGetsEveryMessage(t *testing.T) {
	t.Parallel()
	topic, group := newTopic(t, 4), consumer.WithGroupName(unique("group"))
	left := consume(t, topic, everyTag, group, consumer.WithConsumerModel(consumer.BroadCasting))
	right := consume(t, topic, everyTag, group, consumer.WithConsumerModel(consumer.BroadCasting))

	sent := fill(t, topic, 8)

	equal(t, sent, sortedBodies(left.await(len(sent))))
	equal(t, sent, sortedBodies(right.await(len(sent))))
}

func TestAFailingMessageIsRetriedAndThenBecomesADeadLetter(t *testing.T) {
	t.Parallel()
	topic, group := newTopic(t, 1), unique("group")
	// The client looks for a missing topic only every 30 s.
	createTopic(t, "%RETRY%"+group, 1)
	box := consume(t, topic, everyTag, consumer.WithGroupName(group), consumer.WithMaxReconsumeTimes(2))

	send(t, newProducer(t), message(topic, poison))

	awaitRoute(t, "%DLQ%"+group)
	equal(t, poison, string(consume(t, "%DLQ%"+group, everyTag).await(1)[0].Body))
	var attempts []int32
	for _, message := range box.await(3) {
		attempts = append(attempts, message.ReconsumeTimes)
	}
	equal(t, []int32{0, 1, 2}, attempts)
}

func TestAnOffsetResetThroughTheClientReplaysItsMessages(t *testing.T) {
	t.Parallel()
	topic, group := newTopic(t, 1), unique("group")
	sent := fill(t, topic, 3)
	box := consume(t, topic, everyTag, consumer.WithGroupName(group))
	awaitOffset(t, group, topic, len(sent))

	reply := call(t, broker, invokeBrokerToResetOffset,
		fields{"topic": topic, "group": group, "timestamp": "0", "isForce": "true"})

	equal(t, 0, reply.Code)
	equal(t, sent, sortedBodies(box.await(2 * len(sent))[len(sent):]))
}

func TestTheBrokerRelaysAConsumersRunningInfo(t *testing.T) {
	t.Parallel()
	topic, group := newTopic(t, 1), unique("group")
	consume(t, topic, everyTag, consumer.WithGroupName(group))
	var members struct{ ConsumerIdList []string }
	must(t, json.Unmarshal(call(t, broker, getConsumerListByGroup, fields{"consumerGroup": group}).body, &members))
	equal(t, 1, len(members.ConsumerIdList))

	reply := call(t, broker, getConsumerRunningInfo,
		fields{"consumerGroup": group, "clientId": members.ConsumerIdList[0], "jstackEnable": "false"})

	if !strings.Contains(string(reply.body), topic) {
		t.Fatalf("no subscription in %+v", reply)
	}
}

func TestATracedMessageLeavesRecordsOfItsSendAndConsumption(t *testing.T) {
	t.Parallel()
	const traceTopic = "RMQ_SYS_TRACE_TOPIC"
	topic := newTopic(t, 1)
	awaitRoute(t, traceTopic)
	tracing := &primitive.TraceConfig{GroupName: unique("tracers"), NamesrvAddrs: []string{nameserver}}
	consume(t, topic, everyTag, consumer.WithTrace(tracing))

	id := send(t, newProducer(t, producer.WithTrace(tracing)), message(topic, "followed")).MsgID

	traces := consume(t, traceTopic, everyTag)
	for _, kind := range []string{"Pub", "SubBefore", "SubAfter"} {
		await(t, "a record of "+kind, func() bool {
			records := strings.Split(strings.Join(bodies(traces.arrived()), ""), "\x02")
			return slices.ContainsFunc(records, func(record string) bool {
				return strings.HasPrefix(record, kind+"\x01") && strings.Contains(record, id)
			})
		})
	}
}
