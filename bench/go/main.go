// The commands and bodies of bench/network-driver.ts, for the Go clients of NATS and Redis. Takes a URL.
package main

import (
	"bufio"
	"bytes"
	"context"
	"encoding/binary"
	"fmt"
	"log"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"
)

const (
	topic        = "bench"
	bodyVariants = 251
	interval     = 200 * time.Microsecond
	lead         = 50 * time.Millisecond
	patience     = 30 * time.Second
	// Each peer has this many ways of sending to choose from.
	ways = 2
)

var ctx = context.Background()

type peer interface {
	// Empties the topic.
	clear()
	// Goes back to its start.
	rewind()
	// Calls done once, when all are acknowledged.
	send(way int, batch [][]byte, done func())
	// Waits for count more messages.
	receive(count, page int, visit func([]byte))
}

type driver struct {
	peer
	way, written, page int
	bodies             [bodyVariants][]byte
	delays             []time.Duration
}

func check(err error) {
	if err != nil {
		log.Panic(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func (d *driver) begin(size int) {
	for variant := range d.bodies {
		d.bodies[variant] = make([]byte, size)
		for at := range size {
			d.bodies[variant][at] = byte(variant + at*7)
		}
	}
	d.written, d.page = 0, min(1000, 4<<20/size)
	d.clear()
}

func (d *driver) write(size, batchSize, inFlight, most, ms int) float64 {
	d.begin(size)
	busy := make(chan struct{}, inFlight)
	start := time.Now()
	for d.written < most && time.Since(start).Milliseconds() < int64(ms) {
		busy <- struct{}{}
		batch := make([][]byte, batchSize)
		for index := range batch {
			batch[index] = d.bodies[d.written%bodyVariants]
			d.written++
		}
		d.send(d.way, batch, func() { <-busy })
	}
	for range inFlight {
		busy <- struct{}{}
	}
	rate := float64(d.written) / time.Since(start).Seconds()
	d.read(0)
	return rate
}

func (d *driver) read(ms int) float64 {
	var spent time.Duration
	passes := 0
	for ; passes == 0 || spent.Milliseconds() < int64(ms); passes++ {
		var seen [bodyVariants]int
		d.rewind()
		start := time.Now()
		d.receive(d.written, d.page, func(body []byte) {
			if !bytes.Equal(body, d.bodies[body[0]]) {
				log.Panic("Wrong body")
			}
			seen[body[0]]++
		})
		spent += time.Since(start)
		for n := range d.written {
			if seen[n%bodyVariants]--; seen[n%bodyVariants] < 0 {
				log.Panic("A message is missing")
			}
		}
	}
	return float64(passes*d.written) / spent.Seconds()
}

func (d *driver) pace(size, count int) float64 {
	d.begin(size)
	d.rewind()
	delays := make([]time.Duration, count)
	start := time.Now().Add(lead)
	due := func(n int) time.Time { return start.Add(time.Duration(n) * interval) }
	var pending sync.WaitGroup
	pending.Add(count)
	pending.Go(func() {
		d.receive(count, d.page, func(body []byte) {
			n := int(binary.BigEndian.Uint32(body))
			if delays[n] != 0 || !bytes.Equal(body[4:], d.bodies[n%bodyVariants][4:]) {
				log.Panicf("Message %d is wrong or repeated", n)
			}
			delays[n] = time.Since(due(n))
		})
	})
	for n := range count {
		time.Sleep(time.Until(due(n)))
		body := bytes.Clone(d.bodies[n%bodyVariants])
		binary.BigEndian.PutUint32(body, uint32(n))
		d.send(d.way, [][]byte{body}, pending.Done)
	}
	pending.Wait()
	slices.Sort(delays)
	d.delays = delays
	return float64(count)
}

func (d *driver) obey(words []string) float64 {
	n := func(index int) int { return must(strconv.Atoi(words[index])) }
	switch words[0] {
	case "ways":
		return ways
	case "way":
		d.way = n(1)
		return float64(d.way)
	case "send":
		return d.write(n(1), n(2), n(3), n(4), n(5))
	case "read":
		return d.read(n(1))
	case "pace":
		return d.pace(n(1), n(2))
	case "permille":
		return d.delays[len(d.delays)*n(1)/1000].Seconds() * 1000
	}
	panic("Unknown command " + words[0])
}

func main() {
	var d driver
	if url := os.Args[1]; strings.HasPrefix(url, "nats:") {
		d.peer = connectNats(url)
	} else {
		d.peer = connectRedis(url)
	}
	fmt.Println(0)
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
		fmt.Println(d.obey(strings.Fields(lines.Text())))
	}
}
