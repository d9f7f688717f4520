package pop

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/anymq/anymq/driver"
	"github.com/anymq/anymq/internal/kit"
	"github.com/anymq/anymq/rocketmq/internal/format"
	"github.com/anymq/anymq/rocketmq/internal/parallel"
	"github.com/anymq/anymq/rocketmq/internal/transport"
)

// run is what one ordered POP took from a queue: its head, and the followers behind it.
// The broker blocks the queue until each of them is acked or visible again.
type run struct {
	poller *poller
	queue  transport.Queue
	leases []*lease
	// acked counts the leases at the front whose acks the broker has.
	acked int
	// noted is what earlier runs noted of these messages.
	noted followers
	// turnEnds is zero unless the queue's next run may be taken in the same [turn].
	turnEnds time.Time
}

// popRun takes the head of a free queue, and its followers only if this is the head's first
// delivery. The broker counts a delivery for each message that two POPs in a row return,
// so followers that came with a failing head would share its attempts.
func (p *poller) popRun(ctx context.Context, req transport.PopRequest, t *turn, noted *followers) (transport.Popped, error) {
	// While the filter drops everything, longer runs get through the queue sooner.
	length := max(req.Limit, int(p.dropped.Load()))
	if req.Limit, req.AttemptID = length, format.NewID(); t != nil {
		return p.popInTurn(ctx, req, t, noted)
	}
	req.Limit = 1
	head, err := p.broker.Pop(ctx, req)
	if err != nil || len(head.Messages) == 0 || head.Rest == 0 || length == 1 || p.goesAlone(ctx, &head.Messages[0], noted) {
		return head, err
	}
	// With the same AttemptID, this POP replaces the first.
	req.Limit, req.Queue = length, head.Messages[0].Queue
	whole, err := p.broker.Pop(ctx, req)
	if err == nil && len(whole.Messages) == 0 {
		return head, nil // another POP had the queue's lock
	}
	whole.Rest = head.Rest
	return whole, err
}

// goesAlone reports whether a head may be past its first delivery. If the notes cannot
// be read, countAttempts tries again.
func (p *poller) goesAlone(ctx context.Context, head *transport.Message, noted *followers) bool {
	return head.Redeliveries > 0 || noted.read(ctx, p, head) != nil || noted.Retried(head.Offset)
}

// countAttempts corrects the broker's count for a head that comes again, and drops the
// messages that are already done.
func (p *poller) countAttempts(ctx context.Context, head *lease, arrivals []arrival, noted *followers) error {
	note := int64(-1)
	if head.redeliveries > 0 {
		var err error
		if note, err = p.broker.Committed(ctx, p.from.Group, format.HeadNote(p.queue(head.handle.Queue))); err != nil {
			return err
		}
		head.Attempt, head.Orphaned = format.Redelivered(note, head.handle.Offset, head.redeliveries, max(arrivals[0].Attempt, 1))
	}
	if err := noted.read(ctx, p, arrivals[0].Message); err != nil {
		return err
	}
	for i := range arrivals {
		a := &arrivals[i]
		a.dropped = a.dropped || noted.Done(a.Offset) && a.LogOffset <= noted.end
	}
	uncounted := noted.Uncounted(note, head.handle.Offset)
	if head.Orphaned || uncounted {
		lost, err := p.inLostRun(ctx, head, noted)
		if err != nil {
			return err
		}
		head.Orphaned = head.Orphaned || lost
	}
	if uncounted {
		head.Attempt++
	}
	return nil
}

// beginRun makes the leases a run. The caller holds s.mu.
func (s *source) beginRun(p *poller, ls []*lease, noted followers) {
	r := &run{poller: p, queue: p.queue(ls[0].handle.Queue), leases: ls, noted: noted}
	if old := p.runs[r.queue.ID]; old != nil {
		// A broker that restarts forgets which queues are blocked, and so ends the old run.
		for _, l := range old.leases {
			if !l.locked {
				s.forget(l)
			}
		}
	}
	if p.runs == nil {
		p.runs = map[int]*run{}
	}
	p.runs[r.queue.ID] = r
	name := fmt.Sprintf("%s/%s:%d", p.topic, p.broker.Name(), r.queue.ID)
	for _, l := range ls {
		l.run, l.Queue = r, name
	}
}

// endIfAllGone lets the poller ask for the queue again once the run has no lease left.
func (r *run) endIfAllGone() {
	if p := r.poller; p.runs[r.queue.ID] == r && !slices.ContainsFunc(r.leases, func(l *lease) bool { return !l.gone }) {
		delete(p.runs, r.queue.ID)
		r.continueTurn()
		p.available = min(p.available+1, p.queues)
	}
}

// advanceRun makes one attempt to tell the broker the new outcomes of one run's leases.
func (s *source) advanceRun(ctx context.Context, t *settlement, part []int) error {
	// A try that ends every position returns nil, so a further one finds a lease here.
	r := t.leases[part[slices.IndexFunc(part, func(i int) bool { return t.leases[i] != nil })]].run
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.lockLeases(ctx, r.leases); err != nil {
		return err
	}
	defer s.unlockLeases(r.leases)
	var ending []*lease
	for _, i := range part {
		if l := t.leases[i]; l != nil && l.gone {
			t.end(i, errLeaseLost)
		} else if l != nil {
			outcome := t.outcomes[i]
			l.outcome, ending = &outcome, append(ending, l)
		}
	}
	if len(ending) == 0 {
		return nil
	}
	update := r.plan()
	s.mu.Unlock()
	err := update.send(ctx, r)
	s.mu.Lock()
	if err != nil && !messageGone(err) {
		for _, l := range ending {
			l.outcome = nil
		}
		return err
	}
	r.acked += len(update.acks)
	for _, l := range ending {
		s.forget(l)
	}
	s.dispatch()
	if err != nil {
		return errLeaseLost
	}
	return nil
}

// runUpdate is what the broker is told of a run.
type runUpdate struct {
	acks []transport.Handle
	// head, unless nil, says how the message that the queue stops at was settled.
	head *format.Head
	// failure, unless nil, says why it waits.
	failure *format.Failure
	// followers, unless nil, says how those behind it were.
	followers *followers
	// runEnd, unless nil, is the new value of the queue's [format.RunEndNote].
	runEnd *int64
	// delayed wait out a backoff, and visible can be delivered again at once.
	delayed []*lease
	visible []transport.Handle
}

// plan acks only from the front, since a broker that has restarted takes any ack
// for the queue's new offset. What stays is dealt with when the whole run is over.
func (r *run) plan() (u runUpdate) {
	rest := r.leases[r.acked:]
	for len(rest) > 0 && rest[0].outcome != nil && (rest[0].outcome.Verb == driver.Ack || rest[0].outcome.Verb == driver.DeadLetter) {
		u.acks, rest = append(u.acks, rest[0].handle), rest[1:]
	}
	if len(r.leases) > 1 && len(rest) > 0 && rest[len(rest)-1].outcome != nil {
		u.runEnd = new(openEnd(rest))
	}
	if len(rest) == 0 || slices.ContainsFunc(rest, func(l *lease) bool { return l.outcome == nil && !l.gone }) {
		return u
	}
	if l := rest[0]; l.outcome != nil {
		next := l.After(l.outcome.Verb)
		u.head = &format.Head{Offset: l.handle.Offset, Redeliveries: l.redeliveries, Attempt: next.Attempt, Orphaned: next.Orphaned}
		if delay := delayOf(*l.outcome); delay > 0 {
			u.failure = &format.Failure{
				Offset: l.handle.Offset, Attempt: next.Attempt, PopTime: l.handle.PopTime, RetryAt: time.Now().Add(delay), Cause: driver.HeadCause(l.outcome.Cause),
			}
		}
	}
	u.followers = r.noted.after(rest)
	for _, l := range rest {
		if l.outcome != nil && delayOf(*l.outcome) > 0 {
			u.delayed = append(u.delayed, l)
		} else if l.outcome != nil {
			u.visible = append(u.visible, l.handle)
		}
	}
	return u
}

// send makes the requests that can unblock the queue last, so that the next consumer
// finds the notes.
func (u runUpdate) send(ctx context.Context, r *run) error {
	broker := r.poller.broker
	if u.failure != nil {
		r.noteFailure(ctx, *u.failure)
	}
	if u.head != nil {
		// If the client may not write the note, the message counts as orphaned.
		if err := broker.Commit(ctx, r.poller.from.Group, format.HeadNote(r.queue), u.head.Pack()); kit.IsTemporary(err) {
			return err
		}
	}
	if u.followers != nil {
		// If the client may not write the notes, the followers come again as if unseen.
		if err := u.followers.write(ctx, r.poller, r.queue); kit.IsTemporary(err) {
			return err
		}
	}
	if u.runEnd != nil {
		if err := r.poller.noteRunEnd(ctx, r.queue, *u.runEnd); err != nil {
			return err
		}
	}
	for _, l := range u.delayed {
		if _, err := broker.ChangeInvisible(ctx, l.handle, delayOf(*l.outcome), false); err != nil {
			return err
		}
	}
	if err := broker.Ack(ctx, u.acks); err != nil {
		return err
	}
	return parallel.Each(u.visible, func(_ int, h transport.Handle) error {
		_, err := broker.ChangeInvisible(ctx, h, 0, false)
		return err
	})
}

// settledBehind returns the settled leases of which the broker has not been told, because
// their runs have one of the open leases. The caller holds s.mu.
func settledBehind(open []*lease) (settled []*lease) {
	seen := map[*run]bool{nil: true}
	for _, first := range open {
		if r := first.run; !seen[r] {
			seen[r] = true
			for _, l := range r.leases[r.acked:] {
				if l.gone && l.outcome != nil {
					settled = append(settled, l)
				}
			}
		}
	}
	return settled
}
