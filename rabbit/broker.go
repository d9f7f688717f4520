package rabbit

import (
	"context"
	"sync"

	"github.com/anymq/anymq/api"
	"github.com/anymq/anymq/driver"
	"github.com/anymq/anymq/internal/kit"
	"github.com/anymq/anymq/rabbit/internal/consume"
	"github.com/anymq/anymq/rabbit/internal/deadletter"
	"github.com/anymq/anymq/rabbit/internal/delay"
	"github.com/anymq/anymq/rabbit/internal/format"
	"github.com/anymq/anymq/rabbit/internal/lease"
	"github.com/anymq/anymq/rabbit/internal/link"
	"github.com/anymq/anymq/rabbit/internal/ordered"
	"github.com/anymq/anymq/rabbit/internal/ownership"
	"github.com/anymq/anymq/rabbit/internal/peek"
	"github.com/anymq/anymq/rabbit/internal/publish"
	"github.com/anymq/anymq/rabbit/internal/pull"
	"github.com/anymq/anymq/rabbit/internal/retry"
	"github.com/anymq/anymq/rabbit/internal/roster"
	"github.com/anymq/anymq/rabbit/internal/stats"
	"github.com/anymq/anymq/rabbit/internal/topology"
)

// broker is one client. It only wires the packages together, and passes each call on.
// docs/internals/rabbitmq.md describes them.
type broker struct {
	options
	control   *link.Control
	publisher *publish.Publisher
	locks     *ownership.Locks
	// These three are what differs for an attached client.
	topology topology.Topology
	retries  retry.Method
	delays   publish.Delays

	holders   *lease.Pool
	positions pull.Positions
	letters   *deadletter.Visitor
	roster    *roster.Roster
	stats     *stats.Counter
	peeker    peek.Peeker

	// open holds the sources, logs and peeks.
	open    kit.Closers
	closing sync.Once
}

func open(ctx context.Context, cfg driver.Config) (driver.Broker, error) {
	o, err := optionsOf(cfg)
	if err != nil {
		return nil, err
	}
	control, err := link.Connect(ctx, cfg, o.link)
	if err != nil {
		return nil, err
	}
	b := &broker{options: o, control: control, publisher: publish.New(o.names, control)}
	b.locks = ownership.NewLocks(b.names, control, b.publisher)
	if o.attach {
		b.topology, b.retries, b.delays = topology.NewAttached(control, b.locks, o.deadSuffix, o.brokerDeadQueue), retry.InConsumer{}, delay.None{}
	} else {
		ns := topology.NewNamespace(b.names, control, b.publisher, b.locks, o.upgrade)
		b.topology, b.retries, b.delays = ns, retry.NewInBroker(b.names, control, b.publisher.Append), delay.NewCascade(b.names, control, ns)
	}
	b.publisher.SetDelays(b.delays)
	b.holders = lease.NewPool(b.names, control, b.publisher, b.retries, &b.open)
	b.positions = pull.NewPositions(b.names, control, b.publisher.Append)
	b.letters = deadletter.NewVisitor(b.names, b.topology, b.publisher)
	b.roster = roster.New(b.names, control, b.publisher.AppendReports, cfg.Name)
	b.stats = stats.NewCounter(b.names, control, b.publisher, b.positions, b.roster)
	b.peeker = peek.Peeker{Names: b.names, Control: control, Publisher: b.publisher, Roster: b.roster, Open: &b.open, Visit: b.visit}
	return b, nil
}

// Ping implements [driver.Broker].
func (b *broker) Ping(ctx context.Context) error { return b.control.Ping(ctx) }

// Declare implements [driver.Broker].
func (b *broker) Declare(ctx context.Context, want api.Topology) error {
	return b.topology.Declare(ctx, want)
}

// Remove implements [driver.Broker].
func (b *broker) Remove(ctx context.Context, r driver.Removal) error {
	if r.Namespace && b.namespace == "" {
		return kit.ErrNoNamespace
	}
	for _, name := range r.Backlogs {
		g, err := b.topology.Group(ctx, name)
		if err == nil {
			err = topology.Purge(ctx, b.control, b.names, g)
		}
		if err == nil {
			err = b.stats.ForgetHeads(ctx, g)
		}
		if err != nil {
			return err
		}
	}
	if r.Namespace {
		defer b.delays.Forget()
	} else if len(r.Topics)+len(r.Groups)+len(r.Subscriptions) == 0 {
		return nil
	}
	return b.topology.Remove(ctx, r)
}

// Describe implements [driver.Broker].
func (b *broker) Describe(ctx context.Context, ref driver.Ref) (state driver.State, err error) {
	if ref.Topic != "" {
		state.Queues, err = b.topology.Queues(ctx, ref.Topic)
		return state, err
	}
	g, err := b.topology.Group(ctx, ref.Group)
	if err != nil {
		return state, err
	}
	if state.Group = g.Spec; ref.Stats {
		state.Stats, err = b.stats.Group(ctx, g, ref.Since)
	}
	return state, err
}

// Publish implements [driver.Broker].
func (b *broker) Publish(ctx context.Context, ms []driver.Outgoing, done func(i int, err error)) {
	requests := make([]publish.Request, len(ms))
	for i := range ms {
		b.topology.Address(&requests[i], &ms[i])
	}
	b.publisher.Start(ctx, requests, done)
}

// Consume implements [driver.Broker].
func (b *broker) Consume(ctx context.Context, spec driver.ConsumeSpec) (driver.Source, error) {
	if spec.Atomic {
		return nil, lease.ErrNotAtomic
	}
	g, err := b.topology.GroupToConsume(ctx, spec)
	if err != nil {
		return nil, err
	}
	holder := b.holders.NewHolder(spec, g)
	source, err := b.openSource(ctx, holder, spec, g)
	if err == nil {
		err = b.open.Add(ctx, source)
	}
	if err != nil {
		return nil, err
	}
	if g.Name != "" && !g.Foreign {
		b.roster.Join(holder.Tasks.Context(), source)
	}
	return source, nil
}

// member is a source of either kind.
type member interface {
	driver.Source
	roster.Member
}

func (b *broker) openSource(ctx context.Context, holder *lease.Holder, spec driver.ConsumeSpec, g format.Group) (member, error) {
	if g.Kind != format.OrderedGroup {
		return consume.Open(ctx, holder, spec, g, b.control, b.topology, b.retries)
	}
	ns, err := b.topology.Namespace()
	if err != nil {
		return nil, err
	}
	return ordered.Open(holder, g, b.control, ns, b.locks, b.publisher.Append), nil
}

// OpenLog implements [driver.Broker].
func (b *broker) OpenLog(ctx context.Context, spec driver.LogSpec) (driver.Log, error) {
	ns, err := b.topology.Namespace()
	if err != nil {
		return nil, err
	}
	log, err := pull.Open(ctx, spec, b.positions, ns, b.locks, &b.open)
	if err != nil {
		return nil, err
	}
	if spec.Shared && spec.Group != "" {
		b.roster.Join(log.Life(), log)
	}
	return log, nil
}

// DeadLetters implements [driver.Broker].
func (b *broker) DeadLetters(ctx context.Context, group string, visit func(*api.DeadLetter) driver.DeadAction) error {
	return b.letters.Visit(ctx, group, visit)
}

// Close implements [driver.Broker].
func (b *broker) Close(ctx context.Context) error {
	b.closing.Do(func() {
		b.control.Dialer.Mute()
		b.open.Close(ctx)
		b.roster.Close(ctx)
		b.control.Close(ctx, b.publisher.Close, b.stats.Close)
	})
	return nil
}
