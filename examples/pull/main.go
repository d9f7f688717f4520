// Pull is a stream job that adds up sales by shop. It saves its totals and its
// offsets in one file, so after a crash it counts every sale exactly once.
//
// By default it crashes itself part of the way through, and resumes. To do that
// yourself, run this, kill it, and run it again:
//
//	go run ./examples/pull -state totals.json -delay 100ms
package main

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"maps"
	"os"
	"os/signal"
	"path/filepath"
	"strconv"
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

const sales = 10_000

// Log keeps the topic's messages, so that they can be read from any offset.
var topology = api.Topology{Topics: []api.Topic{{Name: "sales", Queues: 4, Log: true}}}

func main() {
	url := flag.String("url", "mem://", "the broker")
	state := flag.String("state", "", "the checkpoint `file`; it and the topic stay until a run has finished")
	delay := flag.Duration("delay", 0, "how long to rest after each poll")
	flag.Parse()
	log.SetFlags(0)
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	if err := run(ctx, *url, *state, *delay); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, url, path string, delay time.Duration) (err error) {
	temporary := path == ""
	if temporary {
		dir, err := os.MkdirTemp("", "anymq-example-")
		if err != nil {
			return err
		}
		defer os.RemoveAll(dir)
		path = filepath.Join(dir, "checkpoint.json")
	}
	state, err := loadCheckpoint(path)
	if err != nil {
		return err
	}
	client, err := anymq.Open(ctx, url, &anymq.Options{Namespace: state.Namespace})
	if err != nil {
		return err
	}
	defer func() {
		ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
		defer cancel()
		if err == nil || temporary {
			err = cmp.Or(err, os.Remove(path), client.DeleteNamespace(ctx))
		}
		err = cmp.Or(err, client.Close(ctx))
	}()
	// Memory forgets the sales when the process dies, but puts them at the same offsets again.
	if !state.Sent || !client.Capabilities().Durable {
		if err := sendSales(ctx, client, state); err != nil {
			return err
		}
	}

	if temporary {
		if _, err := addUp(ctx, client, path, delay, sales*2/3); !errors.Is(err, errCrash) {
			return fmt.Errorf("before the planned crash: %w", err)
		}
	}
	totals, err := addUp(ctx, client, path, delay, 0)
	if err != nil {
		return err
	}
	return audit(totals)
}

func sale(n int) (shop string, cents int) { return "shop-" + strconv.Itoa(n%20), 1 + n*n%9973 }

func sendSales(ctx context.Context, client *anymq.Client, state *checkpoint) error {
	// An earlier run may have been killed while it sent, so start from no topic.
	if err := state.save(); err != nil {
		return err
	}
	if err := cmp.Or(client.Delete(ctx, topology), client.Declare(ctx, topology)); err != nil {
		return err
	}
	messages := make([]api.Message, sales)
	for n := range messages {
		shop, cents := sale(n)
		messages[n] = api.Message{Topic: "sales", Key: shop, Body: []byte(strconv.Itoa(cents))}
	}
	if _, err := client.SendBatch(ctx, messages); err != nil {
		return err
	}
	state.Sent = true
	return state.save()
}

func audit(totals map[string]int) error {
	want, sum := map[string]int{}, 0
	for n := range sales {
		shop, cents := sale(n)
		want[shop] += cents
		sum += cents
	}
	if !maps.Equal(totals, want) {
		return fmt.Errorf("the totals are %v, and should be %v", totals, want)
	}
	fmt.Printf("%d sales in %d shops add up to exactly %d cents\n", sales, len(totals), sum)
	return nil
}
