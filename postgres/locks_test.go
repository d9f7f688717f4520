package postgres_test

import (
	"context"
	"net/url"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/anymq/anymq"
	"github.com/anymq/anymq/api"
	"github.com/anymq/anymq/conformance/faultlink"
	"github.com/anymq/anymq/internal/kit"
	"github.com/anymq/anymq/internal/kit/sqlbroker/sqldb"
)

// gate stops a statement halfway, after it has changed the row of the message "slow".
type gate struct {
	t    *testing.T
	conn *pgx.Conn
}

func closeGate(t *testing.T, url, event, table string) gate {
	g := gate{t, connect(t, url)}
	exec(t, g.conn, `CREATE FUNCTION gate() RETURNS trigger LANGUAGE plpgsql SET lock_timeout = 0 AS
		$$ BEGIN PERFORM pg_advisory_xact_lock_shared(hashtext(current_schema())); RETURN NULL; END $$`)
	exec(t, g.conn, "CREATE TRIGGER gate AFTER "+event+" ON "+table+" FOR EACH ROW WHEN (NEW.message_id = 'slow') EXECUTE FUNCTION gate()")
	exec(t, g.conn, "SELECT pg_advisory_lock(hashtext(current_schema()))")
	return g
}

// awaitBlocked returns when n sessions wait, for the gate or for a session that does.
func (g gate) awaitBlocked(n int) {
	await(g.t, g.conn, `WITH waits AS (SELECT pid, pg_blocking_pids(pid) AS behind FROM pg_locks WHERE NOT granted),
		first AS (SELECT pid FROM waits WHERE pg_backend_pid() = ANY(behind))
		SELECT count(*) >= $1 FROM waits WHERE pid IN (TABLE first) OR behind && ARRAY(TABLE first)`, n)
}

func (g gate) open() { exec(g.t, g.conn, "SELECT pg_advisory_unlock_all()") }

func TestACancelledClaimSpendsNoAttempt(t *testing.T) {
	t.Parallel()
	url := freshSchema(t)
	client := open(t, url, plain)
	send(t, client, "slow")
	consumer, gate := simple(t, client, billing), closeGate(t, url, "UPDATE", "anymq_messages")

	ctx, cancel := context.WithCancel(t.Context())
	var receiving errgroup.Group
	receiving.Go(func() error {
		_, err := consumer.Receive(ctx, 1, time.Hour)
		return err
	})
	gate.awaitBlocked(1)
	cancel()
	require.ErrorIs(t, receiving.Wait(), context.Canceled)
	gate.open()

	d := receiveOne(t, simple(t, open(t, url, plain), billing))
	assert.Equal(t, 1, d.Attempt)
}

// With offsets from a sequence, the second record would be read first, and the first never.
func TestALogReaderMissesNoLateCommit(t *testing.T) {
	t.Parallel()
	url := freshSchema(t)
	first, second := open(t, url, everyKind), open(t, url, everyKind)
	reader, err := second.Pull(t.Context(), api.PullOptions{Group: audit, Start: api.First(), Await: patience})
	require.NoError(t, err)
	gate := closeGate(t, url, "INSERT", "anymq_records")

	var sending errgroup.Group
	for i, client := range []*anymq.Client{first, second} {
		sending.Go(func() error {
			_, err := client.Send(t.Context(), api.Message{Topic: orders, ID: []string{"slow", "quick"}[i]})
			return err
		})
		gate.awaitBlocked(i + 1)
	}
	gate.open()
	require.NoError(t, sending.Wait())

	var ids []string
	for len(ids) < 2 {
		records, err := reader.Poll(t.Context(), 10)
		require.NoError(t, err)
		require.NotEmpty(t, records)
		for _, r := range records {
			ids = append(ids, r.ID)
		}
	}
	assert.Equal(t, []string{"slow", "quick"}, ids)
}

func TestBatchesOverManyQueuesNeverDeadlock(t *testing.T) {
	t.Parallel()
	url := freshSchema(t)
	admin := connect(t, url)
	topology := api.Topology{Topics: []api.Topic{{Name: orders, Queues: 8, Log: true}}}
	clients := []*anymq.Client{open(t, url, topology), open(t, url, topology)}
	// A client would retry after a deadlock, so the order in which it locks the rows is checked instead.
	exec(t, admin, `CREATE TABLE locked (n serial, transaction xid8 DEFAULT pg_current_xact_id(), queue text);
		CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN INSERT INTO locked (queue) VALUES (NEW.queue); RETURN NEW; END $$;
		CREATE TRIGGER note BEFORE INSERT ON anymq_queues FOR EACH ROW EXECUTE FUNCTION note()`)

	var sending errgroup.Group
	for i, client := range clients {
		var ms []api.Message
		for _, key := range numbered(40) {
			ms = append(ms, api.Message{Topic: orders, Key: key})
		}
		if i == 1 {
			slices.Reverse(ms)
		}
		sending.Go(func() error {
			_, err := client.SendBatch(t.Context(), ms)
			return err
		})
	}
	require.NoError(t, sending.Wait())
	assert.True(t, query[bool](t, admin, `SELECT count(*) >= 2 AND bool_and(taken = sorted) FROM (SELECT array_agg(queue ORDER BY n) AS taken,
		array_agg(queue ORDER BY queue COLLATE "C") AS sorted FROM locked GROUP BY transaction) AS transactions`))
}

func TestNobodyPassesAHeadThatIsBeingClaimed(t *testing.T) {
	t.Parallel()
	url := freshSchema(t)
	client := open(t, url, everyKind)
	send(t, client, "slow", "second")
	rival, err := open(t, url, everyKind).Simple(t.Context(), api.SimpleOptions{Group: shipping, Await: 300 * time.Millisecond})
	require.NoError(t, err)
	consumer, gate := simple(t, client, shipping), closeGate(t, url, "UPDATE", "anymq_messages")

	var receiving errgroup.Group
	var first []*api.Delivery
	receiving.Go(func() (err error) {
		first, err = consumer.Receive(t.Context(), 1, time.Hour)
		return err
	})
	gate.awaitBlocked(1)
	passed, err := rival.Receive(t.Context(), 1, time.Hour)
	require.NoError(t, err)
	assert.Empty(t, passed)
	gate.open()
	require.NoError(t, receiving.Wait())
	require.Len(t, first, 1)
	assert.Equal(t, "slow", first[0].ID)
}

func TestAClientThatIsCutOffLosesItsLock(t *testing.T) {
	t.Parallel()
	url := freshSchema(t)
	link := faultlink.Start(t, url)
	cutOff, _ := openDB(t, link.URL())
	other, _ := openDB(t, url)
	lock := sqldb.Statement{Lock: sqldb.Lock{Key: time.Now().UnixNano()}}
	err := cutOff.Transact(t.Context(), func(tx sqldb.Tx) error {
		require.NoError(t, tx.Do(t.Context(), lock))
		link.Blackhole()
		require.Eventually(t, func() bool { return other.Write(t.Context(), lock) == nil }, patience, 10*time.Millisecond)
		return nil
	})
	assert.True(t, kit.IsTemporary(err), "the commit gave %v", err)
}

func TestAWriteSaysWhetherItMayHaveBeenDone(t *testing.T) {
	t.Parallel()
	url := freshSchema(t)
	link, admin := faultlink.Start(t, url), connect(t, url)
	exec(t, admin, "CREATE TABLE done (message_id bytea PRIMARY KEY)")
	db, _ := openDB(t, link.URL())
	insert := sqldb.NewQuery("INSERT INTO done VALUES ($1)")
	require.NoError(t, db.Write(t.Context(), insert.With([]byte("first"))))

	err := db.Write(t.Context(), insert.With([]byte("second")), insert.With([]byte("first")))
	require.ErrorIs(t, err, api.ErrUnavailable, "refused by the server")
	require.NotErrorIs(t, err, api.ErrUnknownOutcome)

	ended, cancel := context.WithCancel(t.Context())
	cancel()
	err = db.Write(ended, insert.With([]byte("third")))
	require.ErrorIs(t, err, api.ErrUnavailable, "never sent")
	require.ErrorIs(t, err, context.Canceled)

	gate := closeGate(t, url, "INSERT", "done")
	var writing errgroup.Group
	writing.Go(func() error { return db.Write(t.Context(), insert.With([]byte("slow"))) })
	gate.awaitBlocked(1)
	link.Cut()
	err = writing.Wait()
	require.ErrorIs(t, err, api.ErrUnknownOutcome, "sent, with no answer")
	require.NotErrorIs(t, err, api.ErrUnavailable)
	require.NotErrorIs(t, err, context.Canceled)
	gate.open()
	assert.Zero(t, query[int64](t, admin, "SELECT count(*) FROM done WHERE message_id IN ('second', 'third')"))
}

func TestSettingsHoldInEveryTransaction(t *testing.T) {
	t.Parallel()
	direct, role := freshSchema(t), freshName()
	admin := connect(t, direct)
	exec(t, admin, "CREATE ROLE "+role+" LOGIN PASSWORD 'secret'")
	t.Cleanup(func() { exec(t, admin, "DROP ROLE "+role) })
	exec(t, admin, "ALTER ROLE "+role+" SET synchronous_commit = off; ALTER ROLE "+role+" SET default_transaction_isolation = serializable")
	direct = changed(t, direct, func(u *url.URL) { u.User = url.UserPassword(role, "secret") })

	for name, url := range map[string]string{"direct": direct, "pooled": throughPgBouncer(t, direct)} {
		db, _ := openDB(t, url)
		var settings string
		require.NoError(t, db.Write(t.Context(), sqldb.NewQuery(`SELECT concat_ws(' ', current_setting('synchronous_commit'),
			current_setting('transaction_isolation'), current_setting('enable_seqscan'), current_setting('lock_timeout'))`).With().Into(&settings)))
		assert.Equal(t, "on read committed off 5s", settings, name)
		assert.Equal(t, name == "pooled", db.Poll() < sqldb.MaxPoll, name)
	}
}

func TestTheClockIsReadAfterALockIsWon(t *testing.T) {
	t.Parallel()
	url := freshSchema(t)
	db, _ := openDB(t, url)
	holder, key := gate{t, connect(t, url)}, time.Now().UnixNano()
	exec(t, holder.conn, "SELECT pg_advisory_lock($1)", key)
	var now int64
	var writing sync.WaitGroup
	writing.Go(func() {
		statements := []sqldb.Statement{{Lock: sqldb.Lock{Key: key}}, sqldb.NewQuery("SELECT {now}").With().Into(&now)}
		assert.Eventually(t, func() bool { return db.Write(t.Context(), statements...) == nil }, patience, time.Millisecond)
	})
	holder.awaitBlocked(1)
	freed := query[time.Time](t, holder.conn, "SELECT clock_timestamp() FROM pg_sleep(0.01)")
	holder.open()
	writing.Wait()
	assert.GreaterOrEqual(t, now, freed.UnixMilli())
}

func TestNULsAndLongNamesComeThrough(t *testing.T) {
	t.Parallel()
	long := strings.Repeat("n", 64)
	client := open(t, freshSchema(t), api.Topology{Groups: []api.Group{{Name: long, Subscriptions: []api.Subscription{{Topic: long}}}}})
	m := api.Message{Topic: long, ID: "id", Headers: map[string]string{"nul": "a\x00b"}, Body: []byte("\x00\xff")}
	_, err := client.Send(t.Context(), m)
	require.NoError(t, err)
	consumer := simple(t, client, long)
	d := receiveOne(t, consumer)
	assert.Equal(t, m, d.Message)
	require.NoError(t, consumer.Reject(t.Context(), d, api.Reject(&url.Error{Op: "a\x00b", Err: context.Canceled})))
	assert.Equal(t, int64(1), *must(client.Stats(t.Context(), long)).DeadLetters)
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}
