package push_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/anymq/anymq/api"
	"github.com/anymq/anymq/internal/testenv/testclient"
)

// Whatever the options, handlers and interruptions, every message ends once,
// within the limits, and an ordered group's in order.
func TestPushAgainstAModel(t *testing.T) {
	for seed := range uint64(90) {
		t.Run(fmt.Sprint("seed", seed), func(t *testing.T) {
			testclient.InBubble(t, nil, func(t *testing.T, r *testclient.Rig) { runModel(t, r, rand.New(rand.NewPCG(seed, 0))) })
		})
	}
}

func runModel(t *testing.T, r *testclient.Rig, random *rand.Rand) {
	const perGroup, mostWorkers = 60, 6
	// Only quick handlers get a read-ahead, and runs of an ordered queue.
	unit := []time.Duration{time.Millisecond, time.Millisecond, 5 * time.Microsecond}[random.IntN(3)]
	r.DeclareGroups(api.Group{Name: "o", Ordered: true}, api.Group{Name: "p"})
	type plan struct {
		takes    time.Duration
		failures *atomic.Int32
	}
	plans := map[string]plan{}
	var want []string
	for _, group := range []string{"g", "o", "p"} {
		for i := range perGroup {
			id := fmt.Sprintf("%s%03d", group, i)
			plans[id] = plan{time.Duration(random.ExpFloat64()*3) * time.Duration(random.IntN(100)) * unit, new(atomic.Int32)}
			plans[id].failures.Store(random.Int32N(8) / 6)
			want = append(want, id)
			r.MustSend(api.Message{Topic: group, ID: id, Key: "k", Body: make([]byte, random.IntN(2000))})
		}
	}
	r.Orphan("p", perGroup)
	r.Orphan("p", 1+random.IntN(5))

	var done testclient.Journal[string]
	var workers, ofG atomic.Int32
	handle := func(_ context.Context, ds []*api.Delivery) error {
		assert.LessOrEqual(t, workers.Add(1), int32(mostWorkers))
		defer workers.Add(-1)
		if ds[0].Group == "g" {
			assert.LessOrEqual(t, ofG.Add(1), int32(2))
			defer ofG.Add(-1)
		}
		time.Sleep(plans[ds[0].ID].takes)
		failed := map[int]error{}
		for i, d := range ds {
			// An open breaker spends no attempt, so the plan counts the calls.
			if plans[d.ID].failures.Add(-1) >= 0 {
				failed[i] = testclient.ErrBoom
			} else if d.Group != "o" || len(failed) == 0 {
				done.Add(d.ID)
			}
		}
		if len(failed) == 0 {
			return nil
		}
		return &api.BatchError{Failed: failed}
	}
	opts := api.PushOptions{
		Groups:        []api.PushGroup{{Name: "g", Concurrency: 2}, {Name: "o"}, {Name: "p"}},
		Concurrency:   1 + random.IntN(mostWorkers),
		Prefetch:      random.IntN(2) * random.IntN(20),
		PrefetchBytes: random.IntN(2) * 20_000,
	}
	if random.IntN(2) == 0 {
		for i := range opts.Groups {
			g := &opts.Groups[i]
			g.Priority, g.Weight, g.Rate.Messages = random.IntN(2), random.IntN(4), random.IntN(2)*random.IntN(200)
		}
	}
	if random.IntN(2) == 0 {
		opts.Breaker = api.Breaker{FailurePercent: 1 + random.IntN(50), Window: 2 + random.IntN(5), Backoff: []time.Duration{50 * time.Millisecond}}
	}
	c := r.Push(opts, func(ctx context.Context, d *api.Delivery) error { return handle(ctx, []*api.Delivery{d}) })
	if random.IntN(2) == 0 {
		opts.Batch = api.Batch{Size: 1 + random.IntN(12), Bytes: 1 + random.IntN(9000)}
		c = r.PushBatch(opts, handle)
	}
	stop := r.Start(c)
	for range 25 {
		time.Sleep(time.Duration(random.IntN(600)) * unit)
		switch random.IntN(6) {
		case 0:
			c.Pause()
		case 1:
			require.NoError(t, c.SetConcurrency(1+random.IntN(mostWorkers)))
		case 2:
			require.NoError(t, c.SetPrefetch(random.IntN(2)*random.IntN(20)))
		case 3:
			stop()
			require.Zero(t, r.Held("g")+r.Held("o")+r.Held("p"))
			stop = r.Start(c)
		case 4:
			require.NoError(t, api.SetRate(c, "", api.Rate{Messages: random.IntN(2) * (2 + random.IntN(300))}))
		default:
			c.Resume()
		}
	}
	c.Resume()
	time.Sleep(5 * time.Minute)
	assert.ElementsMatch(t, want, done.All())
	assert.IsIncreasing(t, slices.DeleteFunc(done.All(), func(id string) bool { return !strings.HasPrefix(id, "o") }))
	assert.Zero(t, r.Held("g")+r.Held("o")+r.Held("p"))
}
