package simple

import (
	"github.com/anymq/anymq/driver"
	"github.com/anymq/anymq/internal/settle"
)

// Hold returns where the message can be acked in a database transaction, or nil if its
// backend cannot do that.
func (l *Lease) Hold() *settle.Hold {
	if source, ok := l.consumer.source.(driver.JoinSource); ok {
		return &settle.Hold{Source: source, Receipt: l.receipt}
	}
	return nil
}
