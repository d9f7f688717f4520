package sqlbroker

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/anymq/anymq/api"
	"github.com/anymq/anymq/driver"
	"github.com/anymq/anymq/internal/kit"
	"github.com/anymq/anymq/internal/kit/sqlbroker/sqldb"
)

// After a commit, the next waits for its senders to come back: for one part in gatherShare of
// the time that the commit took, and at most maxGather.
const (
	gatherShare = 4
	maxGather   = 2 * time.Millisecond
)

// publisher holds the messages that wait for the client's next commit. One commit is on
// its way at a time, which keeps their order, and takes all that has gathered meanwhile.
type publisher struct {
	pending kit.PendingSends
	wake    kit.WakeOne
	trouble atomic.Pointer[error]

	mu     sync.Mutex
	queued []*send
	// expected is how many messages are queued if each of the last commit's is followed by another.
	expected int
}

type send struct {
	kit.Send
	message driver.Outgoing
}

func (p *publisher) Trouble(int) error {
	if err := p.trouble.Load(); err != nil {
		return *err
	}
	return nil
}

func (b *broker) Publish(ctx context.Context, ms []driver.Outgoing, done func(i int, err error)) {
	p, call, sends := &b.publisher, new(kit.SendCall), make([]send, len(ms))
	call.Init(done, p)
	for i := range ms {
		sends[i].message = ms[i]
		call.Add(&sends[i].Send)
	}
	if !p.pending.Start(ctx, call) {
		return
	}
	p.mu.Lock()
	if len(p.queued) == cap(p.queued) {
		// During an outage, messages whose senders have given up must not pile up.
		p.queued = slices.Grow(slices.DeleteFunc(p.queued, (*send).Finished), len(p.queued))
	}
	for i := range sends {
		p.queued = append(p.queued, &sends[i])
	}
	enough := len(p.queued) >= p.expected
	p.mu.Unlock()
	if enough {
		p.wake.Wake()
	}
}

// expect notes that n messages are about to be confirmed.
func (p *publisher) expect(n int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if n > 1 {
		p.expected = min(len(p.queued)+n, pageRows)
	}
}

// gather waits for the expected messages, up to the limit. Without that, the first sender to come
// back would get a commit to itself, and the others would wait for it: two commits where one would do.
func (p *publisher) gather(limit time.Duration) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for deadline := time.Now().Add(limit); len(p.queued) < p.expected && time.Now().Before(deadline); {
		p.mu.Unlock()
		select {
		case <-p.wake:
		case <-time.After(time.Until(deadline)):
		}
		p.mu.Lock()
	}
	p.expected = 0
}

// take returns the next messages to commit, if there are any.
func (p *publisher) take() []*send {
	p.mu.Lock()
	defer p.mu.Unlock()
	n := 0
	for bytes := 0; n < min(len(p.queued), pageRows) && bytes < pageBytes; n++ {
		bytes += len(p.queued[n].message.Body)
	}
	batch := slices.Clone(p.queued[:n])
	p.queued = slices.Delete(p.queued, 0, n)
	return batch
}

func (b *broker) publishQueued() {
	ctx, p := b.tasks.Context(), &b.publisher
	for ctx.Err() == nil {
		if batch := p.take(); len(batch) > 0 {
			began := time.Now()
			b.publish(ctx, batch)
			p.gather(min(time.Since(began)/gatherShare, maxGather))
			continue
		}
		select {
		case <-p.wake:
		case <-ctx.Done():
		}
	}
}

// publish returns when each message has its result.
func (b *broker) publish(ctx context.Context, batch []*send) {
	for retrier := kit.NewRetrier(5*time.Millisecond, 400*time.Millisecond); ctx.Err() == nil; retrier.Pause(ctx) {
		if batch = slices.DeleteFunc(batch, func(s *send) bool { return !s.BeginWrite() }); len(batch) == 0 {
			return
		}
		refusals, err := b.store(ctx, len(batch), func(w *writes, i int) error { return w.send(&batch[i].message) })
		if err == nil {
			b.publisher.trouble.Store(nil)
			b.publisher.expect(len(batch))
			finish(batch, refusals)
			return
		}
		b.publisher.trouble.Store(&err)
		failure := retrier.GiveUp(err)
		for _, s := range batch {
			if !mayBeDone(err) {
				s.NotStored()
			}
			if failure != nil {
				s.Fail(failure)
			}
		}
	}
}

func finish(batch []*send, refusals []error) {
	for i, s := range batch {
		if refusals == nil || refusals[i] == nil {
			s.Finish(nil)
		} else {
			s.NotStored()
			s.Fail(refusals[i])
		}
	}
}

// mayBeDone reports whether a call that failed with err may have been committed.
func mayBeDone(err error) bool {
	return errors.Is(err, api.ErrUnknownOutcome) || !errors.Is(err, api.ErrUnavailable) && !kit.IsFinal(err)
}

// store makes one attempt to commit n messages. add gives each its rows, or refuses it.
func (b *broker) store(ctx context.Context, n int, add func(w *writes, i int) error) (refusals []error, _ error) {
	err := b.tryWrite(ctx, func(t *topology) ([]sqldb.Statement, error) {
		w, results := b.newWrites(t), kit.NewResults(n)
		for i := range n {
			results.Set(i, add(w, i))
		}
		refusals = results.Errors()
		if w.keepsOrder() {
			if err := b.routeJoined(ctx); err != nil {
				return nil, err
			}
		}
		return w.statements(), nil
	})
	return refusals, err
}
