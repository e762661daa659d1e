package scenarios

import (
	"bufio"
	"fmt"
	"log"
	"net"
	"os"
	"strings"
	"testing"

	"github.com/apache/rocketmq-client-go/v2/rlog"
)

const brokerName = "broker-a"

// The addresses of the servers that all tests share.
var nameserver, broker string

func TestMain(m *testing.M) {
	rlog.SetLogLevel("error")
	nameserver = startServer("start-namesrv")
	broker = startServer("start-broker",
		"namesrvAddr="+nameserver,
		"brokerName="+brokerName,
		"autoCreateTopicEnable=false",
		"enablePropertyFilter=true",
		"traceTopicEnable=true",
		"useServerSideResetOffset=false",
		"messageDelayLevel=1s 2s 1s 1s",
		"transactionTimeOut=1000",
		"transactionCheckInterval=1000",
		"transactionCheckMax=60",
		"transactionOpBatchInterval=100",
		// Java sheds requests when the machine is busy.
		"brokerFastFailureEnable=false",
		"osPageCacheBusyTimeOutMills=60000")
	m.Run()
}

// startServer returns the address of a new server, which lasts as long as the launcher.
func startServer(request ...string) string {
	control, err := net.Dial("tcp", os.Getenv("COMPAT_CONTROL"))
	if err != nil {
		log.Fatalf("no launcher at COMPAT_CONTROL; use `compat run --client go`: %v", err)
	}
	defer control.Close()
	fmt.Fprintln(control, strings.Join(request, "\t"))
	reply, err := bufio.NewReader(control).ReadString('\n')
	if !strings.HasPrefix(reply, "ok\t") {
		log.Fatalf("the launcher answered %s with %q (%v)", request[0], reply, err)
	}
	return strings.Fields(reply)[2]
}
