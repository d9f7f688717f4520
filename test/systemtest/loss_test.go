package systemtest

import (
	"flag"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/anymq/anymq/internal/testenv/testbroker"
	"github.com/anymq/anymq/test/workload"
)

var lossMessages = flag.Int("loss-messages", 50_000, "how many messages TestShortLivedConsumersLoseNothing sends")

// mostHeld is more than eight members have, with their prefetch of 100 and their handlers' batches.
const mostHeld = 8 * 200

// Consumers that prefetch more than they handle, ack in fives and share a connection are how a multiple-ack comes to
// cover messages that nobody has seen.
func TestShortLivedConsumersLoseNothing(t *testing.T) {
	inTurn(t, func(t *testing.T, kind testbroker.Kind) {
		s := onShared(t, kind, small)
		left, spent := *lossMessages, 0
		s.Watch(func(e workload.Event) {
			if e.Kind != workload.Handled {
				return
			}
			// Once the members can hold all that is left, one's give-back can cross another's cancel.
			// RabbitMQ counts that as a delivery, which the contract allows.
			mayCross := kind == testbroker.Rabbit && left <= mostHeld
			if left--; e.Attempt != 1 && !mayCross {
				spent++
			} else if e.Attempt != 1 {
				t.Logf("a message crossed a cancel, with %d left", left)
			}
		})
		producer := s.producer(onlyGroup)
		s.awaitCount(workload.Confirmed, producer.ID, producer.Send(*lossMessages, 0))

		members := slices.Repeat([]workload.Consumer{{Style: workload.Rounds, Group: group}}, 4)
		one, other := s.consumer(members...), s.consumer(members...)
		s.awaitAll(*lossMessages)
		s.stop(one, other)

		s.requireExactlyOnce(*lossMessages)
		require.Empty(t, s.deadLetters())
		require.Zero(t, spent, "messages whose attempt a clean stop has spent")
	})
}
