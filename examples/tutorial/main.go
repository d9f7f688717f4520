// Shop sends an order, or with no flags writes receipts until Ctrl-C. ANYMQ_URL names the broker.
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"syscall"

	"github.com/anymq/anymq"
	_ "github.com/anymq/anymq/rabbit"   // amqp://
	_ "github.com/anymq/anymq/rocketmq" // rocketmq://
	_ "github.com/anymq/anymq/sqlite"   // sqlite:
)

func main() {
	var order Order
	flag.IntVar(&order.Number, "order", 0, "send an order with this number, and exit")
	flag.StringVar(&order.Item, "item", "", "what the order is for")
	flag.Parse()
	if err := run(order); err != nil {
		log.Fatal(err)
	}
}

func run(order Order) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()

	client, err := anymq.Open(ctx, os.Getenv("ANYMQ_URL"), nil)
	if err != nil {
		return err
	}
	defer client.Close(context.Background())
	if err := client.Declare(ctx, topology); err != nil {
		return err
	}

	if order == (Order{}) {
		return newConsumer(client, "out").Run(ctx)
	}
	if _, err := orders.Send(ctx, client, order); err != nil {
		return err
	}
	fmt.Println("sent order", order.Number)
	return nil
}
