package rabbit

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/cenkalti/backoff/v5"

	"github.com/anymq/anymq/api"
	"github.com/anymq/anymq/rabbit/internal/link"
)

// crew owns the goroutines of a client, source or log. Each ends with the
// crew's life, or with the connection that it is blocked on.
type crew struct {
	life context.Context
	end  context.CancelCauseFunc

	mu      sync.Mutex
	running sync.WaitGroup
	waited  bool
}

func newCrew(parent context.Context) *crew {
	c := &crew{}
	c.life, c.end = context.WithCancelCause(parent)
	return c
}

func (c *crew) spawn(fn func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.waited {
		go fn() // a call that raced with Close; it finds all closed, and ends
		return
	}
	c.running.Go(fn)
}

func (c *crew) stop() { c.end(api.ErrClosed) }

func (c *crew) wait() {
	c.mu.Lock()
	c.waited = true
	c.mu.Unlock()
	c.running.Wait()
}

// within returns a context that ends with either of the two, and with its cause.
func within(ctx, life context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(ctx)
	if life.Err() != nil {
		cancel(context.Cause(life))
	}
	stop := context.AfterFunc(life, func() { cancel(context.Cause(life)) })
	return ctx, func() {
		stop()
		cancel(nil)
	}
}

// detach runs fn on the crew, since amqp091's synchronous calls cannot be
// interrupted, and stops waiting for it when ctx ends.
func detach[T any](ctx context.Context, c *crew, fn func() (T, error)) (T, error) {
	type result struct {
		value T
		err   error
	}
	done := make(chan result, 1)
	c.spawn(func() {
		value, err := fn()
		done <- result{value, err}
	})
	select {
	case r := <-done:
		return r.value, r.err
	case <-ctx.Done():
		var none T
		return none, ctx.Err()
	}
}

// persist calls try until it succeeds, fails for good, or ctx ends. In that last
// case the outcome is unknown if any try returned [api.ErrUnknownOutcome].
func persist[T any](ctx context.Context, try func() (T, error)) (T, error) {
	var none T
	var last error
	sentinel := api.ErrUnavailable
	for pauses := retryPauses(); ctx.Err() == nil; link.Sleep(ctx, pauses.NextBackOff()) {
		value, err := try()
		if err == nil {
			return value, nil
		}
		if err := lasting(err); err != nil {
			return none, err
		}
		if errors.Is(err, api.ErrUnknownOutcome) {
			sentinel = api.ErrUnknownOutcome
		}
		if !errors.Is(err, ctx.Err()) {
			last = err
		}
	}
	return none, interrupted(ctx, sentinel, last)
}

// retryPauses is for asking a broker again that is connected. They stay short, since
// it is mostly electing a leader; a link has a backoff of its own for redials.
func retryPauses() *backoff.ExponentialBackOff {
	pauses := link.Backoff()
	pauses.MaxInterval = time.Second
	return pauses
}

// turn is a lock whose wait a context can end.
type turn chan struct{}

func (t turn) take(ctx context.Context) error {
	select {
	case t <- struct{}{}:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (t turn) give() { <-t }

// bell wakes one goroutine; rings that it has not yet heard merge.
type bell chan struct{}

func newBell() bell { return make(bell, 1) }

func (b bell) ring() {
	select {
	case b <- struct{}{}:
	default:
	}
}

// signal wakes all who wait for a change. Its owner's mutex guards it.
type signal struct{ next chan struct{} }

func (s *signal) wait() <-chan struct{} {
	if s.next == nil {
		s.next = make(chan struct{})
	}
	return s.next
}

func (s *signal) notify() {
	if s.next != nil {
		close(s.next)
		s.next = nil
	}
}
