// Quickstart sends orders to two groups. Billing is a Push group: one order fails
// twice and then succeeds, and one is dead-lettered. Shipping is a Simple group,
// which extends a window and acks. The code is the same for every broker:
//
//	go run ./examples/quickstart
//	go run ./examples/quickstart -url sqlite:demo.db
//	go run ./examples/quickstart -url postgres://postgres@127.0.0.1:5432/postgres
//	go run ./examples/quickstart -url amqp://guest:guest@127.0.0.1:5672/
//	go run ./examples/quickstart -url rocketmq://127.0.0.1:9876 -input README.md
//
// RocketMQ's proxy creates nothing, so -admin names a second URL for that:
//
//	go run ./examples/quickstart -url rocketmq+grpc://127.0.0.1:8080 -admin rocketmq://127.0.0.1:9876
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
	_ "github.com/anymq/anymq/postgres"
	_ "github.com/anymq/anymq/rabbit"
	_ "github.com/anymq/anymq/rocketmq"
	_ "github.com/anymq/anymq/rocketmq/proxy"
	_ "github.com/anymq/anymq/sqlite"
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
	admin := flag.String("admin", "", "the `URL` through which to declare and delete, if -url is RocketMQ's proxy")
	input := flag.String("input", "", "a text `file` whose lines are sent in place of the orders")
	flag.Parse()
	log.SetFlags(0)
	if flag.NArg() > 0 {
		log.Fatalf("unexpected argument %q; use -url or -input", flag.Arg(0))
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	t, err := run(ctx, *url, *admin, *input)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Printf("sent %d, handled %d, dead-lettered %d\n", t.sent, t.handled, t.dead)
}

func run(ctx context.Context, url, admin, input string) (_ tally, err error) {
	// A fresh namespace keeps this run apart from all else on the broker.
	opts := &anymq.Options{Namespace: "quickstart-" + rand.Text()[:8]}
	client, err := anymq.Open(ctx, url, opts)
	if err != nil {
		return tally{}, err
	}
	owner := client
	defer func() {
		ctx, cancel := context.WithTimeout(context.Background(), patience)
		defer cancel()
		err = cmp.Or(err, owner.DeleteNamespace(ctx), client.Close(ctx), owner.Close(ctx))
	}()
	if admin != "" {
		operator, err := anymq.Open(ctx, admin, opts)
		if err != nil {
			return tally{}, err
		}
		owner = operator
		shareTopology()
		if err := owner.Declare(ctx, topology); err != nil {
			return tally{}, err
		}
	}
	if err := client.Declare(ctx, topology); err != nil {
		return tally{}, err
	}
	if input != "" {
		return runLines(ctx, client, input)
	}
	return runOrders(ctx, client)
}

// shareTopology makes the topics and groups such that clients of RocketMQ's proxy can use them.
func shareTopology() {
	for i := range topology.Topics {
		topology.Topics[i].Type = api.TopicNormal
	}
	for i := range topology.Groups {
		topology.Groups[i].Shared = true
	}
}
