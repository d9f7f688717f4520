package api

import (
	"context"
	"time"
)

// Handler handles one message. A nil result acks it; an error or a panic retries
// it; [RetryAfter], [PutOff] and [Reject] say more. The lease is renewed while it
// runs. ctx is cancelled when the handler returns, and sooner if the lease is
// lost, the timeout passes or a stop runs out of patience.
type Handler func(ctx context.Context, d *Delivery) error

// BatchHandler handles messages of one group together. Its result applies to
// them all, unless it is itself a [*BatchError], which gives each its own. A
// wrapped one fails them all, so passing on the error of a SendBatch is safe.
//
// The handler may sort or filter ds in place: a position means the delivery that
// stands there when it returns. A position that holds none fails them all.
//
// In an ordered group a batch does not wait to fill, and may hold several messages
// of one key. Those behind a retried one of their key come again after it, whatever
// their result, and spend an attempt; so the handler should not apply them.
type BatchHandler func(ctx context.Context, ds []*Delivery) error

// Middleware wraps a handler.
type Middleware func(next Handler) Handler

// BatchMiddleware wraps a batch handler. next leaves its slice as it is, and names
// positions in it. A [*BatchError] that is passed on unchanged keeps its messages,
// even if next was given another slice.
type BatchMiddleware func(next BatchHandler) BatchHandler

// PushConsumer calls a handler for each message or batch. Its methods are safe
// for concurrent use, before and during Run. So is [SetRate].
type PushConsumer interface {
	// Run consumes until ctx ends or the client closes. It then fetches no more,
	// gives back what has not started, waits for running handlers up to the
	// drain timeout, and returns nil. It rides out broker failures, and returns
	// an error only for what cannot heal. It may be called again after it returns.
	Run(ctx context.Context) error
	// Pause starts no more handlers, and gives back what was read ahead.
	Pause()
	// Resume undoes Pause.
	Resume()
	// SetConcurrency changes PushOptions.Concurrency. Running handlers finish.
	SetConcurrency(n int) error
	// SetPrefetch changes PushOptions.Prefetch.
	SetPrefetch(n int) error
}

// PushOptions configure a Push consumer. Set one of Group, Groups and Broadcast.
type PushOptions struct {
	// Group is the declared group to consume.
	Group string
	// Groups are several groups that share the handler and its Concurrency.
	Groups []PushGroup
	// Broadcast gives this consumer its own copy of every matching message sent
	// while it runs. There is no group, retry or dead letter: a failure is logged.
	Broadcast []Subscription
	// OnListening is called once for each group that the consumer has joined. A
	// broadcast calls it when it starts listening, and again after any gap in which
	// it may have missed messages, before any later handler.
	// ctx ends when the consumer stops.
	OnListening func(ctx context.Context)

	// Name shows in logs and in the broker's own tools.
	Name string
	// Concurrency is how many handlers run at once. The default is 8, or 1 for
	// batches.
	Concurrency int
	// Prefetch is how many unsettled messages the consumer holds of each group,
	// running ones included; it is raised to fit one batch. By default it follows
	// the handler's speed: deep for quick handlers, none to spare for slow ones.
	Prefetch int
	// PrefetchBytes lowers the prefetch so that about this much is held, though
	// never below what keeps every handler busy. The default is 16 MiB.
	PrefetchBytes int
	// Batch shapes the batches of a batch handler.
	Batch Batch

	// Rate limits how many messages start, of all groups together. The consumer
	// then reads ahead only about what the rate lets it start in 100 ms.
	Rate Rate
	// Breaker pauses a group while its handler calls fail. It needs [FeaturePutOff].
	Breaker Breaker

	Retry Retry
	// Timeout cancels a handler's context after this long. The default is none.
	Timeout time.Duration
	// MaxAge dead-letters a message that was due longer ago, without handling it.
	MaxAge time.Duration
	// Lease is how long the broker waits for a silent consumer before it gives
	// its messages to another, on brokers that do not watch the connection. It
	// does not limit handlers. The default is 10 s, the least 1 s.
	Lease time.Duration
	// DrainTimeout is how long a stop waits for running handlers before it
	// cancels them and gives their messages back. The default is 30 s.
	DrainTimeout time.Duration

	// Transacted gives each handler call a transaction, found with [TxOf], whose
	// sends commit with the ack. A batch commits or rolls back as a whole.
	Transacted bool
	// Atomic implies Transacted, and makes the commit all or nothing if the
	// client crashes. It is [errors.ErrUnsupported] unless [Capabilities]
	// allows it. The memory, PostgreSQL and SQLite backends do.
	Atomic bool
	// CommitOn lists errors, matched with [errors.Is], for which a transacted
	// handler commits anyway.
	CommitOn []error
}

// PushGroup is one of the groups that a consumer serves.
type PushGroup struct {
	Name string
	// Concurrency limits this group's handlers, within the consumer's limit.
	Concurrency int
	// Rate limits this group's messages, within the consumer's Rate.
	Rate Rate
	// Priority is strict: a free worker goes to the group with the highest that has a
	// message. It may be negative. Running handlers are never interrupted.
	Priority int
	// Weight is the group's share of the messages that start, among the busy groups of
	// its Priority. The default is 1.
	Weight int
}

// Batch says when a batch is handed over: at the first bound that it reaches.
type Batch struct {
	// Size is the most messages. The default is 100.
	Size int
	// Bytes is the most bytes, unless one message alone is larger. The default
	// is 16 MiB.
	Bytes int
	// Wait is how long the first message waits for others. The default is 500 ms.
	Wait time.Duration
}
