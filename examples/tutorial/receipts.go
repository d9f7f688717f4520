package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/anymq/anymq"
	"github.com/anymq/anymq/api"
)

// Order is the body of a message, which travels as JSON.
type Order struct {
	Number int    `json:"number"`
	Item   string `json:"item"`
}

var orders = anymq.JSONTopic[Order]{Name: "orders"}

var topology = api.Topology{
	Groups: []api.Group{{Name: "receipts", Subscriptions: []api.Subscription{{Topic: "orders"}}}},
}

// newConsumer returns a consumer that writes a receipt into folder for each order.
func newConsumer(client *anymq.Client, folder string) api.PushConsumer {
	options := api.PushOptions{
		Group: "receipts",
		Retry: api.Retry{MaxDeliveries: 3, Backoff: []time.Duration{time.Second, 2 * time.Second}},
	}
	return client.Push(options, anymq.JSONHandler(func(_ context.Context, order Order, _ *api.Delivery) error {
		if order.Item == "" {
			return api.Reject(errors.New("the order has no item"))
		}
		file := filepath.Join(folder, fmt.Sprintf("%d.txt", order.Number))
		if err := os.WriteFile(file, []byte("Thank you for buying "+order.Item+".\n"), 0o644); err != nil {
			return err
		}
		fmt.Println("wrote", file)
		return nil
	}))
}
