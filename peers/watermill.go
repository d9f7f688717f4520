package main

import (
	"context"
	"errors"
	"sync"

	"github.com/ThreeDotsLabs/watermill"
	wamqp "github.com/ThreeDotsLabs/watermill-amqp/v3/pkg/amqp"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/ThreeDotsLabs/watermill/pubsub/gochannel"
	amqp "github.com/rabbitmq/amqp091-go"
)

var watermillOf = contender{name: "watermill", open: openWatermill}

type watermillEndpoint struct {
	name       string
	publisher  message.Publisher
	subscriber message.Subscriber
	// gochannel drops what is sent before the subscription, so that comes first.
	early   <-chan *message.Message
	objects *plainEndpoint
}

func openWatermill(ctx context.Context, t *trial) (_ endpoint, err error) {
	if t.backend == "postgres" {
		return openWatermillSQL(ctx, t)
	}
	e := &watermillEndpoint{name: t.name}
	if t.backend == "memory" {
		channels := gochannel.NewGoChannel(gochannel.Config{OutputChannelBuffer: prefetch}, watermill.NopLogger{})
		e.publisher, e.subscriber = channels, channels
		e.early, err = channels.Subscribe(ctx, t.name)
		return e, err
	}
	if e.objects, err = openPlain(t, "fanout"); err != nil {
		return nil, err
	}
	config := wamqp.NewDurablePubSubConfig(t.url, wamqp.GenerateQueueNameTopicName)
	config.Queue.Arguments = amqp.Table{"x-queue-type": "quorum"}
	config.Publish.ConfirmDelivery, config.Publish.ChannelPoolSize = true, senders
	config.Consume.Qos.PrefetchCount = prefetch
	if e.publisher, err = wamqp.NewPublisher(config, watermill.NopLogger{}); err != nil {
		return nil, err
	}
	e.subscriber, err = wamqp.NewSubscriber(config, watermill.NopLogger{})
	return e, err
}

func (e *watermillEndpoint) close(ctx context.Context) error {
	err := errors.Join(e.subscriber.Close(), e.publisher.Close())
	if e.objects != nil {
		return errors.Join(err, e.objects.close(ctx))
	}
	return err
}

func (e *watermillEndpoint) send(_ context.Context, body []byte) error {
	return e.publisher.Publish(e.name, message.NewMessage(watermill.NewUUID(), body))
}

func (e *watermillEndpoint) push(ctx context.Context, handle func([]byte)) (err error) {
	messages := e.early
	if messages == nil {
		if messages, err = e.subscriber.Subscribe(ctx, e.name); err != nil {
			return err
		}
	}
	var group sync.WaitGroup
	for range workers {
		group.Go(func() {
			for m := range messages {
				handle(m.Payload)
				m.Ack()
			}
		})
	}
	<-ctx.Done()
	err = e.subscriber.Close()
	group.Wait()
	return err
}
