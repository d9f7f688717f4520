package main

import (
	"context"
	"errors"
	"slices"

	rocketmq "github.com/apache/rocketmq-client-go/v2"
	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"
	"github.com/apache/rocketmq-client-go/v2/rlog"
	"golang.org/x/sync/errgroup"

	"github.com/anymq/anymq/driver"
)

var v2Of = contender{name: "v2", open: openV2}

// v2Endpoint is rocketmq-client-go. Its admin client cannot create a group, so
// anymq declares one: a Pull group, which is what v2's consumers are.
type v2Endpoint struct {
	fullEndpoint // for the cases that v2 does not enter
	name         string
	orderly      bool
	resolver     primitive.NsResolver
	producer     rocketmq.Producer
	objects      *anymqEndpoint
}

func openV2(ctx context.Context, t *trial) (endpoint, error) {
	rlog.SetLogLevel("fatal")
	cfg, err := driver.ParseURL(t.url)
	if err != nil {
		return nil, err
	}
	asPull := *t
	asPull.script.log, asPull.script.ordered = true, false
	// Without a resolver, v2 asks a host on the internet.
	e := &v2Endpoint{name: t.name, orderly: t.script.ordered, resolver: primitive.NewPassthroughResolver(cfg.Addrs)}
	if e.objects, err = openAnymq(ctx, &asPull); err != nil {
		return nil, err
	}
	e.producer, err = rocketmq.NewProducer(producer.WithNsResolver(e.resolver), producer.WithInstanceName(t.name+"send"),
		producer.WithCompressMsgBodyOverHowmuch(1<<30))
	if err != nil {
		return nil, err
	}
	return e, e.producer.Start()
}

func (e *v2Endpoint) close(ctx context.Context) error {
	return errors.Join(e.producer.Shutdown(), e.objects.close(ctx))
}

func (e *v2Endpoint) send(ctx context.Context, body []byte) error {
	return e.sendAll(ctx, primitive.NewMessage(e.name, body))
}

// sendAll tries again after a busy reply, which v2 leaves to its caller.
func (e *v2Endpoint) sendAll(ctx context.Context, messages ...*primitive.Message) (err error) {
	for range 20 {
		if _, err = e.producer.SendSync(ctx, messages...); err == nil {
			break
		}
	}
	return err
}

func (e *v2Endpoint) sendBatches(ctx context.Context, bodies [][]byte) error {
	if e.orderly {
		return e.objects.sendBatches(ctx, bodies) // which puts each key in one queue
	}
	for chunk := range slices.Chunk(bodies, 125) {
		var messages []*primitive.Message
		for _, body := range chunk {
			messages = append(messages, primitive.NewMessage(e.name, body))
		}
		if err := e.sendAll(ctx, messages...); err != nil {
			return err
		}
	}
	return nil
}

func (e *v2Endpoint) consumerOptions() []consumer.Option {
	return []consumer.Option{
		consumer.WithNsResolver(e.resolver), consumer.WithInstance(e.name + "take"), consumer.WithGroupName(e.name),
		consumer.WithConsumeFromWhere(consumer.ConsumeFromFirstOffset), consumer.WithConsumeGoroutineNums(workers),
	}
}

func (e *v2Endpoint) push(ctx context.Context, handle func([]byte)) error {
	c, err := rocketmq.NewPushConsumer(append(e.consumerOptions(), consumer.WithConsumerOrder(e.orderly))...)
	if err != nil {
		return err
	}
	err = c.Subscribe(e.name, consumer.MessageSelector{}, func(_ context.Context, messages ...*primitive.MessageExt) (consumer.ConsumeResult, error) {
		for _, m := range messages {
			handle(m.Body)
		}
		return consumer.ConsumeSuccess, nil
	})
	if err := errors.Join(err, c.Start()); err != nil {
		return err
	}
	<-ctx.Done()
	return c.Shutdown()
}

func (e *v2Endpoint) pull(ctx context.Context, handle func([]byte)) error {
	c, err := rocketmq.NewPullConsumer(e.consumerOptions()...)
	if err != nil {
		return err
	}
	if err := errors.Join(c.Assign(e.name, nil), c.Start()); err != nil {
		return err
	}
	all, err := c.GetTopicRouteInfo(e.name)
	if err != nil {
		return err
	}
	var readers errgroup.Group
	for _, queue := range all {
		readers.Go(func() error {
			// The topic is already full, and PullFrom ignores its context.
			for offset, end := int64(0), int64(1); offset < end; {
				pulled, err := c.PullFrom(ctx, queue, offset, perFetch)
				if err != nil {
					return err
				}
				for _, m := range pulled.GetMessageExts() {
					handle(m.Body)
				}
				offset, end = pulled.NextBeginOffset, pulled.MaxOffset
			}
			return nil
		})
	}
	if err = readers.Wait(); err == nil {
		<-ctx.Done()
	}
	return errors.Join(err, c.Shutdown())
}
