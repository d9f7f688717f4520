package anymq_test

import (
	"context"
	"errors"
	"fmt"
	"log"

	"github.com/anymq/anymq"
	"github.com/anymq/anymq/api"
)

func ExampleJSONHandler() {
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	cfg, err := anymq.Load("testdata/shop.yaml")
	if err != nil {
		log.Fatal(err)
	}
	client, err := cfg.Open(ctx, nil)
	if err != nil {
		log.Fatal(err)
	}
	defer client.Close(context.Background())
	runner := anymq.NewRunner(client, cfg)

	type Order struct {
		Customer string `json:"customer"`
		Cents    int64  `json:"cents"`
	}
	orders := anymq.JSONTopic[Order]{
		Name: "orders",
		Key:  func(o Order) string { return o.Customer },
		Tag:  func(Order) string { return "paid" },
	}
	if _, err := orders.Send(ctx, client, Order{Customer: "c7", Cents: 1250}); err != nil {
		log.Fatal(err)
	}

	runner.Handle("billing", anymq.JSONHandler(func(_ context.Context, o Order, d *api.Delivery) error {
		fmt.Println("attempt", d.Attempt, "charges", o.Customer, o.Cents)
		stop() // a service would run on until a signal
		return nil
	}))

	if err := runner.Run(ctx, "billing"); err != nil {
		log.Fatal(err)
	}
	// Output: attempt 1 charges c7 1250
}

func ExampleJSONBatchHandler() {
	handler := anymq.JSONBatchHandler(func(_ context.Context, amounts []int, _ []*api.Delivery) error {
		failed := map[int]error{}
		for i, amount := range amounts {
			if amount > 1000 {
				failed[i] = errors.New("over today's limit")
			}
		}
		return &api.BatchError{Failed: failed}
	})

	var batch []*api.Delivery
	for _, body := range []string{"oops", "10", "5000"} {
		batch = append(batch, &api.Delivery{Message: api.Message{Body: []byte(body)}})
	}
	result, _ := errors.AsType[*api.BatchError](handler(context.Background(), batch))
	for i, d := range batch {
		fmt.Printf("%s: %v\n", d.Body, api.OutcomeOf(result.Failed[i]).Action)
	}
	// Output:
	// oops: reject
	// 10: ack
	// 5000: retry
}
