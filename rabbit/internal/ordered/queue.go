package ordered

import (
	"context"
	"slices"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/anymq/anymq/api"
	"github.com/anymq/anymq/driver"
	"github.com/anymq/anymq/internal/kit"
	"github.com/anymq/anymq/rabbit/internal/format"
	"github.com/anymq/anymq/rabbit/internal/lease"
	"github.com/anymq/anymq/rabbit/internal/stream"
)

// queue is an ordered queue that this member owns. Its messages stay unacked until
// they are done, so a retry is in place. The holder's mutex guards it.
type queue struct {
	holder *lease.Holder
	id     api.Queue
	// stream is the register of its state.
	stream string
	append stream.Appender
	ch     *lease.Channel
	consumers
	// prefetch is the largest of its consumers', and maxRun the most messages that are leased as one run.
	prefetch, maxRun int
	saving           *semaphore.Weighted

	// buffer holds the unacked messages in order. leased counts those at its head
	// that the application has.
	buffer []*lease.Message
	leased int
	// inherited is the last owner's state, until the first message has been compared
	// with it. possiblySeen is how many of the messages to come that owner may have seen.
	inherited    *format.OrderedState
	possiblySeen int
	// notBefore is the end of the head's backoff.
	notBefore time.Time
	// pausedUntil holds the queue back after a failed save, or until the expected
	// messages of its first run have arrived.
	pausedUntil time.Time
	expected    int
	leaving     bool
	// unseen counts the messages that have yet to arrive for a visitor.
	unseen int

	stored format.OrderedState
	// dirty says that the state must be saved again, as when the last save failed.
	dirty bool
}

func (q *queue) arrive(m *lease.Message) {
	m.Queue, m.Lease.Queue, m.Lease.Attempt, m.Lease.Orphaned = q, q.id.String(), q.firstAttempt(m), false
	found := q.inherited
	q.inherited = nil
	switch {
	case !m.Delivery.Redelivered:
		q.possiblySeen = 0
	case found != nil && found.Head == format.Fingerprint(&m.Delivery):
		m.Lease.Attempt, m.Lease.Orphaned = min(max(found.Attempt, 1), format.MaxAttempt), found.Orphaned || found.Held
		if found.Held {
			m.Lease.Attempt++
		}
		q.notBefore, q.possiblySeen = time.UnixMilli(found.NotBefore), found.Suspects
		m.Cause = found.Failed.Cause
	default:
		if found != nil {
			q.possiblySeen = max(found.Run, found.Suspects)
		}
		if q.possiblySeen > 0 {
			m.Lease.Attempt, m.Lease.Orphaned = m.Lease.Attempt+1, true
			q.possiblySeen--
		}
	}
	q.buffer, q.unseen = append(q.buffer, m), max(q.unseen-1, 0)
	if q.expected--; q.expected == 0 {
		q.pausedUntil = time.Time{}
	}
	if q.leased == 0 {
		q.holder.Changed.Wake()
	}
}

// firstAttempt is 1, unless the message was moved here from another broker.
func (q *queue) firstAttempt(m *lease.Message) int { return q.holder.Names.FirstAttempt(&m.Delivery) }

// state is what should be stored now. final is for an owner that is leaving.
func (q *queue) state(final bool) format.OrderedState {
	if q.inherited != nil {
		state := *q.inherited
		state.Version, state.Window = format.RecordVersion, q.prefetch
		if !final {
			state.Run = max(state.Run, q.maxRun)
		}
		return state
	}
	state := format.OrderedState{Version: format.RecordVersion, Window: q.prefetch, Run: q.maxRun}
	if final && q.leased == 0 {
		state.Run = 0
	}
	for i, m := range q.buffer {
		if m.Lease.Attempt > 1 && m.Lease.Attempt > q.firstAttempt(m) {
			state.Suspects = i
		}
	}
	state.Suspects += q.possiblySeen
	// A head that was put off waits, though it is on its first attempt.
	if waiting := time.Until(q.notBefore) > 0; len(q.buffer) > 0 && (waiting || q.buffer[0].Lease.Attempt > 1) {
		head := q.buffer[0]
		state.Head, state.Attempt = format.Fingerprint(&head.Delivery), head.Lease.Attempt
		state.Held, state.Orphaned, state.Failed = head.Lease.Receipt != 0, head.Lease.Orphaned, q.failedHead()
		if waiting {
			state.NotBefore = q.notBefore.UnixMilli() + 1
		}
	}
	return state
}

// saveTimeout bounds a save, so that a blocked publisher stalls only its queue.
const saveTimeout = 2 * time.Second

// Save implements [lease.OrderedQueue].
func (q *queue) Save(ctx context.Context) error { return q.save(ctx, false) }

// save stores the state if it has changed. The caller does not hold the mutex.
func (q *queue) save(ctx context.Context, final bool) error {
	h := q.holder
	ctx, cancel := kit.Bind(ctx, q.ch.AMQP.Conn.Life())
	defer cancel()
	ctx, cancel = context.WithTimeout(ctx, saveTimeout)
	defer cancel()
	err := q.saving.Acquire(ctx, 1)
	if err == nil {
		defer q.saving.Release(1)
	}
	h.Mu.Lock()
	defer h.Mu.Unlock()
	state := q.state(final)
	if err == nil && (q.dirty || state != q.stored) && (final || q.ch.Life.Err() == nil) {
		h.Mu.Unlock()
		err = q.append(ctx, format.NewRecord(q.stream, state))
		h.Mu.Lock()
	}
	q.stored, q.dirty = state, err != nil
	return err
}

// dueAt is when the queue may next hand out a run; ok is false if it has none.
func (q *queue) dueAt() (due time.Time, ok bool) {
	if q.holder.SkipBackoff || q.pausedUntil.After(q.notBefore) {
		due = q.pausedUntil
	} else {
		due = q.notBefore
	}
	return due, q.leased == 0 && !q.leaving && len(q.buffer) > 0 && q.ch.Alive()
}

// leaseRun hands out a run from the head.
func (q *queue) leaseRun(most int) []*lease.Message {
	q.leased = 1
	if q.buffer[0].Lease.Attempt == 1 {
		for q.leased < min(most, q.maxRun, len(q.buffer)) && q.buffer[q.leased].Lease.Attempt == 1 {
			q.leased++
		}
	}
	run := slices.Clone(q.buffer[:q.leased])
	for _, m := range run {
		q.holder.Register(m)
	}
	return run
}

// PutBack implements [lease.OrderedQueue].
func (q *queue) PutBack(m *lease.Message, outcome *driver.Outcome) {
	q.holder.Unregister(m)
	if m.Lease = m.Lease.After(outcome.Verb); outcome.Verb == driver.Retry {
		m.Cause = driver.HeadCause(outcome.Cause)
	}
	if due := time.Now().Add(outcome.Delay); due.After(q.notBefore) {
		q.notBefore = due
	}
	q.settled()
}

// Remove implements [lease.OrderedQueue].
func (q *queue) Remove(m *lease.Message) {
	q.dirty = q.dirty || m.Lease.Attempt > 1 // or observers might go on seeing it as the head
	if i := slices.Index(q.buffer, m); i == 0 {
		q.buffer[0], q.buffer = nil, q.buffer[1:]
	} else {
		q.buffer = slices.Delete(q.buffer, i, i+1)
	}
	q.settled()
}

func (q *queue) settled() {
	if q.leased--; q.leased == 0 {
		q.holder.Changed.Wake()
		if q.leaving {
			q.holder.Serving.Wake()
		}
	}
}
