package push

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/anymq/anymq/driver"
	"github.com/anymq/anymq/internal/settle"
)

// dispatcher makes the decisions that concern more than one part of a running consumer:
// when to fetch, and which messages a worker gets. The parts have no locks of their own.
//
// The methods in this file are the events that other goroutines report, and take the
// mutex. So do fetch, tick and judge. All others need it held.
type dispatcher struct {
	env      *workerEnv
	cfg      *config
	active   context.Context // ends when no more handlers may start
	renewals sync.WaitGroup

	mu           sync.Mutex
	groups       []*group
	paused       bool
	stopping     bool
	drained      chan struct{} // closed, during a stop, once no worker is busy
	anyThrottled bool          // as of the last tick
	restrained   bool          // by a breaker or a rate

	limit      holdLimit
	pool       pool
	rotation   rotation
	ranking    ranking
	pacer      pacer
	pacers     []pacer // of the groups, which are joined after the settings first apply
	contention contention
	quarantine quarantine
	clock      clock
	alarms     struct{ renewal, staleCheck, ackFlush alarm }
}

func newDispatcher(active context.Context, env *workerEnv) *dispatcher {
	d := &dispatcher{env: env, cfg: env.cfg, active: active}
	d.limit = holdLimit{bytes: d.cfg.PrefetchBytes / len(d.cfg.Groups), batch: d.cfg.Batch}
	d.pacers = make([]pacer, len(d.cfg.Groups))
	d.clock.onTick = d.tick
	return d
}

// newGroup returns one of the config's groups, for start.
func (d *dispatcher) newGroup(index int, source driver.Source, log *slog.Logger) *group {
	opts := d.cfg.Groups[index]
	if opts.Name != "" {
		log = log.With("group", opts.Name)
	}
	g := &group{name: opts.Name, log: log, source: source, buffer: newBuffer(d.cfg.broadcast), quota: quota{limit: opts.Concurrency}}
	g.priority, g.pacer, g.breaker = opts.Priority, &d.pacers[index], newBreaker(d.cfg.Breaker)
	g.settled = func(ended []driver.Outcome) { d.settled(g, ended) }
	g.settler = settle.NewSettler(source, log, g.settled)
	g.acks.settle = g.settler.Add
	g.fetcher.wake.L = &d.mu
	return g
}

// start gives the dispatcher its groups. The caller then runs fetch for each.
func (d *dispatcher) start(groups []*group) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.groups, d.rotation, d.contention = groups, newRotation(len(groups)), contention{peak: len(groups)}
	d.stopping = d.active.Err() != nil
	if d.ranking = newRanking(d.cfg.Groups[:len(groups)]); d.ranking.used() {
		d.awaitFirstFetches(time.Now())
	}
}

// apply puts the application's settings into effect.
func (d *dispatcher) apply(s settings) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.pool.size, d.limit.prefetch, d.paused = s.concurrency, s.prefetch, s.paused
	now := time.Now()
	d.pacer.set(s.rate, now)
	d.restrained = d.cfg.Breaker.FailurePercent > 0 || d.pacer.limited()
	for i, r := range s.groupRates {
		d.pacers[i].set(r, now)
		d.restrained = d.restrained || d.pacers[i].limited()
	}
	d.updateAll()
}

// finished settles a worker's job, and reports whether the worker has been given
// another. It gets none unless it can go on.
func (d *dispatcher) finished(w *worker, outcomes []driver.Outcome, canGoOn bool) bool {
	now := time.Now()
	d.mu.Lock()
	defer d.mu.Unlock()
	g := w.group
	d.awaitEarlierAcks(w.items[0].run)
	d.endJob(w, outcomes, now)
	wasSuspect := d.quarantine.worker == w
	if wasSuspect {
		d.endQuarantine(now)
	}

	var next *group
	reserved := d.pool.reserved
	if canGoOn {
		next = d.nextGroup(now)
	}
	if next != nil {
		d.startJob(w, next, next.buffer.take(d.batchOf(next)), now)
	} else {
		d.pool.put(w)
	}
	switch {
	case next == g && !g.buffer.ordered && !wasSuspect && d.pool.reserved == reserved:
		// The worker took the place that it left, so nothing else changed.
	case wasSuspect || d.quarantine.active() || d.quarantine.cautious() || d.anyThrottled || d.stopping:
		d.updateAll()
	default:
		// No other group's demand depends on the workers, and there may be hundreds.
		d.dispatch(now)
		d.updateFetcher(g)
	}
	return next != nil
}

// settled forgets the messages whose leases have ended.
func (d *dispatcher) settled(g *group, ended []driver.Outcome) {
	d.mu.Lock()
	defer d.mu.Unlock()
	holding := len(g.buffer.held) > 0
	g.buffer.forget(ended)
	if holding && len(g.buffer.held) == 0 {
		d.contention.leave()
	}
	d.advanceQuarantine()
	d.updateFetcher(g)
}

// stop makes the fetchers give back what is ready, and end. The channel closes once no
// worker is busy.
func (d *dispatcher) stop() <-chan struct{} {
	drained := make(chan struct{})
	d.mu.Lock()
	defer d.mu.Unlock()
	d.stopping, d.drained = true, drained
	for _, g := range d.groups {
		g.acks.flush()
	}
	d.updateAll()
	return drained
}

func (d *dispatcher) isStopping() bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.stopping
}

// abandonWorkers gives back the messages of the busy workers, and returns their number.
func (d *dispatcher) abandonWorkers() int {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, w := range d.pool.busy {
		w.group.settler.Add(w.abandon(func(it *item) driver.Outcome { return settle.Release(it.Receipt) })...)
	}
	return len(d.pool.busy)
}

// end stops the ticks, so that no more renewals begin. An open breaker ends with its consumer.
func (d *dispatcher) end() {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, g := range d.groups {
		if g.breaker.open() {
			d.reportBreaker(g, nil)
		}
	}
	d.clock.stop()
}
