// Package pop implements [driver.Source] with POP, the request by which a broker leases
// messages: each stays invisible to the group for a time, unless it is acked.
//
// A source has a poller for each subscription on each broker. A Fetch becomes a demand,
// for which pollers start POPs. What they bring is filtered and becomes leases, which
// Extend and Settle then change or end.
package pop

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/anymq/anymq/api"
	"github.com/anymq/anymq/driver"
	"github.com/anymq/anymq/internal/kit"
	"github.com/anymq/anymq/rocketmq/internal/format"
	"github.com/anymq/anymq/rocketmq/internal/pause"
	"github.com/anymq/anymq/rocketmq/internal/publish"
	"github.com/anymq/anymq/rocketmq/internal/topology"
	"github.com/anymq/anymq/rocketmq/internal/transport"
)

// closeTimeout bounds the requests that Close makes.
const closeTimeout = 5 * time.Second

// Config is what a source needs of a client.
type Config struct {
	Topology  *topology.Cache
	Publisher *publish.Publisher
	Pauses    *pause.Log
	Logger    *slog.Logger
	Roster    *Roster
	// ListLate leaves the source unlisted for its first second. The broker makes a topic
	// for a group's first member, which one that stays only a moment then spares it.
	ListLate bool
	// MaxDeliveries is that of the source's [driver.ConsumeSpec].
	MaxDeliveries int
	// Tasks is the client's, whose end also stops the source.
	Tasks *kit.Tasks
	// Consumers holds the source while it is open.
	Consumers *kit.Closers
}

// source takes messages only while a Fetch wants them.
type source struct {
	cfg Config
	// joined is the group as it was when the source opened.
	joined  *topology.Group
	ordered bool
	retrier retrier
	// clientID is what the broker's tools show. Without one the source is not listed.
	clientID string
	tasks    *kit.Tasks
	// drainedAt has the record's revision for each ended subscription that was read to
	// its end. Only refresh uses it.
	drainedAt map[pollerKey]int64
	// sentBack has a foreign group's retry topic on each broker. Only refresh adds to it, under mu.
	sentBack map[transport.Broker]*sentBack

	mu      sync.Mutex
	pollers []*poller
	// lastPoller is the index of the poller that was last offered a demand.
	lastPoller int
	// demands are those of the Fetch calls that wait. standing is the one with a Window,
	// which lasts between calls.
	demands     []*demand
	standing    *demand
	leases      map[driver.Receipt]*lease
	lastReceipt driver.Receipt
	// working counts the POPs and settlements that Close waits for.
	working int
	// changed wakes those in await when a lease is unlocked, or work or a Fetch ends.
	changed kit.WakeAll
	// err is why Fetch cannot go on.
	err error
}

// Open joins a plain or ordered group. Unless clientID is empty, the broker's tools
// list the source under it.
func Open(ctx context.Context, cfg Config, group, clientID string) (driver.Source, error) {
	g, err := cfg.Topology.AwaitGroup(ctx, group)
	if err == nil {
		err = cmp.Or(g.CheckConsume(), cfg.Topology.CheckNoRetries(ctx, g))
	}
	if err != nil {
		return nil, err
	}
	s := &source{
		cfg: cfg, joined: g, ordered: g.Kind == format.Ordered, tasks: kit.NewTasks(cfg.Tasks.Context()),
		leases: map[driver.Receipt]*lease{}, drainedAt: map[pollerKey]int64{}, sentBack: map[transport.Broker]*sentBack{},
	}
	s.retrier = newRetrier(g, cfg.Publisher, s.tasks)
	// Other clients would leave a share of the queues to a listed member.
	if !g.OpenToOthers() {
		s.clientID = clientID
	}
	if err := s.tasks.Retry(ctx, s.refresh); err != nil {
		s.tasks.Close()
		return nil, err
	}
	s.tasks.Go(s.maintain)
	if err := cfg.Consumers.Add(ctx, s); err != nil {
		return nil, err
	}
	return s, nil
}

func (s *source) maintain() {
	ctx := s.tasks.Context()
	if s.clientID != "" {
		s.cfg.Roster.join(s)
		defer s.cfg.Roster.leave(s)
	}
	if !s.cfg.ListLate {
		s.heartbeat(ctx)
	}
	for ; kit.Sleep(ctx, topology.RefreshEvery); s.heartbeat(ctx) {
		s.dropStaleLeases()
		if err := s.refresh(ctx); kit.IsFinal(err) {
			s.fail(err)
			return
		}
	}
}

// refresh brings the pollers in line with the group's record.
func (s *source) refresh(ctx context.Context) error {
	g, err := s.cfg.Topology.Reread(ctx, s.joined, topology.RefreshEvery/4)
	if err == nil {
		err = s.cfg.Topology.CheckAlone(ctx, g)
	}
	if err != nil {
		return err
	}
	var pollers []*poller
	for _, sub := range g.AllSubscriptions() {
		layout, err := s.cfg.Topology.SubscriptionLayout(ctx, g, sub, topology.LayoutAge)
		if errors.Is(err, api.ErrUnknownTopic) {
			continue
		}
		if err != nil {
			return err
		}
		for _, broker := range layout.Brokers() {
			if g.Foreign() && sub.Topic == "" {
				broker = s.sentBackOn(ctx, broker, g.GroupTopic(sub))
			}
			if key := (pollerKey{broker, g.GroupTopic(sub)}); !s.drained(ctx, g, sub, layout, key) {
				pollers = append(pollers, &poller{pollerKey: key, topic: sub.Topic, id: sub.ID, queues: len(layout.On(broker))})
			}
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for i, fresh := range pollers {
		if at := slices.IndexFunc(s.pollers, func(p *poller) bool { return p.pollerKey == fresh.pollerKey }); at >= 0 {
			pollers[i] = s.pollers[at]
			pollers[i].queues = fresh.queues
		}
	}
	s.pollers = pollers
	s.dispatch()
	return nil
}

// drained reports whether a subscription has ended, and one broker has nothing left of
// it for now. It then gets no poller, which would read on through the topic. A lease
// that runs out gives it one again.
func (s *source) drained(ctx context.Context, g *topology.Group, sub format.Subscription, layout *topology.Layout, key pollerKey) bool {
	switch {
	case !sub.Ended():
		return false
	case !sub.EndedIn(layout.TopicID()):
		return true
	}
	// The queues stay drained while the record is the same, which saves asking each of them.
	if s.drainedAt[key] != g.Revision {
		if n, err := g.Unread(ctx, sub, layout.On(key.broker)); n > 0 || err != nil {
			return false
		}
		s.drainedAt[key] = g.Revision
	}
	n, err := g.UnreadRevived(ctx, sub, key.broker)
	return n == 0 && err == nil
}

// dropStaleLeases forgets the leases that ran out, and releases those that no Fetch came for.
func (s *source) dropStaleLeases() {
	s.mu.Lock()
	defer s.mu.Unlock()
	now := time.Now()
	for _, l := range s.leases {
		s.expire(l, now)
	}
	if d := s.standing; d != nil && len(d.got) > 0 && !slices.Contains(s.demands, d) && now.Sub(d.got[0].handleAt) > topology.RefreshEvery/2 {
		s.release(d.got)
		d.got = nil
	}
}

// fail ends every Fetch, for a reason that cannot heal.
func (s *source) fail(err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.err == nil || errors.Is(err, api.ErrClosed) {
		s.err = err
	}
	for _, d := range s.demands {
		d.changed.Wake()
	}
}

// await waits until ready is true or ctx ends, and reports which. The caller holds s.mu,
// which is unlocked meanwhile.
func (s *source) await(ctx context.Context, ready func() bool) bool {
	for !ready() {
		changed := s.changed.Next()
		s.mu.Unlock()
		select {
		case <-changed:
			s.mu.Lock()
		case <-ctx.Done():
			s.mu.Lock()
			return false
		}
	}
	return true
}

// work runs f in a goroutine that Close lets finish. The caller holds s.mu.
func (s *source) work(f func()) {
	if s.tasks.Go(func() { f(); s.workDone() }) {
		s.working++
	}
}

func (s *source) workDone() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.working--
	s.changed.Wake()
}

func (s *source) Close(ctx context.Context) error {
	defer s.cfg.Consumers.Remove(s)
	defer s.tasks.Close()
	ctx, cancel := context.WithTimeout(ctx, closeTimeout)
	defer cancel()
	s.fail(api.ErrClosed)
	if s.tasks.Stopped() {
		return nil
	}
	s.mu.Lock()
	if s.standing != nil {
		s.cancelDemand(s.standing)
	}
	s.await(ctx, func() bool { return s.working == 0 && len(s.demands) == 0 })
	open := slices.Collect(maps.Values(s.leases))
	settled := settledBehind(open)
	s.mu.Unlock()

	// Ending the invisible times now spares the other members the wait for them.
	eachByBroker(settled, func(_ int, l *lease) {
		_, _ = l.poller.broker.ChangeInvisible(ctx, l.handle, delayOf(*l.outcome), false)
	})
	eachByBroker(open, func(_ int, l *lease) { _ = s.endInPlace(ctx, l, 0, false) })
	s.unlist(ctx)
	s.leaveSentBack(ctx)
	return nil
}
