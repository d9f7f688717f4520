package rabbit

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"slices"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/anymq/anymq/api"
	"github.com/anymq/anymq/driver"
)

// laneState is what an ordered queue's next owner needs to know. It is a stored
// format.
//
// The broker's count is of no use here: it rises for every prefetched message
// whenever an owner goes, though only those at the head can have been handled.
// A first attempt is handed out with no write, since Run covers it. A later one
// is written down first, and goes out alone.
type laneState struct {
	Version int `json:"v"`
	// Window is the owner's prefetch. The broker puts returned messages behind any
	// that were returned before, so a smaller one could reorder them.
	Window int `json:"window"`
	// Run is how many messages the application may be holding on a first attempt.
	// An owner that stops with nothing open writes 0.
	Run int `json:"run,omitempty"`
	// Head is the fingerprint of the first message, if it is past attempt 1.
	Head      string `json:"head,omitempty"`
	Attempt   int    `json:"attempt,omitempty"`
	Held      bool   `json:"held,omitempty"`
	Orphaned  bool   `json:"orphaned,omitempty"`
	NotBefore int64  `json:"not_before_ms,omitempty"`
	// Suspects is how many messages behind it have used one attempt.
	Suspects int `json:"suspects,omitempty"`
}

// lane is an ordered queue that this member owns. Its messages stay unacked until
// they are done, so a retry is in place. The holder's mutex guards it.
type lane struct {
	holder *holder
	queue  api.Queue
	stream string
	in     *intake
	// window is the prefetch, and run the longest run.
	window, run int
	saving      turn

	// buffer holds the unacked messages in order, out of which are leased.
	buffer []*held
	out    int
	// found is the last owner's state, until the first message has been set
	// against it. suspects is how many of that owner's are still to arrive.
	found    *laneState
	suspects int
	// notBefore is the end of the head's backoff.
	notBefore time.Time
	// pausedUntil holds the lane back for reasons of our own, and at most until it
	// has expected messages.
	pausedUntil time.Time
	expected    int
	leaving     bool

	stored laneState
	// dirty says that the last save failed.
	dirty bool
}

// fingerprint recognises a stored message when it comes again.
func fingerprint(d *amqp.Delivery) string {
	sum := sha256.New()
	sent := exactSentAt(d)
	fmt.Fprintf(sum, "%q %v %v %d ", d.MessageId, sent.UnixMilli(), d.Headers[headerDeadAt], len(d.Body))
	if sent.IsZero() {
		sum.Write(d.Body)
	}
	return hex.EncodeToString(sum.Sum(nil)[:12])
}

func (l *lane) arrive(m *held) {
	m.lane, m.lease.Queue, m.lease.Attempt, m.lease.Orphaned = l, l.queue.String(), 1, false
	found := l.found
	l.found = nil
	switch {
	case !m.delivery.Redelivered:
		l.suspects = 0
	case found != nil && found.Head == fingerprint(&m.delivery):
		m.lease.Attempt, m.lease.Orphaned = min(max(found.Attempt, 1), maxAttempt), found.Orphaned || found.Held
		if found.Held {
			m.lease.Attempt++
		}
		l.notBefore, l.suspects = time.UnixMilli(found.NotBefore), found.Suspects
	default:
		if found != nil {
			l.suspects = max(found.Run, found.Suspects)
		}
		if l.suspects > 0 {
			m.lease.Attempt, m.lease.Orphaned = 2, true
			l.suspects--
		}
	}
	l.buffer = append(l.buffer, m)
	if l.expected--; l.expected == 0 {
		l.pausedUntil = time.Time{}
	}
	if l.out == 0 {
		l.holder.changed.notify()
	}
}

// state is what should be stored now. final is for an owner that is leaving.
func (l *lane) state(final bool) laneState {
	if l.found != nil {
		state := *l.found
		state.Version, state.Window = formatVersion, l.window
		if !final {
			state.Run = max(state.Run, l.run)
		}
		return state
	}
	state := laneState{Version: formatVersion, Window: l.window, Run: l.run}
	if final && l.out == 0 {
		state.Run = 0
	}
	for i, m := range l.buffer {
		if m.lease.Attempt > 1 {
			state.Suspects = i
		}
	}
	state.Suspects += l.suspects
	if len(l.buffer) > 0 && l.buffer[0].lease.Attempt > 1 {
		head := l.buffer[0]
		state.Head, state.Attempt = fingerprint(&head.delivery), head.lease.Attempt
		state.Held, state.Orphaned = head.lease.Receipt != 0, head.lease.Orphaned
		if time.Until(l.notBefore) > 0 {
			state.NotBefore = l.notBefore.UnixMilli() + 1
		}
	}
	return state
}

// saveTimeout bounds a save, so that a blocked publisher stalls only its lane.
const saveTimeout = 2 * time.Second

// save stores the state if it has changed. The caller does not hold the mutex.
func (l *lane) save(ctx context.Context, final bool) error {
	h := l.holder
	ctx, cancel := within(ctx, l.in.ch.Conn.Life())
	defer cancel()
	ctx, cancel = context.WithTimeout(ctx, saveTimeout)
	defer cancel()
	err := l.saving.take(ctx)
	if err == nil {
		defer l.saving.give()
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	state := l.state(final)
	if err == nil && (l.dirty || state != l.stored) && (final || l.in.life.Err() == nil) {
		h.mu.Unlock()
		err = h.appendEntry(ctx, newRecord(l.stream, state))
		h.mu.Lock()
	}
	l.stored, l.dirty = state, err != nil
	return err
}

// dueAt is when the lane may next hand out a run; ok is false if it has none.
func (l *lane) dueAt() (due time.Time, ok bool) {
	if l.pausedUntil.After(l.notBefore) {
		due = l.pausedUntil
	} else {
		due = l.notBefore
	}
	return due, l.out == 0 && !l.leaving && len(l.buffer) > 0 && l.in.alive()
}

// lease hands out a run from the head.
func (l *lane) lease(most int) []*held {
	l.out = 1
	if l.buffer[0].lease.Attempt == 1 {
		for l.out < min(most, l.run, len(l.buffer)) && l.buffer[l.out].lease.Attempt == 1 {
			l.out++
		}
	}
	run := slices.Clone(l.buffer[:l.out])
	for _, m := range run {
		l.holder.register(m)
	}
	return run
}

// putBack ends a lease, and keeps the message in its place.
func (l *lane) putBack(m *held, outcome *driver.Outcome) {
	delete(l.holder.leases, m.lease.Receipt)
	m.lease.Receipt, m.settling = 0, false
	if outcome.Verb == driver.Retry {
		m.lease.Attempt, m.lease.Orphaned = m.lease.Attempt+1, false
		if due := time.Now().Add(outcome.Delay); due.After(l.notBefore) {
			l.notBefore = due
		}
	}
	l.settled()
}

// remove drops a message that is being acked.
func (l *lane) remove(m *held) {
	if i := slices.Index(l.buffer, m); i == 0 {
		l.buffer[0], l.buffer = nil, l.buffer[1:]
	} else {
		l.buffer = slices.Delete(l.buffer, i, i+1)
	}
	l.settled()
}

func (l *lane) settled() {
	if l.out--; l.out == 0 {
		l.holder.changed.notify()
		if l.leaving {
			l.holder.bell.ring()
		}
	}
}
