package push

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/anymq/anymq/api"
	"github.com/anymq/anymq/driver"
)

var errHeldTooLong = fmt.Errorf("%w: the handler held the message for %s", api.ErrLeaseLost, api.MaxLease)

// setClock asks for the ticks that the group's messages, reservation and breaker need.
func (d *dispatcher) setClock(g *group, now time.Time) {
	if len(g.buffer.held) > 0 {
		d.clock.tickBy(d.alarms.renewal.set(now, d.cfg.Lease/4))
	}
	for _, r := range g.buffer.runs {
		if len(r.waiting)+len(r.acks) > 0 && !r.stale(now) {
			d.clock.tickBy(r.fetched.Add(staleAfter))
		}
	}
	if len(g.buffer.ready) > 0 {
		d.clock.tickBy(d.alarms.staleCheck.set(now, staleAfter/2))
		if due := g.buffer.ready[0].fetched.Add(d.cfg.Batch.Wait); due.After(now) {
			d.clock.tickBy(due)
		}
	}
	if g.quota.hasReservation() {
		d.clock.tickBy(g.quota.reservedUntil)
	}
	if probe := g.breaker.nextProbe(); !probe.IsZero() {
		d.clock.tickBy(probe)
	}
}

// tick does all that depends on time, and sets the clock again.
func (d *dispatcher) tick() {
	d.mu.Lock()
	defer d.mu.Unlock()
	if !d.clock.ticked() {
		return
	}
	now := time.Now()
	d.expireQuarantine(now)
	d.alarms.ackFlush = alarm{}
	for _, g := range d.groups {
		g.acks.flush()
		g.settler.Add(g.buffer.overdueAcks(now)...)
		g.breaker.endWait(now)
		if g.quota.hasReservation() && !now.Before(g.quota.reservedUntil) {
			// The group found nothing for its worker, so it has no backlog to throttle.
			d.pool.unreserve(&g.quota)
			g.starvation.unthrottle()
		}
	}
	d.dispatch(now)
	if d.alarms.staleCheck.due(now) {
		d.checkStale(now)
	}
	renew := d.alarms.renewal.due(now)
	d.anyThrottled = false
	for _, g := range d.groups {
		if renew {
			d.renew(g, now)
		}
		d.anyThrottled = d.anyThrottled || g.starvation.throttled
	}
	d.updateAll()
	for _, g := range d.groups {
		d.setClock(g, now)
	}
}

// checkStale stops groups from sitting on messages that an idle member could take.
func (d *dispatcher) checkStale(now time.Time) {
	d.contention.decay()
	ready, started := 0, 0
	for _, g := range d.groups {
		ready, started = ready+len(g.buffer.ready), started+g.starvation.started
	}
	for _, g := range d.groups {
		belowLimit := d.pool.belowLimit(&g.quota)
		// The others' progress brings a group's turn nearer only in a rotation.
		stalled := g.starvation.stalled(len(g.buffer.ready), belowLimit && !d.ranking.used() && startsInTime(ready, started))
		if !stalled || !d.hasStale(g, now) {
			continue
		}
		g.readAhead.reset(now)
		// With no read-ahead the group still fetches for its workers, which it cannot get.
		if g.buffer.working < d.forWorkers(g) {
			g.starvation.starve(!d.cfg.batched && belowLimit)
			g.grace.fill(d.pool.size)
		}
	}
}

// hasStale reports whether the group should give back a message that has waited too long
// for a worker. It keeps a read-ahead that the application asked for with Prefetch.
func (d *dispatcher) hasStale(g *group, now time.Time) bool {
	if len(g.buffer.ready) == 0 || d.cfg.broadcast || d.pool.hasRoom(&g.quota) || d.limit.prefetch > d.forWorkers(g) {
		return false
	}
	return now.Sub(g.buffer.ready[0].fetched) >= staleAfter+d.cfg.Batch.Wait
}

// renew extends the leases that are getting old, and ends those held too long.
func (d *dispatcher) renew(g *group, now time.Time) {
	items, expired := g.buffer.renewals(d.cfg.Lease/5, now)
	fail := func(it *item) driver.Outcome {
		return d.cfg.policy.Decide(it.Receipt, it.Attempt, time.Time{}, errHeldTooLong)
	}
	for _, it := range expired {
		it.lose(errHeldTooLong)
		if it.worker != nil {
			g.settler.Add(it.worker.abandon(fail)...)
		}
	}
	if len(items) == 0 || d.cfg.broadcast {
		return
	}
	receipts := make([]driver.Receipt, len(items))
	for i, it := range items {
		receipts[i] = it.Receipt
	}
	d.renewals.Go(func() {
		ctx, cancel := context.WithTimeout(d.env.wire, d.cfg.Lease)
		defer cancel()
		errs := g.source.Extend(ctx, receipts, d.cfg.Lease)
		d.mu.Lock()
		defer d.mu.Unlock()
		for i, err := range errs {
			if errors.Is(err, api.ErrLeaseLost) {
				items[i].lose(err)
			}
		}
	})
}
