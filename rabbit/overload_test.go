package rabbit

import (
	"context"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/anymq/anymq/api"
	"github.com/anymq/anymq/driver"
	"github.com/anymq/anymq/internal/testenv/testserver"
	"github.com/anymq/anymq/rabbit/internal/consume"
)

// Messages come in bursts while the members cancel their consumers, because a
// handler stalls or the member stops. Nothing crashes, and no handler fails.
func TestNothingIsDeadLetteredUnseenUnderLoad(t *testing.T) {
	testserver.RequireSlow(t)
	const members, sent, burst = 4, 15_000, 250
	for _, maxDeliveries := range []int{1, 2} {
		t.Run(fmt.Sprint("MaxDeliveries ", maxDeliveries), func(t *testing.T) {
			r := shared(t)
			r.declare(api.Group{Name: "g"})
			var seen sync.Map
			var distinct, repeats, miscounted atomic.Int64
			handle := func(d *api.Delivery) {
				if _, again := seen.LoadOrStore(d.ID, true); again {
					repeats.Add(1)
				} else {
					distinct.Add(1)
				}
				if d.Attempt > 1 {
					miscounted.Add(1)
				}
				if rand.N(300) == 0 {
					time.Sleep(400 * time.Millisecond)
				}
			}
			ctx, stop := context.WithCancel(r.ctx)
			var running sync.WaitGroup
			defer running.Wait()
			defer stop()
			for range members {
				client := r.application()
				options := api.PushOptions{Group: "g", Concurrency: 2, Retry: api.Retry{MaxDeliveries: maxDeliveries}}
				running.Go(func() {
					for ctx.Err() == nil {
						shift, end := context.WithCancel(ctx)
						assert.NoError(t, client.Push(options, func(_ context.Context, d *api.Delivery) error {
							if handle(d); rand.N(500) == 0 {
								end()
							}
							return nil
						}).Run(shift))
						end()
					}
				})
			}
			for range sent / burst {
				r.send(make([]api.Message, burst)...)
				time.Sleep(rand.N(2 * consume.QuietPeriod))
			}
			raw := r.raw()
			r.eventually("every message to be handled or dead", func() bool {
				q, err := raw.QueueDeclarePassive(r.names.Dead("g"), false, false, false, false, nil)
				require.NoError(t, err)
				return int(distinct.Load())+q.Messages >= sent
			})
			t.Logf("%d were handled with a count that was too high", miscounted.Load())
			for _, d := range r.deadLetters("g", driver.Keep) {
				_, handled := seen.Load(d.ID)
				t.Errorf("dead after %d attempts, since %s; handled: %t", d.Attempts, d.Cause, handled)
			}
			assert.Zero(t, repeats.Load(), "repeats")
		})
	}
}
