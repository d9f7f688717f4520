package push

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"github.com/anymq/anymq/api"
	"github.com/anymq/anymq/driver"
	"github.com/anymq/anymq/internal/check"
	"github.com/anymq/anymq/internal/settle"
)

// unknownWindow is a source's window after an interrupted Fetch.
const unknownWindow = -1

// item is a held message: ready, then with a worker, then being settled.
type item struct {
	*driver.Lease
	size    int
	taken   time.Time
	renewed time.Time
	worker  *worker
	lost    bool
}

// feed is a run's supply of messages from one group.
type feed struct {
	api.PushGroup
	source  driver.Source
	settler *settle.Settler
	log     *slog.Logger
	ordered bool

	held       map[driver.Receipt]*item
	ready      []*item
	readyBytes int
	working    int // messages with a worker
	workers    int
	streak     int // messages started in this turn
	busyQueues map[string]bool
	acks       []driver.Outcome // gathered, and not yet with the settler
	sizer

	// A starved feed gave messages back for want of a worker, and takes none
	// until one is reserved for it. It stays crowded, taking one message at a
	// time, until a reservation finds nothing to do.
	starved, crowded bool
	reservedUntil    time.Time
	started          int  // messages given to workers since the last look for stale ones
	moving           bool // at that look, the ready messages were about to start

	wake      sync.Cond
	window    int // the window that the source has applied
	asking    *driver.Demand
	interrupt context.CancelFunc
}

// fetch keeps the source's window and the feed's supply as the run wants them.
func (r *run) fetch(f *feed) {
	r.mu.Lock()
	defer r.mu.Unlock()
	var ctx context.Context
	var demand driver.Demand
	for {
		var limit int
		limit, demand = r.demand(f)
		if demand.Window == f.window {
			// Given back any sooner, the messages would come straight here again.
			r.shed(f, limit)
			r.isolate()
			if r.stopping {
				return
			}
			if demand.Max == 0 {
				f.wake.Wait()
				continue
			}
		}
		if ctx == nil || ctx.Err() != nil {
			ctx = f.newFetchContext(r.wire)
		}
		f.asking = &demand
		r.mu.Unlock()
		leases, err := f.source.Fetch(ctx, demand)
		broken := r.afterFetch(ctx, f, err)
		r.mu.Lock()
		f.asking, f.window = nil, demand.Window
		if broken {
			f.window = 0
			r.shed(f, 0)
			return
		}
		if err != nil {
			f.window = unknownWindow
		}
		r.admit(f, leases)
	}
}

func (f *feed) newFetchContext(wire context.Context) (ctx context.Context) {
	ctx, f.interrupt = context.WithCancel(wire)
	return ctx
}

// afterFetch deals with a Fetch's error, and reports whether it ends the feed.
func (r *run) afterFetch(ctx context.Context, f *feed, err error) bool {
	switch {
	case err == nil:
	case errors.Is(err, driver.ErrGap):
		f.log.Warn("the broadcast was interrupted, and may have missed messages")
		r.announce()
	case ctx.Err() == nil || r.wire.Err() != nil:
		r.fail(describe(f, err))
		return true
	}
	return false
}

// demand returns how many messages the feed may hold, and what to ask for.
func (r *run) demand(f *feed) (limit int, d driver.Demand) {
	d = driver.Demand{Run: r.cfg.Batch.Size, Hold: r.cfg.Lease}
	// A broadcast cannot give messages back, so a pause only stops its handlers.
	if r.stopping || r.paused && !r.cfg.broadcast || f.starved || r.quarantined() {
		return 0, d
	}
	limit = r.limit(f)
	room := limit - len(f.held)
	if r.wary() || f.crowded {
		if room > 0 && len(f.ready) < r.cfg.Batch.Size && r.hasWorker(f) {
			d.Max = 1
		}
		return limit, d
	}
	d.Window = limit
	// With plenty in hand, wait for room for a fetch that is worth its cost.
	if plenty := r.prefetch == 0 && len(f.ready) >= r.slots(f)*r.cfg.Batch.Size; !plenty || room >= limit/4 {
		d.Max = max(room, 0)
	}
	return limit, d
}

// review wakes or interrupts the feed's fetcher if it has something new to do.
func (r *run) review(f *feed) {
	limit, d := r.demand(f)
	if f.asking == nil {
		if d.Max > 0 || d.Window != f.window || r.stopping || r.excess(f, limit) > 0 {
			f.wake.Signal()
		}
	} else if f.asking.Max > 0 && (d.Window != f.asking.Window || d.Window == 0 && d.Max == 0) {
		f.interrupt()
	}
}

func (r *run) admit(f *feed, leases []driver.Lease) {
	if len(leases) == 0 {
		return
	}
	if len(f.held) == 0 {
		r.holders++
		r.rivals = max(r.rivals, r.holders)
	}
	now := time.Now()
	items := make([]item, len(leases))
	bytes := 0
	for i := range leases {
		it := &items[i]
		*it = item{Lease: &leases[i], size: check.Size(&leases[i].Message), taken: now, renewed: now}
		bytes += it.size
		f.held[it.Receipt] = it
		if it.Queue != "" && !f.ordered {
			f.ordered, f.busyQueues = true, map[string]bool{}
		}
		if !r.suspects(f, it) {
			f.enqueue(it)
		}
	}
	f.weigh(bytes, len(leases))
	if r.quarantined() {
		r.reconsider()
	} else {
		r.dispatch(now)
	}
	r.watch(f, now)
}

func (f *feed) enqueue(it *item) {
	f.ready = append(f.ready, it)
	f.readyBytes += it.size
}

// excess is how many ready messages the feed holds beyond limit.
func (r *run) excess(f *feed, limit int) int {
	over := min(f.working+len(f.ready)-limit, len(f.ready))
	switch {
	case over <= 0 || r.cfg.broadcast:
		return 0
	case f.ordered:
		return len(f.ready) // a run is not split
	}
	return over
}

// shed gives back the newest ready messages beyond limit.
func (r *run) shed(f *feed, limit int) {
	keep := len(f.ready) - r.excess(f, limit)
	if keep == len(f.ready) {
		return
	}
	outcomes := make([]driver.Outcome, 0, len(f.ready)-keep)
	for _, it := range f.ready[keep:] {
		outcomes = append(outcomes, settle.Release(it.Receipt))
		f.readyBytes -= it.size
		it.Message = api.Message{}
	}
	f.ready = f.ready[:keep]
	f.settler.Add(outcomes...)
}

// settled forgets the messages whose leases have ended.
func (r *run) settled(f *feed, ended []driver.Outcome) {
	r.mu.Lock()
	defer r.mu.Unlock()
	holding := len(f.held) > 0
	for i := range ended {
		delete(f.held, ended[i].Receipt)
	}
	if holding && len(f.held) == 0 {
		r.holders--
	}
	r.isolate()
	r.review(f)
}
