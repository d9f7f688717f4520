package link

import (
	"context"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

// AnswerTimeout is how long the broker may take over a message that it is known to have.
const AnswerTimeout = 10 * time.Second

// Consumer is a basic.consume that one goroutine reads from.
type Consumer struct {
	Channel    *Channel
	Deliveries <-chan amqp.Delivery
	tag        string
}

// StartConsumer starts a consumer with a prefetch of its own.
func (ch *Channel) StartConsumer(queue, tag string, prefetch int, args amqp.Table) (*Consumer, error) {
	err := ch.setPrefetch(prefetch)
	if err != nil {
		return nil, err
	}
	c := &Consumer{Channel: ch, tag: tag}
	c.Deliveries, err = ch.Consume(queue, tag, false, false, false, false, args)
	return c, err
}

// setPrefetch spares a round trip if the last consumer had the same.
func (ch *Channel) setPrefetch(prefetch int) error {
	if prefetch == ch.prefetch {
		return nil
	}
	err := ch.Qos(prefetch, 0, false)
	if err == nil {
		ch.prefetch = prefetch
	}
	return err
}

// Next returns a message that the queue is known to have.
func (c *Consumer) Next(ctx context.Context) (*amqp.Delivery, error) {
	select {
	case <-time.After(AnswerTimeout):
		return nil, ErrSilent
	case d, open := <-c.Deliveries:
		if !open {
			return nil, ErrCancelled
		}
		return &d, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// Cancel ends the consumer, and visits what was on its way.
func (c *Consumer) Cancel(visit func(*amqp.Delivery)) error {
	if err := c.Channel.Cancel(c.tag, false); err != nil {
		return c.Channel.Explain(err)
	}
	for d := range c.Deliveries {
		visit(&d)
	}
	if c.Channel.IsClosed() {
		return c.Channel.Wait()
	}
	return nil
}
