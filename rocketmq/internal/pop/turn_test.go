package pop_test

import (
	"context"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/anymq/anymq/driver"
	"github.com/anymq/anymq/rocketmq/internal/topology/topologytest"
	"github.com/anymq/anymq/rocketmq/internal/transport"
	"github.com/anymq/anymq/rocketmq/internal/transport/fake"
)

// fetchRun takes one run of up to n messages.
func (f fixture) fetchRun(n int, want string) []driver.Lease {
	f.t.Helper()
	leases := f.fetch(n)
	require.Equal(f.t, want, describe(leases))
	return leases
}

func TestARunBehindOneThatWasAckedIsTakenWithOneRequest(t *testing.T) {
	run(t, ordered, func(t *testing.T, f fixture) {
		f.Store("t", "1", "2", "3", "4", "5")
		f.settle(f.fetchRun(2, "1/1 2/1"), ack, ack)
		before := len(f.Fake.Requests(fake.Pop, fake.Committed))
		f.fetchRun(2, "3/1 4/1")
		assert.Len(t, f.Fake.Requests(fake.Pop, fake.Committed), before+1)
	})
}

func TestAHeadThatFailedElsewhereDuringATurnGoesAlone(t *testing.T) {
	run(t, ordered, func(t *testing.T, f fixture) {
		f.Store("t", "1", "2", "3", "4", "5")
		other := join(t, f.Client, f.group)
		f.settle(f.fetchRun(2, "1/1 2/1"), ack, ack)
		other.settle(other.fetchRun(2, "3/1 4/1"), retry, release)
		var pops atomic.Int64
		f.Fake.Intercept(fake.Pop, func(_ context.Context, _ fake.Request, serve func() error) error {
			if pops.Add(1) == 2 {
				return nil // as when another POP has the queue's lock
			}
			return serve()
		})
		f.settle(f.fetchRun(2, "3/2"), ack)
		assert.EqualValues(t, 3, pops.Load(), "the turn had ended")
		f.fetchRun(2, "4/1 5/1")
	})
}

func TestATurnHeedsTheNotesOfAnEarlierBatch(t *testing.T) {
	run(t, ordered, func(t *testing.T, f fixture) {
		f.Store("t", "stays", "1", "2", "acked", "3", "4")
		f.settle(f.fetch(4), retry, release, release, ack)
		f.settle(f.fetchRun(2, "stays/2"), ack)
		f.settle(f.fetchRun(2, "1/1 2/1"), ack, ack)
		f.fetchRun(2, "3/1")
	})
}

func TestATurnEndsSoThatOtherQueuesAreAsked(t *testing.T) {
	run(t, ordered, func(t *testing.T, f fixture) {
		f.Store("t", topologytest.Numbered("m", 20)...)
		f.settle(f.fetch(2), ack, ack)
		before := len(f.Fake.Requests(fake.Pop))
		for range 8 {
			leases := f.fetch(2)
			time.Sleep(30 * time.Millisecond)
			f.settle(leases, ack, ack)
		}
		assert.True(t, slices.ContainsFunc(f.Fake.Requests(fake.Pop)[before:], func(r fake.Request) bool { return r.Queue.ID == transport.AnyQueue }))
	})
}
