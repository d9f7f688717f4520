package kit

import (
	"slices"

	"github.com/anymq/anymq/api"
	"github.com/anymq/anymq/driver"
)

// SameSubscriptions reports whether two groups have the same topics and tags, in the same order.
func SameSubscriptions(a, b api.Group) bool {
	return driver.View{Subscriptions: a.Subscriptions}.Equal(driver.View{Subscriptions: b.Subscriptions})
}

// CloneSubscriptions returns a copy that a caller may keep and change.
func CloneSubscriptions(subs []api.Subscription) []api.Subscription {
	var clones []api.Subscription
	for _, sub := range subs {
		clones = append(clones, api.Subscription{Topic: sub.Topic, Tags: slices.Clone(sub.Tags)})
	}
	return clones
}
