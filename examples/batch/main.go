// Batch drains a queue into a SQL table, 2,500 messages or 500 ms at a time. One
// reading breaks the table's rules: it is retried alone and then dead-lettered,
// while all the others are stored exactly once.
package main

import (
	"context"
	"crypto/rand"
	"database/sql"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"strconv"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/anymq/anymq"
	"github.com/anymq/anymq/api"
	"github.com/anymq/anymq/examples/internal/scratchdb"
	_ "github.com/anymq/anymq/memory"
	_ "github.com/anymq/anymq/postgres"
	_ "github.com/anymq/anymq/rabbit"
	_ "github.com/anymq/anymq/rocketmq"
	_ "github.com/anymq/anymq/rocketmq/proxy"
	_ "github.com/anymq/anymq/sqlite"
	"github.com/anymq/anymq/sqlmq"
)

const (
	readings   = 6000 // two full batches and a short one
	badReading = 1234
	attempts   = 3
)

var topology = api.Topology{
	Topics: []api.Topic{{Name: "readings"}},
	Groups: []api.Group{{Name: "loader", Subscriptions: []api.Subscription{{Topic: "readings"}}}},
}

func main() {
	url := flag.String("url", "mem://", "the broker")
	postgres := flag.String("postgres", "", "a PostgreSQL URL, to use in place of SQLite")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	if err := run(ctx, *url, *postgres); err != nil {
		log.Fatal(err)
	}
	fmt.Printf("%d readings stored; the bad one was dead-lettered after %d attempts\n", readings-1, attempts)
}

func run(ctx context.Context, url, postgres string) (err error) {
	ctx, cancel := context.WithTimeout(ctx, 3*time.Minute)
	defer cancel()
	db, err := scratchdb.Open(ctx, postgres)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, db.Remove()) }()
	store, err := sqlmq.New(db.DB, db.Dialect, nil)
	if err != nil {
		return err
	}
	client, err := anymq.Open(ctx, url, &anymq.Options{Namespace: "batch-" + rand.Text()[:8]})
	if err != nil {
		return err
	}
	defer func() {
		ctx := context.WithoutCancel(ctx)
		err = errors.Join(err, client.DeleteNamespace(ctx), client.Close(ctx))
	}()
	_, err = db.ExecContext(ctx, "CREATE TABLE readings (id text PRIMARY KEY, value integer CHECK (value >= 0))")
	if err := errors.Join(err, store.Migrate(ctx), client.Declare(ctx, topology)); err != nil {
		return err
	}
	if err := send(ctx, client); err != nil {
		return err
	}

	loader := client.PushBatch(api.PushOptions{
		Group: "loader",
		Batch: api.Batch{Size: 2500, Wait: 500 * time.Millisecond},
		Retry: api.Retry{MaxDeliveries: attempts, Backoff: []time.Duration{100 * time.Millisecond}},
	}, store.HandleBatchOnce(insert))
	parts, running := errgroup.WithContext(ctx)
	parts.Go(func() error { return loader.Run(running) })
	parts.Go(func() error {
		defer cancel()
		return awaitOutcome(running, client, db.DB)
	})
	return parts.Wait()
}

func send(ctx context.Context, producer api.Producer) error {
	messages := make([]api.Message, readings)
	for i := range messages {
		messages[i] = api.Message{Topic: "readings", Body: []byte(strconv.Itoa(i))}
	}
	messages[badReading].Body = []byte("-1")
	_, err := producer.SendBatch(ctx, messages)
	return err
}

// insert stops at a bad row and names it. The store then rolls back, and calls
// insert again with the others.
func insert(ctx context.Context, tx *sql.Tx, ds []*api.Delivery) error {
	statement, err := tx.PrepareContext(ctx, "INSERT INTO readings VALUES ($1, $2)")
	if err != nil {
		return err
	}
	defer statement.Close()
	for i, d := range ds {
		if _, err := statement.ExecContext(ctx, d.ID, string(d.Body)); err != nil {
			return &api.BatchError{Failed: map[int]error{i: err}}
		}
	}
	log.Printf("storing a batch of %d", len(ds))
	return nil
}

// awaitOutcome waits until every reading is stored or dead, and checks which are which.
func awaitOutcome(ctx context.Context, client *anymq.Client, db *sql.DB) error {
	for ; ; time.Sleep(200 * time.Millisecond) {
		var rows, sum, dead int
		if err := db.QueryRowContext(ctx, "SELECT count(*), COALESCE(sum(value), 0) FROM readings").Scan(&rows, &sum); err != nil {
			return fmt.Errorf("wait for the readings: %w", err)
		}
		for letter, err := range client.DeadLetters(ctx, "loader") {
			if err != nil {
				return err
			}
			if dead++; string(letter.Body) != "-1" || letter.Attempts != attempts {
				return fmt.Errorf("reading %q was dead-lettered after %d attempts: %s", letter.Body, letter.Attempts, letter.Cause)
			}
		}
		if rows+dead < readings {
			continue
		}
		if want := readings*(readings-1)/2 - badReading; dead != 1 || sum != want {
			return fmt.Errorf("%d rows add up to %d and %d are dead; want %d and 1", rows, sum, dead, want)
		}
		return nil
	}
}
