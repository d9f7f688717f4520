// Ledger moves money between accounts through outbox, broker and inbox, and fails
// unless every balance ends exact. Any of its three parts may crash at any point.
package main

import (
	"context"
	"crypto/rand"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"

	"golang.org/x/sync/errgroup"

	"github.com/anymq/anymq"
	"github.com/anymq/anymq/examples/internal/scratchdb"
	_ "github.com/anymq/anymq/memory"
	_ "github.com/anymq/anymq/postgres"
	_ "github.com/anymq/anymq/rabbit"
	_ "github.com/anymq/anymq/rocketmq"
	_ "github.com/anymq/anymq/rocketmq/proxy"
	_ "github.com/anymq/anymq/sqlite"
	"github.com/anymq/anymq/sqlmq"
)

func main() {
	url := flag.String("url", "mem://", "the broker")
	postgres := flag.String("postgres", "", "a PostgreSQL URL, to use in place of SQLite")
	transfers := flag.Int("transfers", 10_000, "how many transfers to make")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	if err := run(ctx, *url, *postgres, *transfers); err != nil {
		log.Fatal(err)
	}
	fmt.Printf("%d transfers made; all %d balances are exact\n", *transfers, accounts)
}

func run(ctx context.Context, url, postgres string, transfers int) (err error) {
	db, err := scratchdb.Open(ctx, postgres)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, db.Remove()) }()
	store, err := sqlmq.New(db.DB, db.Dialect, nil)
	if err != nil {
		return err
	}
	client, err := anymq.Open(ctx, url, &anymq.Options{Namespace: "ledger-" + rand.Text()[:8]})
	if err != nil {
		return err
	}
	defer func() {
		ctx := context.WithoutCancel(ctx)
		err = errors.Join(err, client.DeleteNamespace(ctx), client.Close(ctx))
	}()

	l := ledger{db.DB, store, transfers}
	if err := errors.Join(client.Declare(ctx, topology), l.create(ctx), store.Bind(ctx, client)); err != nil {
		return err
	}
	running, stop := context.WithCancel(ctx)
	defer stop()
	parts, running := errgroup.WithContext(running)
	parts.Go(func() error { return l.debitAll(running) })
	parts.Go(func() error { return store.Relay(running, client, nil) })
	parts.Go(func() error { return client.PushBatch(consumer, store.HandleBatchOnce(credit)).Run(running) })
	parts.Go(func() error {
		defer stop()
		return l.awaitCredits(running, transfers)
	})
	if err := parts.Wait(); err != nil {
		return err
	}
	return l.audit(ctx)
}
