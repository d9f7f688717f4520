package main

import (
	"context"
	"errors"
	"time"

	"gocloud.dev/pubsub"
	"gocloud.dev/pubsub/mempubsub"
	"gocloud.dev/pubsub/rabbitpubsub"
	"golang.org/x/sync/errgroup"
)

var gocdkOf = contender{name: "gocdk", open: openGocdk}

type gocdkEndpoint struct {
	topic        *pubsub.Topic
	subscription *pubsub.Subscription
	objects      *plainEndpoint
}

func openGocdk(_ context.Context, t *trial) (endpoint, error) {
	if t.backend == "memory" {
		topic := mempubsub.NewTopic()
		return &gocdkEndpoint{topic: topic, subscription: mempubsub.NewSubscription(topic, time.Minute)}, nil
	}
	objects, err := openPlain(t, "fanout")
	if err != nil {
		return nil, err
	}
	return &gocdkEndpoint{
		topic:        rabbitpubsub.OpenTopic(objects.sending, t.name, nil),
		subscription: rabbitpubsub.OpenSubscription(objects.taking, t.name, &rabbitpubsub.SubscriptionOptions{PrefetchCount: new(prefetch)}),
		objects:      objects,
	}, nil
}

func (e *gocdkEndpoint) close(ctx context.Context) error {
	err := errors.Join(e.subscription.Shutdown(ctx), e.topic.Shutdown(ctx))
	if e.objects != nil {
		return errors.Join(err, e.objects.close(ctx))
	}
	return err
}

func (e *gocdkEndpoint) send(ctx context.Context, body []byte) error {
	return e.topic.Send(ctx, &pubsub.Message{Body: body})
}

func (e *gocdkEndpoint) push(ctx context.Context, handle func([]byte)) error {
	var group errgroup.Group
	for range workers {
		group.Go(func() error {
			for {
				m, err := e.subscription.Receive(ctx)
				if err != nil {
					return err
				}
				handle(m.Body)
				m.Ack()
			}
		})
	}
	return group.Wait()
}
