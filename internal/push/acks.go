package push

import (
	"slices"
	"time"

	"github.com/anymq/anymq/driver"
)

const (
	// With less read-ahead than minDepthToDelayAcks, a delayed ack would leave a worker idle.
	minDepthToDelayAcks = 64
	maxAckDelay         = 2 * time.Millisecond
)

// ackBatcher delays a group's acks until there are several, because a broker takes the
// acks of consecutive messages for the price of one.
type ackBatcher struct {
	settle  func(...driver.Outcome)
	delayed []driver.Outcome
}

// ackRule says how long a group's acks may wait.
type ackRule struct {
	// delay is false if new acks go out at once.
	delay bool
	// depth is how many messages the group reads ahead. Delayed acks take up that room.
	depth int
	// idle says that no handler is running, so the delayed acks leave out no earlier message.
	idle bool
	// flush says that no more acks will come soon.
	flush bool
}

// add takes a job's outcomes, and reports whether any acks are still delayed.
func (a *ackBatcher) add(outcomes []driver.Outcome, rule ackRule) bool {
	if rule.delay && !slices.ContainsFunc(outcomes, func(o driver.Outcome) bool { return o.Verb != driver.Ack }) {
		a.delayed = append(a.delayed, outcomes...)
	} else if len(outcomes) > 0 {
		a.settle(outcomes...)
	}
	if n := len(a.delayed); rule.flush || n >= rule.depth/2 || rule.idle && n >= rule.depth/8 {
		a.flush()
	}
	return len(a.delayed) > 0
}

func (a *ackBatcher) flush() {
	if len(a.delayed) > 0 {
		a.settle(a.delayed...)
		a.delayed = a.delayed[:0]
	}
}
