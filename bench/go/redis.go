package main

import (
	"unsafe"

	"github.com/redis/go-redis/v9"
)

type request struct {
	batch [][]byte
	done  func()
}

type redisPeer struct {
	client *redis.Client
	// Apart, so that a blocked read never waits for a connection.
	reader  *redis.Client
	waiting chan request
	lastID  string
}

func connectRedis(url string) peer {
	connect := func() *redis.Client {
		options := must(redis.ParseURL(url))
		options.PoolSize, options.ReadTimeout, options.PoolTimeout = 64, patience, patience
		return redis.NewClient(options)
	}
	p := &redisPeer{client: connect(), reader: connect(), waiting: make(chan request, 1<<16)}
	go func() {
		for first := range p.waiting {
			requests := []request{first}
			for len(p.waiting) > 0 {
				requests = append(requests, <-p.waiting)
			}
			p.pipeline(requests...)
		}
	}()
	return p
}

func (p *redisPeer) clear() {
	check(p.client.Del(ctx, topic).Err())
}

func (p *redisPeer) rewind() {
	p.lastID = "0"
}

// A connection for each call in flight, or else one pipeline for all that wait.
func (p *redisPeer) send(way int, batch [][]byte, done func()) {
	if way == 0 {
		go p.pipeline(request{batch, done})
	} else {
		p.waiting <- request{batch, done}
	}
}

func (p *redisPeer) pipeline(requests ...request) {
	pipe := p.client.Pipeline()
	for _, request := range requests {
		for _, body := range request.batch {
			pipe.XAdd(ctx, &redis.XAddArgs{Stream: topic, Values: []any{"body", body}})
		}
	}
	must(pipe.Exec(ctx))
	for _, request := range requests {
		request.done()
	}
}

func (p *redisPeer) receive(count, page int, visit func([]byte)) {
	for count > 0 {
		args := redis.XReadArgs{Streams: []string{topic, p.lastID}, Count: int64(page), Block: patience}
		for _, message := range must(p.reader.XRead(ctx, &args).Result())[0].Messages {
			// A conversion would charge Redis for a copy.
			body := message.Values["body"].(string)
			visit(unsafe.Slice(unsafe.StringData(body), len(body)))
			p.lastID = message.ID
			count--
		}
	}
}
