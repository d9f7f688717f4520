package driver

import (
	"context"
	"errors"
	"time"

	"github.com/anymq/anymq/api"
)

// ConsumeSpec says what a [Source] consumes: Group, Broadcast or ReplyQueue.
type ConsumeSpec struct {
	Group string
	// Broadcast asks for a private copy of every matching message sent after
	// Consume returns. It leaves no growing backlog when the source closes or
	// its process dies. Its leases are only ever acked.
	Broadcast []api.Subscription
	// ReplyQueue is like Broadcast, for the messages that have no Topic and have this
	// for their Tag. It starts with Capabilities.ReplyQueuePrefix, without which it is
	// never set.
	ReplyQueue string
	// Name labels the consumer in the broker's tools. It may be empty.
	Name string
	// Consumer is the same in the sources of one consumer that serves several
	// groups, and is otherwise empty. They are closed together, so they may share
	// a connection.
	Consumer string
	// MaxDeliveries is the attempt after which the engine dead-letters a message,
	// or 0 if it never does. A source whose broker can miscount an attempt needs
	// it; see [Lease.Unproven].
	MaxDeliveries int
	// Atomic asks that Settle can commit sends with acks.
	Atomic bool
	// SkipBackoff asks for the head of an ordered queue even while it is in a backoff. A
	// source that cannot cut one short ignores it.
	SkipBackoff bool
}

// ErrGap is what a broadcast's Fetch returns, once, when it is listening again
// after it may have missed messages.
var ErrGap = errors.New("anymq: broadcast was interrupted")

// Source leases the messages of one group to one member.
//
// In an ordered group it hands out runs: consecutive messages from the head of
// a queue, in order, within one Fetch. No member gets more of that queue until
// the whole run is settled or lost. Each lease of a run has its own outcome, and
// they come in one call, except that acks for its first messages may have an earlier
// call of their own. Retry and Release leave a message in its place, and Retry
// spends its attempt wherever it stands. Ack and DeadLetter remove it, even behind
// one that stays. A message past its first attempt goes out in a run of its own.
//
// Extend and Settle return nil if all went well, or else an error for each
// position. [api.ErrLeaseLost] means that the receipt is void and the source has
// forgotten it: it was settled, its hold ran out, or its connection was lost.
// After any other error the lease is still held, and the call may be repeated.
// The two may overlap on one receipt.
type Source interface {
	// Fetch waits until it has at least one lease. It returns leases or an
	// error, never both, and an error only when ctx ends or for what cannot heal,
	// such as a deleted group. Ending ctx spends no message's attempt: what
	// arrives too late goes to the next Fetch under a Window, and is otherwise
	// given back. Only calls without a Window overlap. The slice is the caller's.
	Fetch(ctx context.Context, d Demand) ([]Lease, error)
	// Extend holds the messages for at least hold from now. A source whose
	// leases last as long as its connection only reports those that are lost.
	Extend(ctx context.Context, rs []Receipt, hold time.Duration) []error
	// Settle ends leases, and never touches one that it was not given. Where it
	// must store a copy of the message, that is confirmed before the original is
	// acked. Only an Atomic source gets sends; then every outcome is an Ack, and
	// the sends and acks take effect together or not at all.
	Settle(ctx context.Context, outcomes []Outcome, sends []Outgoing) []error
	// Close releases what the source took and never handed out, and sees that
	// earlier acks reach the broker. Leases still open count as orphaned. It
	// frees everything even when ctx has ended, and may be called again.
	Close(ctx context.Context) error
}

// Demand is what one Fetch asks for.
type Demand struct {
	// Max is the most leases wanted. With 0, Fetch only applies Window, and
	// returns without waiting for a message.
	Max int
	// Window lets the source keep a standing subscription, which goes on taking
	// messages between calls while fewer than Window are unsettled, handed out or
	// not. Fetch returns all that the subscription has taken, even beyond Max.
	// With 0 it ends, and the source takes only what each call asks for.
	Window int
	// Run is the longest run wanted from one queue of an ordered group, at least
	// 1. It may change from call to call, since it follows the handler's speed.
	Run int
	// Hold is how long from the return the leases must last without Extend.
	Hold time.Duration
}

// Receipt identifies a lease. A source never uses one twice.
type Receipt uint64

// Lease is a message that is this member's until it is settled or lost.
type Lease struct {
	// Message is only read by the engine, so the source may share its memory.
	Message api.Message
	SentAt  time.Time
	Receipt Receipt
	// Attempt starts at 1, and rises with each Retry and each lost lease.
	Attempt int
	// Orphaned says that the last holder never settled the message, as when it
	// crashed. Release keeps the mark and Retry clears it.
	Orphaned bool
	// Unproven says that Attempt is above ConsumeSpec.MaxDeliveries only by lost
	// leases that the broker may have miscounted, and that the source cannot find
	// out whether the last attempt was handed out. The engine then delivers the
	// message again, a few times at most. Release keeps the mark.
	Unproven bool
	// Queue tells an ordered group's queues apart, and is otherwise empty.
	Queue string
}

// After returns the lease with the Attempt and the marks that its message has when it
// comes again, after a Retry or a Release.
func (l Lease) After(verb Verb) Lease {
	if verb == Retry {
		l.Attempt, l.Orphaned, l.Unproven = l.Attempt+1, false, false
	}
	return l
}

// Verb is a way to end a lease.
type Verb int

// The ways to end a lease.
const (
	// Ack removes the message from the group.
	Ack Verb = iota
	// Retry delivers it to this group again, no sooner than Outcome.Delay, with
	// Attempt+1. The wait passes in the broker and takes no room in a Window.
	Retry
	// Release gives it back with its Attempt unchanged: at once, or after a wait of
	// Outcome.Delay that passes as a Retry's does.
	Release
	// DeadLetter moves it to the group's dead-letter queue.
	DeadLetter
)

// Outcome ends one lease.
type Outcome struct {
	Receipt Receipt
	Verb    Verb
	// Delay goes with Retry, and with Release if the backend has [api.FeaturePutOff].
	Delay time.Duration
	// Attempts, Reason and Cause go with DeadLetter, and Cause also with Retry. It is valid UTF-8.
	Attempts int
	Reason   api.Reason
	Cause    string
}
