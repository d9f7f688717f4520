package sqlmq

import (
	"context"
	"database/sql"
	"errors"
	"maps"
	"slices"

	"github.com/anymq/anymq/api"
	"github.com/anymq/anymq/internal/batchcall"
)

// markTries bounds the tries to mark messages as seen, or to ack them before the handler.
// That can deadlock or fail to serialize with a copy or a renewal, which should cost no attempt.
const markTries = 3

// A message is a delivery, with what it said before any handler could change it.
type message struct {
	delivery *api.Delivery
	identity
	key     string
	attempt int
	lease   api.Lease
}

func messageOf(d *api.Delivery) *message {
	return &message{d, identity{d.Namespace, d.Group, d.Topic, d.ID}, d.Key, d.Attempt, d.Lease}
}

func deliveriesOf(ms []*message) []*api.Delivery {
	ds := make([]*api.Delivery, len(ms))
	for i, m := range ms {
		ds[i] = m.delivery
	}
	return ds
}

// A txHandler calls a handler in transactions.
type txHandler struct {
	store  *Store
	handle BatchHandler
	// once is true if the inbox filters out messages that were handled before.
	once bool
	// joined, unless nil, acks in the transaction.
	joined *Joined
	rule   commitRule
}

// An attempt is the outcome of one transaction.
type attempt struct {
	// given holds the messages that err is about: those that the handler got, or all
	// of them if the database failed before that.
	given []*message
	// order is the handler's slice, as it left it.
	order []*api.Delivery
	// err is the handler's result, or else the database's error. Unless committed is
	// true, the consumer does not commit for it.
	err       error
	committed bool
	// aborted is true if the database gave the transaction up. A message may then
	// have failed only because another did.
	aborted bool
}

// attempt calls the handler in one transaction.
func (c *txHandler) attempt(ctx context.Context, ms []*message) attempt {
	if c.once {
		ctx = api.WithTx(ctx, outboxOnly{})
	}
	a, err := c.try(ctx, ms)
	for tries := 1; err != nil && (c.once || c.joined != nil) && tries < markTries; tries++ {
		a, err = c.try(ctx, ms)
	}
	if err != nil {
		return attempt{given: ms, err: c.rule.rollingBack(err)}
	}
	if a.committed {
		c.store.pruneIfDue(ctx)
	}
	return a
}

// try returns an error only if the handler was not called.
func (c *txHandler) try(ctx context.Context, ms []*message) (attempt, error) {
	tx, err := c.store.begin(ctx)
	if err != nil {
		return attempt{}, err
	}
	defer tx.close(ctx)
	if c.joined != nil {
		return c.joined.try(ctx, c, tx, ms)
	}
	a := attempt{given: ms}
	if c.once {
		marks := c.store.newMarking(tx.Tx)
		if a.given, err = marks.add(ctx, ms); err != nil {
			return a, err
		}
		if len(a.given) == 0 {
			a.committed = true
			return a, tx.commit(ctx)
		}
		tx.kept = func(ctx context.Context) bool { return marks.has(ctx, a.given[0]) }
	}
	c.callAndCommit(ctx, tx, &a)
	return a, nil
}

// callAndCommit runs the handler, and commits if its result allows that.
func (c *txHandler) callAndCommit(ctx context.Context, tx *transaction, a *attempt) {
	if c.call(ctx, tx.Tx, a); !c.rule.commits(a.err) {
		_, named := batchcall.Named(a.err)
		a.aborted = named && len(a.given) > 1 && tx.verify(ctx) != nil
	} else if err := tx.commit(ctx); err != nil {
		a.err, a.aborted = c.rule.rollingBack(err), true
	} else {
		a.committed = true
	}
}

// call runs the handler. The positions in a.err are those of a.given, whatever it did to its slice.
func (c *txHandler) call(ctx context.Context, tx *sql.Tx, a *attempt) {
	handle := func(ctx context.Context, ds []*api.Delivery) error {
		a.order = ds
		return c.handle(ctx, tx, ds)
	}
	if c.rule.batched {
		handle = batchcall.Wrap(handle)
	}
	a.err = handle(ctx, deliveriesOf(a.given))
}

// firstCause returns the position of the failure that most likely aborted the transaction:
// the first in the handler's slice that is not PostgreSQL's refusal of a later statement.
func (a *attempt) firstCause() (position int, found bool) {
	named, ok := batchcall.Named(a.err)
	if !ok {
		return 0, false
	}
	causes := slices.DeleteFunc(slices.Sorted(maps.Keys(named.Failed)), func(i int) bool { return followsAbort(named.Failed[i]) })
	if len(causes) == 0 {
		return 0, false
	}
	rank := make(map[*api.Delivery]int, len(a.order))
	for n, d := range a.order {
		rank[d] = n
	}
	return slices.MinFunc(causes, func(i, j int) int { return rank[a.given[i].delivery] - rank[a.given[j].delivery] }), true
}

func followsAbort(err error) bool {
	type sqlError interface {
		error
		SQLState() string
	}
	const inFailedTransaction = "25P02"
	cause, ok := errors.AsType[sqlError](err)
	return ok && cause.SQLState() == inFailedTransaction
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
	if named, partial := batchcall.Named(result); partial && r.batched {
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
