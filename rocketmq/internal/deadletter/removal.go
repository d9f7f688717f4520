package deadletter

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/anymq/anymq/internal/kit"
	"github.com/anymq/anymq/rocketmq/internal/format"
	"github.com/anymq/anymq/rocketmq/internal/publish"
	"github.com/anymq/anymq/rocketmq/internal/records"
	"github.com/anymq/anymq/rocketmq/internal/topology"
	"github.com/anymq/anymq/rocketmq/internal/transport"
)

// These bound the letters that a remover holds, and so those that a crash leaves both
// redriven and dead.
const (
	batchLetters = 512
	batchBytes   = 4 << 20
)

// remover gathers the letters that one visit redrives or discards, and removes them in batches.
type remover struct {
	Store
	group *topology.Group

	discarded, redriven []letter
	bytes               int
	// keys are those of the redriven letters, in an ordered group.
	keys map[orderKey]bool
}

// letter is a dead letter that is to be removed. Only one to be redriven is decoded.
type letter struct {
	from   *cursor
	offset int64
	format.Decoded
}

type orderKey struct{ topic, key string }

// add takes a letter for the next flush, which it calls when the batch is full.
func (r *remover) add(ctx context.Context, from *cursor, m *transport.Message, redrive bool) error {
	if !r.group.DeadLetters.Removable {
		return fmt.Errorf("%w: the dead letters of group %q, which is shared or foreign, can only be listed", errors.ErrUnsupported, r.group.Name)
	}
	l := letter{from: from, offset: m.Offset}
	if redrive {
		l.Decoded = format.Decode(m)
		if err := r.awaitKey(ctx, orderKey{l.Topic, l.Key}); err != nil {
			return err
		}
		r.redriven, r.bytes = append(r.redriven, l), r.bytes+len(l.Body)+len(m.Properties)
	} else {
		r.discarded = append(r.discarded, l)
	}
	if len(r.discarded)+len(r.redriven) >= batchLetters || r.bytes >= batchBytes {
		return r.flush(ctx)
	}
	return nil
}

// awaitKey keeps an ordered group's batch to one letter of each key, since a broker
// may refuse one message and take the next.
func (r *remover) awaitKey(ctx context.Context, k orderKey) error {
	if r.group.Kind != format.Ordered || k.key == "" {
		return nil
	}
	if r.keys[k] {
		if err := r.flush(ctx); err != nil {
			return err
		}
	}
	r.keys[k] = true
	return nil
}

// flush sends the redriven letters to the group again. It then lists as removed those
// that were confirmed, and the discarded ones.
func (r *remover) flush(ctx context.Context) error {
	confirmed, sendErr := r.redrive(ctx)
	offsets := map[*cursor][]int64{}
	for _, l := range append(r.discarded, confirmed...) {
		offsets[l.from] = append(offsets[l.from], l.offset)
	}
	r.discarded, r.redriven, r.bytes = nil, nil, 0
	clear(r.keys)
	for c, removed := range offsets {
		removal := []transport.Outgoing{format.NewRemoval(removed...)}
		err := r.Tasks.Retry(ctx, func(ctx context.Context) error { return c.broker.Send(ctx, c.queue(format.RemovalQueue), removal) })
		sendErr = cmp.Or(sendErr, err)
	}
	return sendErr
}

// redrive sends an ordered group's message to its key's queue, since only there is it
// handled one at a time with the other messages of that key.
func (r *remover) redrive(ctx context.Context) (confirmed []letter, err error) {
	if len(r.redriven) == 0 {
		return nil, nil
	}
	g, err := kit.Retry(ctx, r.Tasks, func(ctx context.Context) (*topology.Group, error) {
		return r.Topology.Reread(ctx, r.group, records.MaxAge)
	})
	if err != nil {
		return nil, err
	}
	copies, now := make([]publish.Copy, len(r.redriven)), time.Now()
	for i := range r.redriven {
		m := &r.redriven[i].Message
		m.DeliverAt, m.ExpiresAt = time.Time{}, time.Time{}
		copies[i] = publish.Copy{Message: m, SentAt: now, Copy: format.Copy{Attempt: 1}, To: publish.RetryTopic}
		subscribed := slices.ContainsFunc(g.Subscriptions, func(sub format.Subscription) bool { return sub.Topic == m.Topic })
		if g.Kind == format.Ordered && m.Key != "" && subscribed {
			copies[i].To = publish.KeyQueue
		}
	}
	errs := r.Publisher.SendCopies(ctx, g, copies)
	for i, err := range errs {
		if err == nil {
			confirmed = append(confirmed, r.redriven[i])
		}
	}
	return confirmed, cmp.Or(errs...)
}
