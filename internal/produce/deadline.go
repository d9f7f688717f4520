package produce

import (
	"context"
	"reflect"
	"sync"
	"time"
)

// deadlines bounds sends by the send timeout. A timer for each send would cost
// more than the rest of the engine together, so sends that start at about the
// same time, with the very same context, share one.
type deadlines struct {
	timeout time.Duration

	mu      sync.Mutex
	current *deadline
}

type deadline struct {
	ctx     context.Context
	cancel  context.CancelFunc
	parent  context.Context // nil if it cannot be compared
	started time.Time
	users   int
}

// sharing is how long a deadline takes new users, and so how late it may be.
func (d *deadlines) sharing() time.Duration { return d.timeout / 64 }

func (d *deadlines) longest() time.Duration { return d.timeout + d.sharing() }

func (d *deadlines) acquire(ctx context.Context, now time.Time) *deadline {
	d.mu.Lock()
	defer d.mu.Unlock()
	if c := d.current; c == nil || c.parent != ctx || now.Sub(c.started) >= d.sharing() {
		d.retireLocked()
		d.current = &deadline{started: now, users: 1}
		// Comparing contexts of some other types panics.
		if ctx == context.Background() || ctx == context.TODO() || reflect.TypeOf(ctx).Kind() == reflect.Pointer {
			d.current.parent = ctx
		}
		d.current.ctx, d.current.cancel = context.WithTimeout(ctx, d.longest())
	}
	d.current.users++
	return d.current
}

func (d *deadlines) release(used *deadline) {
	d.mu.Lock()
	defer d.mu.Unlock()
	used.drop()
}

// retire stops sharing the current deadline, which counts as one of its users.
func (d *deadlines) retire() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.retireLocked()
}

func (d *deadlines) retireLocked() {
	if d.current != nil {
		d.current.drop()
		d.current = nil
	}
}

func (d *deadline) drop() {
	if d.users--; d.users == 0 {
		d.cancel()
	}
}
