package push

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/anymq/anymq/api"
	"github.com/anymq/anymq/driver"
)

// staleAfter is how long a message may wait for a worker before it is offered to
// the other members. The clock looks twice in that time.
const staleAfter = 100 * time.Millisecond

var errHeldTooLong = fmt.Errorf("%w: the handler held the message for %s", api.ErrLeaseLost, api.MaxLease)

// clock is a run's one timer. It is set only while something is held or awaited,
// so an idle consumer costs nothing.
type clock struct {
	timer       *time.Timer
	nextTick    time.Time
	nextRenewal time.Time
	nextLook    time.Time
	nextAcks    time.Time
	stopped     bool
}

func (r *run) tickBy(t time.Time) {
	if r.stopped || !r.nextTick.IsZero() && !t.Before(r.nextTick) {
		return
	}
	r.nextTick = t
	if r.timer == nil {
		r.timer = time.AfterFunc(time.Until(t), r.tick)
	} else {
		r.timer.Reset(time.Until(t))
	}
}

func (r *run) stopClock() {
	r.stopped = true
	if r.timer != nil {
		r.timer.Stop()
	}
}

// watch sets the clock for what the feed holds.
func (r *run) watch(f *feed, now time.Time) {
	if len(f.held) > 0 {
		r.tickBy(later(&r.nextRenewal, now, r.cfg.Lease/4))
	}
	if len(f.ready) > 0 {
		r.tickBy(later(&r.nextLook, now, staleAfter/2))
		if due := f.ready[0].taken.Add(r.cfg.Batch.Wait); due.After(now) {
			r.tickBy(due)
		}
	}
	if !f.reservedUntil.IsZero() {
		r.tickBy(f.reservedUntil)
	}
}

// later schedules a chore that is not yet scheduled, and returns its time.
func later(at *time.Time, now time.Time, interval time.Duration) time.Time {
	if at.IsZero() {
		*at = now.Add(interval)
	}
	return *at
}

// reached reports whether a chore is due, and unschedules it if so.
func reached(at *time.Time, now time.Time) bool {
	if at.IsZero() || now.Before(*at) {
		return false
	}
	*at = time.Time{}
	return true
}

func (r *run) tick() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.stopped {
		return
	}
	now := time.Now()
	r.nextTick = time.Time{}
	r.ageQuarantine(now)
	renew, look := reached(&r.nextRenewal, now), reached(&r.nextLook, now)
	r.nextAcks = time.Time{}
	for _, f := range r.feeds {
		f.flushAcks()
		if !f.reservedUntil.IsZero() && !now.Before(f.reservedUntil) {
			r.unreserve(f)
			f.crowded = false
		}
	}
	r.dispatch(now)
	r.crowding = false
	if look {
		r.look(now)
	}
	for _, f := range r.feeds {
		if renew {
			r.renew(f, now)
		}
		r.crowding = r.crowding || f.crowded
	}
	r.reconsider()
	for _, f := range r.feeds {
		r.watch(f, now)
	}
}

// look is the clock's check on the pace of every feed.
func (r *run) look(now time.Time) {
	r.rivals = max(r.holders, r.rivals*15/16)
	flowing := r.flowing()
	for _, f := range r.feeds {
		r.lookForStale(f, flowing, now)
	}
}

// flowing reports whether, at the pace since the last look, every feed's ready
// messages start within staleAfter.
func (r *run) flowing() bool {
	ready, started := 0, 0
	for _, f := range r.feeds {
		ready, started = ready+len(f.ready), started+f.started
	}
	return ready <= 2*started
}

// lookForStale stops a feed from sitting on messages that an idle member could take.
func (r *run) lookForStale(f *feed, flowing bool, now time.Time) {
	// One look at a standstill may be a pause of the whole process.
	moved := f.moving
	f.moving = len(f.ready) <= 2*f.started || flowing && f.workers < r.slots(f)
	f.started = 0
	if len(f.ready) == 0 || r.cfg.broadcast || r.hasWorker(f) {
		return
	}
	if f.moving || moved || now.Sub(f.ready[0].taken) < staleAfter+r.cfg.Batch.Wait {
		return
	}
	forWorkers := r.slots(f) * r.cfg.Batch.Size
	if r.prefetch > forWorkers {
		return // the application asked for this read-ahead
	}
	f.shut(now)
	// A smaller window does not help a feed that is waiting within it.
	if f.working < forWorkers {
		f.starved, f.crowded = true, !r.cfg.batched && f.workers < r.slots(f)
	}
}

// renew extends the leases that are getting old, and ends those held too long.
func (r *run) renew(f *feed, now time.Time) {
	var items []*item
	var receipts []driver.Receipt
	for _, it := range f.held {
		switch {
		case it.lost:
		case now.Sub(it.taken) >= api.MaxLease:
			r.lose(it, errHeldTooLong)
			if it.worker != nil {
				it.worker.abandon(func(it *item) driver.Outcome { return r.cfg.policy.Decide(it.Receipt, it.Attempt, errHeldTooLong) })
			}
		case now.Sub(it.renewed) >= r.cfg.Lease/5:
			it.renewed = now
			items, receipts = append(items, it), append(receipts, it.Receipt)
		}
	}
	if len(items) == 0 || r.cfg.broadcast {
		return
	}
	r.renewals.Go(func() {
		ctx, cancel := context.WithTimeout(r.wire, r.cfg.Lease)
		defer cancel()
		errs := f.source.Extend(ctx, receipts, r.cfg.Lease)
		r.mu.Lock()
		defer r.mu.Unlock()
		for i, err := range errs {
			if errors.Is(err, api.ErrLeaseLost) {
				r.lose(items[i], err)
			}
		}
	})
}

func (r *run) lose(it *item, cause error) {
	it.lost = true
	if it.worker != nil {
		it.worker.cancel(cause)
	}
}
