// Package link dials RabbitMQ, keeps connections alive and asks the broker things on
// them. Writes to its connections never block, and aborting one ends every call on it.
package link

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/anymq/anymq/internal/kit"
)

// Conn is one AMQP connection. It does not outlive its socket.
type Conn struct {
	amqp          *amqp.Connection
	socket        *socket
	life          context.Context
	dialer        *Dialer
	subscriptions *subscriptions
	// addr is the place of its address in the URL.
	addr int
	// blocked holds the broker's reason while it refuses to read.
	blocked atomic.Pointer[string]
	changed kit.WakeOne // after each change of blocked
}

// watch follows the connection until it ends.
func (c *Conn) watch(end context.CancelCauseFunc) {
	closed := c.amqp.NotifyClose(make(chan *amqp.Error, 1))
	blocks := c.amqp.NotifyBlocked(make(chan amqp.Blocking, 1))
	for {
		select {
		case b, ok := <-blocks:
			if !ok {
				blocks = nil
				continue
			}
			if b.Active {
				c.blocked.Store(&b.Reason)
			} else {
				c.blocked.Store(nil)
			}
			c.changed.Wake()
		case err := <-closed:
			end(closeCause(err))
			c.Abort()
			<-c.socket.stopped
			return
		}
	}
}

func closeCause(err *amqp.Error) error {
	if err == nil {
		return amqp.ErrClosed
	}
	return err
}

// Life ends with the connection, and has the reason as its cause.
func (c *Conn) Life() context.Context { return c.life }

// Alive reports whether the connection is open, as far as is known.
func (c *Conn) Alive() bool { return c.socket.failure() == nil && !c.amqp.IsClosed() }

// FrameMax is the size that a message's properties must fit in.
func (c *Conn) FrameMax() int { return c.amqp.Config.FrameSize }

// Congested returns nil if there is room to publish, and otherwise a channel
// that says when to ask again.
func (c *Conn) Congested() <-chan struct{} { return c.socket.congested() }

// Flush waits until all that was written has left the process.
func (c *Conn) Flush(ctx context.Context) error { return c.socket.flush(ctx) }

// Abort closes the socket at once.
func (c *Conn) Abort() { c.socket.Close() }

// abortWith is Abort with a reason, which the end of the connection reports.
func (c *Conn) abortWith(reason error) { c.socket.fail(reason) }

// Close says goodbye to the broker, or aborts if ctx ends first or the broker is
// not reading.
func (c *Conn) Close(ctx context.Context) {
	if c.blocked.Load() == nil {
		ctx, cancel := context.WithTimeout(ctx, goodbyeTimeout)
		defer cancel()
		defer context.AfterFunc(ctx, c.Abort)()
		c.amqp.Close()
	}
	c.Abort()
	<-c.life.Done()
}

// Channel is an AMQP channel. Its synchronous methods must not overlap.
type Channel struct {
	*amqp.Channel
	Conn *Conn

	// prefetch is what the channel's next consumer gets.
	prefetch int

	closed chan *amqp.Error
	once   sync.Once
	cause  error
}

// Channel opens a channel.
func (c *Conn) Channel() (*Channel, error) {
	ch, err := c.amqp.Channel()
	if err != nil {
		return nil, err
	}
	return &Channel{Channel: ch, Conn: c, closed: ch.NotifyClose(make(chan *amqp.Error, 1))}, nil
}

// Wait blocks until the channel has closed, and returns the reason.
func (ch *Channel) Wait() error {
	ch.once.Do(func() { ch.cause = ch.Conn.noticeExpiry(closeCause(<-ch.closed)) })
	return ch.cause
}

// Explain replaces the library's bare "not open" by the reason why.
func (ch *Channel) Explain(err error) error {
	if errors.Is(err, amqp.ErrClosed) {
		return ch.Wait()
	}
	return ch.Conn.noticeExpiry(err)
}
