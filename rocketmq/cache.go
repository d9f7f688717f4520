package rocketmq

import (
	"context"
	"sync"
	"time"
)

// cached is a reading of something in the broker. Callers say how recent it
// must be, and share the reads.
type cached[T any] struct {
	// read is given the last value, or nil.
	read func(ctx context.Context, last *T) (*T, error)
	turn chan struct{}

	mu    sync.Mutex
	value *T
	// at is when the value's read began, and voidedAt when this client last
	// changed the original.
	at, voidedAt time.Time
}

func newCached[T any](read func(context.Context, *T) (*T, error)) *cached[T] {
	return &cached[T]{read: read, turn: make(chan struct{}, 1)}
}

// last returns the last value, or nil, and whether its read began at t or later.
func (c *cached[T]) last(t time.Time) (*T, bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.value, c.value != nil && !c.at.Before(t) && c.at.After(c.voidedAt)
}

// since returns a value whose read began at t or later.
func (c *cached[T]) since(ctx context.Context, t time.Time) (*T, error) {
	if value, ok := c.last(t); ok {
		return value, nil
	}
	select {
	case c.turn <- struct{}{}:
		defer func() { <-c.turn }()
	case <-ctx.Done():
		return nil, interrupted(ctx, false, nil)
	}
	last, ok := c.last(t)
	if ok {
		return last, nil
	}
	began := time.Now()
	value, err := c.read(ctx, last)
	if !passing(err) {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.value, c.at = value, began
	}
	return value, err
}

// void makes the next caller read anew.
func (c *cached[T]) void() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.voidedAt = time.Now()
}

func ago(d time.Duration) time.Time { return time.Now().Add(-d) }

// table holds one value for each name, made on first use.
type table[V any] struct{ values sync.Map }

func (t *table[V]) get(name string, create func() V) V {
	value, ok := t.values.Load(name)
	if !ok {
		value, _ = t.values.LoadOrStore(name, create())
	}
	return value.(V)
}

// drop keeps names that do not exist from piling up.
func (t *table[V]) drop(name string) { t.values.Delete(name) }
