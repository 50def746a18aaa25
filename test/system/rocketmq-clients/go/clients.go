package main

import (
	"context"
	"fmt"
	"sort"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	rocketmq "github.com/apache/rocketmq-client-go/v2"
	"github.com/apache/rocketmq-client-go/v2/admin"
	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"
)

const patience = 60 * time.Second

var (
	ctx       = context.Background()
	operator  = primitive.Credentials{AccessKey: "operator", SecretKey: "operator-secret"}
	instances atomic.Int32
)

type broker struct{ NameServer, BrokerAddress, BrokerName string }

// Every client has a connection of its own. Names sort in the order of their making.
func newInstance() string {
	return strconv.Itoa(int(1000 + instances.Add(1)))
}

func (b *broker) resolver() primitive.NsResolver {
	return primitive.NewPassthroughResolver([]string{b.NameServer})
}

func (b *broker) producerOptions(group string, more ...producer.Option) []producer.Option {
	return append([]producer.Option{
		producer.WithNsResolver(b.resolver()), producer.WithInstanceName(newInstance()),
		producer.WithGroupName(group), producer.WithCredentials(operator),
		producer.WithSendMsgTimeout(patience), producer.WithQueueSelector(producer.NewManualQueueSelector()),
	}, more...)
}

func (b *broker) consumerOptions(group string, more ...consumer.Option) []consumer.Option {
	return append([]consumer.Option{
		consumer.WithNsResolver(b.resolver()), consumer.WithInstance(newInstance()),
		consumer.WithGroupName(group), consumer.WithCredentials(operator),
		consumer.WithConsumeFromWhere(consumer.ConsumeFromFirstOffset), consumer.WithConsumeGoroutineNums(1),
	}, more...)
}

func (b *broker) producer(group string, more ...producer.Option) rocketmq.Producer {
	sender := must(rocketmq.NewProducer(b.producerOptions(group, more...)...))
	check(sender.Start())
	return sender
}

func (b *broker) admin() admin.Admin {
	tool := must(admin.NewAdmin(admin.WithResolver(b.resolver()), admin.WithCredentials(operator)))
	// This client signs an administrator's requests only after this call, whatever its result.
	_, _ = tool.GetAllSubscriptionGroup(ctx, b.BrokerAddress, patience)
	return tool
}

// A topic, with a producer for it.
type topic struct {
	*broker
	name   string
	sender rocketmq.Producer
}

func (b *broker) topic(name string, queues int) *topic {
	tool := b.admin()
	defer tool.Close()
	// The client gives this 5 s, which a busy machine can pass.
	until("the creation of "+name, func() bool {
		return nil == tool.CreateTopic(ctx, admin.WithTopicCreate(name), admin.WithBrokerAddrCreate(b.BrokerAddress),
			admin.WithReadQueueNums(queues), admin.WithWriteQueueNums(queues))
	})
	b.route(name)
	return &topic{b, name, b.producer(name)}
}

// The number of a topic's queues, once it has a route.
func (b *broker) route(name string) (count int) {
	until("a route for "+name, func() bool {
		count = b.queueCount(name)
		return count > 0
	})
	return count
}

func (b *broker) queueCount(name string) int {
	tool := must(admin.NewAdmin(admin.WithResolver(b.resolver())))
	defer tool.Close()
	queues, _ := tool.FetchPublishMessageQueues(ctx, name)
	return len(queues)
}

func (t *topic) close() {
	check(t.sender.Shutdown())
}

func (t *topic) queue(id int) *primitive.MessageQueue {
	return &primitive.MessageQueue{Topic: t.name, BrokerName: t.BrokerName, QueueId: id}
}

func (t *topic) message(queue int, body string) *primitive.Message {
	message := primitive.NewMessage(t.name, []byte(body))
	message.Queue = t.queue(queue)
	return message
}

func (t *topic) labelled(body string) *primitive.Message {
	message := t.message(0, body).WithTag("größe").WithKeys([]string{"k1", "键"})
	message.Flag = 7
	message.WithProperty("note", `a "b" = ü`)
	return message
}

func (t *topic) send(queue int, bodies ...string) {
	for _, body := range bodies {
		must(t.sender.SendSync(ctx, t.message(queue, body)))
	}
}

type listener = func(message *primitive.MessageExt) consumer.ConsumeResult

func (t *topic) listen(group, tags string, handle listener, more ...consumer.Option) rocketmq.PushConsumer {
	member := must(rocketmq.NewPushConsumer(t.consumerOptions(group, more...)...))
	selector := consumer.MessageSelector{Type: consumer.TAG, Expression: tags}
	check(member.Subscribe(t.name, selector, func(_ context.Context, messages ...*primitive.MessageExt) (consumer.ConsumeResult, error) {
		return handle(messages[0]), nil
	}))
	check(member.Start())
	return member
}

// The topic's first messages in the order of queue and offset, as a new group's push consumer gets them.
func (t *topic) read(count int, more ...consumer.Option) []*primitive.MessageExt {
	var seen inbox
	defer t.listen("readers-"+newInstance(), "*", seen.take, more...).Shutdown()
	messages := seen.await(count)
	sort.Slice(messages, func(i, j int) bool {
		a, b := messages[i], messages[j]
		return a.Queue.QueueId < b.Queue.QueueId || a.Queue.QueueId == b.Queue.QueueId && a.QueueOffset < b.QueueOffset
	})
	return messages
}

type inbox struct {
	lock     sync.Mutex
	messages []*primitive.MessageExt
}

func (box *inbox) take(message *primitive.MessageExt) consumer.ConsumeResult {
	box.lock.Lock()
	defer box.lock.Unlock()
	box.messages = append(box.messages, message)
	return consumer.ConsumeSuccess
}

func (box *inbox) await(count int) (messages []*primitive.MessageExt) {
	until(fmt.Sprint(count, " messages"), func() bool {
		box.lock.Lock()
		defer box.lock.Unlock()
		messages = append([]*primitive.MessageExt{}, box.messages...)
		return len(messages) >= count
	})
	return messages
}

func until(what string, condition func() bool) {
	for deadline := time.Now().Add(patience); !condition(); time.Sleep(150 * time.Millisecond) {
		if time.Now().After(deadline) {
			panic("Gave up waiting for " + what)
		}
	}
}

func bodies(messages []*primitive.MessageExt) []string {
	texts := []string{}
	for _, message := range messages {
		texts = append(texts, string(message.Body))
	}
	return texts
}

func sorted(texts []string) []string {
	sort.Strings(texts)
	return texts
}

func labels(message *primitive.MessageExt) facts {
	return facts{"body": string(message.Body), "tag": message.GetTags(), "keys": strings.TrimSpace(message.GetKeys()),
		"flag": message.Flag, "note": message.GetProperty("note")}
}
