package pull_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/anymq/anymq/api"
	"github.com/anymq/anymq/driver"
)

func TestPollWaitsForAFirstRecord(t *testing.T) {
	inBubble(t, api.Topic{Queues: 1}, func(t *testing.T, f *fixture) {
		c, start := f.open(api.PullOptions{Await: time.Minute}), time.Now()
		go c.poll(9) // the wait for a turn counts too
		assert.Empty(t, c.poll(9))
		assert.Equal(t, time.Minute, time.Since(start))

		time.AfterFunc(time.Second, func() { f.send(1, api.Message{}) })
		assert.Equal(t, []int64{0}, c.poll(9))
		assert.Equal(t, time.Minute+time.Second, time.Since(start))

		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		_, err := c.Poll(ctx, 1)
		assert.ErrorIs(t, err, context.DeadlineExceeded)
	})
}

func TestReadAheadIsBounded(t *testing.T) {
	inBubble(t, api.Topic{Queues: 4}, func(t *testing.T, f *fixture) {
		f.send(1000, api.Message{})
		c := f.open(api.PullOptions{ReadAhead: 10})
		c.poll(1)
		records, _ := f.readSoFar()
		assert.Equal(t, 40, records)
		assert.Len(t, c.drain(), 999)
	})
	inBubble(t, api.Topic{Queues: 8}, func(t *testing.T, f *fixture) {
		f.send(800, api.Message{Body: make([]byte, 100)})
		c := f.open(api.PullOptions{Manual: true, ReadAheadBytes: 8000})
		queues, err := c.Queues(t.Context(), "t")
		require.NoError(t, err)
		for i := range queues { // the first queue starts with the whole budget
			require.NoError(t, c.Assign(t.Context(), queues[:i+1]...))
			synctest.Wait()
		}
		release := make(chan struct{})
		f.hook(hooks{afterRead: func(api.Queue) error { <-release; return nil }})
		assert.Len(t, c.drain(), 80, "what was held")
		close(release)
		assert.Len(t, c.drain(), 720)
	})
}

func TestNoQueueStarves(t *testing.T) {
	inBubble(t, api.Topic{Queues: 2}, func(t *testing.T, f *fixture) {
		f.send(200, api.Message{Body: make([]byte, 1000)})
		c := f.open(api.PullOptions{Manual: true, ReadAheadBytes: 10})
		require.NoError(t, c.Assign(t.Context(), q0, q1))
		for range 20 {
			synctest.Wait()
			c.poll(1)
		}
		assert.Equal(t, api.Offsets{q0: 10, q1: 10}, c.Positions())

		require.NoError(t, c.Pause(q0))
		c.drain()
		assert.Equal(t, api.Offsets{q0: 10, q1: 100}, c.Positions(), "a paused queue keeps no more than its part")
		time.AfterFunc(time.Millisecond, func() { assert.NoError(t, c.Resume(q0)) })
		assert.Equal(t, []int64{10}, c.poll(1))
	})
}

func TestSeek(t *testing.T) {
	inBubble(t, api.Topic{Queues: 1}, func(t *testing.T, f *fixture) {
		start := time.Now()
		for range 10 {
			f.send(1, api.Message{})
			time.Sleep(time.Minute)
		}
		f.hook(hooks{afterRead: func(api.Queue) error { time.Sleep(time.Millisecond); return nil }})
		c := f.open(api.PullOptions{Subscriptions: []api.Subscription{{Topic: "t"}}, ReadAhead: 4})
		require.NoError(t, c.Assign(t.Context(), q0))
		for _, step := range []struct {
			to   api.Position
			want int64
		}{{api.AtOffset(7), 7}, {api.First(), 0}, {api.AtTime(start.Add(90 * time.Second)), 2}, {api.AtOffset(1), 1}} {
			synctest.Wait() // a Read is under way
			require.NoError(t, c.Seek(t.Context(), q0, step.to))
			assert.Equal(t, api.Offsets{q0: step.want}, c.Positions())
			assert.Equal(t, []int64{step.want}, c.poll(1))
		}
		require.NoError(t, c.Seek(t.Context(), q0, api.Last()))
		f.send(1, api.Message{})
		assert.Equal(t, []int64{10}, c.drain())
	})
}

func TestFilteredRecordsAdvancePositions(t *testing.T) {
	inBubble(t, api.Topic{Queues: 1}, func(t *testing.T, f *fixture) {
		f.send(1, api.Message{Tag: "a"})
		f.send(50, api.Message{Tag: "b"})
		f.send(1, api.Message{Tag: "a"})
		f.send(50, api.Message{})
		c := f.open(api.PullOptions{Subscriptions: []api.Subscription{{Topic: "t", Tags: []string{"a"}}}, ReadAhead: 4})
		require.NoError(t, c.Assign(t.Context(), q0))
		synctest.Wait()
		assert.Equal(t, api.Offsets{q0: 0}, c.Positions(), "reading ahead moves nothing")
		assert.Equal(t, []int64{0, 51}, c.drain())
		assert.Equal(t, api.Offsets{q0: 102}, c.Positions())
	})
}

func TestFilterDoesNotTrustAStaleView(t *testing.T) {
	inBubble(t, api.Topic{Queues: 1}, func(t *testing.T, f *fixture) {
		f.subscribe("tagged", "a")
		c := f.open(api.PullOptions{Group: "tagged"})
		f.hook(hooks{view: func(ctx context.Context, known, _ driver.View) driver.View { <-ctx.Done(); return known }})
		f.send(1, api.Message{Tag: "b"})
		assert.Empty(t, c.drain())

		f.subscribe("tagged", "b")
		f.send(1, api.Message{Tag: "b"})
		assert.Equal(t, []int64{1}, c.drain())

		drop := api.Group{Name: "tagged", Subscriptions: []api.Subscription{{Topic: "t", Tags: []string{"a"}}}}
		require.NoError(t, f.Remove(t.Context(), driver.Removal{Subscriptions: []api.Group{drop}}))
		f.send(1, api.Message{Tag: "a"})
		assert.Empty(t, c.drain())
	})
}

func TestTruncationIsToldBetweenTheRecordsAroundIt(t *testing.T) {
	inBubble(t, api.Topic{Queues: 1, Retention: api.Retention{MaxBytes: 3}}, func(t *testing.T, f *fixture) {
		var got []int64
		c := f.open(api.PullOptions{Manual: true, ReadAhead: 2, OnTruncated: func(_ context.Context, q api.Queue, wanted, first int64) {
			assert.Equal(t, q0, q)
			got = append(got, -wanted, -first)
		}})
		require.NoError(t, c.Assign(t.Context(), q0))
		f.send(2, api.Message{Body: []byte{0}})
		synctest.Wait()
		f.send(8, api.Message{Body: []byte{0}})
		for range 5 {
			synctest.Wait()
			polled := c.poll(1)
			got = append(got, polled...)
		}
		assert.Equal(t, []int64{0, 1, -2, -7, 7, 8, 9}, got)
	})
}

func TestReadFailures(t *testing.T) {
	inBubble(t, api.Topic{Queues: 2}, func(t *testing.T, f *fixture) {
		failQ0 := func(err error) {
			f.hook(hooks{afterRead: func(q api.Queue) error { return map[api.Queue]error{q0: err}[q] }})
		}
		failQ0(api.ErrUnavailable)
		f.send(4, api.Message{})
		c := f.open(api.PullOptions{Await: time.Minute})
		assert.Len(t, c.drain(), 2, "an outage of one queue is ridden out")

		failQ0(api.ErrDenied)
		_, err := c.Poll(t.Context(), 1)
		assert.ErrorIs(t, err, api.ErrDenied)
		assert.ErrorContains(t, err, "t/0")

		failQ0(nil)
		assert.Equal(t, []int64{0, 1}, c.drain())
	})
}
