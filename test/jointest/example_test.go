package jointest_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/anymq/anymq"
	"github.com/anymq/anymq/api"
	"github.com/anymq/anymq/sqlmq"
)

type order struct{ Item string }

func succeed(err error) { must(0, err) }

// shop returns a database with a table of orders, and a client whose messages are in the same file.
func shop(ctx context.Context) (_ *sql.DB, _ *anymq.Client, closeAll func()) {
	dir := must(os.MkdirTemp("", "shop"))
	file := filepath.Join(dir, "shop.db")
	client := must(anymq.Open(ctx, "sqlite:"+file, nil))
	db := must(sql.Open("sqlite", file+"?_txlock=immediate&_pragma=busy_timeout(30000)"))
	must(db.ExecContext(ctx, "CREATE TABLE orders (item text)"))
	succeed(client.Declare(ctx, api.Topology{Groups: []api.Group{groupOn("billing", "orders"), groupOn("mail", "invoices")}}))
	return db, client, func() { succeed(errors.Join(client.Close(ctx), db.Close(), os.RemoveAll(dir))) }
}

// report waits for an invoice, and prints it with the number of stored orders.
func report(ctx context.Context, db *sql.DB, client *anymq.Client) {
	mail := must(client.Simple(ctx, api.SimpleOptions{Group: "mail", Await: patience}))
	invoice := must(mail.Receive(ctx, 1, time.Minute))[0]
	var orders int
	succeed(db.QueryRowContext(ctx, "SELECT count(*) FROM orders").Scan(&orders))
	fmt.Printf("invoice for %s; stored orders: %d\n", invoice.Body, orders)
}

func placeOrder(ctx context.Context, db *sql.DB, client *anymq.Client, item string) error {
	tx, err := db.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	if _, err = tx.ExecContext(ctx, "INSERT INTO orders VALUES ($1)", item); err == nil {
		_, err = client.Join(tx).Send(ctx, api.Message{Topic: "invoices", Body: []byte(item)})
	}
	if err != nil {
		return errors.Join(err, tx.Rollback())
	}
	return tx.Commit()
}

func Example_send() {
	ctx := context.Background()
	db, client, closeAll := shop(ctx)
	defer closeAll()
	succeed(placeOrder(ctx, db, client, "tea"))
	report(ctx, db, client)
	// Output: invoice for tea; stored orders: 1
}

func bill(ctx context.Context, tx *sql.Tx, d *api.Delivery) error {
	if _, err := tx.ExecContext(ctx, "INSERT INTO orders VALUES ($1)", string(d.Body)); err != nil {
		return err
	}
	_, err := api.TxOf(ctx).Send(ctx, api.Message{Topic: "invoices", Body: d.Body})
	return err
}

func runBilling(ctx context.Context, db *sql.DB, client *anymq.Client) error {
	store, err := sqlmq.New(db, sqlmq.SQLite, nil) // or sqlmq.PostgreSQL
	if err != nil {
		return err
	}
	joined, err := store.Join(client)
	if err != nil {
		return err
	}
	return client.Push(api.PushOptions{Group: "billing"}, joined.Handle(bill)).Run(ctx)
}

func Example_handler() {
	ctx := context.Background()
	db, client, closeAll := shop(ctx)
	defer closeAll()
	must(client.Send(ctx, api.Message{Topic: "orders", Body: []byte("tea")}))
	running, stop := context.WithCancel(ctx)
	result := make(chan error)
	go func() { result <- runBilling(running, db, client) }()
	report(ctx, db, client)
	stop()
	succeed(<-result)
	// Output: invoice for tea; stored orders: 1
}

func Example_simple() {
	ctx := context.Background()
	db, client, closeAll := shop(ctx)
	defer closeAll()
	joined := must(must(sqlmq.New(db, sqlmq.SQLite, nil)).Join(client))
	must(client.Send(ctx, api.Message{Topic: "orders", Body: []byte("tea")}))
	d := must(must(client.Simple(ctx, api.SimpleOptions{Group: "billing", Await: patience})).Receive(ctx, 1, time.Hour))[0]

	err := joined.Transact(ctx, func(tx *sql.Tx, mq api.Tx) error {
		if err := mq.Ack(ctx, d); err != nil {
			return err
		}
		return bill(api.WithTx(ctx, mq), tx, d)
	})
	succeed(err)
	report(ctx, db, client)
	// Output: invoice for tea; stored orders: 1
}

// A unit test calls a handler, here a typed one, with a literal delivery.
func TestAHandlerTakesALiteralDelivery(t *testing.T) {
	onBoth(t, func(t *testing.T, f *fixture) {
		ctx, joined := f.ctx, f.joined
		handler := joined.Handle(anymq.JSONTxHandler(func(ctx context.Context, tx *sql.Tx, o order, _ *api.Delivery) error {
			return applyInHandler(ctx, tx, &api.Delivery{Message: api.Message{ID: o.Item}})
		}))
		err := handler(ctx, &api.Delivery{Message: api.Message{Body: []byte(`{"Item": "tea"}`)}})
		require.NoError(t, err)
		f.assertApplied("tea")
	})
}
