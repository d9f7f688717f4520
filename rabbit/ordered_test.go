package rabbit

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/anymq/anymq/api"
	"github.com/anymq/anymq/driver"
	"github.com/anymq/anymq/rabbit/internal/ordered"
	"github.com/anymq/anymq/rabbit/internal/ownership"
)

func TestCrashesChargeOnlyTheHeadOfAnOrderedQueue(t *testing.T) {
	r := shared(t)
	r.declare(api.Group{Name: "g", Ordered: true})
	r.send(numbered(4)...)
	var seen []driver.Lease
	// Each owner settles what it can, and dies holding a message.
	for _, steps := range [][]driver.Outcome{{}, {}, {retryAfter(0)}, {bury}, {}, {ack, ack}} {
		source := r.consume("g")
		seen = append(seen, r.takeOne(source))
		for _, outcome := range steps {
			r.settle(source, outcome, seen[len(seen)-1])
			seen = append(seen, r.takeOne(source))
		}
		r.eventually("the acks to arrive", func() bool { return r.synced(source, seen[len(seen)-1]) })
		r.crash(source)
	}
	assert.Equal(t, []string{"0#1", "0#2!", "0#3!", "0#4", "0#5!", "1#1", "1#2!", "1#3!", "2#1", "3#1"}, describe(seen...))
}

// synced makes a round trip behind an ordered source's acks.
func (r *rig) synced(source driver.Source, held driver.Lease) bool {
	_, err := channelOf(source.(*ordered.Source).Holder, held).Get(r.names.Members("g"))
	return err == nil
}

func TestCleanHandoversSpendNothingAndKeepTheBackoff(t *testing.T) {
	r := shared(t)
	r.declare(api.Group{Name: "g", Ordered: true})
	r.send(numbered(2)...)
	source := r.consume("g")
	head, failedAt := r.takeOne(source), time.Now()
	r.settle(source, retryAfter(2*time.Second), head)
	for range 3 {
		require.NoError(t, source.Close(r.ctx))
		source = r.consume("g")
		head = r.takeOne(source)
		require.GreaterOrEqual(t, time.Since(failedAt), 2*time.Second)
		require.Equal(t, []string{"0#2"}, describe(head))
		r.settle(source, release, head)
	}
	r.settle(source, ack, r.takeOne(source))
	assert.Equal(t, []string{"1#1"}, describe(r.takeOne(source)))
}

// The broker puts what an owner returns behind what an earlier one returned.
func TestOrderHoldsWhenTheNextOwnerTakesShorterRuns(t *testing.T) {
	r := shared(t)
	r.declare(api.Group{Name: "g", Ordered: true})
	r.send(numbered(150)...)
	batcher := r.consume("g")
	run, err := batcher.Fetch(r.ctx, driver.Demand{Max: 50, Window: 50, Run: 50})
	require.NoError(t, err)
	require.Equal(t, "0", run[0].Message.ID)
	r.crash(batcher)

	source := r.consume("g")
	r.settle(source, release, r.takeOne(source))
	require.NoError(t, source.Close(r.ctx))

	source = r.consume("g")
	for i := range 150 {
		lease := r.takeOne(source)
		want := fmt.Sprint(i, "#1")
		if i < 50 { // the batch may have been seen
			want = fmt.Sprint(i, "#2!")
		}
		require.Equal(t, []string{want}, describe(lease))
		r.settle(source, ack, lease)
	}
}

func TestAnIdleMemberGivesUpItsQueues(t *testing.T) {
	r := shared(t)
	r.declare(api.Group{Name: "g", Ordered: true})
	r.send(numbered(2)...)
	idle := r.consume("g")
	r.settle(idle, ack, r.takeOne(idle))
	assert.Equal(t, []string{"1#1"}, describe(r.takeOne(r.consume("g"))))
}

func TestAMemberThatCannotCountTheOthersKeepsWhatItHolds(t *testing.T) {
	r := shared(t)
	r.declare(api.Group{Name: "g", Ordered: true})
	r.send(numbered(2)...)
	source := r.consume("g")
	lease := r.takeOne(source)
	_, err := r.raw().QueueDelete(r.names.Members("g"), false, false, false)
	require.NoError(t, err)
	time.Sleep(4 * ownership.BalanceEvery)
	r.declare(api.Group{Name: "g", Ordered: true})
	r.settle(source, ack, lease)
	assert.Equal(t, []string{"1#1"}, describe(r.takeOne(source)))
}

func TestAnOrderedQueuesPrefetchFollowsItsRunsAndKeepsTheOrder(t *testing.T) {
	const few, many = 16, 100
	skipBefore(t, "4.0", "a single active consumer does not give way to one of higher priority")
	r := shared(t)
	r.declare(api.Group{Name: "g", Ordered: true})
	source, next, sent := r.consume("g").(*ordered.Source), 0, 0
	// handle keeps a backlog, since the broker does not say when a consumer is waiting to take over.
	handle := func(n, run int) {
		var more []api.Message
		for ; sent < next+n+2*many; sent++ {
			more = append(more, api.Message{ID: fmt.Sprint(sent)})
		}
		r.send(more...)
		for range n {
			leases, err := source.Fetch(r.ctx, driver.Demand{Max: 1, Window: 1, Run: run})
			require.NoError(t, err)
			require.Equal(t, []string{fmt.Sprint(next, "#1")}, describe(leases...))
			r.settle(source, ack, leases...)
			next++
		}
	}
	// holds waits a moment for the credit of the last acks to be used.
	holds := func(n int) bool {
		time.Sleep(100 * time.Millisecond)
		return source.Report().Queues[0].Waiting == n
	}

	handle(1, 1)
	r.eventually("the first prefetch", func() bool { return holds(few) })
	r.eventually("a larger prefetch", func() bool { handle(few, many/2); return holds(many) })

	// An owner that leaves in the middle of a change passes on the larger prefetch.
	r.eventually("the consumer to get no more", func() bool { handle(1, 1); return !holds(many) })
	require.NoError(t, source.Close(r.ctx))
	source = r.consume("g").(*ordered.Source)
	handle(1, 1)
	r.eventually("a smaller prefetch", func() bool { handle(few, 1); return holds(few) })
}
