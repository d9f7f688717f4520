package main

import (
	"bytes"
	"context"
	"errors"
	"time"

	"github.com/google/uuid"
	amqp "github.com/rabbitmq/amqp091-go"
	"golang.org/x/sync/errgroup"

	"github.com/anymq/anymq/api"
)

// An echoer answers each request with the request's own body.
type echoer interface {
	// echo returns the call that makes one request, and the responder, which runs until ctx ends.
	echo(ctx context.Context) (request requestFunc, respond func() error, err error)
}

type requestFunc func(body []byte) (reply []byte, err error)

// requests times one request after another, from the call to its return.
var requests = script{cases: "request", play: func(ctx context.Context, t *trial, e endpoint) error {
	const warmUp = 50
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	group, ctx := errgroup.WithContext(ctx)
	request, respond, err := e.(echoer).echo(ctx)
	if err != nil {
		return err
	}
	group.Go(respond)
	var took []float64
	ask := func(bodies [][]byte) error {
		for _, body := range bodies {
			start := time.Now()
			reply, err := request(body)
			if err != nil {
				return err
			}
			took = append(took, float64(time.Since(start))/float64(time.Millisecond))
			if !bytes.Equal(reply, body) {
				return errors.New("a request got the reply to another")
			}
		}
		return nil
	}
	bodies := t.bodies(warmUp + t.count)
	if err = ask(bodies[:warmUp]); err == nil {
		err = t.measure("request", t.count, func() error { return ask(bodies[warmUp:]) })
	}
	if err == nil {
		t.results[0].setLatency(took[warmUp:])
	}
	stop()
	return errors.Join(err, group.Wait())
}}

func (e *anymqEndpoint) echo(ctx context.Context) (requestFunc, func() error, error) {
	responder := e.client.Push(e.options, e.client.Respond(func(_ context.Context, d *api.Delivery) (api.Message, error) {
		return api.Message{Body: d.Body}, nil
	}))
	return func(body []byte) ([]byte, error) {
		reply, err := e.client.Request(ctx, e.message(body))
		if err != nil {
			return nil, err
		}
		return reply.Body, nil
	}, func() error { return responder.Run(ctx) }, nil
}

// echo is as durable as anymq's. Requests and replies are persistent and confirmed, both wait in quorum queues, and
// a request is acked after its reply is confirmed.
func (e *plainEndpoint) echo(ctx context.Context) (requestFunc, func() error, error) {
	replyTo := e.name + "replies"
	if err := e.declare(replyTo, amqp.Table{"x-queue-type": "quorum"}); err != nil {
		return nil, nil, err
	}
	_, replies, repliesErr := e.subscribe(ctx, replyTo, prefetch, nil)
	_, incoming, incomingErr := e.subscribe(ctx, e.name, prefetch, nil)
	send := func(exchange, queue string, p amqp.Publishing) error {
		p.DeliveryMode, p.MessageId = amqp.Persistent, uuid.NewString()
		return confirmed(e.channel.PublishWithDeferredConfirm(exchange, queue, true, false, p))
	}
	request := func(body []byte) ([]byte, error) {
		if err := send(e.name, e.name, amqp.Publishing{ReplyTo: replyTo, CorrelationId: uuid.NewString(), Body: body}); err != nil {
			return nil, err
		}
		reply, ok := <-replies
		if !ok {
			return nil, errors.New("the consumer of the replies has ended")
		}
		return reply.Body, reply.Ack(false)
	}
	respond := func() error {
		return work(incoming, workers, func(d *amqp.Delivery) error {
			if err := send("", d.ReplyTo, amqp.Publishing{CorrelationId: d.CorrelationId, Body: d.Body}); err != nil {
				return err
			}
			return d.Ack(false)
		})
	}
	return request, respond, errors.Join(repliesErr, incomingErr)
}
