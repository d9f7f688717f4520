package sqlbroker

import (
	"cmp"
	"context"
	"encoding/json"

	"github.com/anymq/anymq/api"
	"github.com/anymq/anymq/driver"
	"github.com/anymq/anymq/internal/kit"
	"github.com/anymq/anymq/internal/kit/sqlbroker/sqldb"
)

var (
	upsertVersion = sqldb.NewQuery(`INSERT INTO anymq_namespaces VALUES ($1, $2) ON CONFLICT (name) DO UPDATE SET version = excluded.version`)
	deleteVersion = sqldb.NewQuery(`DELETE FROM anymq_namespaces WHERE name = $1`)
	upsertTopic   = sqldb.NewQuery(`INSERT INTO anymq_topics VALUES ($1, $2, $3, $4, $5, $6, $7, $8) ON CONFLICT (id) DO UPDATE SET
		queues = excluded.queues, default_queues = excluded.default_queues, log = excluded.log,
		max_age_ns = excluded.max_age_ns, max_bytes = excluded.max_bytes`)
	upsertGroup = sqldb.NewQuery(`INSERT INTO anymq_groups (id, namespace, name, kind, subscriptions) VALUES ($1, $2, $3, $4, $5)
		ON CONFLICT (id) DO UPDATE SET subscriptions = excluded.subscriptions`)
	deleteTopic        = sqldb.NewQuery(`DELETE FROM anymq_topics WHERE id = $1`)
	deleteTopicWaiting = sqldb.NewQuery(`DELETE FROM anymq_waiting WHERE namespace = $1 AND topic = $2`)
	deleteGroup        = sqldb.NewQuery(`DELETE FROM anymq_groups WHERE id = $1`)
	insertRemoved      = sqldb.NewQuery(`INSERT INTO anymq_removed VALUES ($1)`)

	selectLogInUse     = sqldb.NewQuery(`SELECT 1 FROM anymq_queues WHERE owner_id = $1 LIMIT 1`)
	selectWaitingInUse = sqldb.NewQuery(`SELECT 1 FROM anymq_waiting WHERE namespace = $1 AND topic = $2 LIMIT 1`)
	selectGroupInUse   = newGroupQuery(`SELECT 1 FROM anymq_messages WHERE {of group} AND topic = $2 LIMIT 1`)
)

// edit is a change of the topology in the making.
type edit struct {
	*topology
	// unlessEmpty holds the error for each topic whose change is allowed only if it holds no message.
	unlessEmpty map[string]error
}

func (b *broker) Declare(ctx context.Context, want api.Topology) error {
	_, err := b.change(ctx, func(e *edit) error {
		for _, spec := range want.Topics {
			if err := e.declareTopic(spec); err != nil {
				return err
			}
		}
		for _, spec := range want.Groups {
			if err := e.declareGroup(spec); err != nil {
				return err
			}
		}
		return nil
	})
	return err
}

func (e *edit) declareTopic(spec api.Topic) error {
	have := cmp.Or(e.topics[spec.Name], &topic{id: newID()})
	next, unlessEmpty, err := have.With(spec)
	if unlessEmpty != nil {
		e.unlessEmpty[spec.Name] = unlessEmpty
	}
	e.topics[spec.Name] = &topic{have.id, next}
	return err
}

func (e *edit) declareGroup(spec api.Group) error {
	have := cmp.Or(e.groups[spec.Name], &group{id: newID()})
	next, err := driver.MergeGroup(have.Group, spec)
	if err != nil {
		return err
	}
	e.groups[spec.Name] = &group{id: have.id, Group: next}
	for _, sub := range next.Subscriptions {
		if next.Pull {
			logged := *e.topics[sub.Topic]
			logged.Log = true
			e.topics[sub.Topic] = &logged
		}
	}
	return nil
}

func (b *broker) Remove(ctx context.Context, r driver.Removal) error {
	if r.Namespace && b.namespace == "" {
		return kit.ErrNoNamespace
	}
	for _, name := range r.Backlogs {
		if err := b.purge(ctx, name); err != nil {
			return err
		}
	}
	return b.remove(ctx, func(e *edit) error {
		for _, drop := range r.Subscriptions {
			if err := e.unsubscribe(drop.Name, drop.Subscriptions...); err != nil {
				return err
			}
		}
		for _, name := range r.Groups {
			delete(e.groups, name)
		}
		for _, name := range r.Topics {
			delete(e.topics, name)
			for group := range e.groups {
				_ = e.unsubscribe(group, api.Subscription{Topic: name}) // dropping a whole topic cannot fail
			}
		}
		if r.Namespace {
			clear(e.topics)
			clear(e.groups)
		}
		return nil
	})
}

// remove is change for one that deletes topics or groups. Their rows go afterwards, a few
// at a time, so that senders do not wait for that.
func (b *broker) remove(ctx context.Context, apply func(*edit) error) error {
	removed, err := b.change(ctx, apply)
	for _, id := range removed {
		if err == nil {
			err = b.tasks.Retry(ctx, func(ctx context.Context) error { return b.sweep(ctx, id) })
		}
	}
	return err
}

func (e *edit) unsubscribe(name string, drop ...api.Subscription) error {
	g, err := e.group(name)
	if err != nil {
		return err
	}
	left := *g
	left.Group, err = driver.Unsubscribe(g.Group, drop)
	e.groups[name] = &left
	return err
}

func (b *broker) Narrow(ctx context.Context, name string, to api.Subscription) error {
	_, err := b.change(ctx, func(e *edit) error {
		g, err := e.group(name)
		if err == nil {
			narrowed, _ := driver.Narrow(g.Group, to)
			e.groups[name] = &group{id: g.id, Group: narrowed}
		}
		return err
	})
	return err
}

// change applies an edit as a whole or not at all, and returns the IDs of what it deleted.
// One that changes nothing, as most declarations do, only reads.
func (b *broker) change(ctx context.Context, apply func(*edit) error) (removed []int64, err error) {
	var e *edit
	var statements []sqldb.Statement
	prepare := func(t *topology) error {
		e = &edit{t.clone(), map[string]error{}}
		err := apply(e)
		statements, removed = b.differences(t, e.topology)
		return err
	}
	t, err := b.current(ctx)
	if err == nil {
		err = prepare(t)
	}
	if err != nil || len(statements) == 0 {
		return nil, err
	}
	err = b.transact(ctx, func(ctx context.Context, tx sqldb.Tx) error {
		t, err := b.topologyIn(ctx, tx, lock(b.topologyKey))
		if err != nil {
			return err
		}
		if err := prepare(t); err != nil || len(statements) == 0 {
			return err
		}
		// What applications have committed so far belongs to the groups as they were.
		for more := true; more; {
			if more, err = b.routeWaitingIn(ctx, tx, t, joinedDue); err != nil {
				return err
			}
		}
		for name, refusal := range e.unlessEmpty {
			if used, err := b.holdsMessages(ctx, tx, t, t.topics[name]); err != nil || used {
				return cmp.Or(err, refusal)
			}
		}
		version := upsertVersion.With(b.namespace, newID())
		if len(e.topics)+len(e.groups) == 0 {
			version = deleteVersion.With(b.namespace)
		}
		return tx.Do(ctx, append(statements, version, signal(b.topologyKey))...)
	})
	return removed, err
}

// differences returns the statements that turn one topology into the other.
func (b *broker) differences(from, to *topology) (statements []sqldb.Statement, removed []int64) {
	for name, t := range from.topics {
		if to.topics[name] == nil {
			statements = append(statements, deleteTopic.With(t.id), deleteTopicWaiting.With(b.namespace, name), insertRemoved.With(t.id))
			removed = append(removed, t.id)
		}
	}
	for name, g := range from.groups {
		if to.groups[name] == nil {
			statements = append(statements, deleteGroup.With(g.id), insertRemoved.With(g.id), signal(g.id))
			removed = append(removed, g.id)
		}
	}
	for name, t := range to.topics {
		if have := from.topics[name]; have == nil || *have != *t {
			statements = append(statements, upsertTopic.With(t.id, b.namespace, name, int64(t.Queues), flag(t.DefaultQueues), flag(t.Log),
				int64(t.Retention.MaxAge), t.Retention.MaxBytes))
		}
	}
	for name, g := range to.groups {
		if have := from.groups[name]; have == nil || have != g && !kit.SameSubscriptions(have.Group, g.Group) {
			statements = append(statements, upsertGroup.With(g.id, b.namespace, name, g.kind(), encodeSubscriptions(g.Subscriptions)))
		}
	}
	return statements, removed
}

func encodeSubscriptions(subs []api.Subscription) string {
	stored := make([]subscription, len(subs))
	for i, sub := range subs {
		stored[i] = subscription{sub.Topic, sub.Tags}
	}
	text, _ := json.Marshal(stored) // it holds only text
	return string(text)
}

func flag(on bool) int64 {
	if on {
		return 1
	}
	return 0
}

func (b *broker) holdsMessages(ctx context.Context, tx sqldb.Tx, t *topology, of *topic) (bool, error) {
	var found int64
	statements := []sqldb.Statement{selectLogInUse.With(of.id).Into(&found), selectWaitingInUse.With(b.namespace, of.Name).Into(&found)}
	for _, g := range t.groups {
		statements = append(statements, selectGroupInUse.of(g, of.Name).Into(&found))
	}
	err := tx.Do(ctx, statements...)
	return found != 0, err
}
