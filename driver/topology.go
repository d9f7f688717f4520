package driver

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/anymq/anymq/api"
)

// MergeTopic returns what a topic becomes when want is declared over have, which
// is the zero Topic if there is none yet. Changing the retention of an existing
// log is [api.ErrInvalid].
func MergeTopic(have, want api.Topic) (api.Topic, error) {
	merged := api.Topic{
		Name:      want.Name,
		Queues:    cmp.Or(max(have.Queues, want.Queues), api.DefaultQueues),
		Log:       have.Log || want.Log,
		Retention: cmp.Or(want.Retention, have.Retention),
	}
	if have.Log && merged.Retention != have.Retention {
		return have, fmt.Errorf("%w: topic %q has retention %+v, which cannot change to %+v",
			api.ErrInvalid, want.Name, have.Retention, want.Retention)
	}
	return merged, nil
}

// MergeGroup returns what a group becomes when want is declared over have, which
// is the zero Group if there is none yet. The result has one subscription for
// each topic; topics and tags are sorted. Changing the kind is [api.ErrInvalid].
func MergeGroup(have, want api.Group) (api.Group, error) {
	merged := api.Group{Name: want.Name, Ordered: have.Ordered || want.Ordered, Pull: have.Pull || want.Pull}
	if have.Name != "" && (merged.Ordered != have.Ordered || merged.Pull != have.Pull) {
		return have, fmt.Errorf("%w: group %q is %s, and cannot become %s", api.ErrInvalid, want.Name, kind(have), kind(want))
	}
	for _, sub := range slices.Concat(have.Subscriptions, want.Subscriptions) {
		i, found := slices.BinarySearchFunc(merged.Subscriptions, sub.Topic, func(s api.Subscription, topic string) int {
			return cmp.Compare(s.Topic, topic)
		})
		switch {
		case !found:
			merged.Subscriptions = slices.Insert(merged.Subscriptions, i, api.Subscription{Topic: sub.Topic, Tags: sortedSet(sub.Tags)})
		case len(sub.Tags) == 0 || len(merged.Subscriptions[i].Tags) == 0:
			merged.Subscriptions[i].Tags = nil
		default:
			merged.Subscriptions[i].Tags = sortedSet(slices.Concat(merged.Subscriptions[i].Tags, sub.Tags))
		}
	}
	return merged, nil
}

// Unsubscribe returns the group without the given subscriptions. One with no
// tags removes its topic; one with tags removes those, and the topic with the
// last. Taking tags from a subscription to all is [api.ErrInvalid].
func Unsubscribe(have api.Group, drop []api.Subscription) (api.Group, error) {
	left := have
	left.Subscriptions = slices.Clone(have.Subscriptions)
	for _, sub := range drop {
		i := slices.IndexFunc(left.Subscriptions, func(s api.Subscription) bool { return s.Topic == sub.Topic })
		if i < 0 {
			continue
		}
		tags := slices.Clone(left.Subscriptions[i].Tags)
		if len(tags) == 0 && len(sub.Tags) > 0 {
			return have, fmt.Errorf("%w: group %q takes every tag of topic %q, so single tags cannot be removed",
				api.ErrInvalid, have.Name, sub.Topic)
		}
		tags = slices.DeleteFunc(tags, func(tag string) bool { return selects(sub, tag) })
		left.Subscriptions[i].Tags = tags
		if len(tags) == 0 {
			left.Subscriptions = slices.Delete(left.Subscriptions, i, i+1)
		}
	}
	return left, nil
}

// Matches reports whether one of the subscriptions selects a message.
func Matches(subs []api.Subscription, topic, tag string) bool {
	return slices.ContainsFunc(subs, func(s api.Subscription) bool { return s.Topic == topic && selects(s, tag) })
}

// CompareQueues orders queues by topic and ID, with "2" before "10".
func CompareQueues(a, b api.Queue) int {
	return cmp.Or(cmp.Compare(a.Topic, b.Topic), cmp.Compare(len(a.ID), len(b.ID)), cmp.Compare(a.ID, b.ID))
}

// Equal reports whether two views are the same.
func (v View) Equal(w View) bool {
	sameSubscription := func(a, b api.Subscription) bool { return a.Topic == b.Topic && slices.Equal(a.Tags, b.Tags) }
	return slices.EqualFunc(v.Subscriptions, w.Subscriptions, sameSubscription) &&
		slices.Equal(v.Queues, w.Queues) && slices.Equal(v.Share, w.Share) && slices.Equal(v.Lost, w.Lost)
}

func selects(s api.Subscription, tag string) bool {
	return len(s.Tags) == 0 || slices.Contains(s.Tags, tag)
}

func sortedSet(tags []string) []string {
	return slices.Compact(slices.Sorted(slices.Values(tags)))
}

func kind(g api.Group) string {
	switch {
	case g.Ordered:
		return "an ordered group"
	case g.Pull:
		return "a Pull group"
	}
	return "a plain group"
}
