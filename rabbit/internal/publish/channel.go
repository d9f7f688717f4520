package publish

import (
	"fmt"
	"math/bits"
	"slices"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/anymq/anymq/api"
	"github.com/anymq/anymq/internal/kit"
	"github.com/anymq/anymq/rabbit/internal/format"
	"github.com/anymq/anymq/rabbit/internal/link"
)

// maxMandatory bounds the mandatory requests in flight on a channel, so that their
// returns always fit its buffer: amqp091 drops those that do not.
const maxMandatory = 256

// confirmChannel carries one route's requests at a time on a channel of its own: it
// writes them in order, without waiting, and finishes each as it is confirmed.
type confirmChannel struct {
	publisher *Publisher
	wake      kit.WakeOne
	// route and served are guarded by the publisher's mutex. served says that the
	// route has had a turn.
	route  *route
	served bool

	ch      *link.Channel
	returns chan amqp.Return
	retrier kit.Retrier
	// spoilt says that ch must be replaced. On RabbitMQ 3, a channel that first writes to a quorum
	// queue just after its leader's death can refuse every message for as long as that node is down.
	spoilt bool
	// unconfirmed has been written, and unwritten is to follow it.
	unwritten, unconfirmed []*Request
	spare                  []*Request
	mandatory              int
	// checked says that the exchange was there after unwritten was collected. It
	// is needed for delayed requests, which reach their exchange only later, and
	// when the broker has missed one.
	checked, mayBeGone bool
	// required holds the delay levels that have been asked for since then.
	required uint32
	// overdue is the confirm that was awaited at the last check.
	overdue       *amqp.DeferredConfirmation
	overdueChecks int
	// aborts counts the connections that were ended for it since the last confirm.
	aborts int
}

func (c *confirmChannel) run() {
	life := c.publisher.tasks.Context()
	ticker := time.NewTicker(OverdueCheckEvery)
	defer ticker.Stop()
	for life.Err() == nil {
		c.collect()
		congested, err := c.write()
		if err != nil {
			c.recoverFrom(err)
			continue
		}
		var confirmed <-chan struct{}
		var overdueCheck <-chan time.Time
		switch {
		case len(c.unconfirmed) > 0:
			confirmed, overdueCheck = c.unconfirmed[0].confirm.Done(), ticker.C
		case len(c.unwritten) == 0 && c.keepRoute():
			continue
		}
		select {
		case <-confirmed:
			if err := c.finishConfirmed(); err != nil {
				c.recoverFrom(err)
			}
		case <-overdueCheck:
			c.checkOverdue()
		case <-congested:
		case <-c.wake:
		case <-life.Done():
		}
	}
}

// collect takes the route's waiting requests, unless other routes want a turn.
func (c *confirmChannel) collect() {
	if len(c.unwritten) > 0 {
		return
	}
	c.publisher.mu.Lock()
	defer c.publisher.mu.Unlock()
	if r := c.route; r != nil && len(r.waiting) > 0 && (!c.served || len(c.publisher.unserved) == 0) {
		clear(c.spare)
		c.unwritten, r.waiting = r.waiting, c.spare[:0]
		c.spare, c.served, c.checked, c.required = c.unwritten, true, false, 0
	}
}

// keepRoute is called when all that was collected is finished. It reports whether the
// route has more to send at once, and otherwise gives the route up.
func (c *confirmChannel) keepRoute() bool {
	clear(c.spare)
	c.publisher.mu.Lock()
	defer c.publisher.mu.Unlock()
	r := c.route
	if r == nil || c.publisher.closed {
		return false
	}
	if len(r.waiting) > 0 && (!c.served || len(c.publisher.unserved) == 0) {
		return true
	}
	r.channel, c.route, c.mayBeGone = nil, nil, false
	c.retrier.Reset()
	if len(r.waiting) > 0 {
		c.publisher.unserved = append(c.publisher.unserved, r)
	} else {
		delete(c.publisher.routes, r.to)
	}
	c.publisher.idle = append(c.publisher.idle, c)
	c.publisher.dispatch()
	return false
}

// write sends as many requests as there is room for. If the socket is what stops
// it, it returns a channel that says when to go on.
func (c *confirmChannel) write() (congested <-chan struct{}, err error) {
	for len(c.unwritten) > 0 {
		req := c.unwritten[0]
		if req.Finished() {
			c.unwritten = c.unwritten[1:]
			continue
		}
		if len(c.unconfirmed) > 0 && (c.spoilt || req.alone || c.unconfirmed[0].alone || c.mandatory == maxMandatory) {
			return nil, nil
		}
		if err := c.connect(); err != nil {
			return nil, err
		}
		if congested := c.ch.Conn.Congested(); congested != nil {
			return congested, nil
		}
		if err := c.check(req.To); err != nil {
			return nil, err
		}
		if err := c.prepare(req); err != nil {
			req.Finish(err)
			continue
		}
		if err := c.requireLevels(req.levels); err != nil {
			return nil, err
		}
		if !req.BeginWrite() {
			continue
		}
		req.returned = false
		if req.confirm, err = c.ch.PublishWithDeferredConfirm(req.address(c.publisher.names), req.Key, req.Mandatory, false, req.Msg); err != nil {
			c.abortUnlessClosed()
			return nil, c.ch.Wait()
		}
		c.unwritten, c.unconfirmed = c.unwritten[1:], append(c.unconfirmed, req)
		if req.Mandatory {
			c.mandatory++
		}
	}
	return nil, nil
}

// abortUnlessClosed follows a failed write, which may have left half a message.
func (c *confirmChannel) abortUnlessClosed() {
	if !c.ch.IsClosed() {
		c.ch.Conn.Abort()
	}
}

func (c *confirmChannel) connect() error {
	if c.spoilt {
		c.spoilt = false
		c.ch.Close()
	}
	if c.ch != nil {
		if !c.ch.IsClosed() {
			return nil
		}
		if len(c.unconfirmed) > 0 {
			return c.ch.Wait()
		}
	}
	c.ch, c.required = nil, 0
	conn, err := c.publisher.link.Get(c.publisher.tasks.Context())
	if err != nil {
		return err
	}
	ch, err := conn.Channel()
	if err != nil {
		return err
	}
	c.ch, c.returns = ch, ch.NotifyReturn(make(chan amqp.Return, maxMandatory))
	return ch.Explain(ch.Confirm(false))
}

// check fails with [ErrNoExchange] if the exchange does not exist.
func (c *confirmChannel) check(to Destination) error {
	if c.checked || !to.Delayed && !c.mayBeGone {
		return nil
	}
	err := c.ch.Explain(c.ch.ExchangeDeclarePassive(to.Exchange, amqp.ExchangeDirect, false, false, false, false, nil))
	// Some brokers do not let a mere publisher ask, and then their 404 must do.
	if link.IsMissing(err) || c.mayBeGone && link.Code(err) == amqp.AccessRefused {
		return ErrNoExchange
	}
	c.checked, c.mayBeGone = err == nil, c.mayBeGone && err != nil
	return err
}

// prepare refuses a request that cannot be written, and plans its delay.
func (c *confirmChannel) prepare(req *Request) (err error) {
	frame := c.ch.Conn.FrameMax()
	if req.To.Queue != "" { // a copy, which has no sender to tell
		format.Shrink(req.Msg.Headers, frame)
	} else if frame < 128<<10 && format.SizeOf(req.Msg.Headers) > format.HeaderRoom(frame) {
		return fmt.Errorf("%w: the headers do not fit the broker's frame_max of %d", api.ErrTooLarge, frame)
	}
	if req.levels = 0; !req.Due.IsZero() && time.Until(req.Due) > 0 {
		req.levels, err = c.publisher.delays.Plan(c.publisher.tasks.Context(), c.ch.Conn, req.Due)
	}
	return err
}

// finishConfirmed finishes the requests that are confirmed.
func (c *confirmChannel) finishConfirmed() error {
	finished := 0
	defer func() { c.unconfirmed = slices.Delete(c.unconfirmed, 0, finished) }()
	for _, req := range c.unconfirmed {
		select {
		case <-req.confirm.Done():
		default:
			return nil
		}
		if !req.confirm.Acked() && c.ch.IsClosed() {
			return c.ch.Wait()
		}
		c.spoilt = c.spoilt || !req.confirm.Acked() && c.ch.Conn.IsRabbit3()
		if req.Mandatory {
			c.mandatory--
			c.matchReturns(c.unconfirmed[finished:])
		}
		finished, c.aborts = finished+1, 0
		req.Finish(c.result(req))
	}
	c.retrier.Reset()
	return nil
}

// matchReturns marks the requests that came back. A return precedes its confirm,
// and has no number: but returns come in order, and requests that look the same
// are routed the same.
func (c *confirmChannel) matchReturns(unconfirmed []*Request) {
	for len(c.returns) > 0 {
		r := <-c.returns
		i := slices.IndexFunc(unconfirmed, func(req *Request) bool {
			return req.Mandatory && !req.returned && req.Key == r.RoutingKey && req.Msg.MessageId == r.MessageId
		})
		if i >= 0 {
			unconfirmed[i].returned = true
		}
	}
}

func (c *confirmChannel) result(req *Request) error {
	switch {
	case !req.confirm.Acked():
		// Other queues may have taken it.
		return fmt.Errorf("%w: %w", api.ErrUnknownOutcome, link.ErrRefused)
	case req.returned:
		if req.To.Delayed {
			c.publisher.delays.Forget()
		}
		return fmt.Errorf("%w: no queue takes %q from %q", api.ErrUnroutable, format.TagIn(req.To.Exchange, req.Key), req.To.Exchange)
	}
	return nil
}

// requireLevels makes the next publish fail if a level has been deleted, since the
// message would skip it and arrive early. It asks once for each batch.
func (c *confirmChannel) requireLevels(levels uint32) error {
	var queues []string
	if levels != 0 && c.required == 0 {
		queues = append(queues, c.publisher.names.Discard())
	}
	for unasked := levels &^ c.required; unasked != 0; unasked &= unasked - 1 {
		queues = append(queues, c.publisher.names.Delay(bits.TrailingZeros32(unasked)))
	}
	c.required |= levels
	for _, queue := range queues {
		if err := link.RequireExists(c.ch, format.NewQueue(queue, nil)); err != nil {
			c.abortUnlessClosed()
			return c.ch.Wait()
		}
	}
	return nil
}
