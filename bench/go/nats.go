package main

import (
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/synadia-io/orbit.go/jetstreamext"
)

type natsPeer struct {
	js       jetstream.JetStream
	stream   jetstream.Stream
	consumer jetstream.Consumer
}

func connectNats(url string) peer {
	js := must(jetstream.New(must(nats.Connect(url)),
		jetstream.WithPublishAsyncMaxPending(1<<16), jetstream.WithDefaultTimeout(patience)))
	config := jetstream.StreamConfig{Name: topic, Storage: jetstream.FileStorage, AllowAtomicPublish: true}
	return &natsPeer{js: js, stream: must(js.CreateStream(ctx, config))}
}

func (p *natsPeer) clear() {
	check(p.stream.Purge(ctx))
}

func (p *natsPeer) rewind() {
	if p.consumer != nil {
		check(p.stream.DeleteConsumer(ctx, p.consumer.CachedInfo().Name))
	}
	config := jetstream.ConsumerConfig{Durable: "reader", AckPolicy: jetstream.AckNonePolicy, MemoryStorage: true}
	p.consumer = must(p.stream.CreateConsumer(ctx, config))
}

// Asynchronous publishes, or else an atomic batch, which shares one flush.
func (p *natsPeer) send(way int, batch [][]byte, done func()) {
	if way == 1 && len(batch) > 1 {
		messages := make([]*nats.Msg, len(batch))
		for index, body := range batch {
			messages[index] = &nats.Msg{Subject: topic, Data: body}
		}
		go func() {
			must(jetstreamext.PublishMsgBatch(ctx, p.js, messages, jetstreamext.BatchFlowControl{AckTimeout: patience}))
			done()
		}()
		return
	}
	acks := make([]jetstream.PubAckFuture, len(batch))
	for index, body := range batch {
		acks[index] = must(p.js.PublishAsync(topic, body))
	}
	go func() {
		for _, ack := range acks {
			select {
			case <-ack.Ok():
			case err := <-ack.Err():
				check(err)
			}
		}
		done()
	}()
}

func (p *natsPeer) receive(count, page int, visit func([]byte)) {
	messages := must(p.consumer.Messages(jetstream.PullMaxMessages(page)))
	defer messages.Stop()
	defer time.AfterFunc(patience, messages.Stop).Stop()
	for range count {
		visit(must(messages.Next()).Data())
	}
}
