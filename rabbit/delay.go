package rabbit

import (
	"context"
	"math/bits"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

// A queue expires only the message at its head, so each delay needs a queue whose
// messages all wait equally long. The cascade has one for each power of two, and
// a message passes through those of its delay's binary digits. Its extra routing
// keys name them: a level's exchange leads to its queue if the key is there, and
// otherwise to the next level down. Below the last is the router.
const (
	tickMillis = 16
	levelCount = 25 // the top one waits longer than api.MaxDelay
)

func levelMillis(level int) int64 { return tickMillis << level }

// ticksFor rounds a delay up. The broker counts whole milliseconds, so each level
// may let a message go up to one early.
func ticksFor(delay time.Duration) uint32 {
	const most = 1<<levelCount - 1
	millis := int64((delay-1)/time.Millisecond) + 1
	ticks := uint32(min((millis+tickMillis-1)/tickMillis, most))
	for ticks < most && int64(ticks)*tickMillis-int64(bits.OnesCount32(ticks)) < millis {
		ticks++
	}
	return ticks
}

// cascade returns the objects of the levels in [from, to).
func (n names) cascade(from, to int) *layout {
	l := n.newLayout()
	if from == 0 {
		// A level stalls on messages that reach no queue, as when nobody subscribes.
		// So they all reach this one too, which drops them.
		l.addQueue(n.sink(), amqp.Table{amqp.QueueTypeArg: amqp.QueueTypeQuorum, amqp.QueueMaxLenArg: int64(0)})
		l.bind(queueBinding, n.sink(), n.router(), n.sink())
	}
	for level := from; level < to; level++ {
		name, below := n.delay(level), n.router()
		if level > 0 {
			below = n.delay(level - 1)
		}
		l.addExchange(name, amqp.ExchangeDirect, amqp.Table{"alternate-exchange": below})
		l.addQueue(name, amqp.Table{
			amqp.QueueTypeArg: amqp.QueueTypeQuorum, amqp.QueueMessageTTLArg: levelMillis(level), "x-dead-letter-exchange": below,
			// Without both, a broker's crash loses the messages between two levels.
			"x-dead-letter-strategy": "at-least-once", amqp.QueueOverflowArg: amqp.QueueOverflowRejectPublish,
		})
		l.bind(queueBinding, name, name, name)
	}
	return l
}

// cascade declares the levels as a client first needs them.
type cascade struct {
	declaring turn
	// levels counts those that are known to exist.
	levels atomic.Int32
}

func (c *cascade) forget() { c.levels.Store(0) }

// readyDelay makes sure of the levels that a parcel may pass through.
func (b *broker) readyDelay(ctx context.Context, p *parcel) error {
	if p.due.IsZero() {
		return nil
	}
	c, delay := &b.cascade, time.Until(p.due)
	if delay <= 0 {
		return nil
	}
	if b.names.attached() {
		return errAttached("send with DeliverAt")
	}
	needed := bits.Len32(ticksFor(delay))
	if int(c.levels.Load()) >= needed {
		return nil
	}
	_, err := ask(ctx, b, func(ctx context.Context, s *session) (struct{}, error) {
		if err := c.declaring.take(ctx); err != nil {
			return struct{}{}, err
		}
		defer c.declaring.give()
		have := int(c.levels.Load())
		if have >= needed {
			return struct{}{}, nil
		}
		// Without the router the namespace has been removed, and must stay so.
		if err := s.findExchange(b.names.router()); missing(err) {
			return struct{}{}, errTargetGone
		}
		err := s.create(b.names.cascade(have, needed).all()...)
		if err == nil {
			c.levels.CompareAndSwap(int32(have), int32(needed))
		}
		return struct{}{}, err
	})
	return err
}

// address returns the exchange to publish a parcel to now, and sets its extra
// routing keys: its slot, and its way through the cascade if it is not yet due.
func (n names) address(p *parcel) (exchange string) {
	exchange, routes := p.to.exchange, p.slot
	if p.to.delayed {
		if delay := time.Until(p.due); delay > 0 {
			ticks := ticksFor(delay)
			routes = append([]any{exchange, n.sink()}, p.slot...)
			for level := range bits.Len32(ticks) {
				if ticks>>level&1 == 1 {
					exchange = n.delay(level)
					routes = append(routes, exchange)
				}
			}
		}
		delete(p.msg.Headers, headerRoutes)
	}
	if len(routes) > 0 {
		p.msg.Headers[headerRoutes] = routes
	}
	return exchange
}
