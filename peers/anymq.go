package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/anymq/anymq"
	"github.com/anymq/anymq/api"
)

var anymqOf = contender{name: "anymq", open: func(ctx context.Context, t *trial) (endpoint, error) {
	if t.backend == proxyBackend {
		return openProxied(ctx, t)
	}
	return openAnymq(ctx, t)
}}

// errorsOnly leaves out the line that each retry and dead letter would log.
var errorsOnly = slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelError}))

// anymqEndpoint has default options, but for the log and the number of workers.
type anymqEndpoint struct {
	client       *anymq.Client
	name         string
	keys         int
	ownsDatabase bool // which is removed as a whole
	topology     api.Topology
	options      api.PushOptions
}

func openAnymq(ctx context.Context, t *trial) (*anymqEndpoint, error) {
	client, err := anymq.Open(ctx, t.url, &anymq.Options{Logger: errorsOnly})
	if err != nil {
		return nil, err
	}
	e := &anymqEndpoint{client: client, name: t.name, keys: t.script.keys, ownsDatabase: t.db != nil, options: api.PushOptions{Group: t.name, Concurrency: workers}}
	e.topology = api.Topology{
		Topics: []api.Topic{{Name: t.name, Queues: queues}},
		Groups: []api.Group{{Name: t.name, Pull: t.script.log, Ordered: t.script.ordered, Subscriptions: []api.Subscription{{Topic: t.name}}}},
	}
	if t.backend == proxyBackend {
		e.topology.Topics[0].Type, e.topology.Groups[0].Shared = api.TopicNormal, true
	}
	if err := client.Declare(ctx, e.topology); err != nil {
		return nil, errors.Join(err, client.Close(ctx))
	}
	return e, nil
}

func (e *anymqEndpoint) close(ctx context.Context) error {
	if e.ownsDatabase {
		return e.client.Close(ctx)
	}
	return errors.Join(e.client.Delete(ctx, e.topology), e.client.Close(ctx))
}

func (e *anymqEndpoint) message(body []byte) api.Message {
	m := api.Message{Topic: e.name, Body: body}
	if e.keys > 0 {
		m.Key = keyNames[numberOf(body)%e.keys]
	}
	return m
}

func (e *anymqEndpoint) send(ctx context.Context, body []byte) error {
	_, err := e.client.Send(ctx, e.message(body))
	return err
}

func (e *anymqEndpoint) sendAsync(ctx context.Context, bodies [][]byte) error {
	sender := e.client.NewSender()
	for _, body := range bodies {
		if err := sender.SendAsync(ctx, e.message(body)); err != nil {
			return err
		}
	}
	return sender.Flush(ctx)
}

func (e *anymqEndpoint) sendBatches(ctx context.Context, bodies [][]byte) error {
	return e.sendBatchesTo(ctx, e.client, bodies)
}

func (e *anymqEndpoint) sendBatchesTo(ctx context.Context, to api.Producer, bodies [][]byte) error {
	batch := make([]api.Message, 0, perBatch)
	for chunk := range slices.Chunk(bodies, perBatch) {
		batch = batch[:0]
		for _, body := range chunk {
			batch = append(batch, e.message(body))
		}
		if _, err := to.SendBatch(ctx, batch); err != nil {
			return err
		}
	}
	return nil
}

func (e *anymqEndpoint) push(ctx context.Context, handle func([]byte)) error {
	var respent atomic.Int64
	err := e.client.Push(e.options, func(_ context.Context, d *api.Delivery) error {
		if d.Attempt > 1 {
			respent.Add(1)
		}
		handle(d.Body)
		return nil
	}).Run(ctx)
	if n := respent.Load(); n > 0 {
		return fmt.Errorf("%d messages lost an attempt that no handler made", n)
	}
	return err
}

// simple has as many messages out at once as the peers' prefetch.
func (e *anymqEndpoint) simple(ctx context.Context, handle func([]byte)) error {
	consumer, err := e.client.Simple(ctx, api.SimpleOptions{Group: e.name})
	if err != nil {
		return err
	}
	settling := context.WithoutCancel(ctx)
	receivers, ctx := errgroup.WithContext(ctx)
	for range prefetch / perFetch {
		receivers.Go(func() error {
			for {
				ds, err := consumer.Receive(ctx, perFetch, time.Minute)
				if err != nil {
					return err
				}
				for _, d := range ds {
					handle(d.Body)
				}
				if err := consumer.Ack(settling, ds...); err != nil {
					return err
				}
			}
		})
	}
	return errors.Join(receivers.Wait(), consumer.Close(settling))
}

func (e *anymqEndpoint) pull(ctx context.Context, handle func([]byte)) (err error) {
	consumer, err := e.client.Pull(ctx, api.PullOptions{Group: e.name, Manual: true})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, consumer.Close(context.WithoutCancel(ctx))) }()
	all, err := consumer.Queues(ctx, e.name)
	if err == nil {
		err = consumer.Assign(ctx, all...)
	}
	for err == nil {
		var records []*api.Record
		records, err = consumer.Poll(ctx, inFlight)
		for _, r := range records {
			handle(r.Body)
		}
	}
	return err
}
