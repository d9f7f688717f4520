package memory

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/anymq/anymq/api"
	"github.com/anymq/anymq/driver"
	"github.com/anymq/anymq/internal/kit"
)

func (b *broker) Declare(ctx context.Context, want api.Topology) error {
	s := b.store
	s.lock()
	defer s.unlock()
	if err := b.usable(ctx); err != nil {
		return err
	}
	if b.attached {
		return s.checkExists(want)
	}
	topics, groups, err := s.merge(want)
	if err != nil {
		return err
	}
	for _, spec := range topics {
		if s.topics[spec.Name] == nil {
			s.topics[spec.Name] = &topic{routes: map[string][]*group{}, delayed: map[string]int{}}
		}
		s.dropQueues(s.topics[spec.Name], spec.Queues)
		s.topics[spec.Name].update(spec)
	}
	for _, spec := range groups {
		if s.groups[spec.Name] == nil {
			s.groups[spec.Name] = newGroup(s, spec)
		}
		s.groups[spec.Name].subscribe(spec.Subscriptions)
	}
	s.watchers.wakeAll()
	return nil
}

// merge returns what the topics and groups become. It changes nothing itself, so that
// a conflict does not leave half of a declaration applied.
func (s *store) merge(want api.Topology) (topics []driver.StoredTopic, groups []api.Group, _ error) {
	for _, spec := range want.Topics {
		have := cmp.Or(s.topics[spec.Name], &topic{})
		next, unlessEmpty, err := have.spec.With(spec)
		if have.used {
			err = cmp.Or(err, unlessEmpty)
		}
		if err != nil {
			return nil, nil, err
		}
		topics = append(topics, next)
	}
	for _, spec := range want.Groups {
		var have api.Group
		if g := s.groups[spec.Name]; g != nil {
			have = g.spec
		}
		next, err := driver.MergeGroup(have, spec)
		if err != nil {
			return nil, nil, err
		}
		// Redeclaring is common, and binding again costs time for each of the topic's groups.
		if have.Name == "" || !kit.SameSubscriptions(have, next) {
			groups = append(groups, next)
		}
	}
	return topics, groups, nil
}

// checkExists fails for the first thing that an attached client declares and that is not there.
func (s *store) checkExists(want api.Topology) error {
	for _, spec := range want.Topics {
		t, err := s.topic(spec.Name)
		if err != nil {
			return err
		}
		if merged, err := driver.MergeTopic(t.spec.Topic, spec); err != nil || merged != t.spec.Topic {
			return cmp.Or(err, fmt.Errorf("%w: an attached client cannot add queues or a log to topic %q", api.ErrInvalid, spec.Name))
		}
	}
	for _, spec := range want.Groups {
		g, err := s.group(spec.Name)
		if err != nil {
			return err
		}
		if merged, err := driver.MergeGroup(g.spec, spec); err != nil || !kit.SameSubscriptions(g.spec, merged) {
			return cmp.Or(err, fmt.Errorf("%w: an attached client cannot add a subscription to group %q", api.ErrInvalid, spec.Name))
		}
	}
	return nil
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
			return kit.ErrNoNamespace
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
	s.delays.removeFunc(func(d delayed) bool { return d.topic == t })
	s.dropQueues(t, 0)
}

// dropQueues leaves a topic with at most n queues.
func (s *store) dropQueues(t *topic, n int) {
	n = min(n, len(t.queues))
	for _, q := range t.queues[n:] {
		for _, g := range s.groups {
			g.pull.forget(q.id)
		}
		q.readers.wakeAll()
	}
	t.queues = t.queues[:n]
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
	state.Group.Subscriptions = kit.CloneSubscriptions(g.spec.Subscriptions)
	if ref.Stats {
		state.Stats = g.stats()
	}
	return state, nil
}
