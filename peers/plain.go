package main

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"sync/atomic"

	"github.com/google/uuid"
	amqp "github.com/rabbitmq/amqp091-go"
	"golang.org/x/sync/errgroup"
)

var plainOf = contender{name: "plain", open: func(_ context.Context, t *trial) (endpoint, error) { return openPlain(t, "direct") }}

var errNacked = errors.New("the broker refused a message")

// plainEndpoint is amqp091-go written by hand: an exchange bound to a quorum
// queue or to streams, one confirming channel, and a connection each way.
type plainEndpoint struct {
	name            string
	queues          []string // those that are sent to
	declared        []string
	sending, taking *amqp.Connection
	channel         *amqp.Channel
	turn            atomic.Uint64
}

func openPlain(t *trial, exchangeKind string) (e *plainEndpoint, err error) {
	e = &plainEndpoint{name: t.name, queues: []string{t.name}}
	arguments := amqp.Table{"x-queue-type": "quorum"}
	if t.script.retries {
		arguments = retryArguments(t.name + "wait")
	}
	if t.script.log {
		arguments, e.queues = amqp.Table{"x-queue-type": "stream"}, nil
		for i := range queues {
			e.queues = append(e.queues, t.name+strconv.Itoa(i))
		}
	}
	if e.sending, err = amqp.Dial(t.url); err != nil {
		return nil, err
	}
	if e.taking, err = amqp.Dial(t.url); err != nil {
		return nil, err
	}
	if e.channel, err = e.sending.Channel(); err != nil {
		return nil, err
	}
	err = errors.Join(e.channel.Confirm(false), e.channel.ExchangeDeclare(t.name, exchangeKind, true, false, false, false, nil))
	for _, queue := range e.queues {
		err = errors.Join(err, e.declare(queue, arguments), e.channel.QueueBind(queue, queue, t.name, false, nil))
	}
	return e, err
}

func (e *plainEndpoint) declare(queue string, arguments amqp.Table) error {
	e.declared = append(e.declared, queue)
	_, err := e.channel.QueueDeclare(queue, true, false, false, false, arguments)
	return err
}

func (e *plainEndpoint) close(context.Context) error {
	err := e.taking.Close()
	for _, queue := range e.declared {
		_, deleteErr := e.channel.QueueDelete(queue, false, false, false)
		err = errors.Join(err, deleteErr)
	}
	return errors.Join(err, e.channel.ExchangeDelete(e.name, false, false), e.sending.Close())
}

func (e *plainEndpoint) publish(body []byte) (*amqp.DeferredConfirmation, error) {
	queue := e.queues[e.turn.Add(1)%uint64(len(e.queues))]
	return e.channel.PublishWithDeferredConfirm(e.name, queue, false, false,
		amqp.Publishing{DeliveryMode: amqp.Persistent, MessageId: uuid.NewString(), Body: body})
}

func (e *plainEndpoint) send(_ context.Context, body []byte) error {
	return confirmed(e.publish(body))
}

func confirmed(confirm *amqp.DeferredConfirmation, err error) error {
	if err == nil && !confirm.Wait() {
		return errNacked
	}
	return err
}

func (e *plainEndpoint) sendAsync(_ context.Context, bodies [][]byte) error {
	confirms := make([]*amqp.DeferredConfirmation, len(bodies))
	for i, body := range bodies {
		if i >= inFlight && !confirms[i-inFlight].Wait() {
			return errNacked
		}
		var err error
		if confirms[i], err = e.publish(body); err != nil {
			return err
		}
	}
	for _, confirm := range confirms {
		if !confirm.Wait() {
			return errNacked
		}
	}
	return nil
}

func (e *plainEndpoint) sendBatches(ctx context.Context, bodies [][]byte) error {
	for chunk := range slices.Chunk(bodies, perBatch) {
		if err := e.sendAsync(ctx, chunk); err != nil {
			return err
		}
	}
	return nil
}

func (e *plainEndpoint) push(ctx context.Context, handle func([]byte)) error {
	return e.consume(ctx, e.name, nil, workers, 1, handle)
}

func (e *plainEndpoint) simple(ctx context.Context, handle func([]byte)) error {
	return e.push(ctx, handle)
}

func (e *plainEndpoint) pull(ctx context.Context, handle func([]byte)) error {
	var streams errgroup.Group
	for _, queue := range e.queues {
		streams.Go(func() error { return e.consume(ctx, queue, amqp.Table{"x-stream-offset": "first"}, 1, 64, handle) })
	}
	return streams.Wait()
}

func (e *plainEndpoint) consume(ctx context.Context, queue string, args amqp.Table, goroutines int, ackEvery uint64, handle func([]byte)) error {
	_, deliveries, err := e.subscribe(ctx, queue, prefetch, args)
	if err != nil {
		return err
	}
	return work(deliveries, goroutines, func(d *amqp.Delivery) error {
		if handle(d.Body); d.DeliveryTag%ackEvery != 0 {
			return nil
		}
		return d.Ack(ackEvery > 1)
	})
}

// subscribe consumes a queue on a channel of its own, until ctx ends.
func (e *plainEndpoint) subscribe(ctx context.Context, queue string, prefetch int, args amqp.Table) (*amqp.Channel, <-chan amqp.Delivery, error) {
	channel, err := e.taking.Channel()
	if err != nil {
		return nil, nil, err
	}
	if err := channel.Qos(prefetch, 0, false); err != nil {
		return nil, nil, err
	}
	deliveries, err := channel.ConsumeWithContext(ctx, queue, "", false, false, false, false, args)
	return channel, deliveries, err
}

// work shares the deliveries among goroutines.
func work(deliveries <-chan amqp.Delivery, goroutines int, handle func(*amqp.Delivery) error) error {
	var group errgroup.Group
	for range goroutines {
		group.Go(func() error {
			var d amqp.Delivery // one for all, since handle makes it escape
			for d = range deliveries {
				if err := handle(&d); err != nil {
					return err
				}
			}
			return nil
		})
	}
	return group.Wait()
}
