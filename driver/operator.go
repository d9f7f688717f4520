package driver

import (
	"context"
	"fmt"
	"slices"

	"github.com/anymq/anymq/api"
)

// Operator is an optional part of a [Broker], with the calls of a person on call. A
// backend that has only some lists the others in [api.Capabilities.Missing]. One that
// wraps another keeps that one's Operator with a method
//
//	Unwrap() Broker
//
// A group that does not exist is [api.ErrUnknownGroup].
type Operator interface {
	// Topology lists the namespace's topics and groups, in any order.
	Topology(ctx context.Context) (api.Topology, error)
	// Members lists a group's consumers, of any client, in any order.
	Members(ctx context.Context, group string) ([]api.Member, error)
	// Peek returns up to limit messages of a plain or ordered group's backlog, and the
	// heads that block it, as they will be delivered. They are the caller's to keep. It
	// spends no attempt, and keeps an ordered queue's order, in the result too.
	Peek(ctx context.Context, group string, limit int) ([]*api.Delivery, error)
	// Heads lists a group's blocked ordered queues, in any order.
	Heads(ctx context.Context, group string) ([]api.Head, error)
	// DeadLetterHead gives a queue's blocked head the outcome of [RejectHead], as soon as
	// no consumer holds it. If [IsHead] does not hold for it, that is [NotHead].
	DeadLetterHead(ctx context.Context, group string, head api.Head) error
	// Narrow makes a group's subscription as the function [Narrow] defines. No message
	// with one of the tags is missed meanwhile, and what already waits stays.
	Narrow(ctx context.Context, group string, to api.Subscription) error
}

// As returns an optional part of a broker, such as its [Operator], or that of a broker
// that it wraps.
func As[T any](b Broker) (part T, ok bool) {
	if part, ok = b.(T); ok {
		return part, true
	}
	if wrapper, wraps := b.(interface{ Unwrap() Broker }); wraps {
		return As[T](wrapper.Unwrap())
	}
	return part, false
}

// CapabilitiesOf returns a broker's capabilities, less the features of an [Operator] if it has none.
func CapabilitiesOf(b Broker) api.Capabilities {
	caps := b.Capabilities()
	if _, ok := As[Operator](b); !ok {
		caps.Missing = append(slices.Clip(caps.Missing), api.FeatureListing, api.FeatureMembers, api.FeaturePeek, api.FeatureHeads, api.FeatureNarrow)
	}
	if _, ok := As[Joiner](b); !ok {
		caps.Join = false
	}
	if _, ok := As[Mover](b); !ok || caps.Attached {
		caps.Missing = append(slices.Clip(caps.Missing), api.FeatureMove)
	}
	return caps
}

// Narrow returns the group with only the given tags of a topic of which it takes all. It
// also reports whether that is a change: any other subscription stays as it is.
func Narrow(have api.Group, to api.Subscription) (narrowed api.Group, changed bool) {
	i := slices.IndexFunc(have.Subscriptions, func(s api.Subscription) bool { return s.Topic == to.Topic && len(s.Tags) == 0 })
	if i < 0 {
		return have, false
	}
	have.Subscriptions = slices.Clone(have.Subscriptions)
	have.Subscriptions[i].Tags = sortedSet(to.Tags)
	return have, true
}

// IsHead reports whether a blocked head is the one that an operator means.
func IsHead(blocked, meant api.Head) bool {
	return blocked.Queue == meant.Queue && (meant.ID == "" || blocked.ID == meant.ID)
}

// NotHead returns the error for a head that does not block its queue.
func NotHead(group string, meant api.Head) error {
	return fmt.Errorf("%w: queue %q of group %q is not blocked by message %q", api.ErrInvalid, meant.Queue, group, meant.ID)
}

// RejectHead returns the outcome, with no receipt, by which an operator dead-letters a head.
func RejectHead(h api.Head) Outcome {
	cause := "an operator dead-lettered it"
	if h.Cause != "" {
		cause += ", after: " + h.Cause
	}
	return Outcome{Verb: DeadLetter, Attempts: h.Attempts, Reason: api.ReasonRejected, Cause: cause}
}
