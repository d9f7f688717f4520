package main

import (
	"context"
	"database/sql"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/anymq/anymq/api"
	"github.com/anymq/anymq/sqlmq"
)

const accounts = 100

var (
	topology = api.Topology{
		Topics: []api.Topic{{Name: "transfers"}},
		Groups: []api.Group{{Name: "credits", Subscriptions: []api.Subscription{{Topic: "transfers"}}}},
	}
	consumer = api.PushOptions{Group: "credits", Batch: api.Batch{Size: 100, Wait: 20 * time.Millisecond}}
)

type transfer struct{ From, To, Cents int }

// nthTransfer is random, but always the same, so that the audit can work it out again.
func nthTransfer(n int) transfer {
	random := rand.New(rand.NewPCG(1, uint64(n)))
	return transfer{From: random.IntN(accounts), To: random.IntN(accounts), Cents: 1 + random.IntN(100_000)}
}

type ledger struct {
	db        *sql.DB
	store     *sqlmq.Store
	transfers int
}

func (l ledger) create(ctx context.Context) error {
	// Each side has its own table, as it would have its own database in a real system.
	_, err := l.db.ExecContext(ctx, `
		CREATE TABLE debits (transfer integer PRIMARY KEY, account integer NOT NULL, cents integer NOT NULL);
		CREATE TABLE credits (account integer NOT NULL, cents integer NOT NULL)`)
	if err != nil {
		return err
	}
	return l.store.Migrate(ctx)
}

// debitAll makes the transfers that are not yet made.
func (l ledger) debitAll(ctx context.Context) error {
	const perTransaction = 50
	made, err := l.count(ctx, "debits")
	for ; err == nil && made < l.transfers; made += perTransaction {
		err = l.debit(ctx, made, min(made+perTransaction, l.transfers))
	}
	return err
}

// debit commits the debits together with the messages that ask for their credits.
func (l ledger) debit(ctx context.Context, first, end int) error {
	tx, err := l.db.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	defer tx.Rollback() //nolint:errcheck // it does nothing after a commit
	outbox := l.store.Outbox(tx)
	for n := first; n < end; n++ {
		t := nthTransfer(n)
		if _, err := tx.ExecContext(ctx, "INSERT INTO debits VALUES ($1, $2, $3)", n, t.From, t.Cents); err != nil {
			return err
		}
		body, err := json.Marshal(t)
		if err != nil {
			return err
		}
		if _, err := outbox.Send(ctx, api.Message{Topic: "transfers", Key: fmt.Sprint(t.To), Body: body}); err != nil {
			return err
		}
	}
	return tx.Commit()
}

// credit would pay twice for a message that came twice. The inbox prevents that.
func credit(ctx context.Context, tx *sql.Tx, ds []*api.Delivery) error {
	for i, d := range ds {
		var t transfer
		if err := json.Unmarshal(d.Body, &t); err != nil {
			return &api.BatchError{Failed: map[int]error{i: api.Reject(err)}}
		}
		if _, err := tx.ExecContext(ctx, "INSERT INTO credits VALUES ($1, $2)", t.To, t.Cents); err != nil {
			return err
		}
	}
	return nil
}

func (l ledger) count(ctx context.Context, table string) (n int, err error) {
	err = l.db.QueryRowContext(ctx, "SELECT count(*) FROM "+table).Scan(&n)
	return n, err
}

// awaitCredits returns once there are at least that many, or fails when they stop coming.
func (l ledger) awaitCredits(ctx context.Context, want int) error {
	last, lastAt := 0, time.Now()
	for ; time.Since(lastAt) < 3*time.Minute; time.Sleep(50 * time.Millisecond) {
		n, err := l.count(ctx, "credits")
		if err != nil || n >= want {
			return err
		}
		if n > last {
			last, lastAt = n, time.Now()
		}
	}
	return fmt.Errorf("only %d of %d transfers were credited", last, want)
}

// audit compares each balance in the database with what the transfers add up to.
func (l ledger) audit(ctx context.Context) error {
	var want, balances [accounts]int
	for n := range l.transfers {
		t := nthTransfer(n)
		want[t.From] -= t.Cents
		want[t.To] += t.Cents
	}
	rows, err := l.db.QueryContext(ctx, "SELECT account, cents FROM credits UNION ALL SELECT account, -cents FROM debits")
	if err != nil {
		return err
	}
	defer rows.Close()
	for rows.Next() {
		var account, cents int
		if err := rows.Scan(&account, &cents); err != nil {
			return err
		}
		balances[account] += cents
	}
	if err := rows.Err(); err != nil {
		return err
	}
	for account, balance := range balances {
		if balance != want[account] {
			return fmt.Errorf("account %d holds %d cents, and should hold %d", account, balance, want[account])
		}
	}
	return nil
}
