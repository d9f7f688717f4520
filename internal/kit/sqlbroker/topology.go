package sqlbroker

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"strconv"
	"strings"
	"time"

	"github.com/anymq/anymq/api"
	"github.com/anymq/anymq/driver"
	"github.com/anymq/anymq/internal/kit"
	"github.com/anymq/anymq/internal/kit/sqlbroker/sqldb"
)

// isCurrent holds if the namespace $1 still has the topology of version $2.
const isCurrent = `(SELECT version FROM anymq_namespaces WHERE name = $1) = $2`

var (
	selectVersion = sqldb.NewQuery(`SELECT COALESCE((SELECT version FROM anymq_namespaces WHERE name = $1), 0)`)
	selectTopics  = sqldb.NewQuery(`SELECT id, name, queues, default_queues, log, max_age_ns, max_bytes FROM anymq_topics WHERE namespace = $1`)
	selectGroups  = sqldb.NewQuery(`SELECT id, name, kind, subscriptions FROM anymq_groups WHERE namespace = $1`)
)

// The values of the column kind.
const (
	kindPlain     = "plain"
	kindOrdered   = "ordered"
	kindPull      = "pull"
	kindBroadcast = "broadcast"
)

// topology is one version of a namespace's topics and groups. It never changes once it is
// shared, so each client keeps the latest that it has seen and checks only the version.
type topology struct {
	version int64
	topics  map[string]*topic
	groups  map[string]*group
	// subscribers holds the groups that get a copy of each message, by topic.
	subscribers map[string][]*group
}

type topic struct {
	id int64
	driver.StoredTopic
}

// group is a declared group, or the private one of a broadcast, whose name no user can write.
type group struct {
	id int64
	api.Group
	broadcast bool
}

// subscription is a stored format.
type subscription struct {
	Topic string   `json:"topic"`
	Tags  []string `json:"tags,omitempty"`
}

// runner is a database's Read or Write, or a transaction's Do.
type runner func(ctx context.Context, statements ...sqldb.Statement) error

func newTopology() *topology {
	return &topology{topics: map[string]*topic{}, groups: map[string]*group{}, subscribers: map[string][]*group{}}
}

// clone returns a copy in which topics and groups may be replaced, but not changed.
func (t *topology) clone() *topology {
	return &topology{topics: maps.Clone(t.topics), groups: maps.Clone(t.groups)}
}

func (t *topology) topic(name string) (*topic, error) {
	if found := t.topics[name]; found != nil {
		return found, nil
	}
	return nil, fmt.Errorf("%w: %q", api.ErrUnknownTopic, name)
}

func (t *topology) group(name string) (*group, error) {
	if found := t.groups[name]; found != nil {
		return found, nil
	}
	return nil, fmt.Errorf("%w: %q", api.ErrUnknownGroup, name)
}

// latest returns a group as it is now, or fails if it was deleted, even if another has its name.
func (t *topology) latest(g *group) (*group, error) {
	if found := t.groups[g.Name]; found != nil && found.id == g.id {
		return found, nil
	}
	return nil, fmt.Errorf("%w: %q was deleted", api.ErrUnknownGroup, g.Name)
}

func (t *topology) topicWithLog(name string) (*topic, error) {
	found, err := t.topic(name)
	if err == nil && !found.Log {
		return nil, fmt.Errorf("%w: topic %q keeps no log; declare it with Log", api.ErrInvalid, name)
	}
	return found, err
}

// logOf returns the topic of a log's queue.
func (t *topology) logOf(q api.Queue) (*topic, error) {
	found, err := t.topicWithLog(q.Topic)
	if err != nil {
		return nil, err
	}
	if i, err := strconv.Atoi(q.ID); err != nil || i < 0 || i >= found.Queues || found.queue(i) != q {
		return nil, fmt.Errorf("%w: topic %q has no queue %q", api.ErrInvalid, q.Topic, q.ID)
	}
	return found, nil
}

// queuesOf returns the queues of a group's topics, in order.
func (t *topology) queuesOf(g *group) (queues []api.Queue) {
	for _, sub := range g.Subscriptions {
		queues = append(queues, t.topics[sub.Topic].queues()...)
	}
	return queues
}

func (t *topic) queue(i int) api.Queue { return api.Queue{Topic: t.Name, ID: strconv.Itoa(i)} }

func (t *topic) queues() []api.Queue {
	queues := make([]api.Queue, t.Queues)
	for i := range queues {
		queues[i] = t.queue(i)
	}
	return queues
}

// labelled reads the column queue, which holds [api.Queue.String]. No topic has a slash in its name.
func labelled(label string) api.Queue {
	topic, id, _ := strings.Cut(label, "/")
	return api.Queue{Topic: topic, ID: id}
}

// spec returns the group for a caller to keep.
func (g *group) spec() api.Group {
	spec := g.Group
	spec.Subscriptions = kit.CloneSubscriptions(g.Subscriptions)
	return spec
}

func (g *group) kind() string {
	switch {
	case g.broadcast:
		return kindBroadcast
	case g.Ordered:
		return kindOrdered
	case g.Pull:
		return kindPull
	}
	return kindPlain
}

func (t *topology) scanTopic(row sqldb.Row) error {
	var found topic
	var queues, defaultQueues, log, maxAge int64
	err := row.Scan(&found.id, &found.Name, &queues, &defaultQueues, &log, &maxAge, &found.Retention.MaxBytes)
	found.Queues, found.DefaultQueues, found.Log, found.Retention.MaxAge = int(queues), defaultQueues != 0, log != 0, time.Duration(maxAge)
	t.topics[found.Name] = &found
	return err
}

func (t *topology) scanGroup(row sqldb.Row) error {
	g := new(group)
	var kind, text string
	if err := row.Scan(&g.id, &g.Name, &kind, &text); err != nil {
		return err
	}
	g.Ordered, g.Pull, g.broadcast = kind == kindOrdered, kind == kindPull, kind == kindBroadcast
	var subs []subscription
	if err := json.Unmarshal([]byte(text), &subs); err != nil {
		return fmt.Errorf("%w: the subscriptions of group %q in anymq_groups: %w", api.ErrInvalid, g.Name, err)
	}
	for _, sub := range subs {
		g.Subscriptions = append(g.Subscriptions, api.Subscription{Topic: sub.Topic, Tags: sub.Tags})
		if !g.Pull {
			t.subscribers[sub.Topic] = append(t.subscribers[sub.Topic], g)
		}
	}
	t.groups[g.Name] = g
	return nil
}

// load reads the topology, again if it changed between the statements.
func (b *broker) load(ctx context.Context, run runner) (*topology, error) {
	for {
		t := newTopology()
		var after int64
		err := run(ctx,
			selectVersion.With(b.namespace).Into(&t.version),
			selectTopics.With(b.namespace).Each(t.scanTopic),
			selectGroups.With(b.namespace).Each(t.scanGroup),
			selectVersion.With(b.namespace).Into(&after))
		if err != nil {
			return nil, err
		}
		if after == t.version {
			b.cached.Store(t)
			return t, nil
		}
	}
}

// A plan returns the statements of a call for a topology, or the call's error with that one.
type plan func(t *topology) ([]sqldb.Statement, error)

// read runs a plan for the present topology. It is one round trip unless that has changed.
func (b *broker) read(ctx context.Context, p plan) error {
	return b.tasks.Retry(ctx, func(ctx context.Context) error { return b.try(ctx, b.db.Read, p) })
}

// tryWrite runs a plan while the topology cannot change. Each of the plan's statements
// must test [isCurrent], so that those for an outdated topology do nothing.
func (b *broker) tryWrite(ctx context.Context, p plan) error {
	return b.try(ctx, func(ctx context.Context, statements ...sqldb.Statement) error {
		return b.db.Write(ctx, append([]sqldb.Statement{b.keepTopology()}, statements...)...)
	}, p)
}

func (b *broker) try(ctx context.Context, run runner, p plan) (err error) {
	for t := b.cached.Load(); ; {
		statements, refusal := p(t)
		var version int64
		if err := run(ctx, append([]sqldb.Statement{selectVersion.With(b.namespace).Into(&version)}, statements...)...); err != nil {
			return err
		}
		if version == t.version {
			return refusal
		}
		if t, err = b.load(ctx, b.db.Read); err != nil {
			return err
		}
	}
}

// keepTopology makes declarations wait until the transaction ends.
func (b *broker) keepTopology() sqldb.Statement {
	return sqldb.Statement{Lock: sqldb.Lock{Key: b.topologyKey, Shared: true}}
}

// topologyIn takes the locks, and returns the topology that then holds.
func (b *broker) topologyIn(ctx context.Context, tx sqldb.Tx, locks ...sqldb.Statement) (*topology, error) {
	var version int64
	if err := tx.Do(ctx, append(locks, selectVersion.With(b.namespace).Into(&version))...); err != nil {
		return nil, err
	}
	if t := b.cached.Load(); t.version == version {
		return t, nil
	}
	return b.load(ctx, tx.Do)
}

// transact runs f in a transaction, again after an error that may pass.
func (b *broker) transact(ctx context.Context, f func(ctx context.Context, tx sqldb.Tx) error) error {
	return b.tasks.Retry(ctx, func(ctx context.Context) error {
		return b.db.Transact(ctx, func(tx sqldb.Tx) error { return f(ctx, tx) })
	})
}

// write commits the statements, again after an error that may pass.
func (b *broker) write(ctx context.Context, statements ...sqldb.Statement) error {
	return b.tasks.Retry(ctx, func(ctx context.Context) error { return b.db.Write(ctx, statements...) })
}

// current returns the present topology.
func (b *broker) current(ctx context.Context) (found *topology, err error) {
	err = b.read(ctx, func(t *topology) ([]sqldb.Statement, error) {
		found = t
		return nil, nil
	})
	return found, err
}

// readGroup is read for a plan about one group.
func (b *broker) readGroup(ctx context.Context, name string, p func(t *topology, g *group) []sqldb.Statement) (g *group, err error) {
	err = b.read(ctx, func(t *topology) (_ []sqldb.Statement, err error) {
		if g, err = t.group(name); err != nil || p == nil {
			return nil, err
		}
		return p(t, g), nil
	})
	return g, err
}

func (b *broker) Describe(ctx context.Context, ref driver.Ref) (driver.State, error) {
	switch {
	case ref.Topic != "":
		t, err := b.current(ctx)
		if err != nil {
			return driver.State{}, err
		}
		found, err := t.topic(ref.Topic)
		if err != nil {
			return driver.State{}, err
		}
		return driver.State{Queues: found.queues()}, nil
	case ref.Stats:
		return b.describeWithStats(ctx, ref.Group)
	}
	g, err := b.readGroup(ctx, ref.Group, nil)
	if err != nil {
		return driver.State{}, err
	}
	return driver.State{Group: g.spec()}, nil
}
