package rabbit

import (
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/anymq/anymq/api"
	"github.com/anymq/anymq/driver"
)

// Each round sends its burst a little later, so that some of them cross a cancel.
func TestABurstThatCrossesACancelSpendsNoAttempt(t *testing.T) {
	const rounds, burst, step = 16, 20, 700 * time.Microsecond
	one, several := []int{256}, []int{64, 128, 192, 256} // each growth of the window adds a consumer
	for name, c := range map[string]struct {
		windows  []int
		trickle  int
		cancelAt time.Duration
	}{
		"one quiet consumer":        {one, 0, quietPeriod},
		"several quiet consumers":   {several, 0, quietPeriod},
		"one behind a stand-in":     {one, 1, trickleProbe},
		"several behind a stand-in": {several, 1, trickleProbe},
	} {
		t.Run(name, func(t *testing.T) {
			r := shared(t)
			r.declare(api.Group{Name: "g"})
			for round := range rounds {
				source := r.consume("g")
				for _, window := range c.windows {
					r.send(api.Message{})
					r.settle(source, ack, r.take(source, 1, window)...)
				}
				burstAt := time.Now().Add(c.cancelAt + time.Duration(round-rounds/4)*step)
				var closing sync.WaitGroup
				closing.Go(func() { assert.NoError(t, source.Close(r.ctx)) })
				for range c.trickle {
					r.send(api.Message{})
				}
				time.Sleep(time.Until(burstAt))
				r.send(numbered(burst)...)
				closing.Wait()

				source = r.consume("g")
				leases := r.take(source, c.trickle+burst, 0)
				for _, l := range leases {
					require.Equal(t, []string{l.Message.ID + "#1"}, describe(l), "round %d", round)
				}
				r.settle(source, ack, leases...)
				require.NoError(t, source.Close(r.ctx))
			}
		})
	}
}

// The member that stays would get what crossed a cancel, before it could be pardoned.
func TestMembersThatStopTogetherSpendNoAttempt(t *testing.T) {
	const rounds, leavers, window, each = 6, 4, 256, 20
	r := shared(t)
	r.declare(api.Group{Name: "g"})
	for round := range rounds {
		members := make([]driver.Source, 1+leavers)
		for i := range members {
			members[i] = r.consume("g")
			_, err := members[i].Fetch(r.ctx, driver.Demand{Window: window})
			require.NoError(t, err)
		}
		stayer, sent := members[0], each*len(members)
		r.send(numbered(sent)...)
		// An arrival begins a member's quiet period, so these set their cancels a few milliseconds apart.
		for range leavers + 1 {
			time.Sleep(time.Duration(1+round) * time.Millisecond)
			r.send(api.Message{})
			sent++
		}
		var closing sync.WaitGroup
		for _, leaver := range members[1:] {
			// How soon its turn comes is a matter of the broker's speed.
			leaver.(*plainSource).handoverWait = patience
			closing.Go(func() {
				readAhead, err := leaver.Fetch(r.ctx, driver.Demand{})
				assert.NoError(t, err)
				assert.Nil(t, leaver.Settle(r.ctx, outcomes(release, readAhead...), nil))
				assert.NoError(t, leaver.Close(r.ctx))
			})
		}
		closing.Wait()

		leases := r.take(stayer, sent, window)
		for _, l := range leases {
			require.Equal(t, []string{l.Message.ID + "#1"}, describe(l), "round %d", round)
		}
		r.settle(stayer, ack, leases...)
		require.NoError(t, stayer.Close(r.ctx))
	}
}

func TestAStopGoesOnWithoutAHandoverLockThatIsNeverFreed(t *testing.T) {
	const window, sent = 64, 20
	r := shared(t)
	r.declare(api.Group{Name: "g"})
	_, err := r.raw().QueueDeclare(r.names.lock("handover", "g"), false, false, true, false, nil)
	require.NoError(t, err)

	stayer, leaver := r.consume("g"), r.consume("g")
	for _, member := range []driver.Source{stayer, leaver} {
		_, err := member.Fetch(r.ctx, driver.Demand{Window: window})
		require.NoError(t, err)
	}
	r.send(numbered(sent)...)
	require.NoError(t, leaver.Close(r.ctx))
	assert.NotZero(t, leaver.(*plainSource).handoverMissed)
	for _, l := range r.take(stayer, sent, window) {
		assert.Equal(t, []string{l.Message.ID + "#1"}, describe(l))
	}
}
