package sqlmq

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/cenkalti/backoff/v5"

	"github.com/anymq/anymq/api"
	"github.com/anymq/anymq/internal/check"
	"github.com/anymq/anymq/internal/kit"
)

const (
	batchBytes = 4 << 20
	// firstLimit keeps the first read small, as the rows may be huge.
	firstLimit = 32
	// deleteChunk bounds the length of a statement.
	deleteChunk = 500
)

// A lane is a relay's view of one part of the outbox. All messages of a key are
// in one lane. There is no cursor: each read starts from the oldest row, so one
// that commits late is found like any other.
type lane struct {
	relay  *relay
	number int
	// busy is true while relayOnce runs, which alone uses the fields below.
	busy atomic.Bool
	// limit is how many rows the next read asks for, and lastRead how many the last one got.
	limit, lastRead int
	retry           *backoff.ExponentialBackOff
	failures        recentFailures
}

func newLane(r *relay, number int) *lane {
	return &lane{relay: r, number: number, limit: min(firstLimit, r.BatchSize), retry: newBackoff(), failures: newRecentFailures()}
}

// relayOnce relays the lane's backlog, unless another relay is doing so. It
// returns only an error that ends the relay.
func (l *lane) relayOnce(ctx context.Context) error {
	err := l.drain(ctx)
	switch {
	case err == nil:
		l.retry.Reset()
	case errors.Is(err, api.ErrClosed):
		return err
	default:
		wait := l.retry.NextBackOff()
		l.relay.opts.Logger.WarnContext(ctx, "relaying the outbox failed", "error", err, "retry_in", wait)
		kit.Sleep(ctx, wait)
	}
	return nil
}

func (l *lane) drain(ctx context.Context) error {
	if l.resumeTopics(ctx); len(l.failures.paused()) > 0 {
		// All of the lane's messages may be of paused topics. Look before taking a lease,
		// which costs two writes.
		if batch, _, err := l.read(ctx, 1); len(batch) == 0 {
			return err
		}
	}
	held, err := acquire(ctx, l.relay, l.number)
	if held == nil {
		return err
	}
	defer held.release()
	for ctx.Err() == nil {
		batch, full, err := l.read(held.ctx, l.limit)
		if err != nil {
			return cmp.Or(context.Cause(held.ctx), err)
		}
		if full {
			l.limit = min(2*len(batch), l.relay.BatchSize)
		}
		confirmed, failures := sendInOrder(held.ctx, ctx.Done(), l.relay.to, batch)
		if err := l.remove(held.ctx, confirmed); err != nil {
			return fmt.Errorf("remove %d confirmed messages, which will be sent again: %w", len(confirmed), err)
		}
		if held.ctx.Err() != nil {
			return context.Cause(held.ctx)
		}
		l.failures.forget(confirmed)
		if err := l.handleFailures(held.ctx, failures); err != nil || !full {
			return err
		}
		// Topics resume only after a batch with a confirm. Otherwise enough failing topics
		// could take turns to fill every batch, and keep out the others for ever.
		if len(confirmed) > 0 {
			l.resumeTopics(ctx)
		}
	}
	return nil
}

// A queueLister can say whether a topic is declared. An anymq client is one.
type queueLister interface {
	Queues(ctx context.Context, topic string) ([]api.Queue, error)
}

// subscribeTime is how long a topic that has just appeared is left alone. A declaration
// creates a topic before the subscriptions to it, which miss what is sent in between.
const subscribeTime = 5 * time.Second

// resumeTopics ends the pauses whose time is over. For a topic that was missing, it first
// asks the broker whether it exists now, so that subscribeTime can apply.
func (l *lane) resumeTopics(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, statementTimeout)
	defer cancel()
	missing := l.failures.resume()
	lister, ok := l.relay.to.(queueLister)
	if !ok {
		return
	}
	for _, topic := range missing {
		// After any other error, the send decides.
		if _, err := lister.Queues(ctx, topic); err == nil {
			l.failures.pauseFor(topic, subscribeTime)
		} else if errors.Is(err, api.ErrUnknownTopic) {
			l.pause(ctx, topic, err)
		}
	}
}

func (l *lane) pause(ctx context.Context, topic string, cause error) {
	if wait := l.failures.pause(topic, cause); wait > 0 {
		l.relay.opts.Logger.WarnContext(ctx, "the relay could not send", "topic", topic, "error", cause, "retry_in", wait)
	}
}

// read returns the oldest rows that may be sent, and whether there may be more.
func (l *lane) read(ctx context.Context, limit int) (batch []record, full bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, statementTimeout)
	defer cancel()
	query, args := "SELECT id, "+recordColumns+" FROM {outbox} o WHERE lane = ? AND "+sendable, []any{l.number}
	if paused := l.failures.paused(); len(paused) > 0 {
		query += " AND topic NOT IN (" + repeat("?", len(paused)) + ")"
		for _, topic := range paused {
			args = append(args, topic)
		}
	}
	rows, err := l.relay.db.QueryContext(ctx, l.relay.sql.render(query+" ORDER BY id {limit}"), append(args, limit)...)
	if err != nil {
		return nil, false, err
	}
	defer rows.Close()
	batch, size := make([]record, 0, l.lastRead), 0
	for records := newRecordScanner(rows); size < batchBytes && rows.Next(); {
		r, err := records.scan()
		if err != nil {
			return nil, false, err
		}
		batch = append(batch, r)
		size += check.Size(&r.Message)
	}
	l.lastRead = len(batch)
	return batch, size >= batchBytes || len(batch) == limit, rows.Err()
}

// remove deletes the rows of confirmed messages, even if the lease is lost. It keeps trying
// for as long as a lease lasts, because a row that stays is sent again.
func (l *lane) remove(ctx context.Context, confirmed []*record) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), l.relay.Lease)
	defer cancel()
	for chunk := range slices.Chunk(confirmed, deleteChunk) {
		ids := make([]string, len(chunk))
		for i, r := range chunk {
			ids[i] = strconv.FormatInt(r.id, 10)
		}
		statement, args := l.relay.sql.deleteSent(ids)
		_, err := backoff.Retry(ctx, func() (int64, error) {
			ctx, cancel := context.WithTimeout(ctx, statementTimeout)
			defer cancel()
			return l.relay.exec(ctx, l.relay.db, statement, args...)
		}, backoff.WithBackOff(newBackoff()), backoff.WithMaxElapsedTime(0))
		if err != nil {
			return err
		}
	}
	return nil
}

// handleFailures sets aside the messages that cannot be sent, and pauses the topics of the others.
func (l *lane) handleFailures(ctx context.Context, failures []failure) error {
	ctx, cancel := context.WithTimeout(ctx, statementTimeout)
	defer cancel()
	for _, f := range failures {
		if errors.Is(f.err, api.ErrClosed) {
			return f.err
		}
		if l.failures.shouldSetAside(f) {
			if err := l.relay.setAside(ctx, f.record, f.err); err != nil {
				return fmt.Errorf("set message %q aside: %w", f.ID, err)
			}
			l.relay.opts.Logger.ErrorContext(ctx, "the relay set a message aside", "id", f.ID, "topic", f.Topic, "error", f.err)
		} else {
			l.pause(ctx, f.Topic, f.err)
		}
	}
	return nil
}
