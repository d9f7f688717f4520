package memory

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/anymq/anymq/api"
	"github.com/anymq/anymq/driver"
)

func (b *broker) Declare(ctx context.Context, want api.Topology) error {
	s := b.store
	s.lock()
	defer s.unlock()
	if err := b.usable(ctx); err != nil {
		return err
	}
	merged, err := s.merge(want)
	if err != nil {
		return err
	}
	for _, spec := range merged.Topics {
		if s.topics[spec.Name] == nil {
			s.topics[spec.Name] = &topic{routes: map[string][]*group{}}
		}
		s.topics[spec.Name].update(spec)
	}
	for _, spec := range merged.Groups {
		if s.groups[spec.Name] == nil {
			s.groups[spec.Name] = newGroup(s, spec)
		}
		s.groups[spec.Name].subscribe(spec.Subscriptions)
	}
	s.watchers.wakeAll()
	return nil
}

// merge changes nothing, so that a conflict leaves no half of a declaration.
func (s *store) merge(want api.Topology) (api.Topology, error) {
	var merged api.Topology
	for _, spec := range want.Topics {
		var have api.Topic
		if t := s.topics[spec.Name]; t != nil {
			have = t.spec
		}
		next, err := driver.MergeTopic(have, spec)
		if err != nil {
			return merged, err
		}
		merged.Topics = append(merged.Topics, next)
	}
	for _, spec := range want.Groups {
		var have api.Group
		if g := s.groups[spec.Name]; g != nil {
			have = g.spec
		}
		next, err := driver.MergeGroup(have, spec)
		if err != nil {
			return merged, err
		}
		merged.Groups = append(merged.Groups, next)
	}
	return merged, nil
}

func (b *broker) Remove(ctx context.Context, r driver.Removal) error {
	s := b.store
	s.lock()
	defer s.unlock()
	if err := b.usable(ctx); err != nil {
		return err
	}
	if r.Namespace {
		if b.at.namespace == "" {
			return fmt.Errorf("%w: the client has no namespace to remove", api.ErrInvalid)
		}
		r = driver.Removal{Topics: slices.Collect(maps.Keys(s.topics)), Groups: slices.Collect(maps.Keys(s.groups))}
	}
	defer s.watchers.wakeAll()
	for _, drop := range r.Subscriptions {
		g, err := s.group(drop.Name)
		if err != nil {
			return err
		}
		if err := g.unsubscribe(drop.Subscriptions); err != nil {
			return err
		}
	}
	for _, name := range r.Backlogs {
		g, err := s.group(name)
		if err != nil {
			return err
		}
		g.purge()
	}
	for _, name := range r.Groups {
		if g := s.groups[name]; g != nil {
			delete(s.groups, name)
			g.remove()
		}
	}
	for _, name := range r.Topics {
		if t := s.topics[name]; t != nil {
			s.removeTopic(t)
		}
	}
	return nil
}

func (s *store) removeTopic(t *topic) {
	for _, g := range s.groups {
		// Dropping a whole topic cannot fail.
		_ = g.unsubscribe([]api.Subscription{{Topic: t.spec.Name}})
	}
	delete(s.topics, t.spec.Name)
	s.postponed.removeFunc(func(d delayed) bool { return d.topic == t })
	for _, q := range t.queues {
		for _, g := range s.groups {
			g.pull.forget(q.id)
		}
		q.readers.wakeAll()
	}
}

func (b *broker) Describe(ctx context.Context, ref driver.Ref) (driver.State, error) {
	s := b.store
	s.lock()
	defer s.unlock()
	if err := b.usable(ctx); err != nil {
		return driver.State{}, err
	}
	if ref.Topic != "" {
		t, err := s.topic(ref.Topic)
		if err != nil {
			return driver.State{}, err
		}
		return driver.State{Queues: t.queueIDs()}, nil
	}
	g, err := s.group(ref.Group)
	if err != nil {
		return driver.State{}, err
	}
	state := driver.State{Group: g.spec}
	state.Group.Subscriptions = cloneSubscriptions(g.spec.Subscriptions)
	if ref.Stats {
		state.Stats = g.stats()
	}
	return state, nil
}

func cloneSubscriptions(subs []api.Subscription) []api.Subscription {
	var clones []api.Subscription
	for _, sub := range subs {
		clones = append(clones, api.Subscription{Topic: sub.Topic, Tags: slices.Clone(sub.Tags)})
	}
	return clones
}
