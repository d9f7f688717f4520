package rocketmq

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/cenkalti/backoff/v5"
	"golang.org/x/sync/errgroup"

	"github.com/anymq/anymq/api"
	"github.com/anymq/anymq/rocketmq/internal/transport"
)

const (
	// closeTimeout bounds the goodbyes of a consumer's Close.
	closeTimeout = 5 * time.Second
	// failurePatience is how long a broker may keep failing for no named reason
	// before that counts as something that cannot heal.
	failurePatience = 30 * time.Second
	// maxBusyPause bounds each part of the wait for a broker that is busy.
	maxBusyPause = 5 * time.Second
	// fanOut bounds the requests that one call has in flight.
	fanOut = 32
)

// tasks owns the goroutines and calls of something that can be closed.
type tasks struct {
	ctx     context.Context
	cancel  context.CancelFunc
	mu      sync.RWMutex
	running sync.WaitGroup
}

func newTasks(parent context.Context) *tasks {
	t := new(tasks)
	t.ctx, t.cancel = context.WithCancel(parent)
	return t
}

// start runs f in a goroutine, unless the owner is closed.
func (t *tasks) start(f func()) bool {
	t.mu.RLock()
	defer t.mu.RUnlock()
	if t.closed() {
		return false
	}
	t.running.Go(f)
	return true
}

func (t *tasks) closed() bool { return t.ctx.Err() != nil }

func (t *tasks) stop() {
	t.mu.Lock()
	t.cancel()
	t.mu.Unlock()
	t.running.Wait()
}

// bind returns a context that also ends when the owner is closed.
func (t *tasks) bind(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(ctx)
	unbind := context.AfterFunc(t.ctx, cancel)
	return ctx, func() {
		unbind()
		cancel()
	}
}

// retry repeats op until it succeeds or fails for good, or ctx ends.
func (t *tasks) retry(ctx context.Context, op func(context.Context) error) error {
	ctx, cancel := t.bind(ctx)
	defer cancel()
	var (
		last     error
		doubtful bool
		pause    = newPause()
		healthy  = time.Now()
	)
	for ctx.Err() == nil && !t.closed() {
		tried := time.Now()
		err := op(ctx)
		if !passing(err) {
			return err
		}
		if doubtful = doubtful || errors.Is(err, api.ErrUnknownOutcome); ctx.Err() == nil {
			last = err
		}
		if !errors.Is(err, transport.ErrFailed) {
			healthy = time.Now()
		} else if time.Since(healthy) > failurePatience {
			return err
		}
		if errors.Is(err, transport.ErrBusy) {
			// A broker that has dropped a request from its queue needs fewer of them.
			pause.MaxInterval = min(2*pause.MaxInterval, maxBusyPause)
			sleep(ctx, rand.N(min(time.Since(tried), maxBusyPause)+1))
		}
		sleep(ctx, pause.NextBackOff())
	}
	if t.closed() {
		return api.ErrClosed
	}
	return interrupted(ctx, doubtful, last)
}

// retried is retry for an operation with a result.
func retried[T any](ctx context.Context, t *tasks, op func(context.Context) (T, error)) (result T, err error) {
	err = t.retry(ctx, func(ctx context.Context) error {
		result, err = op(ctx)
		return err
	})
	return result, err
}

// passing reports whether trying again may help.
func passing(err error) bool {
	return errors.Is(err, api.ErrUnavailable) || errors.Is(err, api.ErrUnknownOutcome)
}

// interrupted is the error of a call whose context ended.
func interrupted(ctx context.Context, doubtful bool, last error) error {
	sentinel := api.ErrUnavailable
	if doubtful {
		sentinel = api.ErrUnknownOutcome
	}
	switch {
	case last == nil:
		return fmt.Errorf("%w: %w", sentinel, ctx.Err())
	case errors.Is(last, sentinel):
		return fmt.Errorf("%w: %w", last, ctx.Err())
	}
	return fmt.Errorf("%w: %w (last: %v)", sentinel, ctx.Err(), last) //nolint:errorlint // it has the other sentinel
}

func newPause() *backoff.ExponentialBackOff {
	return &backoff.ExponentialBackOff{
		InitialInterval: 5 * time.Millisecond, RandomizationFactor: 0.5, Multiplier: 2, MaxInterval: 400 * time.Millisecond,
	}
}

// sleep reports whether the whole time passed.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}

// each runs f for all the items, some at once, and returns the first error.
func each[T any](items []T, f func(i int, item T) error) error {
	if len(items) == 1 {
		return f(0, items[0])
	}
	var g errgroup.Group
	g.SetLimit(fanOut)
	for i, item := range items {
		g.Go(func() error { return f(i, item) })
	}
	return g.Wait()
}

// signal wakes one waiter, now or when it next waits.
type signal chan struct{}

func newSignal() signal { return make(signal, 1) }

func (s signal) raise() {
	select {
	case s <- struct{}{}:
	default:
	}
}
