package sqlmq

import (
	"context"
	"database/sql"
	"errors"
	"fmt"

	"github.com/anymq/anymq/api"
	"github.com/anymq/anymq/internal/check"
	"github.com/anymq/anymq/internal/produce"
)

// insertBytes ends a statement well short of MySQL's packet limit.
const insertBytes = 1 << 20

// Outbox returns a producer that stores messages in tx, for [Store.Relay] to send
// once tx has committed. It checks them as a client does; whether their topic
// exists shows only when they are relayed.
//
// Every call returns when its messages are stored, and SendAsync calls done before
// it returns. A message that fails a check fails alone and leaves tx usable; after
// an error from the database, roll tx back. Once tx has ended, sends give
// [api.ErrClosed].
func (s *Store) Outbox(tx *sql.Tx) api.Producer { return s.OutboxIn(tx) }

// OutboxIn is [Store.Outbox] for another library's transaction. Once that has ended,
// sends give that library's error.
func (s *Store) OutboxIn(tx Execer) api.Producer {
	caps := api.Capabilities{Attached: s.opts.Attached, DefaultExchange: s.opts.Attached}
	return outbox{s, tx, produce.Preparer{Middleware: s.opts.SendMiddleware, Caps: caps}}
}

type outbox struct {
	store    *Store
	tx       Execer
	preparer produce.Preparer
}

func (o outbox) Send(ctx context.Context, m api.Message) (string, error) {
	ids, errs := o.send(ctx, []api.Message{m})
	return ids[0], errs[0]
}

func (o outbox) SendBatch(ctx context.Context, ms []api.Message) ([]string, error) {
	ids, errs := o.send(ctx, ms)
	return ids, produce.BatchError(errs)
}

func (o outbox) SendAsync(ctx context.Context, m api.Message, done func(id string, err error)) error {
	if done == nil {
		return produce.ErrNoCallback
	}
	id, err := o.Send(ctx, m)
	if err == nil {
		done(id, nil)
	}
	return err
}

func (o outbox) Flush(context.Context) error { return nil }

func (o outbox) send(ctx context.Context, ms []api.Message) (ids []string, errs []error) {
	ids, errs = make([]string, len(ms)), make([]error, len(ms))
	prepared, positions := o.preparer.PrepareAll(ctx, ms, errs)
	stored, err := o.insert(ctx, prepared)
	for j, i := range positions {
		if j < stored {
			ids[i] = prepared[j].ID
		} else {
			errs[i] = err
		}
		prepared[j].Finish(errs[i])
	}
	return ids, errs
}

// insert stores the messages in order, and returns how many it did.
func (o outbox) insert(ctx context.Context, ms []produce.Prepared) (stored int, err error) {
	if isNil(o.tx) {
		return 0, check.Invalid("the outbox's transaction is nil")
	}
	if err := o.store.binding.err(); err != nil {
		return 0, err
	}
	for stored < len(ms) {
		var args []any
		end := stored
		for size := 0; end < len(ms) && size < insertBytes && len(args)+recordWidth <= o.store.sql.chunk; end++ {
			args = appendRecord(args, &ms[end].Message, o.store.sql.lanes)
			size += check.Size(&ms[end].Message)
		}
		values := repeat("("+repeat("?", recordWidth)+")", end-stored)
		_, err := o.store.exec(ctx, o.tx, "INSERT INTO {outbox} ("+recordColumns+") VALUES "+values, args...)
		if errors.Is(err, sql.ErrTxDone) {
			return stored, fmt.Errorf("%w: %w", api.ErrClosed, err)
		} else if err != nil {
			return stored, fmt.Errorf("sqlmq: store in the outbox: %w", err)
		}
		stored = end
	}
	return stored, nil
}

// OutboxStats counts the outbox's messages.
type OutboxStats struct {
	// Backlog is committed and not yet removed by a relay. It includes what waits
	// behind a message that is set aside.
	Backlog int64
	// SetAside waits for [Store.PutBack] or [Store.Discard].
	SetAside int64
}

// OutboxStats counts the outbox's messages.
func (s *Store) OutboxStats(ctx context.Context) (OutboxStats, error) {
	var stats OutboxStats
	query := s.sql.render("SELECT (SELECT count(*) FROM {outbox}), (SELECT count(*) FROM {set_aside})")
	if err := s.db.QueryRowContext(ctx, query).Scan(&stats.Backlog, &stats.SetAside); err != nil {
		return stats, fmt.Errorf("sqlmq: count the outbox: %w", err)
	}
	return stats, nil
}
