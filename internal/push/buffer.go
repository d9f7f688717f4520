package push

import (
	"time"

	"github.com/anymq/anymq/api"
	"github.com/anymq/anymq/driver"
	"github.com/anymq/anymq/internal/check"
	"github.com/anymq/anymq/internal/settle"
)

// item is a held message. It is ready, then with a worker, and then being settled.
type item struct {
	*driver.Lease
	size    int
	fetched time.Time
	renewed time.Time
	worker  *worker
	run     *run // nil unless its group is ordered, and its handler takes single messages
	lost    bool // its lease has ended
}

// job is the messages of one handler call.
type job struct {
	items []*item
	// handled is how many of them are for the handler. The others are the rest of
	// an ordered run that did not fit, and go back with the outcomes.
	handled int
}

// buffer has the messages that a consumer holds of one group, from their fetch until
// the broker has their outcome.
type buffer struct {
	broadcast bool // nothing can be given back
	ordered   bool // learnt from the first lease that names a queue

	held       map[driver.Receipt]*item
	ready      []*item // waiting for a worker, oldest first
	readyBytes int
	working    int             // messages with a worker
	busyQueues map[string]bool // ordered queues that have a message with a worker
	runs       map[string]*run // the latest of each ordered queue
}

func newBuffer(broadcast bool) buffer {
	return buffer{broadcast: broadcast, held: map[driver.Receipt]*item{}}
}

// hold takes fetched messages, which are not yet ready, and returns their total size too.
func (b *buffer) hold(leases []driver.Lease, now time.Time) (items []item, bytes int) {
	items = make([]item, len(leases))
	for i := range leases {
		it := &items[i]
		*it = item{Lease: &leases[i], size: check.Size(&leases[i].Message), fetched: now, renewed: now}
		bytes += it.size
		b.held[it.Receipt] = it
		if it.Queue != "" && !b.ordered {
			b.ordered, b.busyQueues, b.runs = true, map[string]bool{}, map[string]*run{}
		}
	}
	return items, bytes
}

// enqueue makes a held message ready.
func (b *buffer) enqueue(it *item) {
	b.ready = append(b.ready, it)
	b.readyBytes += it.size
}

// due reports whether the ready messages make a batch.
func (b *buffer) due(batch api.Batch, now time.Time) bool {
	if len(b.ready) == 0 {
		return false
	}
	// An ordered queue gives no more until its run is settled, so waiting is no use.
	if b.ordered {
		return b.passBusyQueues()
	}
	return len(b.ready) >= batch.Size || b.readyBytes >= batch.Bytes || now.Sub(b.ready[0].fetched) >= batch.Wait
}

// passBusyQueues puts first the ready messages that can start, and reports whether there
// are any. A message finds its queue busy only if a handler has outlasted its lease.
func (b *buffer) passBusyQueues() bool {
	busy := func(it *item) bool { return b.busyQueues[it.Queue] }
	if busy(b.ready[0]) {
		b.bringForward(0, func(it *item) bool { return !busy(it) })
	}
	return !busy(b.ready[0])
}

// bringForward moves the messages that pick selects to the front of ready[start:], and
// returns how many there are. Both those and the others keep their order.
func (b *buffer) bringForward(start int, pick func(*item) bool) int {
	var picked, others []*item
	for _, it := range b.ready[start:] {
		if pick(it) {
			picked = append(picked, it)
		} else {
			others = append(others, it)
		}
	}
	copy(b.ready[start:], append(picked, others...))
	return len(picked)
}

// take removes the batch that is due from the ready messages.
func (b *buffer) take(batch api.Batch) job {
	count, bytes := 1, b.ready[0].size
	for count < min(batch.Size, len(b.ready)) && bytes+b.ready[count].size <= batch.Bytes && !b.busyQueues[b.ready[count].Queue] {
		bytes += b.ready[count].size
		count++
	}
	end := count
	if b.ordered && batch.Size > 1 {
		count, end = b.wholeRuns(count)
	}
	j := job{items: b.ready[:end:end], handled: count}
	b.ready = b.ready[end:]
	for _, it := range j.items {
		b.readyBytes -= it.size
	}
	return j
}

// wholeRuns moves the end of an ordered batch so that it leaves no message of its queues
// ready. It shortens the batch where that is enough. Otherwise the job also takes the
// later messages of those queues, up to end, only to give them back.
func (b *buffer) wholeRuns(count int) (handled, end int) {
	if count < len(b.ready) && b.ready[0].Queue != b.ready[count].Queue {
		for b.ready[count-1].Queue == b.ready[count].Queue {
			count--
		}
	}
	taken := map[string]bool{}
	for _, it := range b.ready[:count] {
		taken[it.Queue] = true
	}
	return count, count + b.bringForward(count, func(it *item) bool { return taken[it.Queue] })
}

// start notes that a worker has the job.
func (b *buffer) start(j job, w *worker) {
	b.working += len(j.items)
	for _, it := range j.items {
		it.worker = w
		if b.ordered {
			b.busyQueues[it.Queue] = true
		}
	}
}

// finish frees a job's queues and bodies. Its messages are held until forget.
func (b *buffer) finish(j job) {
	b.working -= len(j.items)
	for _, it := range j.items {
		it.worker, it.Message = nil, api.Message{}
		if b.ordered {
			delete(b.busyQueues, it.Queue)
		}
	}
}

// excess is how many ready messages must go back for the group to keep to limit.
func (b *buffer) excess(limit int) int {
	over := min(b.working+len(b.ready)-limit, len(b.ready))
	switch {
	case over <= 0 || b.broadcast:
		return 0
	case b.ordered:
		return len(b.ready) // a run is not split
	}
	return over
}

// trim removes the newest ready messages beyond limit, and returns the outcomes that
// give them back. They are held until forget.
func (b *buffer) trim(limit int) []driver.Outcome {
	excess := b.excess(limit)
	if excess == 0 {
		return nil
	}
	keep := len(b.ready) - excess
	outcomes := make([]driver.Outcome, 0, excess)
	for _, it := range b.ready[keep:] {
		if it.run != nil {
			outcomes = append(outcomes, it.run.end(settle.Release(it.Receipt))...)
		} else {
			outcomes = append(outcomes, settle.Release(it.Receipt))
		}
		b.readyBytes -= it.size
		it.Message = api.Message{}
	}
	b.ready = b.ready[:keep]
	return outcomes
}

// forget drops the messages whose leases have ended.
func (b *buffer) forget(ended []driver.Outcome) {
	for i := range ended {
		if b.ordered {
			if it := b.held[ended[i].Receipt]; it != nil && it.run != nil {
				it.run.leaseEnded()
			}
		}
		delete(b.held, ended[i].Receipt)
	}
}

// renewals returns the leases that were last renewed at least age ago, which now count
// as renewed, and those that have lasted as long as a lease may.
func (b *buffer) renewals(age time.Duration, now time.Time) (renew, expired []*item) {
	for _, it := range b.held {
		switch {
		case it.lost:
		case now.Sub(it.fetched) >= api.MaxLease:
			expired = append(expired, it)
		case now.Sub(it.renewed) >= age:
			it.renewed = now
			renew = append(renew, it)
		}
	}
	return renew, expired
}

// lose notes that the message's lease has ended, and cancels its handler.
func (it *item) lose(cause error) {
	it.lost = true
	if it.worker != nil {
		it.worker.cancel(cause)
	}
}
