package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/anymq/anymq/api"
)

// backoff is anymq's default wait before a first retry.
const backoff = time.Second

var errOnPurpose = errors.New("the benchmark fails this message")

// A retrier is a Push consumer that brings a message back after the backoff if handle returns false.
type retrier interface {
	pushOrRetry(ctx context.Context, handle func(body []byte) bool) error
}

// retryOnce fails each message once. It is timed from the first failure to the last success, so one backoff counts.
var retryOnce = script{cases: "retry", retries: true, play: func(ctx context.Context, t *trial, e endpoint) error {
	if err := e.(fullEndpoint).sendBatches(ctx, t.bodies(t.count)); err != nil {
		return err
	}
	failed, succeeded := newLedger(t.count), newLedger(t.count)
	defer t.profile("retry")()
	err := succeeded.collect(ctx, func(ctx context.Context, succeed func([]byte)) error {
		return e.(retrier).pushOrRetry(ctx, func(body []byte) bool {
			if !failed.seen[numberOf(body)].Load() {
				failed.note(body)
				return false
			}
			succeed(body)
			return true
		})
	}, succeeded.note, nil)
	if err == nil {
		t.record("retry", t.count, failed.first, succeeded.last)
	}
	return err
}}

func (e *anymqEndpoint) pushOrRetry(ctx context.Context, handle func([]byte) bool) error {
	return e.client.Push(e.options, func(_ context.Context, d *api.Delivery) error {
		if !handle(d.Body) {
			return errOnPurpose
		}
		return nil
	}).Run(ctx)
}

// retryArguments make a queue dead-letter into another without loss.
func retryArguments(to string) amqp.Table {
	return amqp.Table{
		"x-queue-type": "quorum", "x-dead-letter-exchange": "", "x-dead-letter-routing-key": to,
		"x-dead-letter-strategy": "at-least-once", "x-overflow": "reject-publish",
	}
}

// pushOrRetry is RabbitMQ's usual recipe: a rejected message waits in a second queue until it expires there.
func (e *plainEndpoint) pushOrRetry(ctx context.Context, handle func([]byte) bool) error {
	waiting := retryArguments(e.name)
	waiting["x-message-ttl"] = backoff.Milliseconds()
	if err := e.declare(e.name+"wait", waiting); err != nil {
		return err
	}
	_, deliveries, err := e.subscribe(ctx, e.name, prefetch, nil)
	if err != nil {
		return err
	}
	return work(deliveries, workers, func(d *amqp.Delivery) error {
		if !handle(d.Body) {
			return d.Reject(false)
		}
		return d.Ack(false)
	})
}

// onRabbitOf is anymq on RabbitMQ, as a peer for anymq on another broker.
var onRabbitOf = contender{name: "on-rabbit", open: func(ctx context.Context, t *trial) (_ endpoint, err error) {
	if t.url, err = brokerURL("rabbit"); err != nil {
		return nil, err
	}
	return openAnymq(ctx, t)
}}

// redrive rejects every message, times one call of Redrive, and checks that they all come again.
var redrive = ownScript("redrive", func(ctx context.Context, t *trial, e *anymqEndpoint, name string) error {
	if err := e.sendBatches(ctx, t.bodies(t.count)); err != nil {
		return err
	}
	rejected, again := newLedger(t.count), newLedger(t.count)
	if err := rejected.collect(ctx, func(ctx context.Context, handle func([]byte)) error {
		return e.client.Push(e.options, func(_ context.Context, d *api.Delivery) error {
			handle(d.Body)
			return api.Reject(errOnPurpose)
		}).Run(ctx)
	}, rejected.note, nil); err != nil {
		return err
	}
	if err := t.measure(name, t.count, func() error {
		n, err := e.client.Redrive(ctx, e.name, nil)
		if err == nil && n != t.count {
			return fmt.Errorf("%d of %d dead letters were redriven", n, t.count)
		}
		return err
	}); err != nil {
		return err
	}
	return again.collect(ctx, e.push, again.note, nil)
})
