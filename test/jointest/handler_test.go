package jointest_test

import (
	"context"
	"database/sql"
	"errors"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/anymq/anymq/api"
	"github.com/anymq/anymq/sqlmq"
)

func TestAHandlersWritesSendsAndAckCommitAsOne(t *testing.T) {
	onBoth(t, func(t *testing.T, f *fixture) {
		f.db.SetMaxOpenConns(1)
		f.send(f, "in", "good", "fails once", "panics once", "rejected")
		f.start(f.Push(api.PushOptions{Group: "in", Retry: quickly}, f.joined.Handle(func(ctx context.Context, tx *sql.Tx, d *api.Delivery) error {
			assert.ErrorIs(t, api.TxOf(ctx).Ack(ctx, d), api.ErrInvalid)
			switch err := applyInHandler(ctx, tx, d); {
			case d.ID == "rejected":
				return api.Reject(errBoom)
			case d.ID == "good" || d.Attempt > 1:
				*d = api.Delivery{} // it is the handler's own
				return err
			case d.ID == "panics once":
				panic(errBoom)
			}
			return errBoom
		})))
		assert.Equal(t, 1, f.awaitEmpty("in"))
		f.assertApplied("good", "fails once", "panics once")
	})
}

func TestAFailureAfterTheCommitRepeatsNothing(t *testing.T) {
	onBoth(t, func(t *testing.T, f *fixture) {
		f.send(f, "in", "a")
		handle := f.joined.Handle(applyInHandler)
		stop := f.start(f.Push(api.PushOptions{Group: "in", Retry: quickly}, func(ctx context.Context, d *api.Delivery) error {
			return errors.Join(handle(ctx, d), errBoom)
		}))
		assert.Zero(t, f.awaitEmpty("in"))
		stop()
		f.assertApplied("a")
	})
}

func TestADeliveryWithoutItsLeaseCommitsNothingInAConsumer(t *testing.T) {
	onBoth(t, func(t *testing.T, f *fixture) {
		f.send(f, "in", "a")
		handle := f.joined.Handle(applyInHandler)
		f.start(f.Push(api.PushOptions{Group: "in", Retry: api.Retry{MaxDeliveries: 1}}, func(ctx context.Context, d *api.Delivery) error {
			return handle(ctx, &api.Delivery{Message: d.Message})
		}))
		assert.Equal(t, 1, f.awaitEmpty("in"))
		f.assertApplied()
	})
}

func TestAnAbortedTransactionIsRetried(t *testing.T) {
	onBoth(t, func(t *testing.T, f *fixture) {
		f.send(f, "in", "a")
		var last atomic.Int64
		f.start(f.Push(api.PushOptions{Group: "in", Retry: quickly}, f.joined.Handle(func(ctx context.Context, tx *sql.Tx, d *api.Delivery) error {
			if last.Store(int64(d.Attempt)); d.Attempt == 1 {
				// SQLite rolls back for it, and PostgreSQL cannot parse it.
				_, err := tx.ExecContext(ctx, "INSERT OR ROLLBACK INTO effects VALUES (NULL)")
				assert.Error(t, err)
			}
			_ = applyInHandler(ctx, tx, d)
			return nil
		})))
		assert.Zero(t, f.awaitEmpty("in"))
		assert.Greater(t, last.Load(), int64(1))
		f.assertApplied("a")
	})
}

func TestAnOrderedBatchCommitsInOrderAroundItsFailures(t *testing.T) {
	onBoth(t, func(t *testing.T, f *fixture) {
		f.send(f, "ordered", "a", "rejected", "b", "fails once", "c", "d")
		f.start(f.PushBatch(api.PushOptions{Group: "ordered", Retry: quickly}, f.joined.HandleBatch(func(ctx context.Context, tx *sql.Tx, ds []*api.Delivery) error {
			for i, d := range ds {
				err := applyInHandler(ctx, tx, d)
				if d.ID == "rejected" {
					err = api.Reject(errBoom)
				} else if d.ID == "fails once" && d.Attempt == 1 {
					err = errBoom
				}
				if err != nil {
					return &api.BatchError{Failed: map[int]error{i: err}}
				}
			}
			return nil
		})))
		assert.Equal(t, 1, f.awaitEmpty("ordered"))
		column, applied := "string_agg(name, ',' ORDER BY ctid)", ""
		if f.Dialect == sqlmq.SQLite {
			column = "string_agg(name, ',' ORDER BY rowid)"
		}
		require.NoError(t, f.db.QueryRowContext(f.ctx, "SELECT "+column+" FROM effects").Scan(&applied))
		assert.Equal(t, "a,b,fails once,c,d", applied)
		f.assertApplied("a", "b", "fails once", "c", "d")
	})
}

func TestAnOpenAckBehindALostHeadHoldsBackOnlyItsOwnQueue(t *testing.T) {
	f := newFixture(t, sqlmq.PostgreSQL)
	f.send(f, "ordered", "head", "behind")
	batches, thawed := make(chan []*api.Delivery, 1), make(chan struct{})
	frozen := f.PushBatch(api.PushOptions{Group: "ordered", Lease: time.Hour}, func(_ context.Context, ds []*api.Delivery) error {
		batches <- ds
		<-thawed
		return nil
	})
	f.start(frozen)
	defer close(thawed)
	run := <-batches
	require.Len(t, run, 2)
	frozen.Pause()
	tx := f.begin(sql.LevelDefault)
	require.NoError(t, f.Join(tx).Ack(f.ctx, run[1]))
	f.exec(f.db, "UPDATE anymq_messages SET due_at = 1 WHERE message_id = 'head'")

	require.NoError(t, f.Declare(f.ctx, api.Topology{Groups: []api.Group{{Name: "ordered", Ordered: true, Subscriptions: []api.Subscription{{Topic: "in"}}}}}))
	f.send(f, "in", "elsewhere")
	rival := f.simple(api.SimpleOptions{Group: "ordered"})
	require.Equal(t, "elsewhere", f.receive(rival, time.Hour).ID)

	require.NoError(t, tx.Rollback())
	for _, want := range run {
		d := f.receive(rival, time.Hour)
		assert.Equal(t, want.ID, d.ID)
		assert.Equal(t, 2, d.Attempt)
		require.NoError(t, rival.Ack(f.ctx, d))
	}
}

func TestALostMessageDoesNotTakeItsBatchWithIt(t *testing.T) {
	onBoth(t, func(t *testing.T, f *fixture) {
		f.send(f, "in", "a", "lost", "b")
		consumer := f.simple(api.SimpleOptions{Group: "in"})
		ds := []*api.Delivery{f.receive(consumer, time.Hour), f.receive(consumer, time.Hour), f.receive(consumer, time.Hour)}
		f.exec(f.db, "UPDATE anymq_messages SET token = 1 WHERE message_id = CAST('lost' AS "+
			map[sqlmq.Dialect]string{sqlmq.SQLite: "BLOB", sqlmq.PostgreSQL: "bytea"}[f.Dialect]+")")
		named, ok := errors.AsType[*api.BatchError](f.joined.HandleBatch(func(ctx context.Context, tx *sql.Tx, ds []*api.Delivery) (err error) {
			for _, d := range ds {
				err = errors.Join(err, applyInHandler(ctx, tx, d))
			}
			return err
		})(f.ctx, ds))
		require.True(t, ok)
		assert.Len(t, named.Failed, 1)
		assert.ErrorIs(t, named, api.ErrLeaseLost)
		f.assertApplied("a", "b")
	})
}

func TestASlowHandlerCommitsAtEveryIsolationLevel(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		dialect sqlmq.Dialect
		level   sql.IsolationLevel
		dsn     string
	}{
		"SQLite":                 {dialect: sqlmq.SQLite},
		"read committed":         {dialect: sqlmq.PostgreSQL},
		"repeatable read":        {dialect: sqlmq.PostgreSQL, level: sql.LevelRepeatableRead},
		"the database's default": {dialect: sqlmq.PostgreSQL, dsn: "&default_transaction_isolation=serializable"},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, c.dialect)
			f.db = f.openDB(place{Driver: f.Driver, DSN: f.DSN + c.dsn})
			f.send(f, "in", "a")
			// Every attempt spans several renewals, so one that they broke would never succeed.
			f.start(f.Push(api.PushOptions{Group: "in", Lease: time.Second, Retry: quickly},
				f.join(&sqlmq.Options{Isolation: c.level}).Handle(func(ctx context.Context, tx *sql.Tx, d *api.Delivery) error {
					defer time.Sleep(2500 * time.Millisecond)
					return applyInHandler(ctx, tx, d)
				})))
			assert.Zero(t, f.awaitEmpty("in"))
			f.assertApplied("a")
		})
	}
}

func TestAHandlerThatAStopCutsShortCommitsNothing(t *testing.T) {
	onBoth(t, func(t *testing.T, f *fixture) {
		f.send(f, "in", "a")
		applied := make(chan struct{})
		report := sync.OnceFunc(func() { close(applied) })
		stop := f.start(f.Push(api.PushOptions{Group: "in", DrainTimeout: time.Millisecond, Lease: time.Hour},
			f.join(&sqlmq.Options{Isolation: sql.LevelSerializable}).Handle(func(ctx context.Context, tx *sql.Tx, d *api.Delivery) error {
				assert.NoError(t, applyInHandler(ctx, tx, d))
				report()
				<-ctx.Done()
				return nil
			})))
		select {
		case <-applied:
		case <-f.ctx.Done():
		}
		stop()
		assert.Equal(t, 1, f.receive(f.simple(api.SimpleOptions{Group: "in"}), time.Hour).Attempt)
		f.assertApplied()
	})
}
