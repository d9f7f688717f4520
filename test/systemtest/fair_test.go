package systemtest

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/anymq/anymq/internal/testenv/testbroker"
	"github.com/anymq/anymq/test/workload"
)

func TestNothingWaitsBehindAStuckProcess(t *testing.T) {
	const next = 50
	// Quick messages make a consumer read ahead, and the stuck process must then give those messages back.
	warmUps := map[string]int{"from the start": 0, "after quick messages": 2000}
	onEveryBackend(t, func(t *testing.T, kind testbroker.Kind) {
		together(t, []string{"from the start", "after quick messages"}, func(t *testing.T, name string) {
			s, slow := onShared(t, kind, small), warmUps[name]+1
			var stuck int
			var finishers []int
			s.Watch(func(e workload.Event) {
				if e.Kind == workload.Started {
					stuck = e.Client
				} else if e.Kind == workload.Handled && e.Message >= slow {
					finishers = append(finishers, e.Client)
				}
			})
			producer := s.producer(onlyGroup)
			member := workload.Consumer{Style: workload.Push, Group: group, Concurrency: 1, Slow: slow, SlowFor: 10 * time.Second}
			one, other := s.consumer(member), s.consumer(member)
			s.awaitAll(producer.Send(warmUps[name], 0))

			producer.Send(1, 0)
			s.awaitCount(workload.Started, workload.Anyone, 1)
			s.awaitAll(producer.Send(next, 0))
			s.stop(one, other)

			s.requireExactlyOnce(slow + next)
			require.NotContains(t, finishers[:next], stuck, "all are done before the slow job, and by the idle process")
		})
	})
}
