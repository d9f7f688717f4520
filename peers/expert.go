package main

import (
	"context"
	"errors"
	"sync"

	amqp "github.com/rabbitmq/amqp091-go"
)

// perAck is how many messages one of the expert's acks covers.
const perAck = 128

var expertOf = contender{name: "expert", open: func(_ context.Context, t *trial) (endpoint, error) {
	e, err := openPlain(t, "direct")
	return expertEndpoint{e}, err
}}

// expertEndpoint is the plain client, tuned as anymq is: it has our prefetch, and acks many messages at once.
type expertEndpoint struct{ *plainEndpoint }

func (e expertEndpoint) push(ctx context.Context, handle func([]byte)) error {
	channel, deliveries, err := e.subscribe(ctx, e.name, readAhead+workers, nil)
	if err != nil {
		return err
	}
	acks := &multipleAcks{channel: channel, early: map[uint64]bool{}}
	err = work(deliveries, workers, func(d *amqp.Delivery) error {
		handle(d.Body)
		return acks.finish(d.DeliveryTag)
	})
	return errors.Join(err, acks.flush())
}

// multipleAcks acks up to the first message that a worker still has, so that no ack covers an unhandled one.
type multipleAcks struct {
	channel *amqp.Channel

	mu             sync.Mutex
	acked, handled uint64          // every tag up to these
	early          map[uint64]bool // handled before a lower tag
}

func (a *multipleAcks) finish(tag uint64) error {
	a.mu.Lock()
	defer a.mu.Unlock()
	for a.early[tag] = true; a.early[a.handled+1]; a.handled++ {
		delete(a.early, a.handled+1)
	}
	if a.handled-a.acked < perAck {
		return nil
	}
	return a.flush()
}

func (a *multipleAcks) flush() error {
	if a.acked == a.handled {
		return nil
	}
	a.acked = a.handled
	return a.channel.Ack(a.acked, true)
}
