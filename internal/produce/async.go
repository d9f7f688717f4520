package produce

import (
	"context"
	"time"

	"github.com/anymq/anymq/api"
	"github.com/anymq/anymq/driver"
	"github.com/anymq/anymq/internal/check"
)

// ErrNoCallback is every producer's answer to a SendAsync whose done is nil.
var ErrNoCallback = check.Invalid("SendAsync needs a callback; to collect the results instead, use the client's NewSender")

// SendAsync implements [api.Producer].
func (p *Producer) SendAsync(ctx context.Context, m api.Message, done func(id string, err error)) error {
	if done == nil {
		return ErrNoCallback
	}
	return (&asyncSend{producer: p, done: done}).start(ctx, &m)
}

// Flush implements [api.Producer].
func (p *Producer) Flush(ctx context.Context) error { return p.window.sends.flush(ctx) }

// asyncSend is one message in the window. Its result goes to done, or else to sender.
type asyncSend struct {
	producer *Producer
	done     func(string, error)
	sender   *Sender

	prepared   Prepared
	batch      [1]driver.Outgoing
	slot       slot
	generation *generation // the sender's
	bound      *deadline
	ctx        detached
}

func (s *asyncSend) start(ctx context.Context, m *api.Message) (err error) {
	p := s.producer
	if err := p.admit(ctx); err != nil {
		return err
	}
	if err := p.Prepare(ctx, m, &s.prepared); err != nil {
		return err
	}
	if s.slot, err = p.window.enter(ctx, &s.prepared.Message); err != nil {
		s.prepared.Finish(err)
		return err
	}
	if s.sender != nil {
		s.generation = s.sender.sends.begin()
	}
	s.batch[0] = s.prepared.Outgoing
	s.bound = p.deadlines.acquire(context.Background(), time.Now())
	s.ctx = detached{s.bound.ctx, ctx}
	p.broker.Publish(&s.ctx, s.batch[:], s.confirmed)
	return nil
}

func (s *asyncSend) confirmed(_ int, err error) {
	s.producer.deadlines.release(s.bound)
	s.prepared.Finish(err)
	if s.sender == nil {
		s.producer.window.leaveWith(s.slot, s.prepared.ID, err, s.done)
		return
	}
	s.sender.finish(s.generation, err)
	s.producer.window.leave(s.slot)
}

// detached ends with a deadline that has no values, and has those of the caller.
type detached struct {
	context.Context
	caller context.Context
}

// Value asks the deadline first, since package context finds what cancels a context
// through Value.
func (d *detached) Value(key any) any {
	if value := d.Context.Value(key); value != nil {
		return value
	}
	return d.caller.Value(key)
}
