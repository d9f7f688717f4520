package sqlmq

import (
	"context"
	"database/sql"

	"github.com/anymq/anymq/api"
	"github.com/anymq/anymq/internal/callinfo"
)

// Handler is an [api.Handler] with a database transaction, which it must leave
// open.
type Handler func(ctx context.Context, tx *sql.Tx, d *api.Delivery) error

// BatchHandler is an [api.BatchHandler] with a database transaction, which it
// must leave open.
//
// If it returns an unwrapped [*api.BatchError], the transaction is rolled back and it is
// called again at once, in a new one, without the messages that it named. So it
// may stop at the first bad message, and a failed message leaves nothing behind.
// In an ordered group, the later messages of a retried one's key are left out
// too.
//
// An error may make the database abort the transaction: any error on PostgreSQL,
// a deadlock on MySQL. Other messages then fail through no fault of their own, so
// the batch is committed in parts, and a message's failure counts only once it
// has failed alone.
//
// A Transacted consumer's batch fails as a whole, with no second call. If its
// transaction was aborted, only the first failure counts.
type BatchHandler func(ctx context.Context, tx *sql.Tx, ds []*api.Delivery) error

// Handle gives each call of h a database transaction, which commits before the
// message is acked and before a Transacted consumer's sends go out. An error or
// a panic rolls it back, unless the consumer's CommitOn lists the error. If the
// commit fails, the message is retried and nothing is sent. That is also so if the
// database rolled the transaction back and h ignored the error: nothing that h did
// before or after it is kept.
//
// A crash between the two commits has the message handled again; see
// [Store.HandleOnce].
func (s *Store) Handle(h Handler) api.Handler { return singleHandler(txHandler{store: s}, h) }

// HandleBatch is [Store.Handle] for batches.
func (s *Store) HandleBatch(h BatchHandler) api.BatchHandler {
	return batchHandler(txHandler{store: s}, h)
}

// HandleOnce is [Store.Handle] with the inbox: a message whose topic and ID the
// group has already handled is acked without a call of h. A message with no ID is
// rejected; middleware can give it one first.
//
// h must send through [Store.Outbox]. Sends on [api.TxOf] give [api.ErrInvalid],
// because a crash after the database's commit would lose them for good.
func (s *Store) HandleOnce(h Handler) api.Handler {
	return singleHandler(txHandler{store: s, once: true}, h)
}

// HandleBatchOnce is [Store.HandleOnce] for batches. h gets the messages that are
// new, and is not called if there are none.
func (s *Store) HandleBatchOnce(h BatchHandler) api.BatchHandler {
	return batchHandler(txHandler{store: s, once: true}, h)
}

func singleHandler(base txHandler, h Handler) api.Handler {
	base.handle = func(ctx context.Context, tx *sql.Tx, ds []*api.Delivery) error { return h(ctx, tx, ds[0]) }
	return func(ctx context.Context, d *api.Delivery) error {
		c := base
		c.rule = commitRule{matches: callinfo.Of(ctx).Commits}
		if c.once && d.ID == "" {
			return c.rule.rollingBack(errNoID)
		}
		return c.attempt(ctx, []*message{messageOf(d)}).err
	}
}

func batchHandler(base txHandler, h BatchHandler) api.BatchHandler {
	return func(ctx context.Context, ds []*api.Delivery) error {
		c, info := base, callinfo.Of(ctx)
		c.handle, c.rule = h, commitRule{matches: info.Commits, batched: true}
		b := newBatch(&c, ds, info)
		if api.TxOf(ctx) != api.TxOf(context.Background()) {
			b.runTransacted(ctx)
		} else {
			b.run(ctx)
		}
		return b.result()
	}
}
