package main

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"sync"
	"time"

	"github.com/anymq/anymq"
	"github.com/anymq/anymq/api"
)

var orders = []string{"book", "lamp", "piano", "tea"}

func runOrders(ctx context.Context, client *anymq.Client) (tally, error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	for _, order := range orders {
		// A nil error means that the broker has the message.
		if _, err := client.Send(ctx, api.Message{Topic: "orders", Body: []byte(order)}); err != nil {
			return tally{}, err
		}
		fmt.Println("sent", order)
	}
	billed, err := bill(ctx, client)
	if err != nil {
		return tally{}, err
	}
	dead, err := listDeadLetters(ctx, client, "billing")
	if err != nil {
		return tally{}, err
	}
	if want := map[string]int{"book": 1, "lamp": 3, "tea": 1}; !maps.Equal(billed, want) || dead != 1 {
		return tally{}, fmt.Errorf("billed %v with %d dead letters; want %v with 1", billed, dead, want)
	}
	return tally{len(orders), len(billed), dead}, ship(ctx, client)
}

// bill runs a Push consumer, and returns the attempt on which each order succeeded.
func bill(ctx context.Context, client *anymq.Client) (map[string]int, error) {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	var mu sync.Mutex // handlers run concurrently
	billed, finished := map[string]int{}, 0

	retry := api.Retry{MaxDeliveries: 3, Backoff: []time.Duration{100 * time.Millisecond}}
	consumer := client.Push(api.PushOptions{Group: "billing", Retry: retry}, func(_ context.Context, d *api.Delivery) error {
		mu.Lock()
		defer mu.Unlock()
		err := charge(d)
		if err == nil {
			fmt.Printf("billing: %s, attempt %d: paid\n", d.Body, d.Attempt)
			billed[string(d.Body)] = d.Attempt
		} else {
			fmt.Printf("billing: %s, attempt %d: %v\n", d.Body, d.Attempt, err)
		}
		if err == nil || d.Attempt == retry.MaxDeliveries {
			if finished++; finished == len(orders) {
				stop() // a service would run until it is told to stop
			}
		}
		return err // nil acks; an error retries, or dead-letters after the last attempt
	})
	return billed, consumer.Run(ctx)
}

func charge(d *api.Delivery) error {
	switch order := string(d.Body); {
	case order == "lamp" && d.Attempt <= 2:
		return errors.New("the bank is busy")
	case order == "piano":
		return errors.New("the card is declined")
	}
	return nil
}

func listDeadLetters(ctx context.Context, client *anymq.Client, group string) (count int, err error) {
	for letter, err := range client.DeadLetters(ctx, group) {
		if err != nil {
			return count, err
		}
		fmt.Printf("dead letter: %.40q after %d attempts: %s\n", letter.Body, letter.Attempts, letter.Cause)
		count++
	}
	return count, nil
}

// ship uses a Simple consumer, which receives and acks on request.
func ship(ctx context.Context, client *anymq.Client) error {
	consumer, err := client.Simple(ctx, api.SimpleOptions{Group: "shipping"})
	if err != nil {
		return err
	}
	defer consumer.Close(ctx)
	for shipped := map[string]bool{}; len(shipped) < len(orders); {
		// What is received stays hidden from the rest of the group for 30 s.
		deliveries, err := consumer.Receive(ctx, 10, 30*time.Second)
		if err != nil {
			return err
		}
		for _, d := range deliveries {
			if string(d.Body) == "piano" {
				if err := consumer.ChangeInvisibleDuration(ctx, d, 5*time.Minute); err != nil {
					return err
				}
				fmt.Println("shipping: piano takes longer, window extended")
			}
			if err := consumer.Ack(ctx, d); err != nil {
				return err
			}
			fmt.Printf("shipping: %s acked\n", d.Body)
			shipped[string(d.Body)] = true
		}
	}
	return nil
}
