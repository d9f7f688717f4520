package conformance

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/anymq/anymq/api"
)

// A journal records every message that the application is given, duplicates included.
type journal struct {
	f *fixture

	mu   sync.Mutex
	seen []received
	// batches holds the IDs of each batch.
	batches [][]string
}

type received struct {
	api.Delivery
	at time.Time
}

func (f *fixture) journal() *journal { return &journal{f: f} }

func (j *journal) add(ds ...*api.Delivery) {
	j.mu.Lock()
	defer j.mu.Unlock()
	for _, d := range ds {
		s := received{*d, time.Now()}
		s.Message = d.Clone()
		j.seen = append(j.seen, s)
	}
	j.batches = append(j.batches, idsOf(ds))
}

// record returns a handler that notes the message and then calls next; nil succeeds.
func (j *journal) record(next api.Handler) api.Handler {
	return func(ctx context.Context, d *api.Delivery) error {
		j.add(d)
		if next == nil {
			return nil
		}
		return next(ctx, d)
	}
}

func (j *journal) all() []received {
	j.mu.Lock()
	defer j.mu.Unlock()
	return slices.Clone(j.seen)
}

func (j *journal) batchSizes() []int {
	j.mu.Lock()
	defer j.mu.Unlock()
	sizes := make([]int, len(j.batches))
	for i, batch := range j.batches {
		sizes[i] = len(batch)
	}
	return sizes
}

func (j *journal) ids() []string {
	j.mu.Lock()
	defer j.mu.Unlock()
	return slices.Concat(j.batches...)
}

func (j *journal) of(id string) []received {
	return slices.DeleteFunc(j.all(), func(s received) bool { return s.ID != id })
}

func (j *journal) attemptsOf(id string) []int {
	var attempts []int
	for _, s := range j.of(id) {
		attempts = append(attempts, s.Attempt)
	}
	return attempts
}

// awaitCount waits for n deliveries of any messages.
func (j *journal) awaitCount(n int) []received {
	j.f.Helper()
	j.f.eventually(func() error {
		if ids := j.ids(); len(ids) < n {
			return fmt.Errorf("%d deliveries are missing: only %d of %d came, %s", n-len(ids), len(ids), n, some(ids))
		}
		return nil
	})
	return j.all()
}

// await waits until each message has come at least once.
func (j *journal) await(ids ...string) {
	j.f.Helper()
	j.f.eventually(func() error {
		if missing := without(ids, j.ids()); len(missing) > 0 {
			return fmt.Errorf("%d of %d messages are missing: %s", len(missing), len(ids), some(missing))
		}
		return nil
	})
}

// expectExactly waits for the messages, watches a moment longer, and checks that each came once and nothing else came.
func (j *journal) expectExactly(ids ...string) {
	j.f.Helper()
	j.await(ids...)
	time.Sleep(j.f.moment())
	j.f.assertExactly(ids, j.ids())
}

func (j *journal) assertFirstAttempts() {
	j.f.Helper()
	if j.f.countsGiveBacks() {
		return
	}
	var spent []string
	for _, s := range j.all() {
		if s.Attempt != 1 {
			spent = append(spent, fmt.Sprintf("%s:%d", s.ID, s.Attempt))
		}
	}
	if len(spent) > 0 {
		j.f.Errorf("%d messages had spent attempts, though nobody had seen them: %s", len(spent), some(spent))
	}
}

// reportDuplicates is for clauses with a fault, where duplicates are allowed and worth knowing.
func (j *journal) reportDuplicates() {
	j.f.Helper()
	ids := j.ids()
	j.f.Logf("delivered=%d duplicated=%d", len(ids), len(duplicates(ids)))
}

func (f *fixture) assertExactly(want, got []string) {
	f.Helper()
	if missing := without(want, got); len(missing) > 0 {
		assert.Fail(f, fmt.Sprintf("%d of %d messages are missing: %s", len(missing), len(want), some(missing)))
	}
	if extra := without(got, want); len(extra) > 0 {
		assert.Fail(f, fmt.Sprintf("%d unexpected messages came: %s", len(extra), some(extra)))
	}
	if again := duplicates(got); len(again) > 0 {
		assert.Fail(f, fmt.Sprintf("%d duplicates came, with no fault: %s", len(again), some(again)))
	}
}

func idsOf(ds []*api.Delivery) []string {
	ids := make([]string, len(ds))
	for i, d := range ds {
		ids[i] = d.ID
	}
	return ids
}

func without(ids, drop []string) []string {
	dropped := make(map[string]bool, len(drop))
	for _, id := range drop {
		dropped[id] = true
	}
	return slices.DeleteFunc(slices.Clone(ids), func(id string) bool { return dropped[id] })
}

// duplicates returns each ID once for every time that it is repeated.
func duplicates(ids []string) []string {
	seen := make(map[string]bool, len(ids))
	var again []string
	for _, id := range ids {
		if seen[id] {
			again = append(again, id)
		}
		seen[id] = true
	}
	return again
}

// A gauge counts what runs at once.
type gauge struct {
	mu        sync.Mutex
	now, peak int
}

func (g *gauge) enter() (leave func()) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.now++
	g.peak = max(g.peak, g.now)
	return func() {
		g.mu.Lock()
		defer g.mu.Unlock()
		g.now--
	}
}

func (g *gauge) highest() int {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.peak
}

// A list is a slice that callbacks can add to.
type list[T any] struct {
	mu    sync.Mutex
	items []T
}

func (l *list[T]) add(items ...T) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.items = append(l.items, items...)
}

func (l *list[T]) all() []T {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.items)
}

func (l *list[T]) await(f *fixture, n int, what string) []T {
	f.Helper()
	f.eventually(func() error {
		if got := len(l.all()); got < n {
			return fmt.Errorf("only %d of %d %s came", got, n, what)
		}
		return nil
	})
	return l.all()
}
