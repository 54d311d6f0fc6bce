// A member of a consumer group on RocketMQ's Go client. It prints each body, and leaves when its input closes.
// Arguments: NameServer address, group, topic.
package main

import (
	"context"
	"fmt"
	"io"
	"log"
	"os"

	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/rlog"
)

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func main() {
	nameServer, group, topic := os.Args[1], os.Args[2], os.Args[3]
	rlog.SetLogLevel("fatal")
	member, err := consumer.NewPushConsumer(
		consumer.WithNsResolver(primitive.NewPassthroughResolver([]string{nameServer})),
		consumer.WithGroupName(group),
		consumer.WithConsumeFromWhere(consumer.ConsumeFromFirstOffset),
	)
	check(err)
	check(member.Subscribe(topic, consumer.MessageSelector{},
		func(_ context.Context, messages ...*primitive.MessageExt) (consumer.ConsumeResult, error) {
			for _, message := range messages {
				fmt.Printf("got %s\n", message.Body)
			}
			return consumer.ConsumeSuccess, nil
		}))
	check(member.Start())
	_, err = io.Copy(io.Discard, os.Stdin)
	check(err)
	check(member.Shutdown())
}
