// Workqueue shares slow jobs among three worker processes. A
// worker that is busy with a long job holds no other, so the rest flow past it.
// The store that the jobs write to is down at first. The workers' breakers pause
// them until it is back, so no job uses up its attempts.
// Memory cannot be shared by processes, so on mem:// the workers are three
// clients in this one.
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
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/anymq/anymq"
	"github.com/anymq/anymq/api"
	_ "github.com/anymq/anymq/memory"
	_ "github.com/anymq/anymq/postgres"
	_ "github.com/anymq/anymq/rabbit"
	_ "github.com/anymq/anymq/rocketmq"
	_ "github.com/anymq/anymq/rocketmq/proxy"
	_ "github.com/anymq/anymq/sqlite"
)

const (
	workers           = 3
	jobs              = 16
	longJob, shortJob = 4 * time.Second, 200 * time.Millisecond
	outage            = 2 * time.Second
)

var topology = api.Topology{
	Topics: []api.Topic{{Name: "jobs"}, {Name: "reports"}, {Name: "alerts"}},
	Groups: []api.Group{
		{Name: "workers", Subscriptions: []api.Subscription{{Topic: "jobs"}}},
		{Name: "manager", Subscriptions: []api.Subscription{{Topic: "reports"}}},
		{Name: "operator", Subscriptions: []api.Subscription{{Topic: "alerts"}}},
	},
}

func main() {
	url := flag.String("url", "mem://", "the broker")
	name := flag.String("worker", "", "for child processes: be the worker of this `name`")
	namespace := flag.String("join", "", "for child processes: the manager's `namespace`")
	store := flag.String("store", "", "for child processes: the `folder` for the results")
	flag.Parse()
	log.SetFlags(0)
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	// Clients of a plain mem:// would each have a broker of their own.
	at := place{strings.Replace(*url, "mem://", "mem://workqueue", 1), *namespace, *store}
	var err error
	if *name != "" {
		err = work(untilInputEnds(ctx), at, *name)
	} else {
		at.namespace = "workqueue-" + rand.Text()[:8]
		err = manage(ctx, at)
	}
	if err != nil {
		log.Fatal(err)
	}
}

// place is where the manager and the workers meet. The store is a folder, and is
// down while that does not exist.
type place struct{ url, namespace, store string }

func manage(ctx context.Context, at place) (err error) {
	scratch, err := os.MkdirTemp("", "workqueue")
	if err != nil {
		return err
	}
	defer os.RemoveAll(scratch)
	at.store = filepath.Join(scratch, "store")
	client, err := anymq.Open(ctx, at.url, &anymq.Options{Namespace: at.namespace, Name: "manager"})
	if err != nil {
		return err
	}
	defer func() {
		ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
		defer cancel()
		err = cmp.Or(err, client.DeleteNamespace(ctx), client.Close(ctx))
	}()
	if err := client.Declare(ctx, topology); err != nil {
		return err
	}
	start := workInChild
	if !client.Capabilities().Durable {
		start = work
	}
	ctx, stop := context.WithTimeout(ctx, 2*time.Minute)
	defer stop()
	running, ctx := errgroup.WithContext(ctx)
	for i := range workers {
		running.Go(func() error { return start(ctx, at, "worker-"+strconv.Itoa(i+1)) })
	}
	running.Go(func() error { return repair(ctx, client, at.store) })
	running.Go(func() error {
		defer stop()
		return dispatch(ctx, client)
	})
	return running.Wait()
}

// repair brings the store back, a while after a worker has raised the alarm.
func repair(ctx context.Context, client *anymq.Client, store string) error {
	alerts, err := client.Simple(ctx, api.SimpleOptions{Group: "operator", Await: time.Hour})
	if err != nil {
		return err
	}
	defer alerts.Close(ctx)
	received, err := alerts.Receive(ctx, 1, time.Minute)
	if err != nil {
		return fmt.Errorf("no worker reported the outage: %w", err)
	}
	if err := alerts.Ack(ctx, received...); err != nil {
		return err
	}
	fmt.Println("the store is down, and the workers pause")
	time.Sleep(outage)
	return os.Mkdir(store, 0o700)
}

// dispatch sends the jobs, the long one first, and waits for a report of each.
func dispatch(ctx context.Context, client *anymq.Client) error {
	open := map[string]bool{}
	var batch []api.Message
	for n := 1; n <= jobs; n++ {
		takes := shortJob
		if n == 1 {
			takes = longJob
		}
		id := "job-" + strconv.Itoa(n)
		batch, open[id] = append(batch, api.Message{Topic: "jobs", ID: id, Body: []byte(takes.String())}), true
	}
	if _, err := client.SendBatch(ctx, batch); err != nil {
		return err
	}
	reports, err := client.Simple(ctx, api.SimpleOptions{Group: "manager"})
	if err != nil {
		return err
	}
	defer reports.Close(ctx)
	busy := map[string]bool{}
	for len(open) > 0 {
		received, err := reports.Receive(ctx, jobs, time.Minute)
		if err != nil {
			return fmt.Errorf("%d jobs are not done: %w", len(open), err)
		}
		for _, report := range received {
			job, worker := string(report.Body), report.Headers["worker"]
			fmt.Printf("%s done by %s in process %s\n", job, worker, report.Headers["process"])
			delete(open, job)
			busy[worker] = true
		}
		if err := reports.Ack(ctx, received...); err != nil {
			return err
		}
	}
	if len(busy) < 2 {
		return fmt.Errorf("one worker did all %d jobs", jobs)
	}
	for letter, err := range client.DeadLetters(ctx, "workers") {
		if err != nil {
			return err
		}
		return fmt.Errorf("%s is a dead letter: %s", letter.ID, letter.Cause)
	}
	fmt.Printf("%d jobs done by %d workers, with no dead letter\n", jobs, len(busy))
	return nil
}
