package scenarios

import (
	"encoding/binary"
	"encoding/json"
	"io"
	"net"
	"strconv"
	"testing"
	"time"
)

// Requests of an operator, for which the Go client has no calls.
const (
	queryConsumerOffset       = 14
	getConsumerListByGroup    = 38
	getRouteInfoByTopic       = 105
	invokeBrokerToResetOffset = 222
	getConsumerRunningInfo    = 307
)

type fields map[string]string

type frame struct {
	Code      int    `json:"code"`
	Language  string `json:"language"`
	Remark    string `json:"remark"`
	ExtFields fields `json:"extFields"`
	body      []byte
}

func call(t *testing.T, address string, code int, request fields) frame {
	t.Helper()
	connection, err := net.Dial("tcp", address)
	must(t, err)
	defer connection.Close()
	must(t, connection.SetDeadline(time.Now().Add(patience)))

	header, err := json.Marshal(frame{Code: code, Language: "JAVA", ExtFields: request})
	must(t, err)
	lengths := [2]uint32{uint32(4 + len(header)), uint32(len(header))}
	must(t, binary.Write(connection, binary.BigEndian, lengths))
	_, err = connection.Write(header)
	must(t, err)

	must(t, binary.Read(connection, binary.BigEndian, &lengths))
	rest := make([]byte, lengths[0]-4)
	_, err = io.ReadFull(connection, rest)
	must(t, err)
	reply := frame{body: rest[lengths[1]:]}
	must(t, json.Unmarshal(rest[:lengths[1]], &reply))
	return reply
}

// awaitOffset waits until the broker holds that offset for the group in queue 0.
func awaitOffset(t *testing.T, group, topic string, offset int) {
	t.Helper()
	await(t, "the group's offset", func() bool {
		reply := call(t, broker, queryConsumerOffset, fields{"consumerGroup": group, "topic": topic, "queueId": "0"})
		return reply.ExtFields["offset"] == strconv.Itoa(offset)
	})
}
