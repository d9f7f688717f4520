package kit

import (
	"fmt"

	"github.com/anymq/anymq/api"
)

// These are the answers that several backends give, so that they read the same on each.
var (
	// ErrVoidReceipt is for a receipt whose lease has ended.
	ErrVoidReceipt = fmt.Errorf("%w: the message was settled, or its hold ran out", api.ErrLeaseLost)
	// ErrOtherLeaseLost is for the leases of a failed transaction that are still held.
	ErrOtherLeaseLost = fmt.Errorf("%w: not committed, as another lease of the transaction was lost", api.ErrUnavailable)
	// ErrNotAtomic is for a Settle with sends, on a source that was opened without Atomic.
	ErrNotAtomic = fmt.Errorf("%w: only an Atomic source commits sends", api.ErrInvalid)
	// ErrNoNamespace is for the removal of a namespace, by a client that has none.
	ErrNoNamespace = fmt.Errorf("%w: the client has no namespace to remove", api.ErrInvalid)
)

// Unroutable is the error of a Mandatory message that no group or log would keep.
func Unroutable(m *api.Message) error {
	return fmt.Errorf("%w: nothing subscribes to topic %q with tag %q", api.ErrUnroutable, m.Topic, m.Tag)
}
