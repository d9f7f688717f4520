package main

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/anymq/anymq/api"
	"github.com/anymq/anymq/sqlmq"
)

// directOf sends the relay's messages itself, with SendBatch.
var directOf = contender{name: "direct", open: anymqOf.open}

// relay times one relay at its defaults as it empties an outbox on PostgreSQL. A key's next message waits for the
// confirm of its last, so few keys make small batches.
func relay(keys int) script {
	s := ownScript(fmt.Sprint("relay-", keys), func(ctx context.Context, t *trial, e *anymqEndpoint, name string) error {
		if t.contender.name == directOf.name {
			return t.fillThenDrain(ctx, name, e.sendBatches, "", e.push)
		}
		db, err := newDatabase(ctx, "postgres", t.name)
		if err != nil {
			return err
		}
		return errors.Join(t.playRelay(ctx, e, db, name), db.close())
	})
	s.keys = keys
	return s
}

func (t *trial) playRelay(ctx context.Context, e *anymqEndpoint, db *database, name string) error {
	db.SetMaxIdleConns(8) // as the manual advises
	store, err := sqlmq.New(db.DB, sqlmq.PostgreSQL, &sqlmq.Options{Logger: errorsOnly})
	if err != nil {
		return err
	}
	bodies := t.bodies(warmUp + t.count)
	if err := errors.Join(store.Migrate(ctx), e.sendBatches(ctx, bodies[:warmUp])); err != nil {
		return err
	}
	tx, err := db.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	if err := errors.Join(e.sendBatchesTo(ctx, store.Outbox(tx), bodies[warmUp:]), tx.Commit()); err != nil {
		return err
	}
	relaying, stop := context.WithCancel(ctx)
	defer stop()
	to := &countdown{Producer: e.client, atZero: stop}
	to.left.Store(int64(t.count))
	if err := t.measure(name, t.count, func() error { return store.Relay(relaying, to, nil) }); err != nil {
		return err
	}
	l := newLedger(len(bodies))
	return l.collect(ctx, e.push, l.note, nil)
}

// countdown tells when a number of messages have been confirmed.
type countdown struct {
	api.Producer
	left   atomic.Int64
	atZero func()
}

func (c *countdown) SendBatch(ctx context.Context, ms []api.Message) ([]string, error) {
	ids, err := c.Producer.SendBatch(ctx, ms)
	if err == nil && c.left.Add(-int64(len(ms))) <= 0 {
		c.atZero()
	}
	return ids, err
}
