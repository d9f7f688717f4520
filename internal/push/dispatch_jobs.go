package push

import (
	"time"

	"github.com/anymq/anymq/driver"
)

// updateAll acts on a change that may concern every group.
func (d *dispatcher) updateAll() {
	d.advanceQuarantine()
	d.dispatch(time.Now())
	for _, g := range d.groups {
		d.updateFetcher(g)
	}
	if d.drained != nil && len(d.pool.busy) == 0 {
		close(d.drained)
		d.drained = nil
	}
}

// dispatch starts as many workers as there is work and room for.
func (d *dispatcher) dispatch(now time.Time) {
	for g := d.nextGroup(now); g != nil; g = d.nextGroup(now) {
		w := d.pool.get(d.env)
		d.startJob(w, g, g.buffer.take(d.batchOf(g)), now)
		go w.work()
	}
}

// startsNothing asks the context and not d.stopping, because quick handlers would start
// many more messages before the goroutine that calls stop has woken.
func (d *dispatcher) startsNothing() bool { return d.paused || d.active.Err() != nil }

// nextGroup returns the group whose turn it is, if a worker may start. A starved group
// has no messages, so it uses its turn to reserve the worker.
func (d *dispatcher) nextGroup(now time.Time) *group {
	if d.startsNothing() || d.quarantine.active() || d.pool.full() {
		return nil
	}
	if d.ranking.used() {
		return d.nextRanked(now)
	}
	first := d.rotation.first
	for i := range d.groups {
		index := (first + i) % len(d.groups)
		g := d.groups[index]
		if !g.starvation.starved && len(g.buffer.ready) == 0 || !d.pool.hasRoom(&g.quota) || d.restrained && !d.mayStart(g, now) {
			continue
		}
		if g.starvation.starved {
			d.rotation.pass(index)
			d.reserve(g, now)
		}
		if g.buffer.due(d.batchOf(g), now) {
			d.rotation.serve(index, d.cfg.Batch.Size, g.turnLength(), len(g.buffer.ready) > d.cfg.Batch.Size)
			d.pool.unreserve(&g.quota)
			return g
		}
	}
	return nil
}

func (d *dispatcher) reserve(g *group, now time.Time) {
	until := now.Add(reserveFor + d.cfg.Batch.Wait)
	d.pool.reserve(&g.quota, until)
	g.starvation.workerReserved()
	d.clock.tickBy(until)
	d.updateFetcher(g)
}

func (d *dispatcher) startJob(w *worker, g *group, j job, now time.Time) {
	w.begin(g, j, now)
	if d.restrained {
		d.countStart(w, now)
	}
	d.pool.start(w, &g.quota)
	g.buffer.start(j, w)
	g.starvation.jobStarted(len(j.items), !d.pool.hasRoom(&g.quota) && d.pool.belowLimit(&g.quota))
	d.updateFetcher(g)
}

func (d *dispatcher) endJob(w *worker, outcomes []driver.Outcome, now time.Time) {
	g := w.group
	d.pool.finish(w, &g.quota)
	g.buffer.finish(w.job)
	if w.abandoned {
		outcomes = nil
	} else if it := w.items[0]; it.run != nil {
		outcomes = g.buffer.advance(it, outcomes[0], !d.startsNothing() && !d.quarantine.active(), now)
	}
	if g.acks.add(outcomes, d.ackRule(g)) {
		d.clock.tickBy(d.alarms.ackFlush.set(now, maxAckDelay))
	}
	if d.ranking.used() {
		g.grace.earn(now.Sub(w.started), d.pool.size)
	}
	slots, call := d.pool.slots(&g.quota), w.timing(now)
	if g.buffer.ordered {
		// Handlers take no time at all only on a test's fake clock, where overdue acks may never go out.
		if !d.takesRuns() || call.took == 0 && g.readAhead.perMessage == 0 {
			g.readAhead.depth = 0
			return
		}
		slots = d.parallelRuns(g)
	}
	if g.readAhead.observe(call, d.contention.budget(slots, d.pool.size)) && g.readAhead.depth > 0 {
		g.starvation.unthrottle()
	}
}

func (d *dispatcher) ackRule(g *group) ackRule {
	shared, idle := d.contention.holding > 1, g.quota.busy == 0
	rule := ackRule{depth: g.readAhead.depth, idle: idle, flush: d.stopping || idle && shared && len(g.buffer.ready) == 0}
	if d.limit.prefetch > 0 {
		rule.depth = d.limit.prefetch - d.forWorkers(g)
	} else if shared && g.turnLength() > 1 {
		// While these acks wait, the workers have the messages of other groups.
		rule.delay, rule.depth = true, max(rule.depth, 2*maxTurn)
		return rule
	}
	// Handlers take no time at all only on a test's fake clock, where the tick that
	// flushes the acks may never come.
	rule.delay = rule.depth >= minDepthToDelayAcks && g.readAhead.perMessage > 0 && !g.buffer.ordered
	return rule
}

// forWorkers is how many messages it takes to keep all of a group's workers busy.
func (d *dispatcher) forWorkers(g *group) int { return d.pool.slots(&g.quota) * d.cfg.Batch.Size }
