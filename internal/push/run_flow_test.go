package push_test

import (
	"context"
	"fmt"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/anymq/anymq/api"
	"github.com/anymq/anymq/driver"
	"github.com/anymq/anymq/internal/testenv/testclient"
)

const (
	runBacklog = 3000
	// midRun is a message that comes when the runs have grown, and stands inside one.
	midRun   = 2000
	midRunID = "o2000"
)

// inRuns fills an ordered group with one key, and gives the test a quick handler that calls
// atMidRun for midRun, and what that handler has seen.
func inRuns(t *testing.T, atMidRun api.Handler, test func(t *testing.T, r *testclient.Rig, handler api.Handler, seen *testclient.Journal[string])) {
	testclient.InBubble(t, nil, func(t *testing.T, r *testclient.Rig) {
		r.DeclareGroups(api.Group{Name: "o", Ordered: true})
		r.Fill("o", runBacklog, 0)
		var seen testclient.Journal[string]
		var running atomic.Int64
		test(t, r, func(ctx context.Context, d *api.Delivery) error {
			assert.EqualValues(t, 1, running.Add(1))
			defer running.Add(-1)
			seen.Add(testclient.Sighting(d))
			time.Sleep(10 * time.Microsecond)
			if d.ID == midRunID {
				return atMidRun(ctx, d)
			}
			return nil
		}, &seen)
	})
}

func eachOnceInOrder() (sightings []string) {
	for i := range runBacklog {
		sightings = append(sightings, fmt.Sprint("o", i, "#1"))
	}
	return sightings
}

func TestOnlyQuickHandlersThatMayRepeatAMessageGetRuns(t *testing.T) {
	for name, tc := range map[string]struct {
		opts  api.PushOptions
		takes time.Duration
		runs  bool
	}{
		"quick":             {runs: true},
		"slow":              {takes: 50 * time.Millisecond},
		"no read-ahead":     {opts: api.PushOptions{Concurrency: 4, Prefetch: 4}},
		"a single delivery": {opts: api.PushOptions{Retry: api.Retry{MaxDeliveries: 1}}},
		"transacted":        {opts: api.PushOptions{Transacted: true}},
	} {
		t.Run(name, func(t *testing.T) {
			inRuns(t, testclient.Ack, func(t *testing.T, r *testclient.Rig, handler api.Handler, seen *testclient.Journal[string]) {
				var settles atomic.Int64
				r.SetHooks(testclient.Hooks{Settle: func(driver.Outcome) error { settles.Add(1); return nil }})
				tc.opts.Group = "o"
				r.Start(r.Push(tc.opts, func(ctx context.Context, d *api.Delivery) error {
					time.Sleep(tc.takes)
					return handler(ctx, d)
				}))
				time.Sleep(time.Hour)
				assert.Equal(t, eachOnceInOrder(), seen.All())
				if tc.runs {
					assert.Less(t, settles.Load(), int64(runBacklog/20))
				} else {
					assert.EqualValues(t, runBacklog, settles.Load())
				}
			})
		})
	}
}

func TestAFailureInARunCostsTheOtherMessagesNothing(t *testing.T) {
	failOnce := func(_ context.Context, d *api.Delivery) error {
		if d.Attempt == 1 {
			return assert.AnError
		}
		return api.Reject(assert.AnError)
	}
	inRuns(t, failOnce, func(t *testing.T, r *testclient.Rig, handler api.Handler, seen *testclient.Journal[string]) {
		r.Start(r.Push(api.PushOptions{Group: "o"}, handler))
		time.Sleep(time.Minute)
		assert.Equal(t, slices.Insert(eachOnceInOrder(), midRun+1, midRunID+"#2"), seen.All())
		assert.Len(t, r.Dead("o"), 1)
	})
}

func TestASlowMessageHoldsBackNoEarlierAck(t *testing.T) {
	inRuns(t, sleeper(time.Minute), func(t *testing.T, r *testclient.Rig, handler api.Handler, seen *testclient.Journal[string]) {
		r.Start(r.Push(api.PushOptions{Group: "o"}, handler))
		time.Sleep(time.Second)
		backlog, inFlight := r.Counts("o")
		assert.Equal(t, runBacklog-midRun, backlog+inFlight)
		time.Sleep(time.Hour)
		assert.Equal(t, eachOnceInOrder(), seen.All())
	})
}

func TestASlowMessagesAckDoesNotOvertakeTheEarlierOnes(t *testing.T) {
	var refuseNext atomic.Bool
	slow := func(context.Context, *api.Delivery) error {
		refuseNext.Store(true)
		time.Sleep(100 * time.Millisecond)
		return nil
	}
	inRuns(t, slow, func(t *testing.T, r *testclient.Rig, handler api.Handler, _ *testclient.Journal[string]) {
		var refused atomic.Uint64
		var after testclient.Journal[driver.Receipt]
		r.SetHooks(testclient.Hooks{Settle: func(first driver.Outcome) error {
			if refuseNext.Swap(false) {
				refused.Store(uint64(first.Receipt))
				return api.ErrUnavailable
			}
			if refused.Load() != 0 {
				after.Add(first.Receipt)
			}
			return nil
		}})
		r.Start(r.Push(api.PushOptions{Group: "o"}, handler))
		time.Sleep(time.Minute)
		assert.EqualValues(t, refused.Load(), after.All()[0])
	})
}

func TestAStopOrAPauseInARunRepeatsNothing(t *testing.T) {
	for _, how := range []string{"stop", "pause"} {
		t.Run(how, func(t *testing.T) {
			var interrupt func()
			atMidRun := func(context.Context, *api.Delivery) error { interrupt(); return nil }
			inRuns(t, atMidRun, func(t *testing.T, r *testclient.Rig, handler api.Handler, seen *testclient.Journal[string]) {
				first := r.Push(api.PushOptions{Group: "o"}, handler)
				ctx, stop := context.WithCancel(t.Context())
				defer stop()
				interrupt = map[string]func(){"stop": stop, "pause": first.Pause}[how]
				go func() { assert.NoError(t, first.Run(ctx)) }()
				time.Sleep(time.Second)
				backlog, inFlight := r.Counts("o")
				assert.Equal(t, []int{runBacklog - midRun - 1, 0}, []int{backlog, inFlight})

				r.Start(r.Push(api.PushOptions{Group: "o"}, handler))
				time.Sleep(time.Second)
				assert.Equal(t, eachOnceInOrder(), seen.All())
			})
		})
	}
}

func TestAnAbandonedHandlerGivesBackTheRestOfItsRun(t *testing.T) {
	var stuck atomic.Bool
	ignoreTheStop := func(context.Context, *api.Delivery) error {
		if !stuck.Swap(true) {
			time.Sleep(time.Minute)
		}
		return nil
	}
	inRuns(t, ignoreTheStop, func(t *testing.T, r *testclient.Rig, handler api.Handler, seen *testclient.Journal[string]) {
		stop := r.Start(r.Push(api.PushOptions{Group: "o", DrainTimeout: time.Second}, handler))
		time.Sleep(time.Second)
		stop()
		time.Sleep(time.Hour)
		r.Start(r.Push(api.PushOptions{Group: "o"}, handler))
		time.Sleep(time.Second)
		assert.Equal(t, slices.Insert(eachOnceInOrder(), midRun, midRunID+"#1"), seen.All())
	})
}
