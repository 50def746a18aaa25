package main

import (
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	rocketmq "github.com/apache/rocketmq-client-go/v2"
	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
)

func pull(b *broker, name string) any {
	t := b.topic(name, 1)
	defer t.close()
	t.send(0, "a", "b", "c")
	puller := must(rocketmq.NewPullConsumer(b.consumerOptions(name)...))
	check(puller.Subscribe(name, consumer.MessageSelector{}))
	check(puller.Start())
	defer puller.Shutdown()
	var polled []*primitive.MessageExt
	until("three polled messages", func() bool {
		if request, err := puller.Poll(ctx, time.Second); err == nil {
			polled = append(polled, request.GetMsgList()...)
			puller.ACK(ctx, request, consumer.ConsumeSuccess)
		}
		return len(polled) >= 3
	})
	page := must(puller.PullFrom(ctx, t.queue(0), 1, 1))
	return facts{"polled": sorted(bodies(polled)),
		"page": []any{page.NextBeginOffset, page.MinOffset, page.MaxOffset, bodies(page.GetMessageExts())}}
}

func tagFilter(b *broker, name string) any {
	t := b.topic(name, 1)
	defer t.close()
	t.send(0, "untagged")
	// "Aa" and "BB" have the same hash.
	for _, tag := range []string{"red", "blue", "BB", "Aa", "größe"} {
		must(t.sender.SendSync(ctx, t.message(0, tag).WithTag(tag)))
	}
	var seen inbox
	defer t.listen(name, "red || Aa", seen.take).Shutdown()
	return sorted(bodies(seen.await(2)))
}

// For a member that follows another. RocketMQ goes on listing one whose heartbeat it handled after the
// connection had closed, and this client has no other way to leave.
var everyQueue = consumer.WithStrategy(func(_, _ string, all []*primitive.MessageQueue, _ []string) []*primitive.MessageQueue {
	return all
})

func retries(b *broker, name string) any {
	t := b.topic(name, 1)
	defer t.close()
	// The first heartbeat makes the retry topic, and this client would look for its route only 30 s later.
	check(t.listen(name, "*", new(inbox).take).Shutdown())
	b.route("%RETRY%" + name)

	var lock sync.Mutex
	attempts := map[string][]int32{}
	defer t.listen(name, "*", func(message *primitive.MessageExt) consumer.ConsumeResult {
		lock.Lock()
		defer lock.Unlock()
		body := string(message.Body)
		attempts[body] = append(attempts[body], message.ReconsumeTimes)
		if body == "second-try" && message.ReconsumeTimes == 1 {
			return consumer.ConsumeSuccess
		}
		return consumer.ConsumeRetryLater
	}, consumer.WithMaxReconsumeTimes(2), everyQueue).Shutdown()
	t.send(0, "second-try")
	sent := must(t.sender.SendSync(ctx, t.labelled("hopeless")))
	b.route("%DLQ%" + name)
	dead := (&topic{broker: b, name: "%DLQ%" + name}).read(1)
	lock.Lock()
	defer lock.Unlock()
	return facts{"attempts": attempts, "dead": bodies(dead), "deadLetter": labels(dead[0]), "sameId": dead[0].MsgId == sent.MsgID}
}

// Shares queues out as the default does, and notes how many of the topic's it gave to this member.
func counting(name string, held *atomic.Int32) consumer.Option {
	return consumer.WithStrategy(func(group, self string, all []*primitive.MessageQueue, members []string) []*primitive.MessageQueue {
		share := consumer.AllocateByAveragely(group, self, all, members)
		if len(all) > 0 && all[0].Topic == name {
			held.Store(int32(len(share)))
		}
		return share
	})
}

func rebalance(b *broker, name string) any {
	t := b.topic(name, 4)
	defer t.close()
	var first, second inbox
	var heldByFirst, heldBySecond atomic.Int32
	defer t.listen(name, "*", first.take, counting(name, &heldByFirst)).Shutdown()
	until("one member to hold every queue", func() bool { return heldByFirst.Load() == 4 })
	member := t.listen(name, "*", second.take, counting(name, &heldBySecond))
	until("the queues to be shared", func() bool { return heldByFirst.Load() == 2 && heldBySecond.Load() == 2 })
	for queue := 0; queue < 4; queue++ {
		t.send(queue, fmt.Sprint("shared-", queue))
	}
	outcome := facts{"second": sorted(bodies(second.await(2)))}
	first.await(2)
	// This client leaves by closing its connection.
	check(member.Shutdown())
	t.send(3, "alone")
	until("the first member to take over", func() bool { return count(bodies(first.await(2)), "alone") > 0 })
	seen := bodies(first.await(2))
	outcome["first"] = []int{count(seen, "shared-0"), count(seen, "shared-1"), count(seen, "alone")}
	return outcome
}

func count(texts []string, wanted string) (times int) {
	for _, text := range texts {
		if text == wanted {
			times++
		}
	}
	return times
}

func broadcast(b *broker, name string) any {
	t := b.topic(name, 2)
	defer t.close()
	var first, second inbox
	defer t.listen(name, "*", first.take, consumer.WithConsumerModel(consumer.BroadCasting)).Shutdown()
	defer t.listen(name, "*", second.take, consumer.WithConsumerModel(consumer.BroadCasting)).Shutdown()
	t.send(0, "to-0")
	t.send(1, "to-1")
	return [][]string{sorted(bodies(first.await(2))), sorted(bodies(second.await(2)))}
}

func groupOffsets(b *broker, name string) any {
	t := b.topic(name, 1)
	defer t.close()
	t.send(0, "a", "b", "c")
	var before, after inbox
	member := t.listen(name, "*", before.take)
	before.await(3)
	// The client notes an offset a moment after its listener returns, and saves it as it stops.
	until("the offset to be noted", func() bool { return member.GetOffsetDiffMap()[name] == 0 })
	check(member.Shutdown())
	t.send(0, "d")
	defer t.listen(name, "*", after.take, everyQueue).Shutdown()
	return facts{"before": sorted(bodies(before.await(3))), "afterRestart": bodies(after.await(1))}
}

// This client consumes in order only from queues that it has locked.
func ordered(b *broker, name string) any {
	t := b.topic(name, 1)
	defer t.close()
	t.send(0, "1", "2", "3", "4", "5")
	var seen inbox
	defer t.listen(name, "*", seen.take, consumer.WithConsumerOrder(true), consumer.WithRebalanceLockInterval(time.Second)).Shutdown()
	return bodies(seen.await(5))
}
