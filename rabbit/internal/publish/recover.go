package publish

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/anymq/anymq/api"
	"github.com/anymq/anymq/rabbit/internal/format"
	"github.com/anymq/anymq/rabbit/internal/link"
)

// OverdueCheckEvery is how often a channel that is owed a confirm looks at how long it
// has waited. It starts over on a new connection after checksIfAbandoned if the sender
// has given up, and after checksAtMost in any case.
const (
	OverdueCheckEvery = 5 * time.Second
	checksIfAbandoned = 2
	checksAtMost      = 12
)

// checkOverdue ends a connection on which a confirm seems lost, since every later one
// would wait behind it. Closing only the channel needs an answer from it.
func (c *confirmChannel) checkOverdue() {
	first := c.unconfirmed[0]
	if first.confirm != c.overdue || c.publisher.link.Trouble() != nil {
		c.overdue, c.overdueChecks = first.confirm, 0
		return
	}
	limit := checksAtMost
	if c.ch.Conn.IsRabbit3() {
		// It loses a confirm whenever a stream's writer changes; see recoverFrom.
		limit = min(1+2*c.aborts, limit)
	}
	if c.overdueChecks++; c.overdueChecks >= limit || c.overdueChecks >= checksIfAbandoned && first.Finished() {
		c.aborts++
		c.ch.Conn.Abort()
	}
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
