package rabbit

import (
	"context"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/anymq/anymq/api"
	"github.com/anymq/anymq/driver"
)

func (r *rig) consumeAtomically(group string) *plainSource {
	r.t.Helper()
	source, err := r.Consume(r.ctx, driver.ConsumeSpec{Group: group, Atomic: true})
	require.NoError(r.t, err)
	return source.(*plainSource)
}

// expectEachOnce empties a group that should hold the first n numbered messages.
func (r *rig) expectEachOnce(group string, n int) {
	r.t.Helper()
	source := r.consume(group)
	leases := r.take(source, n, 0)
	r.expectNone(source, driver.Demand{Max: 1})
	ids := map[string]bool{}
	for _, l := range leases {
		ids[l.Message.ID] = true
	}
	require.Len(r.t, ids, n, "different messages")
	r.settle(source, ack, leases...)
	require.NoError(r.t, source.Close(r.ctx))
}

func TestAnAtomicSourceThatCrashesBeforeItsCommitLeavesNoCopy(t *testing.T) {
	for name, outcome := range map[string]driver.Outcome{"release": release, "retry at once": retry(0)} {
		t.Run(name, func(t *testing.T) {
			r := shared(t)
			r.declare(api.Group{Name: "g"})
			r.send(numbered(3)...)
			source := r.consumeAtomically("g")
			leases := r.take(source, 3, 0)

			in := source.in
			require.NoError(t, in.turn.take(r.ctx)) // as a commit in progress does
			brief, cancel := context.WithTimeout(r.ctx, time.Second)
			defer cancel()
			assert.NotNil(t, source.Settle(brief, outcomes(outcome, leases...), nil))
			in.ch.Conn.Abort()
			in.turn.give()
			r.crash(source)
			r.expectEachOnce("g", 3)
		})
	}
}

// Each round crashes a little later, so that some do while the broker commits.
func TestAnAtomicSourceThatCrashesWhileItGivesBackLeavesEachMessageOnce(t *testing.T) {
	const rounds, held = 8, 200
	r := shared(t)
	r.declare(api.Group{Name: "g"})
	for round := range rounds {
		r.send(numbered(held)...)
		source := r.consumeAtomically("g")
		leases := r.take(source, held, 0)
		var settling sync.WaitGroup
		settling.Go(func() { source.Settle(r.ctx, outcomes(release, leases...), nil) })
		time.Sleep(time.Duration(1+round*round) * time.Millisecond)
		r.crash(source)
		settling.Wait()
		r.expectEachOnce("g", held)
	}
}

func TestAnAtomicSourceSettlesMixedOutcomesInOneCall(t *testing.T) {
	const each = 40
	r := shared(t)
	r.declare(api.Group{Name: "g"})
	r.send(numbered(5 * each)...)
	source := r.consumeAtomically("g")
	var all []driver.Outcome
	var back []string
	for i, l := range r.take(source, 5*each, 0) {
		outcome := []driver.Outcome{release, ack, retry(0), bury, retry(time.Millisecond)}[i%5]
		all = append(all, outcomes(outcome, l)...)
		if attempt := map[driver.Verb]string{driver.Release: "#1", driver.Retry: "#2"}[outcome.Verb]; attempt != "" {
			back = append(back, l.Message.ID+attempt)
		}
	}
	require.Nil(t, source.Settle(r.ctx, all, nil))
	assert.ElementsMatch(t, back, describe(r.take(source, len(back), 0)...))
	r.expectNone(source, driver.Demand{Max: 1})
	assert.Len(t, r.deadLetters("g", driver.Keep), each)
}

func TestWhatAnAtomicSourceGivesBackIsSentAgainIfTheCommitGoesUnanswered(t *testing.T) {
	r := shared(t)
	r.declare(api.Group{Name: "g"})
	r.send(numbered(1)...)
	source := r.consumeAtomically("g")
	lease := r.takeOne(source)
	in := source.in
	_, copies, _ := source.wrapReturns(r.ctx, []claim{{held: source.leases[lease.Receipt], outcome: &release}})
	// This leaves what the broker's crash may: the ack, and no copy.
	r.settle(source, ack, lease)
	require.NoError(t, in.turn.take(r.ctx))
	in.ch.Conn.Abort()
	require.ErrorIs(t, source.transact(r.ctx, in, copies, nil), api.ErrUnknownOutcome)
	assert.Equal(t, []string{"0#1"}, describe(r.takeOne(r.consume("g"))))
}

func TestAnAtomicSourceDeclaresAgainTheDelayLevelsThatWereRemoved(t *testing.T) {
	r := shared(t)
	r.declare(api.Group{Name: "g"})
	r.send(numbered(1)...)
	source := r.consumeAtomically("g")
	r.settle(source, release, r.takeOne(source))
	lease := r.takeOne(source)
	require.NoError(t, r.raw().ExchangeDelete(r.names.delay(0), false, false))

	// The commit takes the channel with it. A call that waits then must not hear that the group has gone.
	var again []driver.Lease
	var waiting sync.WaitGroup
	waiting.Go(func() {
		var err error
		again, err = source.Fetch(r.ctx, driver.Demand{Max: 1, Run: 1})
		assert.NoError(t, err)
	})
	require.Eventually(t, func() bool { return source.survey().credit > 0 }, patience, time.Millisecond)
	assert.ErrorIs(t, source.Settle(r.ctx, outcomes(release, lease), nil)[0], api.ErrLeaseLost)
	waiting.Wait()
	require.Len(t, again, 1)
	r.settle(source, release, again...)
	r.expectEachOnce("g", 1)
}
