package pull_test

import (
	"context"
	"fmt"
	"time"

	"github.com/anymq/anymq"
	"github.com/anymq/anymq/api"
)

// These functions are the examples of docs/pull.md.

func consume(ctx context.Context, client *anymq.Client, process func(*api.Record) error) error {
	consumer, err := client.Pull(ctx, api.PullOptions{Group: "audit", AutoCommit: 5 * time.Second})
	if err != nil {
		return err
	}
	defer consumer.Close(context.WithoutCancel(ctx))
	for {
		records, err := consumer.Poll(ctx, 500)
		if err != nil {
			return err
		}
		for _, r := range records {
			if err := process(r); err != nil {
				return err
			}
		}
	}
}

func resume(ctx context.Context, consumer api.PullConsumer, saved api.Offsets) error {
	queues, err := consumer.Queues(ctx, "orders")
	if err != nil {
		return err
	}
	if err := consumer.Assign(ctx, queues...); err != nil {
		return err
	}
	for q, offset := range saved {
		if err := consumer.Seek(ctx, q, api.AtOffset(offset)); err != nil {
			return err
		}
	}
	return nil
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func Example() {
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	client := must(anymq.Open(ctx, "mem://", nil))
	defer client.Close(context.Background())
	orders := []api.Subscription{{Topic: "orders"}}
	must(0, client.Declare(ctx, api.Topology{Groups: []api.Group{{Name: "audit", Pull: true, Subscriptions: orders}}}))
	must(client.SendBatch(ctx, []api.Message{{Topic: "orders", Key: "ann", Body: []byte("tea")}, {Topic: "orders", Key: "ann", Body: []byte("cake")}}))

	consumer := must(client.Pull(ctx, api.PullOptions{Subscriptions: orders}))
	must(0, resume(ctx, consumer, nil))
	fmt.Printf("first: %s\n", must(consumer.Poll(ctx, 1))[0].Body)
	saved := consumer.Positions()

	consumer = must(client.Pull(ctx, api.PullOptions{Subscriptions: orders}))
	must(0, resume(ctx, consumer, saved))
	fmt.Printf("resumed: %s\n", must(consumer.Poll(ctx, 1))[0].Body)

	fmt.Println(consume(ctx, client, func(r *api.Record) error {
		fmt.Printf("group: %d %s\n", r.Offset, r.Body)
		if r.Offset == 1 {
			stop()
		}
		return nil
	}))
	// Output:
	// first: tea
	// resumed: cake
	// group: 0 tea
	// group: 1 cake
	// context canceled
}
