// Quickstart sends orders to two groups. Billing is a Push group: one order fails
// twice and then succeeds, and one is dead-lettered. Shipping is a Simple group,
// which extends a window and acks. The code is the same for every broker:
//
//	go run ./examples/quickstart
//	go run ./examples/quickstart -url amqp://guest:guest@127.0.0.1:5672/
//	go run ./examples/quickstart -url rocketmq://127.0.0.1:9876 -input README.md
package main

import (
	"cmp"
	"context"
	"crypto/rand"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"time"

	"github.com/anymq/anymq"
	"github.com/anymq/anymq/api"
	_ "github.com/anymq/anymq/memory"
	_ "github.com/anymq/anymq/rabbit"
	_ "github.com/anymq/anymq/rocketmq"
)

// Each group gets its own copy of every message sent to its topics.
var topology = api.Topology{
	Topics: []api.Topic{{Name: "orders"}, {Name: "lines"}},
	Groups: []api.Group{
		{Name: "billing", Subscriptions: []api.Subscription{{Topic: "orders"}}},
		{Name: "shipping", Subscriptions: []api.Subscription{{Topic: "orders"}}},
		{Name: "readers", Subscriptions: []api.Subscription{{Topic: "lines"}}},
	},
}

// patience is how long to wait for a message before calling the run a failure.
const patience = time.Minute

type tally struct{ sent, handled, dead int }

func main() {
	url := flag.String("url", "mem://", "the broker")
	input := flag.String("input", "", "a text `file` whose lines are sent in place of the orders")
	flag.Parse()
	log.SetFlags(0)
	if flag.NArg() > 0 {
		log.Fatalf("unexpected argument %q; use -url or -input", flag.Arg(0))
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	t, err := run(ctx, *url, *input)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Printf("sent %d, handled %d, dead-lettered %d\n", t.sent, t.handled, t.dead)
}

func run(ctx context.Context, url, input string) (_ tally, err error) {
	// A fresh namespace keeps this run apart from all else on the broker.
	client, err := anymq.Open(ctx, url, &anymq.Options{Namespace: "quickstart-" + rand.Text()[:8]})
	if err != nil {
		return tally{}, err
	}
	defer func() {
		ctx, cancel := context.WithTimeout(context.Background(), patience)
		defer cancel()
		err = cmp.Or(err, client.DeleteNamespace(ctx), client.Close(ctx))
	}()
	if err := client.Declare(ctx, topology); err != nil {
		return tally{}, err
	}
	if input != "" {
		return runLines(ctx, client, input)
	}
	return runOrders(ctx, client)
}
