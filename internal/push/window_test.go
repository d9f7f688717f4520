package push

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// No clock that a test controls makes the processors the bottleneck.
func TestReadAheadStopsGrowingOnceMessagesWaitInHand(t *testing.T) {
	const slots = 16
	for each, want := range map[time.Duration]int{time.Microsecond: maxReadAhead, 200 * time.Microsecond: 128, 10 * time.Millisecond: 0} {
		var s sizer
		for range 10_000 {
			waited := time.Duration(slots+s.readAhead) * each
			s.time(waited, time.Microsecond, 1, slots, maxReadAhead, slots*readAheadTime, time.Now())
		}
		assert.Equal(t, want, s.readAhead, "one message every %s", each)
	}
}

func TestOneSlowCallKeepsTheReadAhead(t *testing.T) {
	const slots = 16
	s, now := sizer{readAhead: 64, perMessage: time.Microsecond}, time.Now()
	for i := range 1000 {
		took := time.Microsecond
		if i == 0 {
			took = 90 * time.Millisecond
		}
		now = now.Add(3 * time.Millisecond)
		s.time(time.Millisecond, took, 1, slots, 64, 6*time.Millisecond, now)
		require.Equal(t, 64, s.readAhead)
	}
}
