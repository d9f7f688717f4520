package jointest_test

import (
	"context"
	"database/sql"
	"errors"
	"strconv"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/anymq/anymq"
	"github.com/anymq/anymq/api"
	"github.com/anymq/anymq/postgres"
	"github.com/anymq/anymq/sqlmq"
)

// bareTx can do nothing but what an Execer must.
type bareTx struct{ api.Execer }

func numbers(n int) (ids []string) {
	for i := range n {
		ids = append(ids, strconv.Itoa(i))
	}
	return ids
}

func TestASendTakesEffectOnlyWithItsCommit(t *testing.T) {
	onBoth(t, func(t *testing.T, f *fixture) {
		require.True(t, f.Capabilities().Join)
		tx := f.begin(sql.LevelDefault)
		f.send(f.Join(tx), "out", "rolled back")
		require.NoError(t, tx.Rollback())

		tx = f.begin(sql.LevelDefault)
		f.exec(tx, "SAVEPOINT s")
		f.send(f.Join(tx), "out", "undone")
		f.exec(tx, "ROLLBACK TO SAVEPOINT s")
		m := api.Message{
			Topic: "out", Tag: "t", Key: "k'", Headers: map[string]string{"a": "é$1"}, Body: []byte{0, 255}, ContentType: "x/y",
			ExpiresAt: time.UnixMilli(time.Now().Add(time.Hour).UnixMilli()),
		}
		id, err := f.Join(tx).Send(f.ctx, m)
		require.NoError(t, err)
		unsettled, _ := f.left("out")
		assert.Zero(t, unsettled, "before the commit")
		require.NoError(t, tx.Commit())

		consumer := f.simple(api.SimpleOptions{Group: "out"})
		d := f.receive(consumer, time.Hour)
		m.ID = id
		assert.Equal(t, m, d.Message)
		require.NoError(t, consumer.Ack(f.ctx, d))
		assert.Empty(t, f.take("out"))

		_, err = f.Join(tx).Send(f.ctx, m)
		assert.ErrorIs(t, err, api.ErrClosed)
	})
}

func TestADelayedSendWaits(t *testing.T) {
	onBoth(t, func(t *testing.T, f *fixture) {
		tx, due := f.begin(sql.LevelDefault), time.Now().Add(300*time.Millisecond)
		_, err := f.Join(tx).Send(f.ctx, api.Message{Topic: "out", DeliverAt: due})
		require.NoError(t, errors.Join(err, tx.Commit()))
		f.receive(f.simple(api.SimpleOptions{Group: "out"}), time.Hour)
		assert.False(t, time.Now().Before(due))
	})
}

// checkRefusals sends good and bad messages, after a declaration that the sender's client has not seen.
func checkRefusals(t *testing.T, f *fixture, client *anymq.Client, group string, begin func() (api.Execer, func() error)) {
	require.NoError(t, f.open(anymq.Options{}).Declare(f.ctx, api.Topology{Groups: []api.Group{groupOn(group, group, "a.*")}}))
	tx, commit := begin()
	ids, err := client.Join(tx).SendBatch(f.ctx, []api.Message{
		{Topic: group, ID: "first", Tag: "a.b", Mandatory: true},
		{Topic: group, Tag: "b", Mandatory: true},
		{Topic: "nowhere"},
		{Topic: "nowhere", Mandatory: true},
		{Topic: "bad name"},
		{Topic: group, ID: "unwanted", Tag: "b"},
		{Topic: group, ID: "last", Tag: "a.c"},
	})
	require.NoError(t, commit())
	named, ok := errors.AsType[*api.BatchError](err)
	require.True(t, ok, "%v", err)
	for i, want := range []error{nil, api.ErrUnroutable, api.ErrUnknownTopic, api.ErrUnknownTopic, api.ErrInvalid, nil, nil} {
		assert.ErrorIs(t, named.Failed[i], want, "message %d", i)
	}
	assert.Equal(t, []string{"first", "", "", "", "", "unwanted", "last"}, ids)
	assert.ElementsMatch(t, []string{"first", "last"}, f.take(group))
}

func TestARefusedMessageFailsAlone(t *testing.T) {
	onBoth(t, func(t *testing.T, f *fixture) {
		checkRefusals(t, f, f.Client, "standard", func() (api.Execer, func() error) {
			tx := f.begin(sql.LevelDefault)
			return tx, tx.Commit
		})
		checkRefusals(t, f, f.Client, "bare", func() (api.Execer, func() error) {
			tx := f.begin(sql.LevelDefault)
			return bareTx{tx}, tx.Commit
		})
	})
}

func TestAPgxTransactionOnAPoolOfOne(t *testing.T) {
	f := newFixture(t, sqlmq.PostgreSQL)
	pool := must(pgxpool.New(f.ctx, f.DSN+"&pool_max_conns=1"))
	t.Cleanup(pool.Close)
	client, err := anymq.Connect(f.ctx, postgres.FromPool(pool), nil)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, client.Close(context.Background())) })
	checkRefusals(t, f, client, "native", func() (api.Execer, func() error) {
		tx := must(pool.Begin(f.ctx))
		return sqlmq.Pgx(tx), func() error { return tx.Commit(f.ctx) }
	})

	f.send(f, "in", "a")
	d := f.receive(must(client.Simple(f.ctx, api.SimpleOptions{Group: "in", Await: patience})), time.Hour)
	tx := must(pool.Begin(f.ctx))
	require.NoError(t, errors.Join(client.Join(sqlmq.Pgx(tx)).Ack(f.ctx, d), tx.Commit(f.ctx)))
	assert.Empty(t, f.take("in"))
}

func TestOnlyATransactionOfTheClientsDatabaseCanBeJoined(t *testing.T) {
	onBoth(t, func(t *testing.T, f *fixture) {
		f.send(f, "in", "a")
		d := f.receive(f.simple(api.SimpleOptions{Group: "in"}), time.Hour)
		other := *f
		other.place = newPlace(t, f.Dialect)
		other.db = f.openDB(other.place)
		refuses := func() {
			for _, call := range []func(mq api.Tx) error{
				func(mq api.Tx) error { _, err := mq.Send(f.ctx, api.Message{Topic: "out"}); return err },
				func(mq api.Tx) error {
					_, err := mq.Send(f.ctx, api.Message{Topic: "out", Mandatory: true})
					return err
				},
				func(mq api.Tx) error { return mq.Ack(f.ctx, d) },
			} {
				tx := other.begin(sql.LevelDefault)
				err := call(f.Join(tx))
				assert.ErrorIs(t, err, api.ErrInvalid)
				assert.ErrorContains(t, err, "not on the database and schema")
				require.NoError(t, tx.Rollback())
			}
		}
		refuses()
		require.NoError(t, other.open(anymq.Options{}).Declare(f.ctx, api.Topology{Groups: []api.Group{groupOn("out", "out")}}))
		refuses()

		for _, tx := range []api.Execer{nil, (*sql.Tx)(nil), f.db} {
			_, err := f.Join(tx).Send(f.ctx, api.Message{Topic: "out"})
			assert.ErrorIs(t, err, api.ErrInvalid)
		}
		tx := f.begin(sql.LevelDefault)
		assert.ErrorIs(t, f.Join(tx).Ack(f.ctx, nil), api.ErrInvalid)
		assert.ErrorIs(t, f.Join(tx).Ack(f.ctx, &api.Delivery{Message: d.Message}), api.ErrInvalid)
	})
}

func TestCommittedSendsKeepTheirOrder(t *testing.T) {
	onBoth(t, func(t *testing.T, f *fixture) {
		ids := numbers(34) // more than one statement takes
		var ms []api.Message
		for _, id := range ids {
			ms = append(ms, api.Message{Topic: "ordered", Key: "key", ID: id})
		}
		// With its client closed, nobody hurries to route them.
		sender, tx := f.open(anymq.Options{}), f.begin(sql.LevelDefault)
		_, err := sender.Join(tx).SendBatch(f.ctx, ms)
		require.NoError(t, errors.Join(err, sender.Close(f.ctx), tx.Commit()))
		f.send(f, "ordered", "later")
		assert.Equal(t, append(ids, "later"), f.take("ordered"))
	})
}

func TestAGroupGetsOnlyWhatIsCommittedAfterItsDeclaration(t *testing.T) {
	f := newFixture(t, sqlmq.PostgreSQL)
	early, old := f.begin(sql.LevelDefault), f.begin(sql.LevelRepeatableRead)
	f.send(f.Join(early), "out", "before")
	f.exec(old, "SELECT 1") // takes the snapshot
	require.NoError(t, early.Commit())
	require.NoError(t, f.Declare(f.ctx, api.Topology{Groups: []api.Group{groupOn("new", "out")}}))
	f.send(f.Join(old), "out", "from an older snapshot")
	require.NoError(t, old.Commit())
	assert.Equal(t, []string{"from an older snapshot"}, f.take("new"))
}

func TestALongTransactionStallsNobodyAndItsLateCommitIsRead(t *testing.T) {
	f := newFixture(t, sqlmq.PostgreSQL)
	require.NoError(t, f.Declare(f.ctx, api.Topology{Groups: []api.Group{
		groupOn("plain", "ordered"), {Name: "log", Pull: true, Subscriptions: []api.Subscription{{Topic: "ordered"}}},
	}}))
	reader := must(f.Pull(f.ctx, api.PullOptions{Group: "log"}))
	arrives := func(ids ...string) {
		t.Helper()
		var read []string
		for len(read) < len(ids) {
			for _, r := range must(reader.Poll(f.ctx, 10)) {
				read = append(read, r.ID)
			}
		}
		assert.Equal(t, ids, read)
		assert.Equal(t, ids, f.take("ordered"))
		assert.ElementsMatch(t, ids, f.take("plain"))
	}
	f.send(f, "in", "held", "next")
	consumer := f.simple(api.SimpleOptions{Group: "in"})
	held := f.receive(consumer, time.Hour)

	long := f.begin(sql.LevelDefault)
	f.send(f.Join(long), "ordered", "late")
	require.NoError(t, f.Join(long).Ack(f.ctx, held))

	short := f.begin(sql.LevelDefault)
	f.send(f.Join(short), "ordered", "joined")
	require.NoError(t, short.Commit())
	f.send(f, "ordered", "ordinary")
	arrives("joined", "ordinary")
	require.NoError(t, consumer.Ack(f.ctx, f.receive(consumer, time.Hour)))
	require.NoError(t, f.Declare(f.ctx, api.Topology{Groups: []api.Group{groupOn("another", "in")}}))
	require.NoError(t, f.Purge(f.ctx, "in"))

	require.NoError(t, long.Commit())
	arrives("late")
}

func TestSendMiddlewareLearnsHowTheTransactionEnded(t *testing.T) {
	onBoth(t, func(t *testing.T, f *fixture) {
		results := map[string]error{}
		f.Client = f.open(anymq.Options{SendMiddleware: []api.SendMiddleware{func(_ context.Context, m *api.Message) (func(error), error) {
			m.Tag = "seen"
			return func(err error) { results[m.ID] = err }, nil
		}}})
		for id, result := range map[string]error{"committed": nil, "rolled back": errBoom} {
			var told error
			assert.Equal(t, result, f.join(nil).Transact(f.ctx, func(_ *sql.Tx, mq api.Tx) error {
				require.NoError(t, mq.SendAsync(f.ctx, api.Message{Topic: "out", ID: id}, func(_ string, err error) { told = err }))
				assert.NotContains(t, results, id)
				return result
			}))
			require.Contains(t, results, id)
			assert.Equal(t, results[id], told)
		}
		assert.NoError(t, results["committed"])
		assert.ErrorIs(t, results["rolled back"], api.ErrRolledBack)
		assert.Equal(t, "seen", f.receive(f.simple(api.SimpleOptions{Group: "out"}), time.Hour).Tag)
	})
}
