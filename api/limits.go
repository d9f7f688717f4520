package api

import "time"

// The limits are checked before the wire, so what works in memory works in
// production. A backend may tighten those of [Limits]; of the bundled ones, only
// that for RocketMQ's proxy does.
const (
	// MaxNameBytes bounds topic, group and tag names, which are made of ASCII
	// letters, digits, '.', '-' and '_'.
	MaxNameBytes = 80
	// MaxNamespaceBytes bounds a namespace, which is spelled like a name.
	MaxNamespaceBytes = 24
	// MaxQueues bounds Topic.Queues.
	MaxQueues = 256

	// MaxBodyBytes bounds Message.Body.
	MaxBodyBytes = 4 << 20
	// MaxDelayedBodyBytes bounds the body of a message with DeliverAt.
	MaxDelayedBodyBytes = 4_000_000
	// MaxKeyBytes bounds Message.Key.
	MaxKeyBytes = 255
	// MaxIDBytes bounds Message.ID.
	MaxIDBytes = 128
	// MaxPropertyBytes bounds each of a message's ContentType, ContentEncoding,
	// CorrelationID, ReplyTo, Type and AppID.
	MaxPropertyBytes = 255
	// MaxHeaders bounds the number of a message's headers.
	MaxHeaders = 128
	// MaxHeaderNameBytes bounds the name of a header.
	MaxHeaderNameBytes = 128
	// MaxHeaderBytes bounds a message's header names and values together.
	MaxHeaderBytes = 16 << 10
	// MaxCauseBytes bounds DeadLetter.Cause.
	MaxCauseBytes = 2 << 10

	// MaxDelay bounds DeliverAt and every backoff.
	MaxDelay = 72 * time.Hour
	// MaxLease bounds how long one delivery is held, renewals included.
	MaxLease = 12 * time.Hour
	// MaxPrefetch bounds prefetch, concurrency, batch sizes and one Receive.
	MaxPrefetch = 65535
)
