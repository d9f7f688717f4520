package publish

import (
	"errors"
	"fmt"
	"math/bits"
	"slices"
	"strings"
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

// OverdueCheckEvery is how often a channel that is owed a confirm looks at how long it
// has waited. It starts over on a new connection after checksIfAbandoned if the sender
// has given up, and after checksAtMost in any case.
const (
	OverdueCheckEvery = 5 * time.Second
	checksIfAbandoned = 2
	checksAtMost      = 12
)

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

// checkOverdue ends a connection on which a confirm seems lost, since every later one
// would wait behind it. Closing only the channel needs an answer from it.
func (c *confirmChannel) checkOverdue() {
	first := c.unconfirmed[0]
	if first.confirm != c.overdue || c.publisher.link.Trouble() != nil {
		c.overdue, c.overdueChecks = first.confirm, 0
		return
	}
	limit := checksAtMost
	if strings.HasPrefix(c.ch.Conn.Version(), "3.") {
		// It loses a confirm whenever a stream's writer changes; see recoverFrom.
		limit = min(1+2*c.aborts, limit)
	}
	if c.overdueChecks++; c.overdueChecks >= limit || c.overdueChecks >= checksIfAbandoned && first.Finished() {
		c.aborts++
		c.ch.Conn.Abort()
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
		if len(c.unconfirmed) > 0 && (req.alone || c.unconfirmed[0].alone || c.mandatory == maxMandatory) {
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

// recoverFrom decides what becomes of the collected requests after a channel or
// connection has failed. Those that are not finished go again, in order.
//
// A confirm counts only if all before it have come. When a stream's writer changes, RabbitMQ 3
// repeats the unconfirmed messages under the wrong numbers (rabbitmq-server#12236). The first of
// those is never confirmed, and later messages are taken for duplicates: confirmed, but not stored.
func (c *confirmChannel) recoverFrom(err error) {
	c.matchReturns(c.unconfirmed)
	unconfirmed := c.unconfirmed
	for ; len(unconfirmed) > 0 && unconfirmed[0].confirm.Acked(); unconfirmed = unconfirmed[1:] {
		unconfirmed[0].Finish(c.result(unconfirmed[0]))
	}
	c.unwritten = slices.Concat(unconfirmed, c.unwritten)
	c.unconfirmed, c.mandatory, c.checked, c.required = nil, 0, false, 0
	if c.publisher.tasks.Stopped() || len(c.unwritten) == 0 {
		return
	}

	code := link.Code(err)
	switch {
	case errors.Is(err, ErrNoExchange):
		c.fail(c.unwritten, c.unknownExchange(c.unwritten[0].To.Exchange))
	case link.IsMissing(err):
		c.mayBeGone = true
		if c.unwritten[0].To.Delayed {
			c.publisher.delays.Forget()
		}
	case code == amqp.PreconditionFailed || code == amqp.AccessRefused && strings.Contains(err.Error(), "to topic"):
		c.isolate(unconfirmed, err)
	case errors.Is(err, amqp.ErrChannelMax): // the broker may not yet have freed a closed channel
		c.retrier.Pause(c.publisher.tasks.Context())
	default:
		if failure := c.retrier.GiveUp(link.Classify(err)); failure != nil {
			c.fail(c.unwritten, failure)
		} else if c.ch == nil || c.ch.Conn.Alive() || code == amqp.InternalError {
			c.retrier.Pause(c.publisher.tasks.Context()) // after a lost connection, the link's redial is the pause
		}
	}
}

// isolate finds the one request that the broker objects to.
func (c *confirmChannel) isolate(suspects []*Request, err error) {
	if len(suspects) != 1 {
		for _, req := range suspects {
			req.alone = true
		}
		return
	}
	sentinel := api.ErrInvalid
	if link.Code(err) == amqp.AccessRefused {
		sentinel = api.ErrDenied
	} else if strings.Contains(err.Error(), "message size") {
		sentinel = api.ErrTooLarge
	}
	suspects[0].Finish(fmt.Errorf("%w: %w", sentinel, err))
}

func (c *confirmChannel) fail(requests []*Request, err error) {
	for _, req := range requests {
		req.Finish(err)
	}
}

func (c *confirmChannel) unknownExchange(exchange string) error {
	if topic, ok := c.publisher.names.TopicOf(exchange); ok {
		return format.UnknownTopic(topic, nil)
	}
	return ErrNoExchange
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
