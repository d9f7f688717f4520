// Package produce is the engine's sending side: checks, IDs, middleware, the
// send timeout and the window of asynchronous sends.
package produce

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/anymq/anymq/api"
	"github.com/anymq/anymq/driver"
)

// Producer is an [api.Producer] over a backend.
type Producer struct {
	Preparer
	broker    driver.Broker
	deadlines deadlines
	window    *window
	calls     sync.Pool
	topics    sync.Map // names that the broker is known to have
	closed    atomic.Bool
}

// New returns a producer whose sends give up after timeout, and which admits
// windowSize asynchronous sends at a time.
func New(broker driver.Broker, middleware []api.SendMiddleware, timeout time.Duration, windowSize int) *Producer {
	return &Producer{
		Preparer:  Preparer{Middleware: middleware, Caps: broker.Capabilities()},
		broker:    broker,
		deadlines: deadlines{timeout: timeout},
		window:    newWindow(windowSize),
	}
}

// call is the reusable state of one Send.
type call struct {
	prepared Prepared
	batch    [1]driver.Outgoing
	result   chan error
	done     func(int, error)
}

func (p *Producer) newCall() *call {
	if c, ok := p.calls.Get().(*call); ok {
		return c
	}
	c := &call{result: make(chan error, 1)}
	c.done = func(_ int, err error) { c.result <- err }
	return c
}

// Send implements [api.Producer].
func (p *Producer) Send(ctx context.Context, m api.Message) (string, error) {
	if err := p.admit(ctx); err != nil {
		return "", err
	}
	c := p.newCall()
	defer func() {
		c.prepared, c.batch[0] = Prepared{}, driver.Outgoing{}
		p.calls.Put(c)
	}()
	if err := p.Prepare(ctx, &m, &c.prepared); err != nil {
		return "", err
	}
	c.batch[0] = c.prepared.Outgoing
	bound := p.deadlines.acquire(ctx, c.prepared.at)
	p.broker.Publish(bound.ctx, c.batch[:], c.done)
	err := <-c.result
	p.deadlines.release(bound)
	c.prepared.Finish(err)
	return c.prepared.ID, err
}

// Close refuses new sends, and waits for the asynchronous ones until ctx ends or
// they have had their time.
func (p *Producer) Close(ctx context.Context) error {
	p.closed.Store(true)
	p.window.close()
	ctx, cancel := context.WithTimeout(ctx, p.deadlines.longest()+time.Second)
	defer cancel()
	defer p.deadlines.retire()
	return p.Flush(ctx)
}

// RequireTopic fails if the broker has never had the topic. It lets a
// transaction refuse a send while nothing else has gone out.
func (p *Producer) RequireTopic(ctx context.Context, topic string) error {
	if err := p.admit(ctx); err != nil {
		return err
	}
	if _, known := p.topics.Load(topic); known || topic == "" { // with none, the message names a queue
		return nil
	}
	bound := p.deadlines.acquire(ctx, time.Now())
	defer p.deadlines.release(bound)
	if _, err := p.broker.Describe(bound.ctx, driver.Ref{Topic: topic}); err != nil {
		return err
	}
	p.topics.Store(topic, struct{}{})
	return nil
}

// ForgetTopics makes RequireTopic ask the broker again.
func (p *Producer) ForgetTopics() { p.topics.Clear() }

// Timeout is how long a send may take.
func (p *Producer) Timeout() time.Duration { return p.deadlines.timeout }

func (p *Producer) admit(ctx context.Context) error {
	if p.closed.Load() {
		return errClosed
	}
	if err := ctx.Err(); err != nil {
		return notSent(err)
	}
	return nil
}

var errClosed = fmt.Errorf("%w: the client is closed", api.ErrClosed)

func notSent(cause error) error {
	return fmt.Errorf("%w: the message was not sent: %w", api.ErrUnavailable, cause)
}

// Outgoing returns the messages as a backend takes them.
func Outgoing(prepared []Prepared) []driver.Outgoing {
	out := make([]driver.Outgoing, len(prepared))
	for i := range prepared {
		out[i] = prepared[i].Outgoing
	}
	return out
}
