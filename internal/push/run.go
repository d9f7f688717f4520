package push

import (
	"time"

	"github.com/anymq/anymq/api"
	"github.com/anymq/anymq/driver"
	"github.com/anymq/anymq/internal/settle"
)

// run is consecutive messages of one ordered queue, for a handler of single messages. They
// are fetched together and settled together, which saves two round trips for each. Only one
// of them is ready or with a worker at a time.
type run struct {
	fetched time.Time
	waiting []*item          // behind the current message
	acks    []driver.Outcome // of the messages before it
	// acking counts the acks that went ahead of the run's other outcomes and that the
	// broker has yet to take. acked closes when it has taken them all.
	acking int
	acked  chan struct{}
}

// stale reports whether the run has taken so long that it ends with its current message.
func (r *run) stale(now time.Time) bool { return r.acked != nil || now.Sub(r.fetched) >= staleAfter }

// end returns the run's outcomes, given the current message's. The waiting ones go back.
func (r *run) end(current driver.Outcome) []driver.Outcome {
	outcomes := append(r.acks, current)
	for _, it := range r.waiting {
		outcomes = append(outcomes, settle.Release(it.Receipt))
		it.Message = api.Message{}
	}
	r.acks, r.waiting = nil, nil
	return outcomes
}

// chain makes a run of each queue's fetched messages, and returns the first of each.
func (b *buffer) chain(items []item) (heads []*item) {
	fetched := map[string]*run{}
	for i := range items {
		it := &items[i]
		if it.run = fetched[it.Queue]; it.run != nil {
			it.run.waiting = append(it.run.waiting, it)
			continue
		}
		it.run, heads = &run{fetched: it.fetched}, append(heads, it)
		fetched[it.Queue], b.runs[it.Queue] = it.run, it.run
	}
	return heads
}

// advance takes the outcome of a run's current message. It makes the next one ready, or else
// returns the outcomes of the whole run. A run that a later one of its queue has replaced
// has lost its leases.
func (b *buffer) advance(it *item, outcome driver.Outcome, mayGoOn bool, now time.Time) []driver.Outcome {
	r := it.run
	if !mayGoOn || outcome.Verb != driver.Ack || len(r.waiting) == 0 || r.stale(now) || b.runs[it.Queue] != r {
		return r.end(outcome)
	}
	r.acks = append(r.acks, outcome)
	b.enqueue(r.waiting[0])
	r.waiting = r.waiting[1:]
	return nil
}

// overdueAcks returns the acks of stale runs, so that they do not wait for a slow handler.
func (b *buffer) overdueAcks(now time.Time) (acks []driver.Outcome) {
	for _, r := range b.runs {
		if len(r.acks) > 0 && r.stale(now) {
			acks = append(acks, r.acks...)
			r.acks, r.acking, r.acked = nil, len(r.acks), make(chan struct{})
		}
	}
	return acks
}

// leaseEnded is told of each message of the run that has been settled.
func (r *run) leaseEnded() {
	if r.acking > 0 {
		if r.acking--; r.acking == 0 {
			close(r.acked)
		}
	}
}

// awaitEarlierAcks keeps a message's ack from overtaking the overdue ones of its run. After a
// crash, the group would otherwise handle those messages again, and not this one. It releases
// the mutex while it waits.
func (d *dispatcher) awaitEarlierAcks(r *run) {
	if r == nil || r.acking == 0 {
		return
	}
	d.mu.Unlock()
	defer d.mu.Lock()
	select {
	case <-r.acked:
	case <-d.env.wire.Done():
	}
}

// takesRuns reports whether the single messages of an ordered group may come in runs. A
// transaction settles its own message, rates and breakers count what is fetched, and a crash
// must not use up the only attempt of a message that waits in a run.
func (d *dispatcher) takesRuns() bool {
	return d.cfg.Batch.Size == 1 && !d.cfg.Transacted && !d.restrained && d.cfg.policy.LastAttempt() != 1
}

// parallelRuns is how many runs of the group can have a worker at once.
func (d *dispatcher) parallelRuns(g *group) int {
	return max(min(d.pool.slots(&g.quota), len(g.buffer.runs)), 1)
}

// runLength divides half of an ordered group's read-ahead among its runs. The other half is
// room for the Fetch that waits while those are still held.
func (d *dispatcher) runLength(g *group, limit int) int {
	if !g.buffer.ordered || !d.takesRuns() {
		return d.cfg.Batch.Size
	}
	return max(min(g.readAhead.depth, limit-d.forWorkers(g))/(2*d.parallelRuns(g)), 1)
}
