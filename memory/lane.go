package memory

import (
	"slices"
	"time"

	"github.com/anymq/anymq/api"
)

// lane is an ordered group's part of one queue. It is busy from the moment it
// joins the group's runnable lanes until it has no entry, lease or backoff left.
type lane struct {
	group   *group
	name    string
	entries deque[entry]
	busy    bool

	// kept has a place for each lease of the run that is out. What is put there
	// returns to the head, in order, once no lease is open.
	kept []entry
	open int

	retrying int // entries that count as waiting out a backoff
	resumeAt time.Duration
}

func (g *group) lane(q api.Queue) *lane {
	ln := g.lanes[q]
	if ln == nil {
		ln = &lane{group: g, name: q.String()}
		g.lanes[q] = ln
	}
	return ln
}

func (ln *lane) add(e entry) {
	ln.entries.pushBack(e)
	if !ln.busy {
		ln.resume()
	}
}

// startRun opens a run of at most limit entries from the head, and returns its
// length. An entry that has spent an attempt runs alone.
func (ln *lane) startRun(limit int) int {
	n := 1
	if ln.entries.at(0).spent == 0 {
		for n < min(limit, ln.entries.len) && ln.entries.at(n).spent == 0 {
			n++
		}
	}
	ln.kept = slices.Grow(ln.kept, n)[:n]
	ln.open = n
	return n
}

func (ln *lane) keep(l lease) {
	ln.kept[l.place] = l.entry
	ln.leaseEnded()
}

func (ln *lane) backOff(l lease, until time.Duration) {
	ln.retrying++
	ln.resumeAt = max(ln.resumeAt, until)
	ln.keep(l)
}

func (ln *lane) leaseEnded() {
	if ln.open--; ln.open > 0 {
		return
	}
	for _, e := range slices.Backward(ln.kept) {
		if e.message != nil {
			ln.entries.pushFront(e)
		}
	}
	clear(ln.kept)
	ln.kept = ln.kept[:0]
	if s := ln.group.store; ln.resumeAt > s.clock.now {
		s.retries.add(&event[retry]{value: retry{group: ln.group, lane: ln}}, ln.resumeAt)
		return
	}
	ln.resume()
}

func (ln *lane) resume() {
	g := ln.group
	g.retrying -= ln.retrying
	g.backlog += ln.retrying
	ln.retrying = 0
	if ln.busy = ln.entries.len > 0; ln.busy {
		g.runnable.pushBack(ln)
		g.fetchers.head.wake()
	}
}

func (ln *lane) purge() {
	clear(ln.kept)
	ln.entries, ln.retrying, ln.resumeAt = deque[entry]{}, 0, 0
	ln.busy = ln.open > 0
}
