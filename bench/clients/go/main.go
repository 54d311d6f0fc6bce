// RocketMQ's Go client, speaking ../protocol.ts. Argument: NameServer.
package main

import (
	"context"
	"encoding/json"
	"log"
	"os"
	"sort"
	"sync"
	"sync/atomic"
	"time"

	rocketmq "github.com/apache/rocketmq-client-go/v2"
	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"
	"github.com/apache/rocketmq-client-go/v2/rlog"
)

type job struct {
	Kind, Group           string
	Topics                []string
	Count, Size, InFlight int64
}

var sender rocketmq.Producer

func must(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func resolver() primitive.NsResolver {
	return primitive.NewPassthroughResolver(os.Args[1:2])
}

func millisSince(start time.Time) float64 {
	return float64(time.Since(start)) / 1e6
}

func report(count int64, started time.Time, latencies []float64) {
	millis := millisSince(started)
	sort.Float64s(latencies)
	p50, p99 := latencies[len(latencies)/2], latencies[len(latencies)*99/100]
	must(json.NewEncoder(os.Stdout).Encode(map[string]any{"count": count, "millis": millis, "p50": p50, "p99": p99}))
}

func produce(work job, each int64) {
	if sender == nil {
		var err error
		sender, err = rocketmq.NewProducer(producer.WithNsResolver(resolver()), producer.WithSendMsgTimeout(10*time.Second))
		must(err)
		must(sender.Start())
	}
	body := make([]byte, work.Size)
	for i, state := 0, int64(1); i < len(body); i++ {
		state = state * 48271 % 2147483647
		body[i] = byte(97 + state%26)
	}
	latencies := make([]float64, work.Count/each)
	var next atomic.Int64
	var running sync.WaitGroup
	send := func(n int64) {
		before := time.Now()
		messages := make([]*primitive.Message, each)
		for j := range messages {
			messages[j] = primitive.NewMessage(work.Topics[0], body)
		}
		_, err := sender.SendSync(context.Background(), messages...)
		must(err)
		latencies[n] = millisSince(before)
	}
	started := time.Now()
	// The first goes alone, because sends that race to fetch the route can fail.
	send(next.Add(1) - 1)
	for i := int64(0); i < work.InFlight; i++ {
		running.Add(1)
		go func() {
			defer running.Done()
			for n := next.Add(1) - 1; n < int64(len(latencies)); n = next.Add(1) - 1 {
				send(n)
			}
		}()
	}
	running.Wait()
	report(work.Count, started, latencies)
}

func consume(work job) {
	member, err := consumer.NewPushConsumer(
		consumer.WithNsResolver(resolver()),
		consumer.WithGroupName(work.Group),
		consumer.WithInstance(work.Group),
		consumer.WithConsumeFromWhere(consumer.ConsumeFromFirstOffset),
	)
	must(err)
	var seen atomic.Int64
	first, done := make(chan time.Time, 1), make(chan bool)
	handle := func(_ context.Context, messages ...*primitive.MessageExt) (consumer.ConsumeResult, error) {
		for range messages {
			n := seen.Add(1)
			if n == 1 {
				first <- time.Now()
			}
			if n == work.Count {
				report(n, <-first, []float64{0})
				close(done)
			}
		}
		return consumer.ConsumeSuccess, nil
	}
	must(member.Subscribe(work.Topics[0], consumer.MessageSelector{}, handle))
	must(member.Start())
	<-done
	must(member.Shutdown())
}

func main() {
	rlog.SetLogLevel("fatal")
	for input := json.NewDecoder(os.Stdin); input.More(); {
		var work job
		must(input.Decode(&work))
		switch work.Kind {
		case "consume":
			consume(work)
		case "batch":
			produce(work, 32)
		default:
			produce(work, 1)
		}
	}
}
