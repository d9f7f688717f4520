package pop

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/anymq/anymq/api"
	"github.com/anymq/anymq/driver"
	"github.com/anymq/anymq/rocketmq/internal/format"
	"github.com/anymq/anymq/rocketmq/internal/records"
	"github.com/anymq/anymq/rocketmq/internal/transport"
)

// arrival is a popped message that has yet to be filtered.
type arrival struct {
	*transport.Message
	format.Decoded
	// revived says that the broker brought it back after a lease ran out.
	revived bool
	dropped bool
}

// pop takes messages, settles those that are not for the application, and
// returns the others.
func (s *source) pop(p *poller, req transport.PopRequest, t *turn) ([]*lease, transport.Popped, error) {
	ctx, deadline := s.tasks.Context(), time.Now().Add(req.Invisible)
	var noted followers
	var popped transport.Popped
	var err error
	if s.ordered {
		popped, err = p.popRun(ctx, req, t, &noted)
	} else {
		popped, err = p.broker.Pop(ctx, req)
	}
	if err != nil || len(popped.Messages) == 0 {
		return nil, popped, err
	}
	s.cfg.Pauses.Observe(p.reading(), nil)
	ls, arrivals := s.decode(p, popped, deadline)
	var sub format.Subscription
	filter := func(ctx context.Context) (err error) {
		if sub, err = s.filter(ctx, p, popped.At, arrivals); err != nil || !s.ordered {
			return err
		}
		if last := ls[len(ls)-1]; last != ls[0] {
			if err := p.noteRunEnd(ctx, p.queue(last.handle.Queue), last.logOffset); err != nil {
				return err
			}
		}
		return p.countAttempts(ctx, ls[0], arrivals, &noted)
	}
	// Without the group's record the messages cannot be filtered, so their leases are left to run out.
	if err := filter(ctx); err != nil {
		ctx, cancel := context.WithDeadline(ctx, deadline)
		defer cancel()
		if err = s.tasks.Retry(ctx, filter); err != nil {
			return nil, popped, err
		}
	}
	ls, unseen := s.register(p, ls, arrivals, req.Limit, noted)
	s.settleUnseen(unseen)
	p.skipHistory(ctx, sub, arrivals)
	return ls, popped, nil
}

func (s *source) decode(p *poller, popped transport.Popped, deadline time.Time) ([]*lease, []arrival) {
	now, n := time.Now(), len(popped.Messages)
	all, ls, arrivals := make([]lease, n), make([]*lease, n), make([]arrival, n)
	// Where the broker's count includes the times that a message was given back, it proves no delivery.
	miscounts := popped.IgnoresSuspend && !s.ordered && !s.retrier.copies() && s.cfg.MaxDeliveries > 0
	for i := range all {
		m, a, l := &popped.Messages[i], &arrivals[i], &all[i]
		*a = arrival{Message: m, Decoded: format.DecodeIn(p.from.Topic, m), revived: popped.Handles[i].Revived != 0}
		s.joined.SetOrigin(&a.Decoded, p.topic)
		*l = lease{
			poller: p, handle: popped.Handles[i], logOffset: m.LogOffset, redeliveries: m.Redeliveries, handleAt: now, deadline: deadline,
			storedAt: now.Add(time.Duration(m.StoredAt-popped.At) * time.Millisecond),
			Lease: driver.Lease{
				Message: a.Decoded.Message, SentAt: a.SentAt, Attempt: max(a.Attempt, 1) + m.Redeliveries,
				Orphaned: a.Orphaned || (m.Redeliveries > 0 && s.retrier.redeliveryMeansCrash()),
			},
		}
		ls[i], l.Unproven = l, miscounts && l.Attempt > s.cfg.MaxDeliveries
	}
	return ls, arrivals
}

// filter marks the messages that the group does not want. The broker's own filter
// would skip them for good, even if another process had just subscribed to them.
// Here they are dropped only on a record read after they were stored.
func (s *source) filter(ctx context.Context, p *poller, poppedAt int64, arrivals []arrival) (format.Subscription, error) {
	readAfter := p.recordReadAfter.Load()
	sub, err := s.match(ctx, p, arrivals, records.MaxAge)
	if err == nil && slices.ContainsFunc(arrivals, func(a arrival) bool { return a.dropped && a.StoredAt >= readAfter }) {
		if sub, err = s.match(ctx, p, arrivals, 0); err == nil {
			p.recordReadAfter.Store(poppedAt)
		}
	}
	return sub, err
}

// match filters by a reading of the group that is at most maxAge old.
func (s *source) match(ctx context.Context, p *poller, arrivals []arrival, maxAge time.Duration) (format.Subscription, error) {
	g, err := s.cfg.Topology.Reread(ctx, s.joined, maxAge)
	if err != nil {
		return format.Subscription{}, err
	}
	sub, subscribed := g.Subscription(p.topic, p.id) // one that is gone has no rules, and drops all
	if !subscribed && g.Foreign() {
		// The group's other consumers may want these, so their leases must run out.
		return sub, fmt.Errorf("%w: group %q no longer takes %q here", api.ErrUnknownTopic, g.Name, p.topic)
	}
	for i := range arrivals {
		a := &arrivals[i]
		a.dropped = !g.Takes(sub, p.broker.Name(), a.Message, &a.Decoded, a.revived)
		if !a.dropped && p.topic != "" {
			if a.dropped, err = s.cfg.Topology.ForDeletedTopic(ctx, p.topic, a.BornAt, &a.Decoded); err != nil {
				return sub, err
			}
		}
	}
	return sub, nil
}

// register gives the leases their receipts. It returns up to limit to hand out, and the
// outcomes of the others.
func (s *source) register(p *poller, ls []*lease, arrivals []arrival, limit int, noted followers) (wanted []*lease, unseen []driver.Outcome) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ordered {
		s.beginRun(p, ls, noted)
	}
	wanted = make([]*lease, 0, min(len(ls), limit))
	for i, l := range ls {
		s.lastReceipt++
		l.Receipt, s.leases[s.lastReceipt] = s.lastReceipt, l
		switch a := &arrivals[i]; {
		case a.dropped:
			unseen = append(unseen, driver.Outcome{Receipt: l.Receipt, Verb: driver.Ack})
		case len(wanted) == limit:
			unseen = append(unseen, driver.Outcome{Receipt: l.Receipt, Verb: driver.Release})
		case a.Flaw != nil:
			unseen = append(unseen, driver.Outcome{
				Receipt: l.Receipt, Verb: driver.DeadLetter, Attempts: l.Attempt,
				Reason: api.ReasonRejected, Cause: "anymq cannot read the message: " + a.Flaw.Error(),
			})
		default:
			wanted = append(wanted, l)
		}
	}
	if len(wanted) > 0 {
		p.dropped.Store(0)
	} else {
		p.dropped.Store(min(p.dropped.Load()+int32(len(ls)), transport.MaxPop))
	}
	return wanted, unseen
}

// skipHistory moves the group past what a queue held before the subscription. The group
// meets those messages if the broker was killed before it saved the starting offsets.
// Should the move fail, filter goes on dropping them.
func (p *poller) skipHistory(ctx context.Context, sub format.Subscription, arrivals []arrival) {
	// A reset can move other members back, so a short history is read and dropped instead.
	const shortHistory = 8 * transport.MaxPop
	tried := -1
	for i := range arrivals {
		a := &arrivals[i]
		if !a.dropped || a.revived || a.Queue == tried || len(sub.Rules) == 0 {
			continue
		}
		start, q := sub.Start(p.broker.Name(), a.Queue), p.queue(a.Queue)
		if tried = a.Queue; start-a.Offset > shortHistory && sub.Rules[0].From.Precedes(p.broker.Name(), a.Message) {
			if committed, err := p.broker.Committed(ctx, p.from.Group, q); err == nil && committed < start {
				_ = p.broker.ResetOffset(ctx, p.from.Group, q, start)
			}
		}
	}
}
