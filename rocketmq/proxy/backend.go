package proxy

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/anymq/anymq/api"
	"github.com/anymq/anymq/driver"
	"github.com/anymq/anymq/internal/kit"
	"github.com/anymq/anymq/rocketmq/internal/format"
	"github.com/anymq/anymq/rocketmq/internal/pause"
	"github.com/anymq/anymq/rocketmq/internal/pull"
	"github.com/anymq/anymq/rocketmq/internal/transport"
	"github.com/anymq/anymq/rocketmq/proxy/internal/catalog"
	"github.com/anymq/anymq/rocketmq/proxy/internal/half"
	"github.com/anymq/anymq/rocketmq/proxy/internal/receive"
	"github.com/anymq/anymq/rocketmq/proxy/internal/rpc"
	"github.com/anymq/anymq/rocketmq/proxy/internal/send"
)

// backend implements driver.Broker, by handing each call to the package that has the job.
type backend struct {
	name      string
	client    *rpc.Client
	events    *kit.Events
	tasks     *kit.Tasks
	consumers *kit.Closers
	catalog   *catalog.Catalog
	sender    *send.Sender
	receive   receive.Config
	// logs is nil if the address serves gRPC alone. The engine then makes no call that needs it.
	logs *logs
}

// newBackend takes a nil cluster if the address serves gRPC alone.
func newBackend(cfg driver.Config, client *rpc.Client, cluster transport.Cluster, events *kit.Events) *backend {
	b := &backend{name: cfg.Name, client: client, events: events, tasks: kit.NewTasks(context.Background()), consumers: new(kit.Closers)}
	names, pauses := format.NewNames(cfg.Namespace).Shared(), pause.NewLog(cfg.Logger)
	known := catalog.Config{Client: client, Names: names, Tasks: b.tasks, NewClientID: func() string { return newClientID(cfg.Name) }}
	if cluster != nil {
		b.logs = newLogs(cfg.Name, pull.Config{
			Cluster: cluster, Names: names, Proxied: true, Pauses: pauses, Logger: cfg.Logger, Tasks: b.tasks, Consumers: b.consumers,
		})
		known.FindGroup, known.OnGroup = b.logs.findGroup, b.logs.rememberGroup
	}
	b.catalog = catalog.New(known)
	b.sender = send.New(send.Config{Client: client, Catalog: b.catalog, Pauses: pauses, Events: events})
	b.receive = receive.Config{
		Client: client, Catalog: b.catalog, Pauses: pauses, Logger: cfg.Logger, Tasks: b.tasks, Consumers: b.consumers,
		NewClientID: func(name string) string { return newClientID(cmp.Or(name, cfg.Name)) },
	}
	return b
}

func (b *backend) Capabilities() api.Capabilities { return capabilities(b.logs != nil) }

func (b *backend) Ping(ctx context.Context) error { return b.client.Ping(ctx) }

func (b *backend) Declare(ctx context.Context, t api.Topology) error {
	return b.catalog.Declare(ctx, t)
}

func (b *backend) Remove(context.Context, driver.Removal) error {
	return fmt.Errorf("%w: RocketMQ's proxy deletes and purges nothing; use rocketmq://", errors.ErrUnsupported)
}

func (b *backend) Describe(ctx context.Context, ref driver.Ref) (driver.State, error) {
	if ref.Group == "" {
		r, err := b.catalog.AwaitRoute(ctx, ref.Topic)
		if err != nil {
			return driver.State{}, err
		}
		return driver.State{Queues: r.Queues()}, nil
	}
	if b.logs != nil {
		return b.logs.describeGroup(ctx, ref)
	}
	g, err := b.catalog.Group(ref.Group)
	if err == nil && ref.Stats {
		// There are no figures to ask for, but a monitor must still notice an outage.
		err = b.Ping(ctx)
	}
	return driver.State{Group: g}, err
}

func (b *backend) Publish(ctx context.Context, ms []driver.Outgoing, done func(i int, err error)) {
	b.sender.Publish(ctx, ms, done)
}

func (b *backend) Consume(ctx context.Context, spec driver.ConsumeSpec) (driver.Source, error) {
	switch {
	case spec.Atomic:
		return nil, fmt.Errorf("%w: RocketMQ cannot commit sends and acks as one", errors.ErrUnsupported)
	case spec.Group == "":
		return pull.OpenBroadcast(ctx, b.logs.pull, spec.Broadcast)
	}
	return receive.Open(ctx, b.receive, spec)
}

func (b *backend) OpenLog(ctx context.Context, spec driver.LogSpec) (driver.Log, error) {
	return pull.OpenLog(ctx, b.logs.pull, spec, format.NewClientID(cmp.Or(spec.Name, b.name)))
}

func (b *backend) OpenHalf(ctx context.Context, spec driver.HalfSpec) (driver.HalfSession, error) {
	cfg := half.Config{Client: b.client, Catalog: b.catalog, Sender: b.sender, Tasks: b.tasks, Sessions: b.consumers}
	return half.Open(ctx, cfg, spec, newClientID(b.name))
}

func (b *backend) DeadLetters(ctx context.Context, group string, visit func(*api.DeadLetter) driver.DeadAction) error {
	return b.logs.deadLetters.Visit(ctx, group, visit)
}

// Close closes the consumers first, since they give messages back as they close.
func (b *backend) Close(ctx context.Context) error {
	b.events.Listen(nil)
	_ = b.consumers.Close(ctx) // a consumer's Close has no failure to report
	b.sender.Close()
	b.tasks.Stop()
	b.client.Close()
	if b.logs != nil {
		b.logs.pull.Cluster.Close()
	}
	b.tasks.Close()
	return nil
}
