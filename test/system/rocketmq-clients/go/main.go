// The driver of RocketMQ's Go client. Each JSON line of the input names a broker, and is answered with the
// outcome of every scenario against it.
package main

import (
	"encoding/json"
	"fmt"
	"os"
	"runtime/debug"
	"sync"

	"github.com/apache/rocketmq-client-go/v2/rlog"
)

type facts = map[string]any

// The name that a scenario is given is its own, for its topic and its group. It fails by panicking.
var scenarios = map[string]func(b *broker, name string) any{
	"single":         single,
	"batch":          batch,
	"oneWay":         oneWay,
	"chosenQueue":    chosenQueue,
	"compressed":     compressed,
	"delayLevel":     delayLevel,
	"transactions":   transactions,
	"automaticTopic": automaticTopic,
	"access":         access,
	"pull":           pull,
	"tagFilter":      tagFilter,
	"retries":        retries,
	"rebalance":      rebalance,
	"broadcast":      broadcast,
	"groupOffsets":   groupOffsets,
	"ordered":        ordered,
	"adminTopics":    adminTopics,
}

func main() {
	rlog.SetLogLevel("error")
	requests := json.NewDecoder(os.Stdin)
	for requests.More() {
		var request struct {
			ID int
			broker
		}
		check(requests.Decode(&request))
		check(json.NewEncoder(os.Stdout).Encode(facts{"id": request.ID, "outcome": runAll(&request.broker)}))
	}
}

func runAll(b *broker) facts {
	outcomes := facts{}
	var lock sync.Mutex
	var running sync.WaitGroup
	for name, scenario := range scenarios {
		running.Add(1)
		go func(name string, scenario func(*broker, string) any) {
			defer running.Done()
			outcome := outcomeOf(func() any { return scenario(b, "go-"+name) })
			lock.Lock()
			defer lock.Unlock()
			outcomes[name] = outcome
		}(name, scenario)
	}
	running.Wait()
	return outcomes
}

func outcomeOf(work func() any) (outcome any) {
	defer func() {
		if failure := recover(); failure != nil {
			outcome = facts{"error": fmt.Sprintf("%v\n%s", failure, debug.Stack())}
		}
	}()
	return work()
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}
