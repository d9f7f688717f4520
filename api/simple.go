package api

import (
	"context"
	"errors"
	"fmt"
	"time"
)

// SimpleConsumer receives messages on request and leaves settling them to the
// caller. It takes nothing ahead of a Receive, and is safe for concurrent use.
// A delivery is settled through the consumer that received it; after its window,
// or a second time, that gives [ErrLeaseLost].
type SimpleConsumer interface {
	// Receive returns up to limit messages as soon as there is one, or none
	// after the await duration. Each is invisible to the group for the given
	// time from the return, and then comes again with its Attempt raised. An
	// ordered group gives one message of a queue at a time.
	Receive(ctx context.Context, limit int, invisible time.Duration) ([]*Delivery, error)
	// Ack settles the messages as done. For several, a [*BatchError] names each
	// that failed.
	Ack(ctx context.Context, ds ...*Delivery) error
	// ChangeInvisibleDuration restarts the window from now, longer or shorter,
	// up to [MaxLease] in all. Zero ends it at once.
	ChangeInvisibleDuration(ctx context.Context, d *Delivery, invisible time.Duration) error
	// Reject dead-letters the message at once.
	Reject(ctx context.Context, d *Delivery, cause error) error
	// Close ends the consumer, and the window of every unsettled message. That spends
	// an attempt of each, and dead-letters one that was on its last. To avoid it, call
	// [Release] first.
	Close(ctx context.Context) error
}

// SimpleSettler has the further ways to settle that anymq's own Simple consumers offer.
// Call them through [Release] and [Fail]. A wrapper or a fake of a [SimpleConsumer]
// implements it if it is given to those.
type SimpleSettler interface {
	Release(ctx context.Context, ds ...*Delivery) error
	Fail(ctx context.Context, d *Delivery, cause error) error
}

// Release gives messages that c received back to the group at once, with no attempt
// spent. For several, a [*BatchError] names each that failed.
func Release(ctx context.Context, c SimpleConsumer, ds ...*Delivery) error {
	settler, ok := c.(SimpleSettler)
	if !ok {
		return lacks(c, "SimpleSettler")
	}
	return settler.Release(ctx, ds...)
}

// Fail settles a message that c received as a Push handler's error would. It comes
// again after the backoff, which passes in the broker, or on its last attempt becomes
// a dead letter with this cause. The cause may come from [RetryAfter], [PutOff] or
// [Reject], and must not be nil.
func Fail(ctx context.Context, c SimpleConsumer, d *Delivery, cause error) error {
	settler, ok := c.(SimpleSettler)
	if !ok {
		return lacks(c, "SimpleSettler")
	}
	return settler.Fail(ctx, d, cause)
}

// lacks is the error for a consumer that does not implement an optional interface.
func lacks(consumer any, name string) error {
	return fmt.Errorf("anymq: %w: %T does not implement api.%s", errors.ErrUnsupported, consumer, name)
}

// SimpleOptions configure a Simple consumer.
type SimpleOptions struct {
	// Group is the declared group to consume.
	Group string
	// Name shows in logs and in the broker's own tools.
	Name string
	// Await is how long Receive waits for a first message. The default is 20 s;
	// less than 50 ms counts as that, to leave time for a round trip.
	Await time.Duration
	// Retry bounds deliveries. Its backoff follows [Fail] and a rolled-back
	// transaction; a message whose window ends comes again at once.
	Retry Retry
	// Atomic makes a transaction that acks this consumer's messages all or
	// nothing if the client crashes. It is [errors.ErrUnsupported] unless
	// [Capabilities] allows it. The memory, PostgreSQL and SQLite backends do.
	Atomic bool
}
