package jointest_test

import (
	"context"
	"crypto/rand"
	"database/sql"
	"errors"
	"log/slog"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	_ "github.com/jackc/pgx/v5/stdlib"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/anymq/anymq"
	"github.com/anymq/anymq/api"
	"github.com/anymq/anymq/internal/testenv/testbroker"
	_ "github.com/anymq/anymq/postgres"
	_ "github.com/anymq/anymq/sqlite"
	"github.com/anymq/anymq/sqlmq"
)

func TestMain(m *testing.M) {
	if place := os.Getenv(childVariable); place != "" {
		childMain(place)
	}
	goleak.VerifyTestMain(m)
}

const patience = time.Minute

var (
	errBoom = errors.New("boom")
	quickly = api.Retry{Backoff: []time.Duration{time.Millisecond}}
)

// A place is an empty database or schema, as the application and a client reach it.
type place struct {
	Dialect          sqlmq.Dialect
	Driver, DSN, URL string
}

func newPlace(t testing.TB, dialect sqlmq.Dialect) place {
	if dialect == sqlmq.SQLite {
		file := filepath.Join(t.TempDir(), "app.db")
		return place{dialect, "sqlite", file + "?_txlock=immediate&_pragma=busy_timeout(60000)&_pragma=journal_mode(WAL)", "sqlite://" + file}
	}
	server, schema := testbroker.URL(t, testbroker.Postgres), "join_"+strings.ToLower(rand.Text())
	admin := must(sql.Open("pgx", server))
	_, err := admin.ExecContext(t.Context(), "CREATE SCHEMA "+schema)
	t.Cleanup(func() {
		_, err := admin.Exec("DROP SCHEMA IF EXISTS " + schema + " CASCADE")
		assert.NoError(t, errors.Join(err, admin.Close()))
	})
	require.NoError(t, err)
	u := must(url.Parse(server))
	options := u.Query()
	options.Set("search_path", schema)
	u.RawQuery = options.Encode()
	return place{dialect, "pgx", u.String(), u.String()}
}

// A fixture has a table of effects, and a client with the plain groups "in" and "out" and the
// ordered group "ordered", each on a topic of its name.
type fixture struct {
	*anymq.Client
	place
	t      testing.TB
	ctx    context.Context
	db     *sql.DB
	joined *sqlmq.Joined
}

func onBoth(t *testing.T, test func(t *testing.T, f *fixture)) {
	t.Parallel()
	for _, dialect := range []sqlmq.Dialect{sqlmq.PostgreSQL, sqlmq.SQLite} {
		t.Run(string(dialect), func(t *testing.T) { test(t, newFixture(t, dialect)) })
	}
}

func newFixture(t *testing.T, dialect sqlmq.Dialect) *fixture {
	t.Parallel()
	return openFixture(t, dialect)
}

func openFixture(t testing.TB, dialect sqlmq.Dialect) *fixture {
	ctx, cancel := context.WithTimeout(t.Context(), 3*patience)
	t.Cleanup(cancel)
	f := &fixture{place: newPlace(t, dialect), t: t, ctx: ctx}
	f.db = f.openDB(f.place)
	f.exec(f.db, "CREATE TABLE effects (name text NOT NULL)")
	f.Client = f.open(anymq.Options{})
	f.joined = f.join(nil)
	require.NoError(t, f.Declare(ctx, api.Topology{Groups: []api.Group{
		groupOn("in", "in"), groupOn("out", "out"),
		{Name: "ordered", Ordered: true, Subscriptions: []api.Subscription{{Topic: "ordered"}}},
	}}))
	return f
}

func groupOn(name, topic string, tags ...string) api.Group {
	return api.Group{Name: name, Subscriptions: []api.Subscription{{Topic: topic, Tags: tags}}}
}

func (f *fixture) openDB(p place) *sql.DB {
	db := must(sql.Open(p.Driver, p.DSN))
	f.t.Cleanup(func() { db.Close() })
	return db
}

func (f *fixture) open(opts anymq.Options) *anymq.Client {
	opts.Logger = slog.New(slog.NewTextHandler(f.t.Output(), &slog.HandlerOptions{Level: slog.LevelWarn}))
	client, err := anymq.Open(f.ctx, f.URL, &opts)
	require.NoError(f.t, err)
	f.t.Cleanup(func() { assert.NoError(f.t, client.Close(context.Background())) })
	return client
}

func (f *fixture) join(opts *sqlmq.Options) *sqlmq.Joined {
	return must(must(sqlmq.New(f.db, f.Dialect, opts)).Join(f.Client))
}

func (f *fixture) begin(level sql.IsolationLevel) *sql.Tx {
	tx, err := f.db.BeginTx(f.ctx, &sql.TxOptions{Isolation: level})
	require.NoError(f.t, err)
	f.t.Cleanup(func() { _ = tx.Rollback() })
	return tx
}

func (f *fixture) exec(on api.Execer, statement string) {
	_, err := on.ExecContext(f.ctx, statement)
	require.NoError(f.t, err)
}

func (f *fixture) send(p api.Producer, topic string, ids ...string) {
	for _, id := range ids {
		_, err := p.Send(f.ctx, api.Message{Topic: topic, ID: id, Key: "key"})
		require.NoError(f.t, err)
	}
}

// apply writes an effect for the message, and sends one of its ID to "out".
func apply(ctx context.Context, tx *sql.Tx, mq api.Producer, d *api.Delivery) error {
	if _, err := tx.ExecContext(ctx, "INSERT INTO effects VALUES ($1)", d.ID); err != nil {
		return err
	}
	_, err := mq.Send(ctx, api.Message{Topic: "out", ID: d.ID})
	return err
}

func applyInHandler(ctx context.Context, tx *sql.Tx, d *api.Delivery) error {
	return apply(ctx, tx, api.TxOf(ctx), d)
}

// start runs the consumer until the test ends, or stop is called.
func (f *fixture) start(consumer api.PushConsumer) (stop func()) {
	ctx, cancel := context.WithCancel(f.ctx)
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		assert.NoError(f.t, consumer.Run(ctx))
	}()
	stop = func() { cancel(); <-ended }
	f.t.Cleanup(stop)
	return stop
}

func (f *fixture) simple(opts api.SimpleOptions) api.SimpleConsumer {
	opts.Await = patience
	consumer, err := f.Simple(f.ctx, opts)
	require.NoError(f.t, err)
	return consumer
}

func (f *fixture) receive(consumer api.SimpleConsumer, window time.Duration) *api.Delivery {
	ds, err := consumer.Receive(f.ctx, 1, window)
	require.NoError(f.t, err)
	require.Len(f.t, ds, 1)
	return ds[0]
}

// left counts the group's messages that are not settled, and its dead letters.
func (f *fixture) left(group string) (unsettled, dead int) {
	stats, err := f.Stats(f.ctx, group)
	require.NoError(f.t, err)
	return int(*stats.Backlog + *stats.InFlight + *stats.Retrying), int(*stats.DeadLetters)
}

func (f *fixture) await(what string, done func() bool) {
	for deadline := time.Now().Add(patience); !done(); time.Sleep(20 * time.Millisecond) {
		require.True(f.t, time.Now().Before(deadline), "waiting for %s", what)
	}
}

func (f *fixture) awaitEmpty(group string) (dead int) {
	f.await("an empty group", func() bool {
		var unsettled int
		unsettled, dead = f.left(group)
		return unsettled == 0
	})
	return dead
}

// take acks and returns the IDs of all that the group has.
func (f *fixture) take(group string) (ids []string) {
	consumer := f.simple(api.SimpleOptions{Group: group})
	for n, _ := f.left(group); n > 0; n, _ = f.left(group) {
		ds, err := consumer.Receive(f.ctx, 1000, time.Hour)
		require.NoError(f.t, err)
		require.NotEmpty(f.t, ds)
		require.NoError(f.t, consumer.Ack(f.ctx, ds...))
		for _, d := range ds {
			ids = append(ids, d.ID)
		}
	}
	return ids
}

// assertApplied checks that [apply] has taken effect once for each ID, and for no other.
func (f *fixture) assertApplied(ids ...string) {
	f.t.Helper()
	rows, err := f.db.QueryContext(f.ctx, "SELECT name FROM effects")
	require.NoError(f.t, err)
	defer rows.Close()
	var effects []string
	for rows.Next() {
		var name string
		require.NoError(f.t, rows.Scan(&name))
		effects = append(effects, name)
	}
	require.NoError(f.t, rows.Err())
	assert.ElementsMatch(f.t, ids, effects, "the writes")
	assert.ElementsMatch(f.t, ids, f.take("out"), "the sends")
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}
