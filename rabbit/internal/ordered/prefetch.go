package ordered

import (
	"context"
	"math"
	"slices"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/anymq/anymq/rabbit/internal/lease"
)

const (
	minPrefetch = 16
	// shrinkAfter is how long a consumer is kept though its prefetch is too large, since runs
	// start short and may soon grow.
	shrinkAfter = time.Second
)

// prefetchFor leaves room for a run to arrive while the one before it is handled.
func prefetchFor(run int) int { return min(max(minPrefetch, 2*run), math.MaxUint16) }

// consumers is a queue's consumer, and the one that is to replace it. They belong to the
// serving goroutine.
//
// A consumer's prefetch cannot change, and a cancel could reorder messages. But a queue
// with a single active consumer turns to one of higher priority as soon as the active one has
// acked all that it holds. So a successor is started beside it, and it is cancelled only
// once the successor has had a message.
type consumers struct {
	active, successor *lease.Consumer
	priority          int32
	startedAt         time.Time
}

// startConsumer starts a queue's first consumer, or a successor.
func (s *Source) startConsumer(q *queue, prefetch int) (*lease.Consumer, error) {
	var args amqp.Table
	if q.active != nil {
		q.priority++
		args = amqp.Table{"x-priority": q.priority}
	}
	consumer := &lease.Consumer{Prefetch: prefetch}
	err := q.ch.Consume(s.Names.Ordered(s.group.Name, q.id), consumer, args, func(m *lease.Message) {
		if q.arrive(m); consumer.Arrivals == 1 {
			s.Serving.Wake()
		}
	})
	if err != nil {
		return nil, err
	}
	q.startedAt = time.Now()
	return consumer, nil
}

// fitPrefetch takes the next step towards a prefetch that suits the length of the runs. If
// one fails, either the channel has closed or the next call tries again.
func (s *Source) fitPrefetch(ctx context.Context, q *queue) {
	s.Mu.Lock()
	replaced := q.successor != nil && q.successor.Arrivals > 0
	s.Mu.Unlock()
	if replaced {
		if q.ch.Cancel(q.active) != nil {
			return
		}
		q.active, q.successor = q.successor, nil
	}

	s.Mu.Lock()
	if replaced {
		q.prefetch = q.active.Prefetch
	}
	wanted := prefetchFor(s.maxRun)
	unsuited := wanted > q.active.Prefetch || 2*wanted < q.active.Prefetch && time.Since(q.startedAt) >= shrinkAfter
	replace := unsuited && s.mayReplaceConsumer(q)
	if replace {
		q.prefetch = max(q.prefetch, wanted)
	}
	s.Mu.Unlock()
	// The next owner must know of a larger prefetch before the broker uses it.
	if replace && q.Save(ctx) == nil {
		q.successor, _ = s.startConsumer(q, wanted)
	}
}

// mayReplaceConsumer is called under the mutex. A consumer that has had no message may be waiting
// for the last owner's. Queues that share a channel are left alone, since a broker may limit the
// consumers of a channel.
func (s *Source) mayReplaceConsumer(q *queue) bool {
	sharesChannel := func(other *queue) bool { return other != q && other.ch == q.ch }
	return q.successor == nil && q.active.Arrivals > 0 && !q.leaving && s.visiting == 0 && !slices.ContainsFunc(s.queues, sharesChannel)
}
