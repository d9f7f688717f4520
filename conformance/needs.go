package conformance

import (
	"slices"
	"strings"

	"github.com/anymq/anymq/api"
)

// needs is the set of things without which a clause cannot run. A clause that uses a feature only in passing does not
// list it, but asks [fixture.has] and leaves that part out.
type needs uint

const (
	urlHook needs = 1 << iota
	deniedHook
	linkHook
	killHook
	// declaring marks a clause about how the backend makes, changes and names its objects, which an attached client never does.
	declaring
	attaching
	requesting
	// longWait marks a clause that spends most of its time waiting for a timer of the broker's.
	longWait
	atomicFeature
	halfFeature
	pullFeature
	orderedFeature
	broadcastFeature
	delayFeature
	deadLettersFeature
	redriveFeature
	deleteFeature
	unsubscribeFeature
	purgeFeature
	listingFeature
	membersFeature
	peekFeature
	headsFeature
	narrowFeature
	moveFeature
	putOffFeature
)

var featureNeeds = map[needs]api.Feature{
	listingFeature: api.FeatureListing, membersFeature: api.FeatureMembers, peekFeature: api.FeaturePeek,
	headsFeature: api.FeatureHeads, narrowFeature: api.FeatureNarrow, moveFeature: api.FeatureMove,
	pullFeature: api.FeaturePull, orderedFeature: api.FeatureOrdered, broadcastFeature: api.FeatureBroadcast,
	delayFeature: api.FeatureDelay, deadLettersFeature: api.FeatureDeadLetters, redriveFeature: api.FeatureRedrive,
	deleteFeature: api.FeatureDelete, unsubscribeFeature: api.FeatureUnsubscribe, purgeFeature: api.FeaturePurge,
	putOffFeature: api.FeaturePutOff,
}

func (n needs) anyOf(some needs) bool { return n&some != 0 }

// allNeeding adds a need to each of the clauses.
func allNeeding(n needs, clauses []clause) []clause {
	for i := range clauses {
		clauses[i].needs |= n
	}
	return clauses
}

// unmet says in words which of the needs are not met. It is empty if all are.
func (s *suite) unmet(n needs) string {
	var words []string
	for one := needs(1); one <= n; one <<= 1 {
		if n.anyOf(one) {
			words = append(words, s.unmetOne(one))
		}
	}
	return strings.Join(slices.DeleteFunc(words, func(w string) bool { return w == "" }), " and ")
}

func (s *suite) unmetOne(n needs) string {
	switch feature, isFeature := featureNeeds[n]; {
	case isFeature && !s.caps.Has(feature):
		return "the feature " + string(feature)
	case n == urlHook && s.URL == "":
		return "Harness.URL"
	case n == deniedHook && s.DeniedURL == "":
		return "Harness.DeniedURL"
	case n == linkHook && s.NewLink == nil:
		return "Harness.NewLink"
	case n == killHook && !s.caps.Durable:
		return "a backend that is Durable"
	case n == killHook && s.Kill == nil:
		return "Harness.Kill and Harness.Restart"
	case n == declaring && s.caps.Attached:
		return "a client that is not attached"
	case n == attaching && !s.caps.Attached:
		return "a client that is attached"
	case n == requesting && s.caps.ReplyQueuePrefix == "" && !s.caps.Has(api.FeatureBroadcast):
		return "reply queues or the feature Broadcast"
	case n == atomicFeature && !s.caps.Atomic:
		return "a backend that is Atomic"
	case n == halfFeature && !s.caps.HalfMessages:
		return "a backend that has HalfMessages"
	}
	return ""
}

func (f *fixture) has(feature api.Feature) bool { return f.caps.Has(feature) }

func (f *fixture) countsGiveBacks() bool {
	return f.suite.Attach != nil && f.suite.Attach.CountsGiveBacks
}

// supported fits a topology to the backend, so that a clause can declare every kind of group and still test the kinds
// that exist. Without Pull there are no Pull groups or logs, and without Ordered an ordered group is a plain one.
func (f *fixture) supported(t api.Topology) api.Topology {
	t = api.Topology{Topics: slices.Clone(t.Topics), Groups: slices.Clone(t.Groups)}
	if !f.has(api.FeaturePull) {
		t.Groups = slices.DeleteFunc(t.Groups, func(g api.Group) bool { return g.Pull })
		for i := range t.Topics {
			t.Topics[i].Log, t.Topics[i].Retention = false, api.Retention{}
		}
	}
	for i := range t.Groups {
		t.Groups[i].Ordered = t.Groups[i].Ordered && f.has(api.FeatureOrdered)
	}
	return t
}
