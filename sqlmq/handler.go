package sqlmq

import (
	"context"
	"database/sql"
	"errors"
	"slices"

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
// too. A Transacted consumer's batch fails as a whole, with no second call.
type BatchHandler func(ctx context.Context, tx *sql.Tx, ds []*api.Delivery) error

// Handle gives each call of h a database transaction, which commits before the
// message is acked and before a Transacted consumer's sends go out. An error or
// a panic rolls it back, unless the consumer's CommitOn lists the error. If the
// commit fails, the message is retried and nothing is sent.
//
// A crash between the two commits has the message handled again; see
// [Store.HandleOnce].
func (s *Store) Handle(h Handler) api.Handler { return s.handleOne(h, false) }

// HandleBatch is [Store.Handle] for batches.
func (s *Store) HandleBatch(h BatchHandler) api.BatchHandler { return s.handleBatch(h, false) }

// HandleOnce is [Store.Handle] with the inbox: a message whose ID the group has
// already handled is acked without a call of h. A message with no ID is rejected;
// middleware can give it one first.
//
// h must send through [Store.Outbox]. Sends on [api.TxOf] give [api.ErrInvalid],
// because a crash after the database's commit would lose them for good.
func (s *Store) HandleOnce(h Handler) api.Handler { return s.handleOne(h, true) }

// HandleBatchOnce is [Store.HandleOnce] for batches. h gets the messages that are
// new, and is not called if there are none.
func (s *Store) HandleBatchOnce(h BatchHandler) api.BatchHandler { return s.handleBatch(h, true) }

func (s *Store) handleOne(h Handler, once bool) api.Handler {
	one := func(ctx context.Context, tx *sql.Tx, ds []*api.Delivery) error { return h(ctx, tx, ds[0]) }
	return func(ctx context.Context, d *api.Delivery) error {
		rule := commitRule{matches: callinfo.Of(ctx).Commits}
		if once && d.ID == "" {
			return rule.rollingBack(errNoID)
		}
		_, committed, err := s.attempt(ctx, one, []*api.Delivery{d}, once, rule)
		if committed {
			return err
		}
		return rule.rollingBack(err)
	}
}

func (s *Store) handleBatch(h BatchHandler, once bool) api.BatchHandler {
	h = checkingResult(h)
	return func(ctx context.Context, ds []*api.Delivery) error {
		info := callinfo.Of(ctx)
		rule := commitRule{matches: info.Commits, batched: true}
		transacted := api.TxOf(ctx) != api.TxOf(context.Background())
		b := newBatch(ds, info.Ordered)
		for _, d := range ds {
			if once && d.ID == "" {
				b.fail(errNoID, d)
			}
		}
		for {
			pending := b.pending()
			if len(pending) == 0 || (transacted && len(pending) < len(ds)) {
				return rule.rollingBack(b.result())
			}
			given, committed, err := s.attempt(ctx, h, pending, once, rule)
			named, partial := perMessage(err)
			switch {
			case err == nil:
				return b.result()
			case committed:
				return err
			case partial:
				for i, err := range named.Failed {
					if err != nil {
						b.fail(err, given[i])
					}
				}
			case len(given) == len(ds):
				return rule.rollingBack(err)
			default:
				b.fail(err, given...)
			}
		}
	}
}

// markTries bounds the tries to mark messages as seen. Copies that are handled at
// once can deadlock or fail to serialize there, which should cost no attempt.
const markTries = 3

// attempt calls h in one transaction. It returns the messages that err is about:
// those that h was given, or all of them if the database failed.
func (s *Store) attempt(ctx context.Context, h BatchHandler, ds []*api.Delivery, once bool, rule commitRule) (given []*api.Delivery, committed bool, err error) {
	if once {
		ctx = api.WithTx(ctx, outboxOnly{})
	}
	var result error
	var marked bool
	work := func(tx *sql.Tx) (err error) {
		if given = ds; once {
			if given, err = s.MarkSeen(ctx, tx, ds...); err != nil {
				return err
			}
		}
		if marked = true; len(given) > 0 {
			result = h(ctx, tx, slices.Clone(given))
		}
		if rule.commits(result) {
			return nil
		}
		return result
	}
	for range markTries {
		if err = s.atomically(ctx, s.opts.Isolation, work); marked || !once {
			break
		}
	}
	switch {
	case err == nil:
		s.pruneIfDue(ctx)
		return given, true, result
	case !rule.commits(result):
		return given, false, result
	}
	return ds, false, err
}

// A commitRule is the consumer's CommitOn.
type commitRule struct {
	matches func(error) bool // nil if no error commits
	batched bool
}

// commits reports whether the consumer commits after a handler's result.
func (r commitRule) commits(result error) bool {
	if result == nil || r.matches == nil {
		return result == nil
	}
	if named, partial := perMessage(result); partial && r.batched {
		return !slices.ContainsFunc(named.Unwrap(), func(err error) bool { return !r.matches(err) })
	}
	return r.matches(result)
}

// rollingBack keeps a failure of ours or the database's from matching the rule,
// which would have the broker commit alone.
func (r commitRule) rollingBack(err error) error {
	if err != nil && r.commits(err) {
		return errors.New(err.Error())
	}
	return err
}
