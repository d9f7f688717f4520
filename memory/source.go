package memory

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/anymq/anymq/api"
	"github.com/anymq/anymq/driver"
	"github.com/anymq/anymq/internal/kit"
)

// source keeps no standing subscription, whatever the Window: taking a message
// on demand costs no round trip, and leaves it free for other members till then.
type source struct {
	broker    *broker
	group     *group
	name      string
	atomic    bool
	broadcast bool

	closed   bool
	leases   leaseTable
	expiries map[time.Duration]*expiryList
	latest   *expiryList
	waiters  waiters
}

func (b *broker) Consume(ctx context.Context, spec driver.ConsumeSpec) (driver.Source, error) {
	s := b.store
	s.lock()
	defer s.unlock()
	if err := b.usable(ctx); err != nil {
		return nil, err
	}
	src := &source{broker: b, name: cmp.Or(spec.Name, b.name), atomic: spec.Atomic, broadcast: len(spec.Broadcast) > 0, expiries: map[time.Duration]*expiryList{}}
	var err error
	if src.broadcast {
		src.group, err = s.newBroadcastGroup(spec.Broadcast)
	} else {
		src.group, err = s.group(spec.Group)
	}
	if err != nil {
		return nil, err
	}
	if err := driver.CheckConsume(src.group.spec); err != nil {
		return nil, err
	}
	if spec.SkipBackoff {
		src.group.endBackoffs()
	}
	b.consumers[src], src.group.sources = struct{}{}, append(src.group.sources, src)
	return src, nil
}

// newBroadcastGroup makes the private group of a broadcast.
func (s *store) newBroadcastGroup(subs []api.Subscription) (*group, error) {
	for _, sub := range subs {
		if _, err := s.topic(sub.Topic); err != nil {
			return nil, err
		}
	}
	spec, err := driver.MergeGroup(api.Group{}, api.Group{Subscriptions: subs})
	if err != nil {
		return nil, err
	}
	g := newGroup(s, spec)
	g.subscribe(spec.Subscriptions)
	return g, nil
}

// Fetch serves calls in order of arrival. Only the first in line is woken; it
// takes its even share and wakes the next.
func (src *source) Fetch(ctx context.Context, d driver.Demand) ([]driver.Lease, error) {
	s, g := src.broker.store, src.group
	s.lock()
	defer s.unlock()
	if err := src.usable(ctx); err != nil || d.Max <= 0 {
		return nil, err
	}
	if g.fetchers.len == 0 && g.available() > 0 {
		return src.take(d, g.available()), nil
	}
	w := src.waiters.join(s, &g.fetchers)
	defer func() {
		src.waiters.leave(&g.fetchers, w)
		if g.available() > 0 {
			g.fetchers.head.wake()
		}
	}()
	for g.fetchers.head != w || g.available() == 0 {
		s.sleep(ctx, w)
		if err := src.usable(ctx); err != nil {
			return nil, err
		}
	}
	return src.take(d, (g.available()+g.fetchers.len-1)/g.fetchers.len), nil
}

// take leases up to share entries of a plain group, or runs of an ordered one.
func (src *source) take(d driver.Demand, share int) []driver.Lease {
	g, list := src.group, src.expiryListFor(d.Hold)
	if !g.spec.Ordered {
		leases := make([]driver.Lease, min(share, d.Max))
		for i := range leases {
			src.grant(&leases[i], lease{entry: g.next()}, list)
		}
		return leases
	}
	leases := make([]driver.Lease, 0, min(share*max(d.Run, 1), d.Max, g.backlog))
	for ; share > 0 && len(leases) < d.Max; share-- {
		oq := g.ready.popFront()
		for place := range oq.startRun(min(d.Run, d.Max-len(leases))) {
			leases = append(leases, driver.Lease{Queue: oq.name})
			src.grant(&leases[len(leases)-1], lease{entry: oq.entries.popFront(), queue: oq, place: place}, list)
		}
	}
	return leases
}

func (src *source) grant(out *driver.Lease, l lease, list *expiryList) {
	src.group.backlog--
	src.group.inFlight++
	out.Message, out.SentAt = l.message.Message, l.message.SentAt
	out.Attempt, out.Orphaned = int(l.spent)+1, l.orphaned
	sl := src.leases.add(l)
	list.add(sl)
	out.Receipt = sl.receipt()
}

func (src *source) Extend(ctx context.Context, rs []driver.Receipt, d time.Duration) []error {
	s := src.broker.store
	s.lock()
	defer s.unlock()
	if err := src.usableForReceipts(ctx); err != nil {
		return kit.FailAll(len(rs), err)
	}
	list, results := src.expiryListFor(d), kit.NewResults(len(rs))
	for i, r := range rs {
		sl := src.leases.find(r)
		if sl == nil {
			results.Set(i, kit.ErrVoidReceipt)
			continue
		}
		sl.expiry.remove(sl)
		list.add(sl)
	}
	return results.Errors()
}

func (src *source) Settle(ctx context.Context, outcomes []driver.Outcome, sends []driver.Outgoing) []error {
	s, g := src.broker.store, src.group
	s.lock()
	defer s.unlock()
	if err := src.usableForReceipts(ctx); err != nil {
		return kit.FailAll(max(len(outcomes), min(len(sends), 1)), err)
	}
	if len(sends) > 0 {
		if errs := src.checkCommit(outcomes, sends); errs != nil {
			return errs
		}
		for i := range sends {
			s.publish(s.topics[sends[i].Topic], &sends[i])
		}
	}
	results := kit.NewResults(len(outcomes))
	for i := range outcomes {
		o := &outcomes[i]
		sl := src.leases.find(o.Receipt)
		if sl == nil {
			results.Set(i, kit.ErrVoidReceipt)
			continue
		}
		switch l := src.leases.end(sl); o.Verb {
		case driver.Ack:
			g.finish(l)
		case driver.Retry:
			l.spent, l.orphaned = l.spent+1, false
			g.backOff(l, o.Delay, o.Cause)
		case driver.DeadLetter:
			g.addDeadLetter(l.message, o)
			g.finish(l)
		case driver.Release:
			if o.Delay > 0 {
				g.backOff(l, o.Delay, o.Cause)
			} else {
				g.giveBack(l)
			}
		}
	}
	return results.Errors()
}

// checkCommit returns nil if every part of an atomic Settle can take effect.
// Otherwise it fails each position, and has one even if there is no outcome.
func (src *source) checkCommit(outcomes []driver.Outcome, sends []driver.Outgoing) (errs []error) {
	n := max(len(outcomes), 1)
	if !src.atomic {
		return kit.FailAll(n, kit.ErrNotAtomic)
	}
	for i, o := range outcomes {
		if src.leases.find(o.Receipt) != nil {
			continue
		}
		if errs == nil {
			// The other leases are still held, so theirs must not be ErrLeaseLost.
			errs = kit.FailAll(n, kit.ErrOtherLeaseLost)
		}
		errs[i] = kit.ErrVoidReceipt
	}
	for i := 0; errs == nil && i < len(sends); i++ {
		if _, err := src.broker.store.topicFor(&sends[i]); err != nil {
			errs = kit.FailAll(n, err)
		}
	}
	return errs
}

func (src *source) Close(context.Context) error {
	src.broker.store.lock()
	defer src.broker.store.unlock()
	src.close()
	return nil
}

func (src *source) close() {
	if src.closed {
		return
	}
	src.closed = true
	delete(src.broker.consumers, src)
	src.group.sources = slices.DeleteFunc(src.group.sources, func(other *source) bool { return other == src })
	// Slots are reused in any order, and the messages should come again in theirs.
	for _, length := range slices.Sorted(maps.Keys(src.expiries)) {
		for list := src.expiries[length]; list.head != nil; {
			src.group.orphan(src.leases.end(list.head))
		}
	}
	if src.latest != nil {
		src.latest.discard()
	}
	src.leases = leaseTable{}
	if src.broadcast {
		src.group.remove()
	}
	src.waiters.wakeAll()
}

func (src *source) usable(ctx context.Context) error {
	if src.closed {
		return api.ErrClosed
	}
	if err := src.group.exists(); err != nil {
		return err
	}
	return ended(ctx)
}

// usableForReceipts is like usable, but reports a deleted group as lost leases.
func (src *source) usableForReceipts(ctx context.Context) error {
	err := src.usable(ctx)
	if !src.closed && src.group.removed {
		return fmt.Errorf("%w: %w", api.ErrLeaseLost, err)
	}
	return err
}
