package systemtest

import (
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/anymq/anymq/api"
	"github.com/anymq/anymq/internal/testenv/testbroker"
	"github.com/anymq/anymq/test/workload"
)

func TestAKillerMessageDiesAlone(t *testing.T) {
	cases := map[string]struct{ maxDeliveries, healthy, killer int }{
		"once":             {maxDeliveries: 1, killer: 1},
		"ahead of healthy": {maxDeliveries: 3, healthy: 200, killer: 1},
		"among healthy":    {maxDeliveries: 3, healthy: 200, killer: 100},
	}
	onEveryBackend(t, func(t *testing.T, kind testbroker.Kind) {
		together(t, []string{"once", "ahead of healthy", "among healthy"}, func(t *testing.T, name string) {
			c := cases[name]
			s := onShared(t, kind, small)
			var attempts []int
			s.Watch(func(e workload.Event) {
				if e.Kind == workload.Started {
					attempts = append(attempts, e.Attempt)
				}
			})
			producer := s.producer(onlyGroup)
			s.awaitCount(workload.Confirmed, producer.ID, producer.Send(c.healthy+1, 0))

			member := workload.Consumer{
				Style: workload.Push, Group: group, Killer: c.killer, Work: time.Millisecond,
				Retry: api.Retry{MaxDeliveries: c.maxDeliveries},
			}
			for range c.maxDeliveries {
				victim := s.consumer(member)
				s.await("the killer to strike", func(*workload.Ledger) bool { return victim.Ended() })
			}
			survivor := s.consumer(member)
			for deadline := time.Now().Add(2 * time.Minute); len(s.deadLetters())+s.finished() <= c.healthy; time.Sleep(time.Second) {
				require.False(t, survivor.Ended(), "the killer was delivered too often")
				require.True(t, time.Now().Before(deadline), "some messages are neither handled nor dead")
			}
			s.stop(survivor)

			letters := s.deadLetters()
			require.Len(t, letters, 1)
			assert.Equal(t, strconv.Itoa(c.killer), letters[0].ID)
			assert.Equal(t, api.ReasonExhausted, letters[0].Reason)
			assert.Equal(t, c.maxDeliveries, letters[0].Attempts)
			s.Look(func(*workload.Ledger) { assert.Equal(t, []int{1, 2, 3}[:c.maxDeliveries], attempts) })
			s.requireNoLoss(c.healthy + 1)
		})
	})
}

func (s system) finished() (n int) {
	s.Look(func(l *workload.Ledger) { n = l.Finished() })
	return n
}
