package jointest_test

import (
	"database/sql"
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/anymq/anymq/api"
	"github.com/anymq/anymq/sqlmq"
)

func TestTransactAcksWithItsWritesOrRetries(t *testing.T) {
	onBoth(t, func(t *testing.T, f *fixture) {
		f.send(f, "ordered", "a", "b")
		consumer := f.simple(api.SimpleOptions{Group: "ordered", Retry: quickly})
		for _, want := range []struct {
			id      string
			attempt int
			result  error
		}{{"a", 1, errBoom}, {"a", 2, nil}, {"b", 1, api.Reject(errBoom)}} {
			d := f.receive(consumer, time.Hour)
			require.Equal(t, []any{want.id, want.attempt}, []any{d.ID, d.Attempt})
			assert.Equal(t, want.result, f.joined.Transact(f.ctx, func(tx *sql.Tx, mq api.Tx) error {
				require.NoError(t, errors.Join(mq.Ack(f.ctx, d), apply(f.ctx, tx, mq, d)))
				return want.result
			}))
		}
		assert.Equal(t, 1, f.awaitEmpty("ordered"))
		f.assertApplied("a")
	})
}

func TestTransactDoesNotCommitAfterAFailedAck(t *testing.T) {
	onBoth(t, func(t *testing.T, f *fixture) {
		f.send(f, "in", "a")
		consumer := f.simple(api.SimpleOptions{Group: "in"})
		late := f.receive(consumer, time.Millisecond)
		f.receive(consumer, time.Hour)
		assert.ErrorIs(t, f.joined.Transact(f.ctx, func(tx *sql.Tx, mq api.Tx) error {
			_ = mq.Ack(f.ctx, late)
			return apply(f.ctx, tx, mq, late)
		}), api.ErrLeaseLost)
		f.assertApplied()
	})
}

func TestWhateverSettlesAMessageAfterACommittedAckChangesNothing(t *testing.T) {
	onBoth(t, func(t *testing.T, f *fixture) {
		consumer := f.simple(api.SimpleOptions{Group: "in", Retry: api.Retry{MaxDeliveries: 1}})
		for name, settle := range map[string]func(d *api.Delivery) error{
			"ack":     func(d *api.Delivery) error { return consumer.Ack(f.ctx, d) },
			"release": func(d *api.Delivery) error { return api.Release(f.ctx, consumer, d) },
			"reject":  func(d *api.Delivery) error { return consumer.Reject(f.ctx, d, errBoom) },
			"window": func(d *api.Delivery) error {
				return errors.Join(consumer.ChangeInvisibleDuration(f.ctx, d, time.Hour), consumer.ChangeInvisibleDuration(f.ctx, d, 0))
			},
		} {
			f.send(f, "in", name)
			d, tx := f.receive(consumer, time.Hour), f.begin(sql.LevelDefault)
			require.NoError(t, errors.Join(f.Join(tx).Ack(f.ctx, d), tx.Commit()))
			assert.NoError(t, settle(d), name)
			assert.Zero(t, f.awaitEmpty("in"), name)
		}
	})
}

func TestAnUndoneAckLeavesTheMessageWithItsConsumer(t *testing.T) {
	onBoth(t, func(t *testing.T, f *fixture) {
		f.send(f, "in", "a")
		consumer := f.simple(api.SimpleOptions{Group: "in", Retry: quickly})
		d, tx := f.receive(consumer, time.Hour), f.begin(sql.LevelDefault)
		f.exec(tx, "SAVEPOINT s")
		require.NoError(t, f.Join(tx).Ack(f.ctx, d))
		assert.ErrorIs(t, f.Join(tx).Ack(f.ctx, d), api.ErrLeaseLost, "a second ack")
		f.exec(tx, "ROLLBACK TO SAVEPOINT s")
		require.NoError(t, tx.Commit())
		require.NoError(t, api.Fail(f.ctx, consumer, d, errBoom))
		assert.Equal(t, 2, f.receive(consumer, time.Hour).Attempt)
	})
}

func TestAnAckFailsIfAnotherMemberHasTheMessage(t *testing.T) {
	onBoth(t, func(t *testing.T, f *fixture) {
		f.send(f, "in", "a")
		first := f.receive(f.simple(api.SimpleOptions{Group: "in"}), time.Hour)
		f.exec(f.db, "UPDATE anymq_messages SET due_at = 1") // as if the holder had been frozen
		second := f.receive(f.simple(api.SimpleOptions{Group: "in"}), time.Hour)
		tx := f.begin(sql.LevelDefault)
		assert.ErrorIs(t, f.Join(tx).Ack(f.ctx, first), api.ErrLeaseLost)
		assert.NoError(t, f.Join(tx).Ack(f.ctx, second))
	})
}

func TestAnOpenAckBlocksNoCallOfItsConsumer(t *testing.T) {
	f := newFixture(t, sqlmq.PostgreSQL)
	f.send(f, "in", "a", "b")
	consumer := f.simple(api.SimpleOptions{Group: "in", Retry: quickly})
	a, b, tx := f.receive(consumer, time.Hour), f.receive(consumer, time.Hour), f.begin(sql.LevelDefault)
	require.NoError(t, f.Join(tx).Ack(f.ctx, a))

	assert.NoError(t, consumer.ChangeInvisibleDuration(f.ctx, a, time.Hour))
	named, ok := errors.AsType[*api.BatchError](consumer.Ack(f.ctx, a, b))
	require.True(t, ok)
	assert.ErrorContains(t, named.Failed[0], "still open")
	assert.NoError(t, named.Failed[1])

	require.NoError(t, tx.Rollback())
	require.NoError(t, api.Fail(f.ctx, consumer, a, errBoom))
	assert.Equal(t, a.ID, f.receive(consumer, time.Hour).ID)
}

// A scan of the whole table, which suits a small one, would make every two of them conflict.
func TestSerializableAcksOfDifferentMessagesDoNotConflict(t *testing.T) {
	f := newFixture(t, sqlmq.PostgreSQL)
	f.send(f, "in", "a", "b")
	f.exec(f.db, "ANALYZE anymq_messages")
	consumer := f.simple(api.SimpleOptions{Group: "in"})
	ds := []*api.Delivery{f.receive(consumer, time.Hour), f.receive(consumer, time.Hour)}
	txs := []*sql.Tx{f.begin(sql.LevelSerializable), f.begin(sql.LevelSerializable)}
	for i, tx := range txs {
		require.NoError(t, errors.Join(f.Join(tx).Ack(f.ctx, ds[i]), apply(f.ctx, tx, f.Join(tx), ds[i])))
	}
	require.NoError(t, errors.Join(txs[0].Commit(), txs[1].Commit()))
	f.assertApplied("a", "b")
}
