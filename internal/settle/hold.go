package settle

import (
	"time"

	"github.com/anymq/anymq/driver"
)

// Hold says where a message can be acked in a database transaction. It is the Lease
// of a Push handler's delivery, on a backend that can do that.
type Hold struct {
	Source  driver.JoinSource
	Receipt driver.Receipt
}

// Deadline is zero, since a Push consumer renews its leases.
func (*Hold) Deadline() time.Time { return time.Time{} }
