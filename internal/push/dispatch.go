package push

import (
	"time"

	"github.com/anymq/anymq/api"
	"github.com/anymq/anymq/driver"
)

const (
	// reserveFor is how long a worker is kept free for a starved feed to fetch.
	reserveFor = 250 * time.Millisecond
	// A feed's turn is at most maxTurn messages, and turnTime of the handlers' time.
	maxTurn  = 128
	turnTime = 4 * time.Millisecond
)

// reconsider acts on a change that may concern every feed.
func (r *run) reconsider() {
	r.isolate()
	r.dispatch(time.Now())
	for _, f := range r.feeds {
		r.review(f)
	}
	if r.idle != nil && len(r.workers) == 0 {
		close(r.idle)
		r.idle = nil
	}
}

// dispatch starts as many workers as there is work and room for.
func (r *run) dispatch(now time.Time) {
	for f := r.pick(now); f != nil; f = r.pick(now) {
		w := r.hire()
		r.assign(w, f, f.take(r.cfg.Batch), now)
		go w.loop()
	}
}

// startsNothing asks the context itself, since quick handlers would go on for as long
// as it takes drain to wake.
func (r *run) startsNothing() bool { return r.paused || r.active.Err() != nil }

// pick returns the feed whose turn it is, if a worker may start. Taking turns is
// what keeps a flooded group from starving a quiet one.
func (r *run) pick(now time.Time) *feed {
	if r.startsNothing() || r.quarantined() || len(r.workers) >= r.concurrency {
		return nil
	}
	first := r.turn
	for i := range r.feeds {
		index := (first + i) % len(r.feeds)
		f := r.feeds[index]
		if !f.starved && len(f.ready) == 0 || !r.hasWorker(f) {
			continue
		}
		if f.starved {
			r.turn = index + 1
			r.reserve(f, now)
		}
		if f.due(r.cfg.Batch, now) {
			r.turn = index
			if f.streak += r.cfg.Batch.Size; f.streak >= f.turnLength() || len(f.ready) <= r.cfg.Batch.Size {
				r.turn, f.streak = index+1, 0
			}
			r.unreserve(f)
			return f
		}
	}
	return nil
}

// turnLength is how many messages the feed starts in one turn. Quick ones go in a
// streak, so that the broker gets their acks, and refills them, together.
func (f *feed) turnLength() int {
	if f.perMessage == 0 || f.ordered {
		return 1
	}
	return int(min(turnTime/f.perMessage, maxTurn))
}

// hasWorker reports whether the limits let the feed start a worker now.
func (r *run) hasWorker(f *feed) bool {
	busy := len(r.workers) + r.reserved
	if !f.reservedUntil.IsZero() {
		busy = len(r.workers)
	}
	return busy < r.concurrency && f.workers < r.slots(f)
}

func (r *run) reserve(f *feed, now time.Time) {
	r.unreserve(f)
	f.starved, f.reservedUntil = false, now.Add(reserveFor+r.cfg.Batch.Wait)
	r.reserved++
	r.tickBy(f.reservedUntil)
	r.review(f)
}

func (r *run) unreserve(f *feed) {
	if !f.reservedUntil.IsZero() {
		f.reservedUntil = time.Time{}
		r.reserved--
	}
}

// due reports whether the feed's ready messages make a batch.
func (f *feed) due(batch api.Batch, now time.Time) bool {
	if len(f.ready) == 0 {
		return false
	}
	// An ordered queue gives no more until its run is settled, so waiting is no
	// use.
	if f.ordered {
		return f.passBusyQueues()
	}
	return len(f.ready) >= batch.Size || f.readyBytes >= batch.Bytes || now.Sub(f.ready[0].taken) >= batch.Wait
}

// passBusyQueues puts first the ready messages that can start, and reports whether
// there are any. A queue of theirs is busy only if a handler is still on a lost lease.
func (f *feed) passBusyQueues() bool {
	busy := func(it *item) bool { return f.busyQueues[it.Queue] }
	if busy(f.ready[0]) {
		f.bringForward(0, func(it *item) bool { return !busy(it) })
	}
	return !busy(f.ready[0])
}

// bringForward puts the ready messages from start on that first picks before the others,
// each in their order, and returns how many it picked.
func (f *feed) bringForward(start int, first func(*item) bool) int {
	var picked, others []*item
	for _, it := range f.ready[start:] {
		if first(it) {
			picked = append(picked, it)
		} else {
			others = append(others, it)
		}
	}
	copy(f.ready[start:], append(picked, others...))
	return len(picked)
}

// job is what a worker takes from a feed.
type job struct {
	items []*item
	// handled is how many of them are for the handler. The others are the rest of
	// an ordered run that did not fit, and go back with the outcomes.
	handled int
}

// take removes the next batch from the ready messages.
func (f *feed) take(batch api.Batch) job {
	count, bytes := 1, f.ready[0].size
	for count < min(batch.Size, len(f.ready)) && bytes+f.ready[count].size <= batch.Bytes && !f.busyQueues[f.ready[count].Queue] {
		bytes += f.ready[count].size
		count++
	}
	end := count
	if f.ordered && batch.Size > 1 {
		count, end = f.wholeRuns(count)
	}
	j := job{items: f.ready[:end:end], handled: count}
	f.ready = f.ready[end:]
	for _, it := range j.items {
		f.readyBytes -= it.size
	}
	return j
}

// wholeRuns moves the end of a batch so that no queue's messages stay behind.
// Those that a backend interleaved with the batch's go back too.
func (f *feed) wholeRuns(count int) (handled, end int) {
	if count < len(f.ready) && f.ready[0].Queue != f.ready[count].Queue {
		for f.ready[count-1].Queue == f.ready[count].Queue {
			count--
		}
	}
	taken := map[string]bool{}
	for _, it := range f.ready[:count] {
		taken[it.Queue] = true
	}
	return count, count + f.bringForward(count, func(it *item) bool { return taken[it.Queue] })
}

func (r *run) hire() *worker {
	if n := len(r.spare); n > 0 {
		w := r.spare[n-1]
		r.spare = r.spare[:n-1]
		return w
	}
	return &worker{run: r}
}

func (r *run) assign(w *worker, f *feed, j job, now time.Time) {
	w.begin(f, j, now)
	r.workers[w] = struct{}{}
	f.workers++
	f.working += len(j.items)
	f.started += len(j.items)
	for _, it := range j.items {
		it.worker = w
		if f.ordered {
			f.busyQueues[it.Queue] = true
		}
	}
	if f.crowded && !r.hasWorker(f) && f.workers < r.slots(f) {
		f.starved = true
	}
	r.review(f)
}

// finish settles a worker's job, and reports whether it has been given another.
func (r *run) finish(w *worker, outcomes []driver.Outcome, more bool) bool {
	now := time.Now()
	r.mu.Lock()
	defer r.mu.Unlock()
	f := w.feed
	f.workers--
	if w.abandoned {
		outcomes = nil
	}
	r.gather(f, outcomes, now)
	f.working -= len(w.items)
	waited := w.started.Sub(w.items[len(w.items)-1].taken)
	for _, it := range w.items {
		it.worker, it.Message = nil, api.Message{}
		if f.ordered {
			delete(f.busyQueues, it.Queue)
		}
	}
	if !f.ordered && f.time(waited, now.Sub(w.started), w.handled, r.slots(f), r.deepest(), r.share(f), now) && f.readAhead > 0 {
		f.crowded = false
	}
	delete(r.workers, w)
	wasSolo := r.solo == w
	if wasSolo {
		r.endQuarantine(now)
	}

	var next *feed
	reserved := r.reserved
	if more {
		next = r.pick(now)
	}
	if next != nil {
		r.assign(w, next, next.take(r.cfg.Batch), now)
	} else {
		w.job = job{}
		r.spare = append(r.spare, w)
	}
	switch {
	case next == f && !f.ordered && !wasSolo && r.reserved == reserved:
		// The worker took the place that it left, so nothing else changed.
	case wasSolo || r.quarantined() || r.wary() || r.crowding || r.stopping:
		r.reconsider()
	default:
		// No other feed's demand depends on the workers, and there may be hundreds.
		r.dispatch(now)
		r.review(f)
	}
	return next != nil
}
