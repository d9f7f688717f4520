package postgres_test

import (
	"context"
	"net/url"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgconn/ctxwatch"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/anymq/anymq/api"
	"github.com/anymq/anymq/driver"
	"github.com/anymq/anymq/internal/kit/sqlbroker/sqldb"
	"github.com/anymq/anymq/internal/testenv/testbroker"
	"github.com/anymq/anymq/postgres/internal/database"
	"github.com/anymq/anymq/postgres/internal/pool"
)

var insertDone = sqldb.NewQuery("INSERT INTO done VALUES (1)")

// PostgreSQL answers such a commit with a success and a warning, though a failover would lose it.
func TestACommitWhoseWaitForAReplicaIsCancelledIsNotConfirmed(t *testing.T) {
	t.Parallel()
	server := testbroker.Start(t, testbroker.Postgres, &testbroker.Options{Settings: map[string]string{
		"fsync": "off", "synchronous_standby_names": "absent", "synchronous_commit": "local", "client_min_messages": "error",
	}})
	admin, replicated := connect(t, server.URL()), with(server.URL(), "synchronous_commit=on")
	exec(t, admin, "CREATE TABLE done (n int)")
	writeAndCancel := func(ctx context.Context, db *database.DB, cancel func()) error {
		var writing errgroup.Group
		writing.Go(func() error { return db.Write(ctx, insertDone.With()) })
		await(t, admin, "SELECT count(*) > 0 FROM pg_stat_activity WHERE wait_event = 'SyncRep'")
		cancel()
		return writing.Wait()
	}

	own, _ := openDB(t, replicated)
	err := writeAndCancel(t.Context(), own, func() {
		exec(t, admin, "SELECT pg_cancel_backend(pid) FROM pg_stat_activity WHERE wait_event = 'SyncRep'")
	})
	assert.ErrorIs(t, err, api.ErrUnknownOutcome, "cancelled by an operator")
	assert.ErrorContains(t, err, "replica")
	assert.NoError(t, own.Write(t.Context()), "the next commit is judged by itself")

	config := must(pgxpool.ParseConfig(replicated))
	config.ConnConfig.BuildContextWatcherHandler = func(conn *pgconn.PgConn) ctxwatch.Handler {
		return &pgconn.CancelRequestContextWatcherHandler{Conn: conn, DeadlineDelay: patience}
	}
	cancelling := must(pgxpool.NewWithConfig(t.Context(), config))
	defer cancelling.Close()
	borrowing := must(database.Open(t.Context(), driver.NewConfig("postgres"), pool.Borrow(cancelling), ""))
	defer borrowing.Close(t.Context())
	ctx, cancel := context.WithCancel(t.Context())
	assert.ErrorIs(t, writeAndCancel(ctx, borrowing, cancel), api.ErrUnknownOutcome, "cancelled by the application's pool")
}

func TestOfSeveralHostsTheClientFollowsTheOneThatTakesWrites(t *testing.T) {
	t.Parallel()
	options := &testbroker.Options{Settings: map[string]string{"fsync": "off"}}
	standby, primary := testbroker.Start(t, testbroker.Postgres, options), testbroker.Start(t, testbroker.Postgres, options)
	_, password := primary.Credentials()
	admin := connect(t, standby.URL())
	exec(t, connect(t, primary.URL()), "CREATE TABLE done (n int)")
	exec(t, admin, "CREATE TABLE done (n int); ALTER ROLE postgres PASSWORD '"+password+"'; ALTER ROLE postgres SET default_transaction_read_only = on")

	db, _ := openDB(t, changed(t, primary.URL(), func(u *url.URL) { u.Host = standby.Addr() + "," + primary.Addr() }))
	write := func() {
		require.Eventually(t, func() bool { return db.Write(t.Context(), insertDone.With()) == nil }, patience, 10*time.Millisecond)
	}
	write()
	assert.Zero(t, query[int64](t, admin, "SELECT count(*) FROM done"))
	primary.Kill()
	exec(t, admin, "ALTER ROLE postgres RESET default_transaction_read_only")
	write()
	assert.Positive(t, query[int64](t, admin, "SELECT count(*) FROM done"))
}
