package sqlmq

import (
	"errors"

	"github.com/anymq/anymq/api"
	"github.com/anymq/anymq/internal/check"
	"github.com/anymq/anymq/internal/produce"
)

// A batch collects the failures of its messages over a handler's calls.
type batch struct {
	all      []*api.Delivery
	ordered  bool
	position map[*api.Delivery]int
	errs     []error
}

func newBatch(ds []*api.Delivery, ordered bool) *batch {
	b := &batch{all: ds, ordered: ordered, position: make(map[*api.Delivery]int, len(ds)), errs: make([]error, len(ds))}
	for i, d := range ds {
		b.position[d] = i
	}
	return b
}

func (b *batch) fail(err error, ds ...*api.Delivery) {
	for _, d := range ds {
		b.errs[b.position[d]] = err
	}
}

// failNamed fails the messages that the handler named by their place in given.
func (b *batch) failNamed(given []*api.Delivery, named *api.BatchError) {
	for i, err := range named.Failed {
		if i < 0 || i >= len(given) {
			b.fail(check.Invalid("the handler's BatchError names index %d of a batch of %d: %v", i, len(given), err), given...)
			return
		}
		if err != nil {
			b.fail(err, given[i])
		}
	}
}

var errFollower = errors.New("sqlmq: an earlier message of this key is being retried")

// pending returns the messages that have not failed. In an ordered group it first
// fails those that would overtake a retried one in the database.
func (b *batch) pending() []*api.Delivery {
	var pending []*api.Delivery
	retried := map[orderKey]bool{}
	for i, d := range b.all {
		key := orderKey{d.Topic, d.Key}
		switch err := b.errs[b.position[d]]; {
		case err == nil && retried[key]:
			b.errs[i] = errFollower
		case err == nil:
			pending = append(pending, d)
		case b.ordered && d.Key != "" && api.OutcomeOf(err).Action != api.ActionReject:
			retried[key] = true
		}
	}
	return pending
}

func (b *batch) result() error { return produce.BatchError(b.errs) }

// namesNone reports whether a result is itself a BatchError with no failure.
func namesNone(result error) bool {
	named, ok := result.(*api.BatchError) //nolint:errorlint // a wrapper may add a failure of its own
	return ok && (named == nil || len(named.Unwrap()) == 0)
}
