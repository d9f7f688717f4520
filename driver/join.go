package driver

import (
	"context"

	"github.com/anymq/anymq/api"
)

// Joiner is implemented by a [Broker] whose capabilities have Join. Its sources are
// each a [JoinSource].
//
// The methods of both use no connection but tx, which they never end, and make one
// attempt. A transaction of another database is [api.ErrInvalid]. An error of tx's own
// is wrapped with no sentinel.
type Joiner interface {
	// PublishIn stores the messages so that they are sent if tx commits. It returns nil
	// if all went well, or else an error for each position. A message that is refused
	// with a sentinel leaves tx usable.
	PublishIn(ctx context.Context, tx api.Execer, ms []Outgoing) []error
}

// JoinSource is a [Source] of a [Joiner].
type JoinSource interface {
	// AckIn removes the messages from the group if tx commits. It gives
	// [api.ErrLeaseLost] if any is no longer this member's, and may have removed others.
	//
	// The leases stay open. While tx is, Extend does not report them lost, and Settle may
	// fail. After a commit Settle succeeds and does nothing, whatever its verb; after a
	// rollback it works as usual.
	AckIn(ctx context.Context, tx api.Execer, rs []Receipt) error
}
