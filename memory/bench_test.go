package memory

import (
	"fmt"
	"strconv"
	"testing"
	"time"

	"github.com/anymq/anymq/api"
	"github.com/anymq/anymq/driver"
)

// BenchmarkGrowth sends, fetches and acks one message beside a standing load.
// The time per delivery should not depend on that load.
func BenchmarkGrowth(b *testing.B) {
	for _, load := range []struct{ backlog, leases, groups int }{
		{0, 0, 1}, {100_000, 0, 1}, {1_000_000, 0, 1}, {0, 1_000, 1}, {0, 10_000, 1}, {0, 0, 10}, {0, 0, 100},
	} {
		b.Run(fmt.Sprintf("backlog=%d,leases=%d,groups=%d", load.backlog, load.leases, load.groups), func(b *testing.B) {
			f, ctx := connect(b, "mem://"), b.Context()
			out := []driver.Outgoing{{Message: api.Message{Topic: "t"}}}
			send := func() { f.Publish(ctx, out, func(int, error) {}) }
			fetch := func(m member) driver.Outcome {
				leases, err := m.Fetch(ctx, driver.Demand{Max: 1, Run: 1, Hold: time.Hour})
				if err != nil {
					b.Fatal(err)
				}
				return driver.Outcome{Receipt: leases[0].Receipt}
			}
			members, open := make([]member, load.groups), make([][]driver.Outcome, load.groups)
			for i := range members {
				f.declare(api.Topic{}, api.Group{Name: strconv.Itoa(i)})
				members[i], open[i] = f.join(strconv.Itoa(i)), make([]driver.Outcome, load.leases+1)
			}
			for range load.backlog + load.leases {
				send()
			}
			for i, m := range members {
				for j := range load.leases {
					open[i][j] = fetch(m)
				}
			}
			b.ReportAllocs()
			for n := 0; b.Loop(); n++ {
				send()
				newest, oldest := (n+load.leases)%(load.leases+1), n%(load.leases+1)
				for i, m := range members {
					open[i][newest] = fetch(m)
					if errs := m.Settle(ctx, open[i][oldest:oldest+1], nil); errs != nil {
						b.Fatal(errs)
					}
				}
			}
			b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N*load.groups), "ns/delivery")
		})
	}
}
