package produce

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/anymq/anymq/api"
	"github.com/anymq/anymq/internal/check"
)

// slotBytes is how much of a message one place in the window stands for, so
// that the window bounds memory as well as count.
const slotBytes = 64 << 10

const callbackPatience = time.Second

// window bounds the asynchronous sends in flight, and tells Flush when they end.
type window struct {
	size      int64
	slots     *semaphore.Weighted
	callbacks *semaphore.Weighted
	closed    atomic.Bool

	mu           sync.Mutex
	open         *generation
	unheard      int // failures of sends with no callback
	firstUnheard error
}

// generation is the sends between two flushes. It also waits for the generation
// before it, and for being sealed by a flush.
type generation struct {
	waitingFor int
	finished   chan struct{}
	next       *generation
}

type slot struct {
	weight     int64
	generation *generation
}

func newWindow(size int) *window {
	return &window{
		size:      int64(size),
		slots:     semaphore.NewWeighted(int64(size)),
		callbacks: semaphore.NewWeighted(int64(size)),
		open:      &generation{waitingFor: 1},
	}
}

func (w *window) enter(ctx context.Context, m *api.Message) (slot, error) {
	weight := min(int64(1+check.Size(m)/slotBytes), w.size)
	if err := w.slots.Acquire(ctx, weight); err != nil {
		return slot{}, notSent(fmt.Errorf("the send window stayed full: %w", err))
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.closed.Load() {
		w.slots.Release(weight)
		return slot{}, errClosed
	}
	w.open.waitingFor++
	return slot{weight, w.open}, nil
}

// leave ends a send without blocking. Its callback gets a goroutine and runs
// with the slot already free, so that it can send again.
func (w *window) leave(s slot, id string, err error, done func(string, error)) {
	if done == nil {
		w.slots.Release(s.weight)
		w.finish(s.generation, err)
		return
	}
	go func() {
		defer w.finish(s.generation, nil)
		if w.awaitTurn() {
			defer w.callbacks.Release(1)
		}
		w.slots.Release(s.weight)
		done(id, err)
	}()
}

// awaitTurn lets slow callbacks hold back new sends, but not for good: the running
// ones may themselves be waiting for a slot.
func (w *window) awaitTurn() bool {
	if w.callbacks.TryAcquire(1) {
		return true
	}
	ctx, cancel := context.WithTimeout(context.Background(), callbackPatience)
	defer cancel()
	return w.callbacks.Acquire(ctx, 1) == nil
}

func (w *window) finish(g *generation, unheard error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if unheard != nil {
		if w.unheard++; w.unheard == 1 {
			w.firstUnheard = unheard
		}
	}
	g.finishOne()
}

func (g *generation) finishOne() {
	for ; g != nil; g = g.next {
		if g.waitingFor--; g.waitingFor > 0 {
			return
		}
		close(g.finished)
	}
}

func (w *window) flush(ctx context.Context) error {
	w.mu.Lock()
	sealed := w.open
	w.open = &generation{waitingFor: 2}
	sealed.finished, sealed.next = make(chan struct{}), w.open
	sealed.finishOne()
	pending := sealed.waitingFor > 0
	w.mu.Unlock()

	if pending {
		select {
		case <-sealed.finished:
		case <-ctx.Done():
			return fmt.Errorf("%w: sends are still unconfirmed: %w", api.ErrUnknownOutcome, ctx.Err())
		}
	}

	w.mu.Lock()
	defer w.mu.Unlock()
	count, first := w.unheard, w.firstUnheard
	w.unheard, w.firstUnheard = 0, nil
	if count > 0 {
		return fmt.Errorf("anymq: %d asynchronous sends failed, the first with: %w", count, first)
	}
	return nil
}

func (w *window) close() { w.closed.Store(true) }
