package rocketmq

import (
	"context"
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/anymq/anymq/api"
	"github.com/anymq/anymq/driver"
	"github.com/anymq/anymq/rocketmq/internal/transport"
)

func TestAtomicIsUnsupported(t *testing.T) {
	f := shared(t)
	_, err := f.Consume(f.ctx, driver.ConsumeSpec{Group: "g", Atomic: true})
	assert.ErrorIs(t, err, errors.ErrUnsupported)
}

func TestABatchAckCoversOnlyItsLeases(t *testing.T) {
	f := shared(t)
	f.subscribe(plain, "t")
	f.send(messages(numbered("m", 200)...)...)
	s := f.consume("g")
	var acked, left []driver.Lease
	for i, l := range f.fetch(s, 200, 4*time.Second) {
		if i%7 == 3 {
			left = append(left, l)
		} else {
			acked = append(acked, l)
		}
	}
	f.settle(s, ack, acked...)
	assert.ElementsMatch(t, idsOf(left), idsOf(f.fetch(s, len(left), patience)))
	f.nothingFor(s, 2*time.Second)
}

func TestCancelledFetchesSpendNoAttempt(t *testing.T) {
	for name, g := range map[string]api.Group{"plain": plain, "ordered": ordered} {
		t.Run(name, func(t *testing.T) {
			f := shared(t)
			f.subscribe(g, "t")
			ids := numbered("m", 30)
			f.send(messages(ids...)...)
			s := f.consume("g")
			for i := range 100 {
				ctx, cancel := context.WithTimeout(f.ctx, time.Duration(i)*30*time.Microsecond)
				leases, _ := s.Fetch(ctx, driver.Demand{Max: 8, Window: i % 2 * 8, Run: 8, Hold: patience})
				cancel()
				f.settle(s, release, leases...)
			}
			require.NoError(t, s.Close(f.ctx))
			s = f.consume("g")
			for range ids {
				l := f.one(s)
				require.Equal(t, 1, l.Attempt)
				require.False(t, l.Orphaned)
				f.settle(s, ack, l)
			}
			f.nothingFor(s, time.Second)
		})
	}
}

func TestFollowersShareNoAttemptsWithTheirHead(t *testing.T) {
	f := shared(t)
	f.topic("t", 1)
	f.subscribe(ordered, "t")
	f.send(messages("head", "second", "third", "fourth")...)
	require.NoError(t, f.broker().AwaitIndexed(f.ctx))
	s := f.consume("g")
	next := func(hold time.Duration, attempt int, orphaned bool, ids ...string) []driver.Lease {
		t.Helper()
		run, err := s.Fetch(f.ctx, driver.Demand{Max: 10, Run: 10, Hold: hold})
		require.NoError(t, err)
		require.Equal(t, ids, idsOf(run))
		require.Equal(t, attempt, run[0].Attempt)
		require.Equal(t, orphaned, run[0].Orphaned)
		return run
	}

	run := next(patience, 1, false, "head", "second", "third", "fourth")
	failed := time.Now()
	delayed := driver.Outcome{Verb: driver.Retry, Delay: 700 * time.Millisecond}
	require.Nil(t, s.Settle(f.ctx, slices.Concat(outcomes(delayed, run[0]), outcomes(release, run[1:]...)), nil))
	run = next(patience, 2, false, "head")
	assert.GreaterOrEqual(t, time.Since(failed), delayed.Delay)
	f.settle(s, release, run...)
	next(time.Second, 2, false, "head")
	f.settle(s, release, next(patience, 3, true, "head")...)
	f.settle(s, reject, next(patience, 3, true, "head")...)

	// The tail is given back first, and the middle one becomes the head.
	run = next(patience, 1, false, "second", "third", "fourth")
	f.settle(s, release, run[1:]...)
	f.nothingFor(s, 300*time.Millisecond)
	f.settle(s, ack, run[0])
	f.settle(s, ack, next(patience, 1, false, "third")...)
	f.settle(s, ack, next(patience, 1, false, "fourth")...)
}

func TestTheFollowersOfALostRunHaveUsedAnAttempt(t *testing.T) {
	f := shared(t)
	f.topic("t", 1)
	f.subscribe(ordered, "t")
	f.send(messages("head", "second", "third", "later")...)
	require.NoError(t, f.broker().AwaitIndexed(f.ctx))
	s := f.consume("g")
	run, err := s.Fetch(f.ctx, driver.Demand{Max: 3, Run: 3, Hold: patience})
	require.NoError(t, err)
	require.Len(t, run, 3)
	require.NoError(t, s.Close(f.ctx))

	s = f.consume("g")
	for _, attempt := range []int{2, 2, 2, 1} {
		l := f.one(s)
		assert.Equal(t, attempt, l.Attempt, l.Message.ID)
		assert.Equal(t, attempt > 1, l.Orphaned, l.Message.ID)
		f.settle(s, ack, l)
	}
}

func TestDroppedMessagesDoNotStallAnOrderedQueue(t *testing.T) {
	f := shared(t)
	f.topic("t", 1)
	f.subscribe(ordered, "t", "wanted")
	ms := messages(numbered("m", 1500)...)
	var wanted []string
	for _, i := range []int{0, 700, 701, 702, 704, 1499} {
		ms[i].Tag, wanted = "wanted", append(wanted, ms[i].ID)
	}
	for i := range ms {
		ms[i].Key = "k"
	}
	f.send(ms...)
	s := f.consume("g")
	for _, id := range wanted {
		l := f.one(s)
		require.Equal(t, id, l.Message.ID)
		require.Equal(t, 1, l.Attempt)
		f.settle(s, ack, l)
	}
}

func TestARefusingTargetKeepsTheOriginal(t *testing.T) {
	f := shared(t)
	f.subscribe(plain, "t")
	f.send(messages("retried", "dead")...)
	g, err := f.topology.AwaitGroup(f.ctx, "g")
	require.NoError(t, err)
	s := f.consume("g")
	leases := f.fetch(s, 2, 5*time.Second)
	both := []driver.Outcome{outcomes(retry, leases[0])[0], outcomes(reject, leases[1])[0]}
	require.NoError(t, f.broker().PutTopic(f.ctx, g.RetryTopic, transport.Placement{ReadQueues: 1, WriteQueues: 1}))
	require.NoError(t, f.broker().DeleteTopic(f.ctx, g.DeadLetters.Name))

	brief, cancel := context.WithTimeout(f.ctx, 3*time.Second)
	defer cancel()
	errs := s.Settle(brief, both, nil)
	require.Len(t, errs, 2)
	assert.ErrorIs(t, errs[0], api.ErrUnavailable)
	assert.ErrorIs(t, errs[1], api.ErrUnknownTopic)
	again := f.fetch(s, 2, 2*patience)
	assert.ElementsMatch(t, idsOf(leases), idsOf(again))

	require.NoError(t, f.broker().PutTopic(f.ctx, g.RetryTopic, transport.Placement{ReadQueues: 1, WriteQueues: 1, Writable: true}))
	f.subscribe(plain, "t") // makes the missing topic again
	f.settle(s, reject, again[1])
	f.eventually("the retry is taken", func() bool { return s.Settle(f.ctx, outcomes(retry, again[0]), nil) == nil })
	assert.Equal(t, 3, f.one(s).Attempt)
	assert.Len(t, f.deadLetters("g", driver.Keep), 1)
}

func TestStatsCountWhatWaits(t *testing.T) {
	f := shared(t)
	f.topic("t", 1)
	f.send(messages("before")...)
	f.subscribe(plain, "t")
	f.send(messages(numbered("m", 10)...)...)
	s := f.consume("g")
	leases := f.fetch(s, 4, patience)
	f.settle(s, reject, leases[:3]...)
	f.settle(s, retry, leases[3])
	first := true
	require.NoError(t, f.DeadLetters(f.ctx, "g", func(*api.DeadLetter) driver.DeadAction {
		if first {
			first = false
			return driver.Discard
		}
		return driver.Keep
	}))
	stats := func(backlog, dead int64) func() bool {
		return func() bool {
			state, err := f.Describe(f.ctx, driver.Ref{Group: "g", Stats: true})
			require.NoError(t, err)
			return *state.Stats.Backlog == backlog && *state.Stats.DeadLetters == dead
		}
	}
	f.eventually("the counts are right", stats(7, 2))
	require.NoError(t, f.Remove(f.ctx, driver.Removal{Backlogs: []string{"g"}}))
	f.eventually("the backlog is gone", stats(0, 2))
	f.send(messages("after")...)
	assert.Equal(t, []string{"after"}, f.drain(s, 1))
}

func TestAnOrderedRedriveTakesItsTurnAndReachesNobodyElse(t *testing.T) {
	f := shared(t)
	f.topic("t", 1)
	f.subscribe(ordered, "t")
	f.subscribe(api.Group{Name: "other"}, "t")
	keyed := func(id string) api.Message { return api.Message{ID: id, Topic: "t", Key: "k"} }
	f.send(keyed("dead"), keyed("held"))
	s := f.consume("g")
	f.settle(s, reject, f.one(s))
	held := f.one(s)
	f.deadLetters("g", driver.Redrive)
	f.nothingFor(s, 500*time.Millisecond)
	f.settle(s, ack, held)
	f.send(keyed("last"))
	assert.Equal(t, []string{"dead", "last"}, f.drain(s, 2))

	assert.Equal(t, []string{"dead", "held", "last"}, f.drain(f.consume("other"), 3))
	log, err := f.OpenLog(f.ctx, driver.LogSpec{Topics: []string{"t"}})
	require.NoError(t, err)
	page, err := log.Read(f.ctx, driver.Span{Queue: api.Queue{Topic: "t", ID: f.broker().Name() + ":0"}, Offset: 2, Max: 1})
	require.NoError(t, err)
	assert.Equal(t, "last", page.Records[0].ID)
}

func TestClosingFreesAnOrderedQueueAtOnce(t *testing.T) {
	f := shared(t)
	f.topic("t", 1)
	f.subscribe(ordered, "t")
	f.send(messages("open", "released")...)
	require.NoError(t, f.broker().AwaitIndexed(f.ctx))
	s := f.consume("g")
	f.settle(s, release, f.fetch(s, 2, time.Hour)[1])
	require.NoError(t, s.Close(f.ctx))
	s = f.consume("g")
	head := f.one(s)
	assert.True(t, head.Orphaned)
	f.settle(s, ack, head)
	assert.Equal(t, 1, f.one(s).Attempt)
}
