package lease

import (
	"context"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"golang.org/x/sync/semaphore"

	"github.com/anymq/anymq/api"
	"github.com/anymq/anymq/rabbit/internal/format"
	"github.com/anymq/anymq/rabbit/internal/ledger"
	"github.com/anymq/anymq/rabbit/internal/link"
)

// Channel is an AMQP channel that messages are leased on. Its leases end with it, so a
// receipt from before a reconnect can settle nothing.
type Channel struct {
	holder *Holder
	group  format.Group
	AMQP   *link.Channel
	// Life ends with the channel or by End, and has the reason as its cause.
	Life context.Context
	End  context.CancelCauseFunc
	// calling is held for a synchronous call.
	calling *semaphore.Weighted

	// The holder's mutex guards the rest.
	ledger ledger.Ledger
	// unsynced counts the ack frames since the queue last answered a command.
	unsynced int
	// ackCalls holds the calls that are waiting to ack.
	ackCalls []*ackCall
	// ackPatience is the constant of that name, unless a test has changed it.
	ackPatience time.Duration
}

// Consumer is one basic.consume. The holder's mutex guards it.
type Consumer struct {
	tag string
	// Prefetch is how many messages it may hold, and Unacked how many it holds.
	Prefetch, Unacked int
	Arrivals          int
	// ActiveAt is the time of its start or last arrival.
	ActiveAt time.Time
	// HoldAcks holds back its acks, which would give it credit, until it is gone.
	HoldAcks   bool
	cancelling bool
	gone       chan struct{}
}

// Exhausted reports whether the consumer has no credit left, so that the broker sends it nothing.
func (c *Consumer) Exhausted() bool { return c.Unacked >= c.Prefetch }

// OpenChannel opens a channel for a group's messages.
func (h *Holder) OpenChannel(conn *link.Conn, g format.Group) (*Channel, error) {
	opened, err := conn.Channel()
	if err != nil {
		return nil, err
	}
	ch := &Channel{holder: h, group: g, AMQP: opened, calling: semaphore.NewWeighted(1), ackPatience: ackPatience}
	ch.Life, ch.End = context.WithCancelCause(context.Background())
	h.Tasks.Go(func() {
		ch.End(opened.Wait())
		h.Serving.Wake()
	})
	return ch, nil
}

// Alive reports whether the leases of the channel still hold, as far as is known.
func (c *Channel) Alive() bool {
	return c.Life.Err() == nil && !c.AMQP.IsClosed() && c.AMQP.Conn.Alive()
}

// Unacked counts the messages that the channel holds, under the holder's mutex.
func (c *Channel) Unacked() int { return c.ledger.Open() }

// call makes a synchronous call.
func (c *Channel) call(fn func(*link.Channel) error) error {
	if c.calling.Acquire(c.Life, 1) != nil {
		return context.Cause(c.Life)
	}
	defer c.calling.Release(1)
	return c.AMQP.Explain(fn(c.AMQP))
}

// Inspect counts a queue's waiting messages and its consumers.
func (c *Channel) Inspect(queue string) (q amqp.Queue, err error) {
	err = c.call(func(ch *link.Channel) error {
		q, err = link.CountQueue(ch, queue)
		return err
	})
	return q, err
}

// Consume starts a consumer. arrive gets each message, under the holder's mutex.
func (c *Channel) Consume(queue string, consumer *Consumer, args amqp.Table, arrive func(*Message)) error {
	h := c.holder
	consumer.gone, consumer.ActiveAt = make(chan struct{}), time.Now()
	deliver := func(d *amqp.Delivery) {
		m := c.hold(d, consumer)
		h.Mu.Lock()
		defer h.Mu.Unlock()
		consumer.Unacked++
		consumer.Arrivals++
		consumer.ActiveAt = time.Now()
		c.ledger.Deliver(d.DeliveryTag)
		arrive(m)
	}
	var started *link.Subscription
	err := c.call(func(ch *link.Channel) (err error) {
		started, err = ch.Subscribe(queue, h.Label, consumer.Prefetch, args, deliver)
		return err
	})
	if err != nil {
		return err
	}
	consumer.tag = started.Tag
	watching := h.Tasks.Go(func() {
		started.Wait()
		h.Mu.Lock()
		if !consumer.cancelling && !c.AMQP.IsClosed() {
			c.End(link.ErrCancelled) // its queue was deleted, or it held a message too long
			h.Serving.Wake()
		}
		consumer.HoldAcks = false
		close(consumer.gone)
		h.Mu.Unlock()
	})
	if !watching {
		return api.ErrClosed
	}
	return nil
}

func (c *Channel) hold(d *amqp.Delivery, consumer *Consumer) *Message {
	m := &Message{Delivery: *d, Channel: c, Consumer: consumer}
	m.Lease = c.holder.Names.Decode(&m.Delivery)
	m.CountedAttempt = m.Lease.Attempt
	return m
}

// Cancel ends a consumer, and returns once all its deliveries have arrived.
func (c *Channel) Cancel(consumer *Consumer) error {
	h := c.holder
	h.Mu.Lock()
	consumer.cancelling, c.unsynced = true, 0
	h.Mu.Unlock()
	if err := c.call(func(ch *link.Channel) error { return ch.Cancel(consumer.tag, false) }); err != nil {
		return err
	}
	<-consumer.gone
	return nil
}

// Get takes one message, or returns nil.
func (c *Channel) Get(queue string) (m *Message, err error) {
	err = c.call(func(ch *link.Channel) error {
		d, ok, err := ch.Get(queue, false)
		if ok {
			m = c.hold(&d, nil)
		}
		return err
	})
	h := c.holder
	h.Mu.Lock()
	defer h.Mu.Unlock()
	c.unsynced = 0
	if m != nil {
		c.ledger.Deliver(m.Delivery.DeliveryTag)
	}
	return m, err
}

// MayDropAcks reports whether closing the channel now could lose acks. With more
// than 32 commands outstanding, the broker's side of a channel keeps further ones
// until the quorum queue answers, and forgets them when it closes.
func (c *Channel) MayDropAcks() bool {
	c.holder.Mu.Lock()
	defer c.holder.Mu.Unlock()
	return c.unsynced > 24
}

// writeAcks settles messages in as few frames as is safe. The caller holds the
// holder's mutex, which keeps the frames in the ledger's order.
func (c *Channel) writeAcks(ms []*Message) error {
	tags := make([]uint64, 0, len(ms))
	for _, m := range ms {
		tag := m.Delivery.DeliveryTag
		if !m.reject {
			tags = append(tags, tag)
			continue
		}
		c.ledger.Forget(tag)
		if err := c.AMQP.Reject(tag, false); err != nil {
			return err
		}
	}
	through, singles := c.ledger.Ack(tags)
	c.unsynced += 1 + len(singles)
	if through > 0 {
		if err := c.AMQP.Ack(through, true); err != nil {
			return err
		}
	}
	for _, tag := range singles {
		if err := c.AMQP.Ack(tag, false); err != nil {
			return err
		}
	}
	return nil
}

// Close gives back what is still held, and forgets those leases.
func (c *Channel) Close() {
	c.End(amqp.ErrClosed)
	_ = c.calling.Acquire(context.Background(), 1) // a call may be waiting for its answer
	c.AMQP.Close()
	c.calling.Release(1)
	h := c.holder
	h.Mu.Lock()
	defer h.Mu.Unlock()
	for receipt, m := range h.leases {
		if m.Channel == c {
			delete(h.leases, receipt)
		}
	}
}
