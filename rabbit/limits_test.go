package rabbit

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/anymq/anymq/api"
	"github.com/anymq/anymq/driver"
	"github.com/anymq/anymq/internal/testenv/testbroker"
)

// TestWithinAHostedBrokersLimits has the limit of Amazon MQ.
func TestWithinAHostedBrokersLimits(t *testing.T) {
	skipBefore(t, "3.13.1", "there is no consumer_max_per_channel")
	t.Parallel()
	p := private{testbroker.Start(t, testbroker.Rabbit, &testbroker.Options{Settings: map[string]string{"consumer_max_per_channel": "10"}})}
	for name, test := range map[string]func(*testing.T){
		"GrowingWindow": p.testGrowingWindow, "RefilledWindow": p.testRefilledWindow,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t)
		})
	}
}

// connected returns a rig with the group "g", which fails the test if it loses a connection.
func (p private) connected(t *testing.T) *rig {
	cfg := configOf(t, p.URL())
	cfg.OnConnection = func(e api.ConnectionEvent) { assert.NoError(t, e.Err) }
	r := newRig(t, cfg)
	r.declare(api.Group{Name: "g"})
	return r
}

func requireFirstAttempts(t *testing.T, leases []driver.Lease) {
	t.Helper()
	for _, l := range leases {
		require.Equal(t, []string{l.Message.ID + "#1"}, describe(l))
	}
}

func (p private) testGrowingWindow(t *testing.T) {
	const widest = 40
	r := p.connected(t)
	source := r.consume("g")
	// It grows while the queue is empty, and then while every consumer is exhausted.
	for window := 1; window <= widest/2; window++ {
		_, err := source.Fetch(r.ctx, driver.Demand{Window: window})
		require.NoError(t, err)
	}
	r.send(numbered(widest + 1)...)
	var leases []driver.Lease
	for window := widest / 2; window <= widest; window++ {
		leases = append(leases, r.take(source, window-len(leases), window)...)
		requireFirstAttempts(t, leases)
	}
	require.Len(t, leases, widest)
	r.expectNone(source, driver.Demand{Max: 1, Window: widest})
	r.settle(source, ack, leases...)
	assert.Equal(t, []string{fmt.Sprint(widest, "#1")}, describe(r.take(source, 1, widest)...))
}

// After a pause, each message that is settled leaves a place that no consumer has the credit for.
func (p private) testRefilledWindow(t *testing.T) {
	const window = 24
	r := p.connected(t)
	r.send(numbered(3 * window)...)
	source := r.consume("g")
	held := r.take(source, window, window)
	_, err := source.Fetch(r.ctx, driver.Demand{})
	require.NoError(t, err)
	for range 2 * window {
		r.settle(source, ack, held[0])
		held = append(held[1:], r.take(source, 1, window)...)
		requireFirstAttempts(t, held)
		require.Len(t, held, window)
	}
	r.settle(source, ack, held...)
	require.NoError(t, source.Close(r.ctx))
	assert.Zero(t, r.backlog("g"))
}
