package pull_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/anymq/anymq/api"
	"github.com/anymq/anymq/driver"
)

// recording returns options whose listeners add to a list.
func recording(told *[]string) api.PullOptions {
	listener := func(event string) func(context.Context, []api.Queue) {
		return func(_ context.Context, queues []api.Queue) { *told = append(*told, fmt.Sprint(event, queues)) }
	}
	return api.PullOptions{OnAssigned: listener("assigned"), OnRevoked: listener("revoked"), OnLost: listener("lost")}
}

func TestHandoverWaitsForTheNextPoll(t *testing.T) {
	inBubble(t, api.Topic{Queues: 2}, func(t *testing.T, f *fixture) {
		f.send(4, api.Message{})
		var (
			told []string
			a    consumer
		)
		opts := recording(&told)
		record := opts.OnRevoked
		opts.OnRevoked = func(ctx context.Context, queues []api.Queue) {
			record(ctx, queues)
			assert.NoError(t, a.Commit(ctx))
		}
		a = f.open(opts)
		assert.Len(t, a.drain(), 4)
		f.send(2, api.Message{})

		b := f.open(api.PullOptions{})
		assert.Empty(t, b.drain())
		assert.Equal(t, []int64{2}, a.drain(), "what was read ahead of the revoked queue is not returned")
		assert.Equal(t, []int64{2}, b.drain())
		assert.Equal(t, []api.Queue{q1}, b.Assigned())

		require.NoError(t, a.Close(t.Context()))
		assert.Empty(t, b.drain())
		assert.Equal(t, api.Offsets{q0: 3, q1: 3}, b.Positions())
		assert.Equal(t, []string{"assigned[t/0 t/1]", "revoked[t/1]", "revoked[t/0]"}, told)
	})
}

func TestAMemberThatDoesNotPollLosesItsQueue(t *testing.T) {
	inBubble(t, api.Topic{Queues: 2}, func(t *testing.T, f *fixture) {
		var told []string
		a := f.open(recording(&told))
		f.send(2, api.Message{})
		a.drain()
		stale := a.Positions()
		f.send(2, api.Message{})

		start, b := time.Now(), f.open(api.PullOptions{Await: time.Minute})
		assert.Equal(t, []int64{0}, b.poll(1))
		assert.Equal(t, 30*time.Second, time.Since(start))
		b.drain()
		require.NoError(t, b.Commit(t.Context()))
		require.NoError(t, b.Close(t.Context()))
		synctest.Wait() // the queue is back with a, whose application has heard nothing

		assert.ErrorIs(t, a.CommitOffsets(t.Context(), stale), api.ErrLeaseLost)
		assert.ErrorIs(t, a.Commit(t.Context()), api.ErrLeaseLost)
		assert.Equal(t, api.Offsets{q0: 1, q1: 2}, f.committed())
		assert.Equal(t, []int64{1}, a.drain())
		assert.Equal(t, []string{"assigned[t/0 t/1]", "lost[t/1]", "assigned[t/1]"}, told)
	})
}

func TestAStuckListenerDoesNotKeepAQueue(t *testing.T) {
	inBubble(t, api.Topic{Queues: 2}, func(t *testing.T, f *fixture) {
		f.send(2, api.Message{})
		a := f.open(api.PullOptions{OnRevoked: func(ctx context.Context, _ []api.Queue) { <-ctx.Done() }})
		a.drain()
		start, b := time.Now(), f.open(api.PullOptions{Await: time.Hour})
		time.Sleep(20 * time.Second)
		polled := make(chan error)
		go func() { _, err := a.Poll(t.Context(), 1); polled <- err }()
		assert.Equal(t, []int64{0}, b.poll(1))
		assert.Equal(t, 50*time.Second, time.Since(start))

		assert.ErrorIs(t, a.Close(t.Context()), context.DeadlineExceeded)
		assert.ErrorIs(t, <-polled, api.ErrClosed)
	})
}

func TestLapsedOwnershipCommitsNothing(t *testing.T) {
	inBubble(t, api.Topic{Queues: 1}, func(t *testing.T, f *fixture) {
		f.send(2, api.Message{})
		var told []string
		opts := recording(&told)
		opts.AutoCommit = time.Hour
		c := f.open(opts)
		c.drain()
		f.hook(hooks{view: func(_ context.Context, known, next driver.View) driver.View {
			f.hook(hooks{})
			next.Share, next.Lost = nil, known.Share
			return next
		}})
		require.NoError(t, f.Declare(t.Context(), api.Topology{Topics: []api.Topic{{Name: "t", Queues: 2}}}))
		synctest.Wait()
		assert.Empty(t, f.committed())
		assert.Equal(t, []int64{0, 1}, c.drain())
		assert.Equal(t, []string{"assigned[t/0]", "lost[t/0]", "assigned[t/0 t/1]"}, told)
	})
}

func TestOnAssignedSeeksBeforeAnythingIsRead(t *testing.T) {
	inBubble(t, api.Topic{Queues: 1}, func(t *testing.T, f *fixture) {
		f.send(5, api.Message{})
		var c consumer
		c = f.open(api.PullOptions{OnAssigned: func(ctx context.Context, queues []api.Queue) {
			synctest.Wait()
			assert.NoError(t, c.Seek(ctx, queues[0], api.AtOffset(3)))
			_, err := c.Poll(ctx, 1)
			assert.ErrorIs(t, err, api.ErrInvalid)
			assert.ErrorIs(t, c.Close(ctx), api.ErrInvalid)
		}})
		assert.Equal(t, []int64{3, 4}, c.drain())
		records, _ := f.readSoFar()
		assert.Equal(t, 2, records)
	})
}

func TestManualConsumerFollowsItsTopic(t *testing.T) {
	inBubble(t, api.Topic{Queues: 1}, func(t *testing.T, f *fixture) {
		var (
			told []string
			c    consumer
		)
		opts := recording(&told)
		opts.Manual = true
		opts.OnQueuesChanged = func(ctx context.Context, topic string, queues []api.Queue) {
			told = append(told, fmt.Sprint(topic, queues))
			assert.NoError(t, c.Assign(ctx, queues...))
		}
		c = f.open(opts)
		f.send(1, api.Message{})
		assert.Len(t, c.drain(), 1)
		require.NoError(t, f.Declare(t.Context(), api.Topology{Topics: []api.Topic{{Name: "t", Queues: 2}}}))
		f.send(2, api.Message{})
		assert.Len(t, c.drain(), 2)
		require.NoError(t, f.Remove(t.Context(), driver.Removal{Topics: []string{"t"}}))
		assert.Empty(t, c.drain())
		assert.Equal(t, []string{"t[t/0]", "t[t/0 t/1]", "lost[t/0 t/1]", "t[]"}, told)
	})
}

func TestDeletedGroupEndsPoll(t *testing.T) {
	inBubble(t, api.Topic{Queues: 1}, func(t *testing.T, f *fixture) {
		var told []string
		c := f.open(recording(&told))
		c.drain()
		require.NoError(t, f.Remove(t.Context(), driver.Removal{Groups: []string{"g"}}))
		for range 2 {
			_, err := c.Poll(t.Context(), 1)
			assert.ErrorIs(t, err, api.ErrUnknownGroup)
		}
		assert.Equal(t, []string{"assigned[t/0]", "lost[t/0]"}, told)
	})
}

func TestCleanRebalancesKeepOrderAndRepeatNothing(t *testing.T) {
	const queues, each = 8, 400
	inBubble(t, api.Topic{Queues: queues}, func(t *testing.T, f *fixture) {
		f.send(queues*each, api.Message{})
		var (
			mu      sync.Mutex
			next    = api.Offsets{}
			members sync.WaitGroup
		)
		work := func(stay time.Duration) {
			c := f.open(api.PullOptions{AutoCommit: time.Second, ReadAhead: 16})
			for end := time.Now().Add(stay); time.Now().Before(end); time.Sleep(100 * time.Millisecond) {
				records, err := c.Poll(t.Context(), 5)
				assert.NoError(t, err)
				mu.Lock()
				for _, r := range records {
					assert.Equal(t, next[r.Queue], r.Offset)
					next[r.Queue] = r.Offset + 1
				}
				mu.Unlock()
			}
			assert.NoError(t, c.Commit(t.Context()))
			assert.NoError(t, c.Close(t.Context()))
		}
		rng := rand.New(rand.NewPCG(1, 0))
		for range 30 {
			stay := time.Duration(rng.IntN(3000)) * time.Millisecond
			members.Go(func() { work(stay) })
			time.Sleep(time.Duration(rng.IntN(10)) * 100 * time.Millisecond)
		}
		work(2 * time.Minute)
		members.Wait()
		require.Len(t, next, queues)
		for q, offset := range next {
			assert.EqualValues(t, each, offset, q)
		}
	})
}
