package push

import (
	"slices"
	"time"

	"github.com/anymq/anymq/driver"
)

const (
	// Below leastToGather of read-ahead, an ack that waits would leave a worker idle.
	leastToGather = 64
	ackPatience   = 2 * time.Millisecond
)

// gather takes a job's outcomes towards the broker. The acks of quick handlers wait
// for their neighbours, since a broker takes a run of them for the price of one.
func (r *run) gather(f *feed, outcomes []driver.Outcome, now time.Time) {
	depth := f.readAhead
	if r.prefetch > 0 {
		depth = r.prefetch - r.slots(f)*r.cfg.Batch.Size
	}
	// Where handlers take no time at all, the clock is a test's, and may never move on.
	worthwhile := depth >= leastToGather && f.perMessage > 0 && !f.ordered
	if r.holders > 1 && f.turnLength() > 1 && r.prefetch == 0 {
		worthwhile, depth = true, max(depth, 2*maxTurn) // the workers have other feeds
	}
	if worthwhile && !slices.ContainsFunc(outcomes, func(o driver.Outcome) bool { return o.Verb != driver.Ack }) {
		f.acks = append(f.acks, outcomes...)
	} else {
		f.settler.Add(outcomes...)
	}
	switch gathered := len(f.acks); {
	case gathered == 0:
	// With no worker busy, the run has no gap.
	case gathered >= depth/2, f.workers == 0 && (gathered >= depth/8 || r.holders > 1 && len(f.ready) == 0), r.stopping:
		f.flushAcks()
	default:
		r.tickBy(later(&r.nextAcks, now, ackPatience))
	}
}

func (f *feed) flushAcks() {
	f.settler.Add(f.acks...)
	f.acks = f.acks[:0]
}
