package sqlmq

import (
	"context"
	"database/sql"
	"errors"

	"github.com/anymq/anymq/api"
	"github.com/anymq/anymq/internal/check"
)

// A batch collects the failures of its messages over a handler's calls.
type batch struct {
	all      []*api.Delivery
	ordered  bool
	position map[*api.Delivery]int
	failed   map[int]error
}

func newBatch(ds []*api.Delivery, ordered bool) *batch {
	b := &batch{all: ds, ordered: ordered, position: make(map[*api.Delivery]int, len(ds)), failed: map[int]error{}}
	for i, d := range ds {
		b.position[d] = i
	}
	return b
}

func (b *batch) fail(err error, ds ...*api.Delivery) {
	for _, d := range ds {
		b.failed[b.position[d]] = err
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
		switch err := b.failed[b.position[d]]; {
		case err == nil && retried[key]:
			b.failed[i] = errFollower
		case err == nil:
			pending = append(pending, d)
		case b.ordered && d.Key != "" && api.OutcomeOf(err).Action != api.ActionReject:
			retried[key] = true
		}
	}
	return pending
}

// result is unwrapped, so that the consumer gives each message its own outcome.
func (b *batch) result() error {
	if len(b.failed) == 0 {
		return nil
	}
	return &api.BatchError{Failed: b.failed}
}

// perMessage reads a result as the consumer does: a wrapped BatchError is about
// some other batch, such as the handler's sends.
func perMessage(result error) (*api.BatchError, bool) {
	named, ok := result.(*api.BatchError) //nolint:errorlint // see above
	return named, ok
}

// checkingResult makes sure that a BatchError from h names at least one message,
// and none outside the batch.
func checkingResult(h BatchHandler) BatchHandler {
	return func(ctx context.Context, tx *sql.Tx, ds []*api.Delivery) error {
		result := h(ctx, tx, ds)
		named, partial := perMessage(result)
		if !partial {
			return result
		}
		if named == nil || len(named.Unwrap()) == 0 {
			return nil
		}
		for i := range named.Failed {
			if i < 0 || i >= len(ds) {
				return check.Invalid("the handler's BatchError names index %d of a batch of %d: %v", i, len(ds), named)
			}
		}
		return result
	}
}
