package api

import (
	"bytes"
	"maps"
	"time"
)

// Message is what a producer sends. Only Topic is required. Times are kept to
// the millisecond, and an empty Body or Headers arrives as nil.
type Message struct {
	// ID identifies the message through retries and dead-lettering. Sending
	// generates one when it is empty. Brokers do not deduplicate by it. It is
	// empty in a received message whose foreign sender set none.
	ID string
	// Topic names a declared topic.
	Topic string
	// Tag is what subscriptions filter on. It is spelled like a name.
	Tag string
	// Key picks the topic's queue, and is what an ordered group orders by.
	Key string
	// Headers may hold any UTF-8 text; no name is reserved.
	Headers map[string]string
	// Body is carried as it is, with no envelope.
	Body []byte

	// ContentType and ContentEncoding describe the body, as in "application/json" and
	// "gzip". anymq does not act on them. They and the next five fields are the message's
	// properties, which every backend carries; on RabbitMQ they are AMQP's own.
	ContentType     string
	ContentEncoding string
	// CorrelationID ties a reply to its request.
	CorrelationID string
	// ReplyTo says where a reply should go.
	ReplyTo string
	// Type and AppID name the kind of message and the program that sent it.
	Type  string
	AppID string
	// Priority promises no order. Only a RabbitMQ queue that has priorities acts on it, and
	// never so as to reorder a Key in a namespace.
	Priority uint8

	// DeliverAt holds the message back until then, at most [MaxDelay] from now.
	// It takes its place in its key's order when it falls due.
	DeliverAt time.Time
	// ExpiresAt sends the message to the dead-letter queue of each Push or
	// Simple group that meets it later than this.
	ExpiresAt time.Time
	// Mandatory fails the send with [ErrUnroutable] if the broker keeps the
	// message nowhere. It cannot be combined with DeliverAt.
	Mandatory bool
}

// Clone returns a copy that shares no memory with m.
func (m Message) Clone() Message {
	body, headers := m.Body, m.Headers
	m.Body, m.Headers = nil, nil
	if len(body) > 0 {
		m.Body = bytes.Clone(body)
	}
	if len(headers) > 0 {
		m.Headers = maps.Clone(headers)
	}
	return m
}

// Delivery is a message handed to a Push or Simple consumer. It belongs to the
// application: it is never reused, stays valid after it is settled, and
// changing it alters neither the retry nor the dead letter. A literal one works
// with any handler.
type Delivery struct {
	Message
	// Namespace is that of the client that received the message.
	Namespace string
	// Group received the message. It is empty for a broadcast.
	Group string
	// Attempt starts at 1 and rises with each failure, expired window or crash
	// of a holder.
	Attempt int
	// SentAt is when the message was sent or redriven, by the sender's clock.
	// A foreign sender may count in seconds, milliseconds, microseconds or
	// nanoseconds. It is zero if that sender gave no time from 2000 to 2199.
	SentAt time.Time
	// Lease ties a received message to its consumer, and means nothing in another
	// process. In a Push handler it is nil unless [Capabilities] has Join, and its
	// deadline is zero.
	Lease Lease `json:"-"`
}

// Lease is a consumer's hold on one message.
type Lease interface {
	// Deadline returns the end of the invisible window.
	Deadline() time.Time
}

// Reason says why a message was dead-lettered.
type Reason string

// The reasons for a dead letter. Their values are stored in the broker.
const (
	ReasonExhausted Reason = "exhausted" // it used up MaxDeliveries
	ReasonRejected  Reason = "rejected"  // the application rejected it
	ReasonExpired   Reason = "expired"   // it was past ExpiresAt or MaxAge
	ReasonDropped   Reason = "dropped"   // the broker removed it from a full queue
)

// DeadLetter is a message that a group gave up on.
type DeadLetter struct {
	Message
	Group string
	// Attempts is how many attempts the message had used.
	Attempts int
	Reason   Reason
	// Cause is the text of the last error. One longer than [MaxCauseBytes] is
	// cut, and ends with a note that says so.
	Cause  string
	SentAt time.Time
	DeadAt time.Time
}
