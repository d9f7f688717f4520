package api

import (
	"slices"
	"time"
)

// Capabilities says where a backend differs from the others.
type Capabilities struct {
	// Durable is true if confirmed messages outlive the process.
	Durable bool
	// Unroutable is true if the broker drops a message that no group or log
	// wants, so that Mandatory can fail. Otherwise it keeps every message.
	Unroutable bool
	// Atomic is true if a consumer can commit sends and acks as one.
	Atomic bool
	// HalfMessages is true if the client can open a [HalfProducer].
	HalfMessages bool
	// Join is true if the messages are in a SQL database, so that sends and acks can be
	// part of the application's own transactions there.
	Join bool
	// Retention is true if Topic.Retention applies. Otherwise the broker's own
	// settings do, and the field is ignored.
	Retention bool
	// Sharing is true if Topic.Type and Group.Shared apply. Otherwise they are ignored.
	Sharing bool
	// Lateness is how long after its time a healthy broker may take to deliver
	// a delayed or retried message, or one whose window ended.
	Lateness time.Duration
	// Attached is true if the client declares nothing, and uses the broker's
	// objects under their own names.
	Attached bool
	// DefaultExchange is true if a message with no Topic goes to the queue that its
	// Tag names, and is [ErrUnroutable] if there is none.
	DefaultExchange bool
	// ReplyQueuePrefix is set if a ReplyTo names a queue, and starts the names of the
	// client's own reply queues. Otherwise replies go through a topic, by a broadcast.
	ReplyQueuePrefix string
	// Caveats says in words what an attached client cannot do.
	Caveats []string
	// Missing lists the features that the backend lacks; none, if it is empty.
	// Ask [Capabilities.Has] about one.
	Missing []Feature
	// Tighter holds the backend's limits that are below this package's. A zero
	// field changes nothing. [Capabilities.Limits] gives those that apply.
	Tighter Limits
}

// Feature is a part of anymq that a backend may lack. A call that needs a missing
// one fails before it reaches the broker, with [errors.ErrUnsupported] and the
// feature's name.
type Feature string

// The features that a backend may lack.
const (
	FeaturePull        Feature = "Pull"        // logs, Pull groups and consumers, and offsets
	FeatureOrdered     Feature = "Ordered"     // ordered groups
	FeatureBroadcast   Feature = "Broadcast"   // PushOptions.Broadcast
	FeatureDelay       Feature = "Delay"       // a Message.DeliverAt that is still to come
	FeatureDeadLetters Feature = "DeadLetters" // listing dead letters, which are made even without it
	FeatureRedrive     Feature = "Redrive"     // redriving and discarding dead letters
	FeatureDelete      Feature = "Delete"      // deleting topics and groups
	FeatureUnsubscribe Feature = "Unsubscribe" // taking a subscription from a group
	FeaturePurge       Feature = "Purge"       // dropping a group's backlog
	FeaturePutOff      Feature = "PutOff"      // PutOff, and PushOptions.Breaker
)

// Has reports whether the client can use a feature. Besides what is Missing, an
// attached client never has Delete or Unsubscribe, and Redrive needs DeadLetters.
func (c Capabilities) Has(f Feature) bool {
	switch {
	case c.Attached && (f == FeatureDelete || f == FeatureUnsubscribe):
		return false
	case f == FeatureRedrive && !c.Has(FeatureDeadLetters):
		return false
	}
	return !slices.Contains(c.Missing, f)
}

// Limits are those that a backend may tighten.
type Limits struct {
	// BodyBytes bounds Message.Body, and is at most [MaxBodyBytes].
	BodyBytes int
	// HeaderBytes bounds a message's header names and values together, and is at
	// most [MaxHeaderBytes].
	HeaderBytes int
	// Delay bounds DeliverAt, and is at most [MaxDelay].
	Delay time.Duration
	// Backoff bounds the wait before a message comes again, and is at most Delay.
	Backoff time.Duration
}

// Limits returns the limits that apply: this package's, or the backend's where
// they are tighter.
func (c Capabilities) Limits() Limits {
	delay := tighter(c.Tighter.Delay, MaxDelay)
	return Limits{
		BodyBytes:   tighter(c.Tighter.BodyBytes, MaxBodyBytes),
		HeaderBytes: tighter(c.Tighter.HeaderBytes, MaxHeaderBytes),
		Delay:       delay,
		Backoff:     tighter(c.Tighter.Backoff, delay),
	}
}

func tighter[T int | time.Duration](backend, common T) T {
	if backend > 0 {
		return min(backend, common)
	}
	return common
}
