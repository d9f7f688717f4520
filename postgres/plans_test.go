package postgres_test

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/anymq/anymq"
	"github.com/anymq/anymq/api"
	"github.com/anymq/anymq/driver"
	"github.com/anymq/anymq/internal/kit/sqlbroker"
	"github.com/anymq/anymq/internal/kit/sqlbroker/sqldb"
	"github.com/anymq/anymq/internal/testenv/testbroker"
	"github.com/anymq/anymq/postgres/internal/database"
	"github.com/anymq/anymq/postgres/internal/pgurl"
	"github.com/anymq/anymq/postgres/internal/pool"
)

// openDB returns what a client's broker would use.
func openDB(t *testing.T, url string) (*database.DB, driver.Config) {
	t.Helper()
	cfg, err := driver.ParseURL(url)
	require.NoError(t, err)
	config, searchPath, err := pgurl.PoolConfig(cfg)
	require.NoError(t, err)
	connections, err := pool.New(config)
	require.NoError(t, err)
	db, err := database.Open(t.Context(), cfg, connections, searchPath)
	require.NoError(t, err)
	t.Cleanup(func() { db.Close(context.Background()) })
	return db, cfg
}

// rowsRead counts the rows and index entries, live or dead, that the session has read in the tables.
var rowsRead = sqldb.NewQuery(`SELECT COALESCE(sum(pg_stat_get_xact_tuples_returned(oid)), 0)::bigint FROM pg_class
	WHERE relname BETWEEN 'anymq_' AND 'anymq_z' AND relnamespace = (SELECT oid FROM pg_namespace WHERE nspname = current_schema())`)

// meter is a database that asks the server how many rows each statement has read.
type meter struct {
	sqldb.DB
	mu   sync.Mutex
	most map[string]int64 // by SQL; nil while the meter is off
}

func openMetered(t *testing.T, url string, topology api.Topology) (*anymq.Client, *meter) {
	t.Helper()
	// With one connection, the plans that it has made early are the ones in use later.
	db, cfg := openDB(t, with(url, "pool_max_conns=1"))
	m := &meter{DB: db}
	broker, err := sqlbroker.Open(t.Context(), cfg, m)
	require.NoError(t, err)
	client, err := anymq.New(broker, quiet())
	require.NoError(t, err)
	return adopt(t, client, topology), m
}

// during returns the most rows that each statement has read while f ran.
func (m *meter) during(f func()) map[string]int64 {
	most := map[string]int64{}
	m.mu.Lock()
	m.most = most
	m.mu.Unlock()
	f()
	m.mu.Lock()
	defer m.mu.Unlock()
	m.most = nil
	return maps.Clone(most)
}

func (m *meter) around(statements []sqldb.Statement) (metered []sqldb.Statement) {
	m.mu.Lock()
	defer m.mu.Unlock()
	most := m.most
	if most == nil {
		return statements
	}
	var before, after int64
	metered = append(metered, rowsRead.With().Into(&before))
	for _, s := range statements {
		if metered = append(metered, s); s.Query == nil {
			continue
		}
		metered = append(metered, rowsRead.With().Each(func(row sqldb.Row) error {
			err := row.Scan(&after)
			m.mu.Lock()
			defer m.mu.Unlock()
			sql := s.Query.SQL(database.Dialect)
			most[sql], before = max(most[sql], after-before), after
			return err
		}))
	}
	return metered
}

func (m *meter) Read(ctx context.Context, statements ...sqldb.Statement) error {
	return m.DB.Read(ctx, m.around(statements)...)
}

func (m *meter) Write(ctx context.Context, statements ...sqldb.Statement) error {
	return m.DB.Write(ctx, m.around(statements)...)
}

func (m *meter) Transact(ctx context.Context, f func(sqldb.Tx) error) error {
	return m.DB.Transact(ctx, func(tx sqldb.Tx) error { return f(meteredTx{tx, m}) })
}

type meteredTx struct {
	sqldb.Tx
	meter *meter
}

func (tx meteredTx) Do(ctx context.Context, statements ...sqldb.Statement) error {
	return tx.Tx.Do(ctx, tx.meter.around(statements)...)
}

// useEverything takes a few messages along each path.
func useEverything(t *testing.T, client *anymq.Client) {
	ctx := t.Context()
	send(t, client, numbered(3)...)
	_, err := client.Send(ctx, api.Message{Topic: orders, DeliverAt: time.Now().Add(50 * time.Millisecond)})
	require.NoError(t, err)
	for _, group := range []string{billing, shipping} {
		consumer := simple(t, client, group)
		d := receiveOne(t, consumer)
		require.NoError(t, consumer.ChangeInvisibleDuration(ctx, d, 2*time.Hour))
		require.NoError(t, consumer.Reject(ctx, d, api.Reject(errors.New("no"))))
		drain(t, consumer, 3)
		require.NoError(t, consumer.Close(ctx))
		n, err := client.DiscardDeadLetters(ctx, group, func(*api.DeadLetter) bool { return true })
		require.NoError(t, err)
		require.Equal(t, 1, n)
	}
	reader, err := client.Pull(ctx, api.PullOptions{Group: audit, Start: api.First(), Await: patience, ReadAhead: 10})
	require.NoError(t, err)
	records, err := reader.Poll(ctx, 1)
	require.NoError(t, err)
	require.Len(t, records, 1)
	require.NoError(t, reader.Commit(ctx))
	require.NoError(t, reader.Close(ctx))
}

// A plan that suits the statistics of an empty table would read all of a full one.
func TestABurstChangesNoPlan(t *testing.T) {
	t.Parallel()
	const burst = 3000
	tables := []string{"anymq_messages", "anymq_waiting", "anymq_records", "anymq_dead_letters"}
	for _, statistics := range []string{"none", "of empty tables", "of a few rows", "of the burst"} {
		t.Run(statistics, func(t *testing.T) {
			t.Parallel()
			url := freshSchema(t)
			admin := connect(t, url)
			client, meter := openMetered(t, url, everyKind)
			analyzeIf := func(wanted string) {
				for _, table := range tables {
					if statistics == wanted {
						exec(t, admin, "VACUUM ANALYZE "+table)
					}
				}
			}
			for _, table := range tables {
				exec(t, admin, "ALTER TABLE "+table+" SET (autovacuum_enabled = false)")
			}
			analyzeIf("of empty tables")
			send(t, client, "first")
			analyzeIf("of a few rows")
			useEverything(t, client)

			send(t, client, numbered(burst)...)
			_, err := client.SendBatch(t.Context(), slices.Repeat([]api.Message{{Topic: orders, DeliverAt: time.Now().Add(time.Hour)}}, burst))
			require.NoError(t, err)
			const content = "message_id, topic, tag, message_key, sent_at, deliver_at, expires_at, headers, properties, body"
			exec(t, admin, "INSERT INTO anymq_dead_letters (group_id, attempts, reason, cause, dead_at, "+content+") "+
				"SELECT 1, 1, '', '', 1, "+content+" FROM anymq_waiting")
			analyzeIf("of the burst")

			most := meter.during(func() { useEverything(t, client) })
			require.Greater(t, len(most), 20, "statements that were metered")
			for sql, rows := range most {
				assert.Less(t, rows, int64(burst/10), "rows read by %s", sql)
			}
		})
	}
}

// While a snapshot is open, the rows of settled messages stay at the start of the index.
func TestClaimsPassOverTheRowsThatAnOldSnapshotKeeps(t *testing.T) {
	t.Parallel()
	const settled = 150_000
	url := testbroker.Start(t, testbroker.Postgres, nil).URL() // the snapshot would slow the other tests
	client, meter := openMetered(t, url, plain)
	old, admin := connect(t, url), connect(t, url)
	exec(t, old, "BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
	send(t, client, "model")
	const columns = "group_id, ready_at, attempt, message_id, topic, tag, message_key, sent_at, deliver_at, expires_at, headers, properties, body"
	exec(t, admin, "INSERT INTO anymq_messages (due_at, "+columns+") SELECT due_at - 3600000, "+columns+" FROM anymq_messages, generate_series(1, $1)", settled)
	exec(t, admin, "DELETE FROM anymq_messages")

	const rounds = 40
	send(t, client, numbered(rounds)...)
	consumer, costly := simple(t, client, billing), 0
	for range rounds {
		most := meter.during(func() { drain(t, consumer, 1) })
		if slices.Max(slices.Collect(maps.Values(most))) >= settled {
			costly++
		}
	}
	assert.Positive(t, costly, "no claim started at the beginning, so none would find a late commit")
	assert.Less(t, costly, rounds*3/4, "claims that read all the dead rows")
}

func TestASteadyLoadKeepsASteadySize(t *testing.T) {
	t.Parallel()
	const rounds, perRound = 8, 2000
	// Vacuum is left to the server, which only looks more often than once a minute.
	url := testbroker.Start(t, testbroker.Postgres, &testbroker.Options{Settings: map[string]string{"autovacuum_naptime": "1s"}}).URL()
	admin, client := connect(t, url), open(t, url, plain)
	consumer := simple(t, client, billing)
	var sizes []int64
	for range rounds {
		send(t, client, numbered(perRound)...)
		drain(t, consumer, perRound)
		require.Zero(t, query[int64](t, admin, "SELECT count(*) FROM anymq_messages"))
		vacuums := query[int64](t, admin, "SELECT pg_stat_get_autovacuum_count('anymq_messages'::regclass)")
		await(t, admin, "SELECT pg_stat_get_autovacuum_count('anymq_messages'::regclass) > $1 OR "+
			"(SELECT n_tup_del >= $2 AND n_dead_tup < 1000 FROM pg_stat_user_tables WHERE relname = 'anymq_messages')", vacuums, (len(sizes)+1)*perRound)
		sizes = append(sizes, query[int64](t, admin, "SELECT pg_total_relation_size('anymq_messages')"))
	}
	assert.Less(t, sizes[rounds-1], sizes[0]*rounds/2, "sizes after each round: %v", sizes)
}
