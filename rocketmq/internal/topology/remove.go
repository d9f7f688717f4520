package topology

import (
	"context"
	"errors"
	"slices"

	"github.com/anymq/anymq/api"
	"github.com/anymq/anymq/driver"
	"github.com/anymq/anymq/internal/kit"
	"github.com/anymq/anymq/rocketmq/internal/format"
	"github.com/anymq/anymq/rocketmq/internal/parallel"
	"github.com/anymq/anymq/rocketmq/internal/records"
	"github.com/anymq/anymq/rocketmq/internal/transport"
)

func (m *managed) removeAll(ctx context.Context, r driver.Removal) error {
	switch {
	case m.Tasks.Stopped():
		return api.ErrClosed
	case r.Namespace && m.Names == format.Names{}:
		return kit.ErrNoNamespace
	case r.Namespace:
		return m.removeNamespace(ctx)
	}
	// Most removals spend their time in records.AwaitReaders, so they run side by side.
	var steps []func() error
	for _, name := range r.Backlogs {
		steps = append(steps, func() error { return m.purge(ctx, name) })
	}
	for _, g := range r.Subscriptions {
		steps = append(steps, func() error { return m.unsubscribe(ctx, g.Name, g.Subscriptions) })
	}
	for _, name := range r.Groups {
		steps = append(steps, func() error { return m.removeGroup(ctx, name) })
	}
	for _, name := range r.Topics {
		steps = append(steps, func() error { return m.removeTopic(ctx, name) })
	}
	if len(r.Topics) > 0 {
		steps = append(steps, func() error { return m.dropTopicsFromAll(ctx, r.Topics) })
	}
	return parallel.Each(steps, func(_ int, step func() error) error { return step() })
}

func (m *managed) removeTopic(ctx context.Context, name string) error {
	defer m.cache.Layout(name).Invalidate()
	return m.Records.Change(ctx, m.Names.TopicRecord(name), func(ctx context.Context, copies records.Copies) error {
		return copies.Delete(ctx, func() error { return m.deleteDeclaredTopic(ctx, copies, name) })
	})
}

// deleteDeclaredTopic deletes a topic under the name that its record gives, or else under both.
func (m *managed) deleteDeclaredTopic(ctx context.Context, copies records.Copies, name string) error {
	if r := copies.Latest; r != nil {
		return m.deleteTopic(ctx, copies.Brokers, m.Names.SharedIf(r.Type != "").Stored(name))
	}
	return parallel.Each(slices.Compact([]string{m.Names.Stored(name), m.Names.Shared().Stored(name)}), func(_ int, stored string) error {
		return m.deleteTopic(ctx, copies.Brokers, stored)
	})
}

func (m *managed) deleteTopic(ctx context.Context, brokers []transport.Broker, stored string) error {
	if err := parallel.Each(brokers, func(_ int, broker transport.Broker) error { return broker.DeleteTopic(ctx, stored) }); err != nil {
		return err
	}
	return m.Cluster.DropRoute(ctx, stored)
}

func (m *managed) removeGroup(ctx context.Context, name string) error {
	defer m.cache.group(name).Invalidate()
	return m.Records.Change(ctx, m.Names.GroupRecord(name), func(ctx context.Context, copies records.Copies) error {
		return copies.Delete(ctx, func() error { return m.deleteGroupObjects(ctx, copies, name) })
	})
}

func (m *managed) deleteGroupObjects(ctx context.Context, copies records.Copies, name string) error {
	// Only a Pull or shared group has a consumer group under its own name.
	var topics, groups []string
	if r := copies.Latest; r != nil && (r.Kind == format.Pull || r.Shared) {
		g := declaredGroup(m.Names, name, *r)
		topics, groups = []string{format.MemberTopic(g.Stored()), g.DeadLetters.Name}, []string{g.Stored()}
		for _, sub := range g.Subscriptions {
			topics = append(topics, format.RevivedTopics(g.Stored(), g.GroupTopic(sub).Topic)...)
		}
	}
	return m.deleteMatching(ctx, copies.Brokers,
		func(topic string) bool { return m.Names.OfGroup(name, topic) || slices.Contains(topics, topic) },
		func(group string) bool { return m.Names.OfGroup(name, group) || slices.Contains(groups, group) })
}

func (m *managed) removeNamespace(ctx context.Context) error {
	defer m.cache.layouts.values.Clear()
	defer m.cache.groups.values.Clear()
	return m.Tasks.Retry(ctx, func(ctx context.Context) error {
		return m.deleteMatching(ctx, m.Cluster.Brokers(ctx), m.Names.InNamespace, m.Names.InNamespace)
	})
}

// deleteMatching deletes by listing, because brokers make topics and groups of their own.
// Topics go first: while one exists, a broker that revives a lease in it creates
// the lease's group again.
func (m *managed) deleteMatching(ctx context.Context, brokers []transport.Broker, topicMatches, groupMatches func(string) bool) error {
	return parallel.Each(brokers, func(_ int, broker transport.Broker) error {
		topics, err := broker.Topics(ctx)
		if err != nil {
			return err
		}
		for _, topic := range topics {
			if topicMatches(topic) {
				if err := m.deleteTopic(ctx, []transport.Broker{broker}, topic); err != nil {
					return err
				}
			}
		}
		groups, err := broker.Groups(ctx)
		for _, g := range groups {
			if err == nil && groupMatches(g.Name) {
				err = broker.DeleteGroup(ctx, g.Name)
			}
		}
		return err
	})
}

// purge moves every subscription to its topic's end, and notes that in the record,
// where it survives a kill of the broker.
func (m *managed) purge(ctx context.Context, name string) error {
	return m.changeGroup(ctx, name, func(ctx context.Context, copies records.Copies, g *Group) error {
		before := g.AllSubscriptions()
		g.KeepEnded(func(format.Subscription) bool { return false })
		subs := slices.Clone(g.AllSubscriptions())
		for i, sub := range subs {
			l, err := m.cache.SubscriptionLayout(ctx, g, sub, 0)
			if err != nil {
				return err
			}
			end, err := l.end(ctx)
			if err == nil {
				err = skipBacklog(ctx, g.GroupTopic(sub), l)
			}
			if err != nil {
				return err
			}
			subs[i].Rules = []format.Rule{{Tags: sub.Tags(), From: end}}
		}
		if g.RetryTopic == "" {
			return nil
		}
		g.Subscriptions, g.Purged = subs[:len(subs)-1], subs[len(subs)-1].Rules[0].From
		gone := g.dropped(before)
		if err := copies.Write(ctx, g.Record); err != nil || len(gone) == 0 {
			return err
		}
		return m.deleteSubscriptions(ctx, copies, g, gone)
	})
}

func skipBacklog(ctx context.Context, gt transport.GroupTopic, l *Layout) error {
	return parallel.Each(l.Brokers(), func(_ int, broker transport.Broker) error {
		for _, topic := range append(format.RevivedTopics(gt.Group, gt.Topic), gt.Topic) {
			err := broker.ResetOffset(ctx, gt.Group, transport.Queue{Topic: topic, ID: transport.AnyQueue}, -1)
			if err != nil && !errors.Is(err, api.ErrUnknownTopic) && !errors.Is(err, api.ErrUnknownGroup) {
				return err
			}
		}
		return nil
	})
}
