package sqlmq

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/anymq/anymq/api"
	"github.com/anymq/anymq/internal/callinfo"
	"github.com/anymq/anymq/internal/check"
	"github.com/anymq/anymq/internal/txn"
)

// Joiner sends and acks in a database transaction. An anymq client is one.
type Joiner interface {
	Transactor
	Capabilities() api.Capabilities
	Join(tx api.Execer) api.Tx
}

// Joined runs transactions in which the application's writes, its sends and its acks
// commit as one. It is safe for concurrent use, and needs no closing.
type Joined struct {
	store  *Store
	client Joiner
	// level is the database's default isolation, once it is known.
	level atomic.Pointer[string]
}

// Join returns the transactions of a client whose messages are in the store's own database.
// They need none of the store's tables. A client whose capabilities lack Join gives
// [errors.ErrUnsupported].
func (s *Store) Join(client Joiner) (*Joined, error) {
	if client == nil {
		return nil, check.Invalid("the client is nil")
	}
	if !client.Capabilities().Join {
		return nil, txn.ErrCannotJoin
	}
	return &Joined{store: s, client: client}, nil
}

// Handle is [Store.Handle] with the ack inside the transaction, so that h's writes happen
// exactly once for each message. So do its sends through [api.TxOf].
//
// A test may call the result itself with a literal delivery, which needs no ack.
func (j *Joined) Handle(h Handler) api.Handler {
	return singleHandler(txHandler{store: j.store, joined: j}, h)
}

// HandleBatch is [Joined.Handle] for batches.
func (j *Joined) HandleBatch(h BatchHandler) api.BatchHandler {
	return batchHandler(txHandler{store: j.store, joined: j}, h)
}

// Transact runs fn in one transaction, of which mq's sends and acks are part. mq.Ack takes
// the deliveries of the client's Simple consumers; if it fails, so does the commit. An error
// or a panic rolls back, unless the error matches one of commitOn, and the deliveries are
// then retried or dead-lettered. It returns fn's error, unless the commit fails.
func (j *Joined) Transact(ctx context.Context, fn func(tx *sql.Tx, mq api.Tx) error, commitOn ...error) error {
	committed, result, err := j.store.transact(ctx, j.client, commitOn, func(tx *transaction, consumers api.Tx) error {
		return fn(tx.Tx, ackingTx{j.client.Join(tx), consumers, tx})
	})
	if !committed {
		return err
	}
	return result // the broker's commit had only holds to free, and they end by themselves too
}

// ackingTx also gives its acks to a broker transaction, which tells their consumers how
// the database's has ended.
type ackingTx struct {
	api.Tx
	consumers api.Tx
	tx        *transaction
}

func (t ackingTx) Ack(ctx context.Context, ds ...*api.Delivery) error {
	err := t.consumers.Ack(ctx, ds...)
	if err == nil {
		err = t.Tx.Ack(ctx, ds...)
	}
	if err != nil {
		t.tx.doom(err)
	}
	return err
}

// sendOnly is a Push handler's part of a joined transaction.
type sendOnly struct{ api.Producer }

func (sendOnly) Ack(context.Context, ...*api.Delivery) error { return txn.ErrAckInHandler }

// try is [txHandler.try] with the acks in the transaction.
func (j *Joined) try(ctx context.Context, c *txHandler, tx *transaction, ms []*message) (attempt, error) {
	a, mq := attempt{given: ms}, j.client.Join(tx)
	ack := func() error { return mq.Ack(ctx, leasesOf(ctx, ms)...) }
	first, err := j.acksFirst(ctx, tx)
	if err == nil && first {
		err = ack()
	}
	if errors.Is(err, api.ErrLeaseLost) {
		a.err, a.aborted = c.rule.rollingBack(err), true // the rest of a batch may still be ours
		return a, nil
	} else if err != nil {
		return a, err
	}
	if !first {
		tx.beforeCommit = ack
	}
	c.callAndCommit(api.WithTx(ctx, sendOnly{mq}), tx, &a)
	return a, nil
}

// leasesOf returns the deliveries to ack. Only outside a consumer may one lack its lease.
func leasesOf(ctx context.Context, ms []*message) []*api.Delivery {
	ds := make([]*api.Delivery, 0, len(ms))
	for _, m := range ms {
		if m.lease != nil || callinfo.InConsumer(ctx) {
			ds = append(ds, &api.Delivery{Message: api.Message{ID: m.id}, Lease: m.lease})
		}
	}
	return ds
}

// acksFirst reports whether the ack must come before the handler. It is best last, since a
// lease cannot be renewed while the ack locks its row. But a transaction that works on one
// snapshot cannot delete a row that was renewed since, and on SQLite it cannot begin to write
// once another has.
func (j *Joined) acksFirst(ctx context.Context, tx *transaction) (bool, error) {
	if tx.dialect.showIsolation == "" {
		return true, nil
	}
	if asked := j.store.opts.Isolation; asked != sql.LevelDefault {
		return asked > sql.LevelReadCommitted, nil
	}
	if j.level.Load() == nil {
		var level string
		if err := tx.QueryRowContext(ctx, tx.dialect.showIsolation).Scan(&level); err != nil {
			return false, fmt.Errorf("sqlmq: read the isolation level: %w", err)
		}
		j.level.Store(&level)
	}
	return *j.level.Load() != "read committed", nil
}
