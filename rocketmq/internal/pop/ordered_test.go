package pop_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/anymq/anymq/api"
	"github.com/anymq/anymq/driver"
	"github.com/anymq/anymq/rocketmq/internal/transport"
	"github.com/anymq/anymq/rocketmq/internal/transport/fake"
)

func TestAFailingHeadHoldsBackItsQueueAndSpendsOnlyItsOwnAttempts(t *testing.T) {
	run(t, ordered, func(t *testing.T, f fixture) {
		f.Store("t", "1", "2", "3")
		f.settle(f.fetch(3), driver.Outcome{Verb: driver.Retry, Delay: 10 * time.Second}, release, release)
		f.nothingFor(9500 * time.Millisecond)
		for _, step := range []struct {
			outcome driver.Outcome
			want    string
		}{{release, "1/2"}, {retry, "1/2"}, {reject, "1/3"}} {
			head := f.fetch(3)
			require.Equal(t, step.want, describe(head))
			f.settle(head, step.outcome)
		}
		assert.Equal(t, "2/1 3/1", describe(f.fetch(3)))
		assert.Len(t, f.deadLetters(), 1)
	})
}

func TestOutcomesBehindAHeadThatStaysAreKeptInNotes(t *testing.T) {
	run(t, ordered, func(t *testing.T, f fixture) {
		f.Store("t", "stays", "retried", "acked", "released")
		f.settle(f.fetch(4), retry, retry, ack, release)
		assert.Empty(t, f.Fake.Requests(fake.Ack), "an ack behind the head could move the offset past it")
		other := join(t, f.Client, f.group)
		for _, want := range []string{"stays/2", "retried/2", "released/1"} {
			leases := other.fetch(4)
			require.Equal(t, want, describe(leases))
			other.settle(leases, ack)
		}
		other.nothingFor(2 * hold)
	})
}

func TestAHeadWhoseLeaseRanOutIsOrphanedUntilItIsRetried(t *testing.T) {
	run(t, ordered, func(t *testing.T, f fixture) {
		f.Store("t", "m")
		f.fetch(1)
		time.Sleep(2 * hold)
		f.settle(f.fetch(1), release)
		leases := f.fetch(1)
		assert.Equal(t, "m/2!", describe(leases))
		f.settle(leases, retry)
		assert.Equal(t, "m/3", describe(f.fetch(1)))
	})
}

func TestTheQueueStaysBlockedUntilItsNoteIsWritten(t *testing.T) {
	run(t, ordered, func(t *testing.T, f fixture) {
		f.Store("t", "m")
		leases := f.fetch(1)
		f.Fake.Fail(fake.Commit, -1, fake.ErrBusy)
		require.ErrorIs(t, f.trySettle(leases, release), api.ErrUnavailable)
		f.nothingFor(time.Second)
		f.Fake.Intercept(fake.Commit, nil)
		f.settle(leases, release)
		assert.Equal(t, "m/1", describe(f.fetch(1)))
	})
}

func TestABackoffInPlaceEndsBeforeRetentionDeletesTheMessage(t *testing.T) {
	run(t, ordered, func(t *testing.T, f fixture) {
		f.Fake.Node("a").Configure(transport.Settings{Retention: 100 * time.Second, MaxDelay: 72 * time.Hour, TimerRoll: 48 * time.Hour})
		f.Store("t", "m")
		time.Sleep(time.Minute)
		f.settle(f.fetch(1), driver.Outcome{Verb: driver.Retry, Delay: time.Hour})
		assert.InDelta(t, 30, f.Fake.Requests(fake.ChangeInvisible)[0].Duration.Seconds(), 1)
	})
}

func TestCloseFreesAQueueWhoseRunIsPartlySettled(t *testing.T) {
	run(t, ordered, func(t *testing.T, f fixture) {
		f.Store("t", "open", "settled")
		f.settle(f.fetch(2)[1:], release)
		require.NoError(t, f.Close(t.Context()))
		assert.Equal(t, "open/2!", describe(join(t, f.Client, f.group).fetch(2)))
	})
}

func TestEachMessageOfALostRunHasUsedAnAttempt(t *testing.T) {
	for _, runLength := range []int{1, 4} {
		run(t, ordered, func(t *testing.T, f fixture) {
			f.Store("t", "acked", "head", "killer", "behind", "later")
			f.settle(f.fetch(4), ack)
			crashThenTake := func(want string) (fixture, []driver.Lease) {
				time.Sleep(2 * hold)
				next := join(t, f.Client, f.group)
				return next, next.fetchRun(runLength, want)
			}
			next, leases := crashThenTake("head/2!")
			next.settle(leases, ack)
			next.fetchRun(runLength, "killer/2!")
			next, leases = crashThenTake("killer/3!")
			next.settle(leases, reject)
			next.settle(next.fetchRun(runLength, "behind/2!"), retry)
			next.settle(next.fetchRun(runLength, "behind/3"), ack)
			next.fetchRun(runLength, "later/1")
		})
	}
}

func TestARunThatWasGivenBackIsNotLostWithALaterHead(t *testing.T) {
	run(t, ordered, func(t *testing.T, f fixture) {
		f.Store("t", "1", "2", "3")
		f.settle(f.fetch(3), release, release, release)
		f.fetchRun(3, "1/1")
		time.Sleep(2 * hold)
		f.settle(f.fetchRun(3, "1/2!"), ack)
		f.fetchRun(3, "2/1 3/1")
	})
}

func TestAMemberThatTakesSingleMessagesHeedsTheNotesOfAnothersRun(t *testing.T) {
	run(t, ordered, func(t *testing.T, f fixture) {
		f.Store("t", "stays", "retried", "acked", "released")
		f.settle(f.fetch(4), retry, retry, ack, release)
		for _, want := range []string{"stays/2", "retried/2", "released/1"} {
			other := join(t, f.Client, f.group)
			other.settle(other.fetchRun(1, want), ack)
		}
	})
}

func TestAMemberThatJoinsAfterALostRunsHeadCountsItsFollowers(t *testing.T) {
	run(t, ordered, func(t *testing.T, f fixture) {
		f.Store("t", "head", "follower")
		f.fetch(2)
		time.Sleep(2 * hold)
		f.settle(f.fetchRun(1, "head/2!"), ack)
		join(t, f.Client, f.group).fetchRun(1, "follower/2!")
	})
}
