package sqlbroker

import (
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/anymq/anymq/api"
	"github.com/anymq/anymq/driver"
	"github.com/anymq/anymq/internal/kit"
	"github.com/anymq/anymq/internal/kit/sqlbroker/sqldb"
)

// The table anymq_waiting holds messages that no group or log has yet: delayed ones, and
// with due_at 0 those that were sent in an application's own transaction. Every client
// routes the ones that are due.

// These say up to which due time a caller needs the due messages routed.
const (
	joinedDue = 0
	anyDue    = math.MaxInt64
)

var (
	selectNextWaiting = sqldb.NewQuery(`SELECT due_at - {now} FROM anymq_waiting WHERE namespace = $1 ORDER BY due_at LIMIT 1`)
	selectJoined      = sqldb.NewQuery(`SELECT 1 FROM anymq_waiting WHERE namespace = $1 AND due_at = 0 LIMIT 1`)
	selectDueWaiting  = sqldb.NewQuery(`SELECT ` + content + `, id, due_at` + pageOf("anymq_waiting", `namespace = $1 AND due_at <= {now}`, "due_at, id"))
	deleteWaiting     = sqldb.NewQuery(`DELETE FROM anymq_waiting WHERE id {in $1}`)
)

// routeDue routes a page of the messages that are due, and returns the wait for the next.
func (b *broker) routeDue(ctx context.Context) (time.Duration, error) {
	wait := b.db.Poll().Milliseconds()
	if err := b.db.Read(ctx, selectNextWaiting.With(b.namespace).Into(&wait)); err != nil || wait > 0 {
		return min(time.Duration(wait)*time.Millisecond, b.untilLook()), err
	}
	_, err := b.routeWaiting(ctx, anyDue)
	return 0, err
}

// routeJoined routes what applications have committed, so that a later send cannot pass it.
func (b *broker) routeJoined(ctx context.Context) error {
	var found int64
	if err := b.db.Read(ctx, selectJoined.With(b.namespace).Into(&found)); err != nil || found == 0 {
		return err
	}
	return b.routeUpTo(ctx, joinedDue)
}

func (b *broker) routeUpTo(ctx context.Context, upTo int64) (err error) {
	for more := true; more && err == nil; {
		more, err = b.routeWaiting(ctx, upTo)
	}
	if errors.Is(err, api.ErrUnknownOutcome) {
		// Whatever became of those messages, the caller's own work is not done.
		return fmt.Errorf("%w: %w", api.ErrUnavailable, kit.Detail(err))
	}
	return err
}

func (b *broker) routeWaiting(ctx context.Context, upTo int64) (more bool, _ error) {
	err := b.db.Transact(ctx, func(tx sqldb.Tx) error {
		t, err := b.topologyIn(ctx, tx, b.keepTopology(), lock(b.waitingKey))
		if err == nil {
			more, err = b.routeWaitingIn(ctx, tx, t, upTo)
		}
		return err
	})
	return more, err
}

// routeWaitingIn routes a page, while nobody else can. more says that the page was full
// of messages with a due time of at most upTo, so that others may be left.
func (b *broker) routeWaitingIn(ctx context.Context, tx sqldb.Tx, t *topology, upTo int64) (more bool, _ error) {
	var ids []int64
	var id, dueAt int64
	w, bytes := b.newWrites(t), 0
	err := tx.Do(ctx, selectDueWaiting.With(b.namespace).Each(eachMessage(func(m driver.Outgoing) {
		e := encode(&m)
		w.route(e)
		ids, bytes = append(ids, id), bytes+e.size()
	}, &id, &dueAt)))
	if err != nil || len(ids) == 0 {
		return false, err
	}
	full := len(ids) == pageRows || bytes >= pageBytes
	return full && dueAt <= upTo, tx.Do(ctx, append(w.statements(), deleteWaiting.With(ids))...)
}
