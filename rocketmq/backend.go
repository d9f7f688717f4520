package rocketmq

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/anymq/anymq/api"
	"github.com/anymq/anymq/driver"
	"github.com/anymq/anymq/internal/kit"
	"github.com/anymq/anymq/rocketmq/internal/deadletter"
	"github.com/anymq/anymq/rocketmq/internal/format"
	"github.com/anymq/anymq/rocketmq/internal/half"
	"github.com/anymq/anymq/rocketmq/internal/pause"
	"github.com/anymq/anymq/rocketmq/internal/pop"
	"github.com/anymq/anymq/rocketmq/internal/publish"
	"github.com/anymq/anymq/rocketmq/internal/pull"
	"github.com/anymq/anymq/rocketmq/internal/records"
	"github.com/anymq/anymq/rocketmq/internal/stats"
	"github.com/anymq/anymq/rocketmq/internal/topology"
	"github.com/anymq/anymq/rocketmq/internal/transport"
)

// backend implements driver.Broker, by handing each call to the package that has the
// job. Elsewhere in this backend, "broker" means one RocketMQ server.
type backend struct {
	name     string
	attached bool

	cluster     transport.Cluster
	events      *kit.Events
	tasks       *kit.Tasks
	consumers   *kit.Closers
	topology    *topology.Cache
	admin       topology.Admin
	publisher   *publish.Publisher
	deadLetters deadletter.Store
	stats       stats.Counter
	pop         pop.Config
	pull        pull.Config
	half        half.Config
}

func newBackend(cfg driver.Config, cluster transport.Cluster, events *kit.Events) *backend {
	var (
		names     = format.NewNames(cfg.Namespace)
		tasks     = kit.NewTasks(context.Background())
		consumers = new(kit.Closers)
		pauses    = pause.NewLog(cfg.Logger)
		store     = records.NewStore(cluster, tasks, func() string { return format.NewClientID(cfg.Name) })
	)
	newTopology := topology.Manage
	if cfg.Attach {
		newTopology = topology.Attach
	}
	cache, admin := newTopology(topology.Config{Cluster: cluster, Records: store, Names: names, Tasks: tasks, Logger: cfg.Logger})
	publisher := publish.New(publish.Config{Topology: cache, Names: names, Pauses: pauses, Events: events})
	deadLetters := deadletter.Store{Topology: cache, Publisher: publisher, Names: names, Tasks: tasks}
	return &backend{
		name: cfg.Name, attached: cfg.Attach,
		cluster: cluster, events: events, tasks: tasks, consumers: consumers, topology: cache, admin: admin, publisher: publisher,
		deadLetters: deadLetters,
		stats:       stats.Counter{Topology: cache, Publisher: publisher, DeadLetters: deadLetters, Names: names, Tasks: tasks},
		pop:         pop.Config{Roster: new(pop.Roster), Topology: cache, Publisher: publisher, Pauses: pauses, Logger: cfg.Logger, Tasks: tasks, Consumers: consumers},
		half:        half.Config{Cluster: cluster, Topology: cache, Publisher: publisher, Names: names, Tasks: tasks, Sessions: consumers},
		pull: pull.Config{
			Cluster: cluster, Names: names, Records: store, Topology: cache, RecordStart: admin.RecordStart,
			Pauses: pauses, Logger: cfg.Logger, Tasks: tasks, Consumers: consumers,
		},
	}
}

func (b *backend) Capabilities() api.Capabilities { return capabilities(b.attached) }

func (b *backend) Ping(ctx context.Context) error { return b.cluster.Ping(ctx) }

func (b *backend) Declare(ctx context.Context, t api.Topology) error { return b.admin.Declare(ctx, t) }

func (b *backend) Remove(ctx context.Context, r driver.Removal) error {
	if r.Namespace {
		defer b.publisher.ForgetTopics()
	}
	return b.admin.Remove(ctx, r)
}

func (b *backend) Describe(ctx context.Context, ref driver.Ref) (driver.State, error) {
	if ref.Group == "" {
		l, err := b.topology.AwaitLayout(ctx, ref.Topic)
		if err != nil {
			return driver.State{}, err
		}
		return driver.State{Queues: l.Queues(ref.Topic)}, nil
	}
	g, err := b.topology.AwaitGroup(ctx, ref.Group)
	if err != nil {
		return driver.State{}, err
	}
	state := driver.State{Group: g.Spec()}
	if ref.Stats {
		state.Stats, err = kit.Retry(ctx, b.tasks, func(ctx context.Context) (api.Stats, error) { return b.stats.Stats(ctx, g) })
	}
	return state, err
}

func (b *backend) Publish(ctx context.Context, ms []driver.Outgoing, done func(i int, err error)) {
	b.publisher.Publish(ctx, ms, done)
}

func (b *backend) Consume(ctx context.Context, spec driver.ConsumeSpec) (driver.Source, error) {
	if spec.Atomic {
		return nil, fmt.Errorf("%w: RocketMQ cannot commit sends and acks as one", errors.ErrUnsupported)
	}
	if spec.Group == "" {
		return pull.OpenBroadcast(ctx, b.pull, spec.Broadcast)
	}
	cfg, name := b.pop, cmp.Or(spec.Name, b.name)
	cfg.ListLate, cfg.MaxDeliveries = name == "", spec.MaxDeliveries
	return pop.Open(ctx, cfg, spec.Group, format.NewClientID(name))
}

func (b *backend) OpenLog(ctx context.Context, spec driver.LogSpec) (driver.Log, error) {
	return pull.OpenLog(ctx, b.pull, spec, format.NewClientID(cmp.Or(spec.Name, b.name)))
}

func (b *backend) OpenHalf(ctx context.Context, spec driver.HalfSpec) (driver.HalfSession, error) {
	return half.Open(ctx, b.half, spec, format.NewClientID(b.name))
}

func (b *backend) DeadLetters(ctx context.Context, group string, visit func(*api.DeadLetter) driver.DeadAction) error {
	return b.deadLetters.Visit(ctx, group, visit)
}

// Close closes the consumers first, since they send copies and acks as they close.
func (b *backend) Close(ctx context.Context) error {
	b.events.Listen(nil)
	_ = b.consumers.Close(ctx) // a consumer's Close has no failure to report
	b.publisher.Close()
	b.tasks.Stop()
	b.cluster.Close()
	b.tasks.Close()
	return nil
}
