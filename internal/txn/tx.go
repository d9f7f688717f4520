// Package txn collects the sends and acks of a transaction, and commits them:
// the sends first and then the acks, or both at once for an Atomic consumer.
package txn

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/anymq/anymq/api"
	"github.com/anymq/anymq/driver"
	"github.com/anymq/anymq/internal/check"
	"github.com/anymq/anymq/internal/produce"
)

var errEnded = fmt.Errorf("%w: the transaction has ended", api.ErrClosed)

// ErrAckInHandler is the result of Ack in a Push handler's transaction.
var ErrAckInHandler = check.Invalid("a Push handler acks by returning nil, not through its transaction")

// Tx is an [api.Tx] with no acks of its own, as a Push handler gets. Its owner
// calls End exactly once, after Seal.
type Tx struct {
	producer *produce.Producer

	mu        sync.Mutex
	sends     []produce.Prepared
	callbacks []func(error)
	sealed    bool
}

// Begin starts a transaction.
func Begin(producer *produce.Producer) *Tx { return &Tx{producer: producer} }

// Commits reports whether a transaction whose work ended with err commits. Of a
// batch's failures, each must allow it.
func Commits(err error, commitOn []error) bool {
	if batch, ok := errors.AsType[*api.BatchError](err); ok {
		if slices.ContainsFunc(batch.Unwrap(), func(each error) bool { return !Commits(each, commitOn) }) {
			return false
		}
	}
	return err == nil || slices.ContainsFunc(commitOn, func(rule error) bool { return errors.Is(err, rule) })
}

// Send implements [api.Producer].
func (t *Tx) Send(ctx context.Context, m api.Message) (string, error) { return t.add(ctx, &m, nil) }

// SendBatch implements [api.Producer].
func (t *Tx) SendBatch(ctx context.Context, ms []api.Message) ([]string, error) {
	ids := make([]string, len(ms))
	errs := make([]error, len(ms))
	for i := 0; i < len(ms) && !produce.GiveUp(ctx, errs[i:]); i++ {
		ids[i], errs[i] = t.add(ctx, &ms[i], nil)
	}
	return ids, produce.BatchError(errs)
}

// SendAsync implements [api.Producer].
func (t *Tx) SendAsync(ctx context.Context, m api.Message, done func(string, error)) error {
	if done == nil {
		return produce.ErrNoCallback
	}
	_, err := t.add(ctx, &m, done)
	return err
}

// Flush implements [api.Producer].
func (t *Tx) Flush(context.Context) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.sealed {
		return errEnded
	}
	return nil
}

// Ack implements [api.Tx].
func (t *Tx) Ack(context.Context, ...*api.Delivery) error {
	return ErrAckInHandler
}

func (t *Tx) add(ctx context.Context, m *api.Message, done func(string, error)) (string, error) {
	if err := t.Flush(ctx); err != nil {
		return "", err
	}
	var send produce.Prepared
	if err := t.producer.Prepare(ctx, m, &send); err != nil {
		return "", err
	}
	if err := t.producer.RequireTopic(ctx, send.Topic); err != nil {
		send.Finish(err)
		return "", err
	}
	if err := t.keep(send, done); err != nil {
		send.Finish(err)
		return "", err
	}
	return send.ID, nil
}

func (t *Tx) keep(send produce.Prepared, done func(string, error)) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.sealed {
		return errEnded
	}
	t.sends = append(t.sends, send)
	if id := send.ID; done != nil {
		t.callbacks = append(t.callbacks, func(err error) { done(id, err) })
	}
	return nil
}

// Seal refuses further calls.
func (t *Tx) Seal() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.sealed = true
}

// Sends returns the sends, for a backend that commits them with the acks.
func (t *Tx) Sends() []driver.Outgoing { return produce.Outgoing(t.sends) }

// Publish sends the messages and waits for their confirms.
func (t *Tx) Publish(ctx context.Context) error {
	errs := t.producer.Publish(ctx, t.sends)
	err := cmp.Or(errs...)
	maybeSent := func(err error) bool { return err == nil || errors.Is(err, api.ErrUnknownOutcome) }
	if err != nil && !maybeSent(err) && slices.ContainsFunc(errs, maybeSent) {
		// The cause is only quoted: it would claim that nothing was done.
		return fmt.Errorf("%w: the commit may have sent some of its messages, and one failed with: %s", api.ErrUnknownOutcome, err.Error())
	}
	return err
}

// End tells the sends' middleware and callbacks how the transaction ended.
func (t *Tx) End(err error) {
	if err != nil && len(t.sends) > 0 {
		t.producer.ForgetTopics()
	}
	for i := range t.sends {
		t.sends[i].Finish(err)
	}
	for _, callback := range t.callbacks {
		callback(err)
	}
}

// RolledBack is what the sends of a transaction that failed with cause are told.
func RolledBack(cause error) error { return rolledBack{cause} }

// rolledBack keeps "broker unavailable" out of its text, since the broker is not at fault.
type rolledBack struct{ cause error }

func (r rolledBack) Error() string { return fmt.Sprintf("%v: %v", api.ErrRolledBack, r.cause) }

func (r rolledBack) Unwrap() []error { return []error{api.ErrRolledBack, api.ErrUnavailable, r.cause} }
