package jointest_test

import (
	"context"
	"errors"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/anymq/anymq/api"
	"github.com/anymq/anymq/sqlmq"
)

func benchBoth(b *testing.B, bench func(b *testing.B, f *fixture)) {
	for _, dialect := range []sqlmq.Dialect{sqlmq.PostgreSQL, sqlmq.SQLite} {
		b.Run(string(dialect), func(b *testing.B) { bench(b, openFixture(b, dialect)) })
	}
}

// BenchmarkCommitToReceive times how long after an application's commit a consumer has the message.
func BenchmarkCommitToReceive(b *testing.B) {
	benchBoth(b, func(b *testing.B, f *fixture) {
		consumer := f.simple(api.SimpleOptions{Group: "out"})
		var waits []time.Duration
		for b.Loop() {
			tx := must(f.db.BeginTx(f.ctx, nil))
			f.send(f.Join(tx), "out", "a")
			require.NoError(b, tx.Commit())
			committed := time.Now()
			d := f.receive(consumer, time.Hour)
			waits = append(waits, time.Since(committed))
			require.NoError(b, consumer.Ack(f.ctx, d))
		}
		slices.Sort(waits)
		b.ReportMetric(waits[len(waits)/2].Seconds()*1000, "p50-ms")
	})
}

// BenchmarkHandle has eight handlers that each write a row, send a message and ack.
func BenchmarkHandle(b *testing.B) {
	benchBoth(b, func(b *testing.B, f *fixture) {
		f.db.SetMaxIdleConns(8)
		must(f.SendBatch(f.ctx, slices.Repeat([]api.Message{{Topic: "in"}}, b.N)))
		var left sync.WaitGroup
		left.Add(b.N)
		handle := f.joined.Handle(applyInHandler)
		b.ResetTimer()
		f.start(f.Push(api.PushOptions{Group: "in"}, func(ctx context.Context, d *api.Delivery) error {
			err := handle(ctx, d)
			if err == nil {
				left.Done()
			} else if !errors.Is(err, context.Canceled) {
				b.Error(err)
			}
			return err
		}))
		left.Wait()
		b.StopTimer()
		b.ReportMetric(float64(b.N)/b.Elapsed().Seconds(), "msg/s")
	})
}
