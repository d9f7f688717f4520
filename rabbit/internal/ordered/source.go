// Package ordered is the source of an ordered group. A member owns some of the group's
// queues, and leases from each one run of messages at a time.
package ordered

import (
	"context"
	"time"

	"github.com/anymq/anymq/driver"
	"github.com/anymq/anymq/internal/kit"
	"github.com/anymq/anymq/rabbit/internal/format"
	"github.com/anymq/anymq/rabbit/internal/lease"
	"github.com/anymq/anymq/rabbit/internal/link"
	"github.com/anymq/anymq/rabbit/internal/ownership"
	"github.com/anymq/anymq/rabbit/internal/stream"
	"github.com/anymq/anymq/rabbit/internal/topology"
)

const (
	// idleAfter is how long a member that neither holds nor asks for anything
	// keeps its queues from the others.
	idleAfter = 3 * time.Second
	// fillPatience is how long a new queue waits for its first run to be complete.
	fillPatience = 200 * time.Millisecond
	savePause    = 500 * time.Millisecond
)

// Source consumes the queues of an ordered group that this member owns. A
// queue is handed over by closing its channel, since a cancel would let the next
// owner start while messages are still held.
type Source struct {
	*lease.Holder
	control   *link.Control
	namespace *topology.Namespace
	locks     *ownership.Locks
	append    stream.Appender
	// leave makes the serving goroutine hand over its queues and close left.
	leave context.CancelFunc
	left  chan struct{}

	// These belong to the serving goroutine.
	group     format.Group
	following *link.Conn // the connection that follows the catalog
	channels  []*lease.Channel
	// opening decides when a queue that cannot be opened is an error.
	opening kit.Retrier

	// The holder's mutex guards the rest.
	queues []*queue
	// maxRun is 0 until a call has asked for messages.
	maxRun int
	next   int // the queue to look at first
	// joined says that the broker counts the source as a member.
	joined bool
	// sharing says that other members have some of the queues.
	sharing bool
	// visiting is how many messages of each queue a visitor wants to see; see [Source.Visit].
	visiting int
}

// Open returns the source of an ordered group. It joins the group at its first Fetch.
func Open(h *lease.Holder, g format.Group, control *link.Control, ns *topology.Namespace, locks *ownership.Locks, appender stream.Appender) *Source {
	s := &Source{Holder: h, control: control, namespace: ns, locks: locks, append: appender, group: g, left: make(chan struct{})}
	var ctx context.Context
	ctx, s.leave = context.WithCancel(h.Tasks.Context())
	h.Tasks.Go(func() {
		defer close(s.left)
		h.Serve(ctx, s.serveMembership)
	})
	return s
}

// Fetch implements [driver.Source].
func (s *Source) Fetch(ctx context.Context, d driver.Demand) ([]driver.Lease, error) {
	s.Mu.Lock()
	defer s.Mu.Unlock()
	failures := s.Enter()
	defer s.Leave()
	s.Window = d.Window
	if run := max(d.Run, 1); run != s.maxRun && (d.Max > 0 || d.Window > 0) {
		s.maxRun = run
		s.Serving.Wake()
	}
	if len(s.queues) == 0 {
		s.Serving.Wake()
	}
	for {
		var timeout <-chan time.Time
		if !s.Closed && ctx.Err() == nil {
			runs, wait := s.pick(d.Max)
			if leases := s.record(ctx, runs); len(leases) > 0 || d.Max == 0 {
				return leases, nil
			}
			if len(runs) > 0 {
				continue
			}
			if wait > 0 {
				timeout = time.After(wait)
			}
		}
		if err := s.Await(ctx, failures, timeout); err != nil {
			return nil, err
		}
	}
}

// pick leases a run from each queue that is due, or says how long until one is.
func (s *Source) pick(most int) (runs [][]*lease.Message, wait time.Duration) {
	for range s.queues {
		if most <= 0 {
			break
		}
		s.next = (s.next + 1) % len(s.queues)
		q := s.queues[s.next]
		due, ok := q.dueAt()
		if !ok {
			continue
		}
		if until := time.Until(due); until > 0 {
			if wait == 0 || until < wait {
				wait = until
			}
			continue
		}
		q.maxRun = s.maxRun
		run := q.leaseRun(most)
		runs, most = append(runs, run), most-len(run)
	}
	return runs, wait
}

// record stores what must be known of the runs before the application sees them,
// and returns their leases. It takes back a run whose state it cannot store.
func (s *Source) record(ctx context.Context, runs [][]*lease.Message) (leases []driver.Lease) {
	for _, run := range runs {
		q := run[0].Queue.(*queue)
		var err error
		if q.dirty || q.state(false) != q.stored {
			s.Mu.Unlock()
			err = q.Save(ctx)
			s.Mu.Lock()
		}
		if err != nil && ctx.Err() == nil {
			q.pausedUntil = time.Now().Add(savePause)
		}
		for _, m := range run {
			if err == nil {
				leases = append(leases, m.Lease)
			} else {
				q.PutBack(m, &driver.Outcome{Verb: driver.Release})
			}
		}
	}
	return leases
}

// Close implements [driver.Source].
func (s *Source) Close(ctx context.Context) error {
	return s.Shutdown(ctx, s, func(context.Context) {
		s.leave()
		<-s.left
	})
}
