package main

import (
	"context"
	"regexp"
	"strings"
	"sync"
	"time"

	rocketmq "github.com/apache/rocketmq-client-go/v2"
	"github.com/apache/rocketmq-client-go/v2/admin"
	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"
)

func single(b *broker, name string) any {
	t := b.topic(name, 1)
	defer t.close()
	sent := must(t.sender.SendSync(ctx, t.labelled("héllo")))
	answered := make(chan *primitive.SendResult, 1)
	check(t.sender.SendAsync(ctx, func(_ context.Context, result *primitive.SendResult, _ error) { answered <- result },
		t.message(0, "async")))
	later := <-answered
	read := t.read(2)[0]
	return facts{
		"stored":            sent.Status == primitive.SendOK && later.Status == primitive.SendOK,
		"offsets":           []int64{sent.QueueOffset, later.QueueOffset},
		"message":           labels(read),
		"idsMatch":          read.MsgId == sent.MsgID && read.OffsetMsgId == sent.OffsetMsgID,
		"storeHostIsBroker": read.StoreHost == b.BrokerAddress,
	}
}

func batch(b *broker, name string) any {
	t := b.topic(name, 1)
	defer t.close()
	t.send(0, "before")
	sent := must(t.sender.SendSync(ctx, t.labelled("a"), t.message(0, "b"), t.message(0, "c")))
	read := t.read(4)[1:]
	offsetIds := strings.Join([]string{read[0].OffsetMsgId, read[1].OffsetMsgId, read[2].OffsetMsgId}, ",")
	return facts{"offset": sent.QueueOffset, "bodies": bodies(read), "first": labels(read[0]),
		"idsMatch": offsetIds == sent.OffsetMsgID}
}

func oneWay(b *broker, name string) any {
	t := b.topic(name, 1)
	defer t.close()
	for _, body := range []string{"a", "b", "c"} {
		check(t.sender.SendOneWay(ctx, t.message(0, body)))
	}
	return sorted(bodies(t.read(3)))
}

func chosenQueue(b *broker, name string) any {
	t := b.topic(name, 3)
	defer t.close()
	sent := must(t.sender.SendSync(ctx, t.message(2, "selected")))
	t.send(1, "named")
	_, refusal := t.sender.SendSync(ctx, t.message(3, "lost"))
	queues := [][]string{{}, {}, {}}
	for _, message := range t.read(2) {
		queues[message.Queue.QueueId] = append(queues[message.Queue.QueueId], string(message.Body))
	}
	return facts{"queueId": sent.MessageQueue.QueueId, "queues": queues, "absentQueueRefused": refusal != nil}
}

func compressed(b *broker, name string) any {
	t := b.topic(name, 1)
	defer t.close()
	text := strings.Repeat("squeeze me ", 10_000)
	t.send(0, text)
	read := t.read(1)[0]
	return facts{"intact": string(read.Body) == text, "storedSmall": read.StoreSize < 2000}
}

func delayLevel(b *broker, name string) any {
	t := b.topic(name, 1)
	defer t.close()
	earliest := time.Now().UnixMilli() + 2000
	sent := must(t.sender.SendSync(ctx, t.labelled("later").WithDelayTimeLevel(2)))
	read := t.read(1)[0]
	return facts{"message": labels(read), "sameId": read.MsgId == sent.MsgID, "early": read.StoreTimestamp < earliest}
}

// Each body says how its transaction ends, and whether only when the broker asks.
type byBody struct{ asked sync.Map }

func (*byBody) ExecuteLocalTransaction(message *primitive.Message) primitive.LocalTransactionState {
	return stateNamed(string(message.Body))
}

func (l *byBody) CheckLocalTransaction(message *primitive.MessageExt) primitive.LocalTransactionState {
	body := string(message.Body)
	// RocketMQ may ask again before it has noted an answer, and would deliver twice if told twice.
	if _, again := l.asked.LoadOrStore(body, message.GetProperty("note")); again || !strings.HasPrefix(body, "asked-") {
		return primitive.UnknowState
	}
	return stateNamed(strings.TrimPrefix(body, "asked-"))
}

func stateNamed(word string) primitive.LocalTransactionState {
	switch word {
	case "commit":
		return primitive.CommitMessageState
	case "rollback":
		return primitive.RollbackMessageState
	}
	return primitive.UnknowState
}

func transactions(b *broker, name string) any {
	t := b.topic(name, 1)
	defer t.close()
	var outcomes byBody
	instance := newInstance()
	sender := must(rocketmq.NewTransactionProducer(&outcomes, b.producerOptions(name, producer.WithInstanceName(instance))...))
	check(sender.Start())
	defer sender.Shutdown()
	for _, body := range []string{"rollback", "undecided", "asked-rollback"} {
		must(sender.SendMessageInTransaction(ctx, t.labelled(body)))
	}
	// A consumer's start sends the heartbeat that makes the producer of its instance known.
	var seen inbox
	defer t.listen(name, "*", seen.take, consumer.WithInstance(instance)).Shutdown()
	until("a check-back", func() bool {
		_, wasAsked := outcomes.asked.Load("asked-rollback")
		return wasAsked
	})
	sent := must(sender.SendMessageInTransaction(ctx, t.labelled("commit")))
	seen.await(1)
	must(sender.SendMessageInTransaction(ctx, t.labelled("asked-commit")))
	read := seen.await(2)
	asked, _ := outcomes.asked.Load("asked-commit")
	return facts{"delivered": bodies(read), "committed": labels(read[0]), "askedNote": asked, "sameId": read[0].MsgId == sent.MsgID}
}

func automaticTopic(b *broker, name string) any {
	t := &topic{b, name, b.producer(name)}
	defer t.close()
	before := b.queueCount(name)
	t.send(0, "first")
	return facts{"queuesBefore": before, "queues": b.route(name), "bodies": bodies(t.read(1))}
}

func adminTopics(b *broker, name string) any {
	b.topic(name, 2).close()
	tool := b.admin()
	defer tool.Close()
	isListed := func() bool {
		return strings.Contains(" "+strings.Join(must(tool.FetchAllTopicList(ctx)).TopicList, " ")+" ", " "+name+" ")
	}
	outcome := facts{"listed": isListed(), "queues": b.route(name)}
	// RocketMQ's broker may be telling the name server of the topic just as it is deleted there.
	until("the topic to go", func() bool {
		err := tool.DeleteTopic(ctx, admin.WithTopicDelete(name), admin.WithBrokerAddrDelete(b.BrokerAddress),
			admin.WithNameSrvAddr([]string{b.NameServer}))
		return err == nil && !isListed()
	})
	return outcome
}

// The accounts are those of plain_acl.yml.
func access(b *broker, name string) any {
	t := b.topic(name, 1)
	defer t.close()
	send := func(key, secret string) string {
		sender := b.producer(name, producer.WithCredentials(primitive.Credentials{AccessKey: key, SecretKey: secret}))
		defer sender.Shutdown()
		if _, err := sender.SendSync(ctx, t.message(0, key)); err != nil {
			return regexp.MustCompile(`(?s)^(CODE: \d+).*`).ReplaceAllString(err.Error(), "$1")
		}
		return "stored"
	}
	return facts{
		"reader":      send("reader-key", "reader-secret"),
		"wrongSecret": send("writer-key", "not-the-secret"),
		"unsigned":    send("", ""),
		"writer":      send("writer-key", "writer-secret"),
		"read":        bodies(t.read(1, consumer.WithCredentials(primitive.Credentials{AccessKey: "reader-key", SecretKey: "reader-secret"}))),
	}
}
