package push

import (
	"context"
	"time"

	"github.com/anymq/anymq/driver"
)

// fetch is a group's fetching goroutine. It returns after a stop, or when fatal, which
// it calls without the mutex, says that a Fetch's error ends the group.
func (d *dispatcher) fetch(g *group, fatal func(context.Context, *group, error) bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for {
		limit, demand := d.demand(g)
		if demand.Window == g.fetcher.window {
			// Under the source's old window, what is given back would come straight here again.
			g.giveBack(limit)
			d.advanceQuarantine()
			if d.stopping {
				return
			}
			if demand.Max == 0 {
				g.fetcher.wake.Wait()
				continue
			}
		}
		ctx := g.fetcher.begin(d.env.wire, demand)
		d.mu.Unlock()
		leases, err := g.source.Fetch(ctx, demand)
		ended := err != nil && fatal(ctx, g, err)
		d.mu.Lock()
		switch {
		case ended:
			g.fetcher.end(0)
			g.giveBack(0)
			return
		case err != nil:
			g.fetcher.end(unknownWindow)
		default:
			g.fetcher.end(demand.Window)
		}
		d.admit(g, leases)
	}
}

// demand returns how many messages the group may hold, and what to ask its source for.
func (d *dispatcher) demand(g *group) (limit int, demand driver.Demand) {
	demand = driver.Demand{Run: d.cfg.Batch.Size, Hold: d.cfg.Lease}
	// A broadcast cannot give messages back, so a pause only stops its handlers.
	if d.stopping || d.paused && !d.cfg.broadcast || g.starvation.starved || d.quarantine.active() {
		return 0, demand
	}
	limit = d.limit.of(d.pool.slots(&g.quota), g.readAhead.depth, g.sizes.typical)
	demand.Run = d.runLength(g, limit)
	room, ready := limit-len(g.buffer.held), len(g.buffer.ready)
	if d.quarantine.cautious() || g.starvation.throttled {
		if room > 0 && ready < d.cfg.Batch.Size && d.pool.hasRoom(&g.quota) {
			demand.Max = 1
		}
	} else {
		demand.Window = limit
		// While the workers are supplied, wait until a fetch can bring enough to be worth its cost.
		if supplied := d.limit.prefetch == 0 && ready >= d.forWorkers(g); !supplied || room >= limit/4 {
			demand.Max = max(room, 0)
		}
	}
	if d.restrained && !d.cfg.broadcast {
		return d.restrain(g, limit, demand)
	}
	return limit, demand
}

// updateFetcher tells the group's fetching goroutine of its present demand.
func (d *dispatcher) updateFetcher(g *group) {
	limit, demand := d.demand(g)
	g.fetcher.update(demand, d.stopping || g.buffer.excess(limit) > 0)
}

// admit takes in the messages of a Fetch.
func (d *dispatcher) admit(g *group, leases []driver.Lease) {
	if len(leases) == 0 {
		return
	}
	if len(g.buffer.held) == 0 {
		d.contention.enter()
	}
	now := time.Now()
	items, bytes := g.buffer.hold(leases, now)
	g.sizes.observe(bytes, len(items))
	makeReady := func(it *item) {
		if !it.Orphaned || !d.beginQuarantine(g, it) {
			g.buffer.enqueue(it)
		}
	}
	if g.buffer.ordered && d.cfg.Batch.Size == 1 && !d.cfg.Transacted {
		for _, head := range g.buffer.chain(items) {
			makeReady(head)
		}
	} else {
		for i := range items {
			makeReady(&items[i])
		}
	}
	if d.quarantine.active() {
		d.updateAll()
	} else {
		d.dispatch(now)
	}
	d.setClock(g, now)
}
