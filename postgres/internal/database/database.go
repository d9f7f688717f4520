// Package database is PostgreSQL as package sqlbroker uses it: transactions that take one round
// trip, and signals carried by NOTIFY.
//
// Each client has one goroutine here, which keeps a connection of its own, the link. That sends and
// hears the signals, and its answers show that the server can be reached. While there is no link,
// calls fail at once and dial nothing.
package database

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/anymq/anymq/api"
	"github.com/anymq/anymq/driver"
	"github.com/anymq/anymq/internal/kit"
	"github.com/anymq/anymq/internal/kit/sqlbroker/sqldb"
	"github.com/anymq/anymq/postgres/internal/pool"
)

const (
	// pooledPoll is how often a reader looks when a pooler keeps signals from it.
	pooledPoll = 100 * time.Millisecond
	// callLimit bounds a call on a connection that has gone silent while the link has not. It is
	// longer than the server's own limits, whose errors say more.
	callLimit = transactionLimit + silenceLimit
	// closeLimit bounds the last signals and the goodbyes.
	closeLimit = time.Second
)

var errCallLimit = fmt.Errorf("PostgreSQL has not answered in %v", callLimit)

// DB is a [sqldb.DB].
type DB struct {
	pool       pool.Pool
	searchPath string
	log        *slog.Logger

	tasks *kit.Tasks
	// forced ends when Close stops waiting for the server.
	forced context.Context
	force  context.CancelFunc
	closed sync.Once

	link     kit.Link[*link]
	events   kit.Events
	reporter *kit.Reporter
	opened   atomic.Bool

	channel string
	unsent  *unsentSignals
	heard   atomic.Pointer[func(sqldb.Signal)]
}

// Open connects, with one attempt at each address. It takes over the pool, and closes it on
// failure. searchPath, if set, holds in every transaction.
func Open(ctx context.Context, cfg driver.Config, connections pool.Pool, searchPath string) (*DB, error) {
	db := &DB{pool: connections, searchPath: searchPath, log: cfg.Logger, tasks: kit.NewTasks(context.Background())}
	db.forced, db.force = context.WithCancel(context.Background())
	db.reporter, db.channel, db.unsent = db.events.NewReporter(), channelOf(cfg.Namespace), newUnsentSignals()
	db.tasks.Go(func() {
		db.link.Run(db.tasks.Context(), kit.Dialer[*link]{Dial: db.dial, Watch: db.watch, Down: db.down})
	})
	if _, err := db.link.Get(ctx); err != nil {
		_ = db.Close(ctx)
		return nil, err
	}
	db.events.Listen(cfg.OnConnection)
	db.opened.Store(true)
	return db, nil
}

// Dialect implements [sqldb.DB].
func (*DB) Dialect() *sqldb.Dialect { return Dialect }

// Listen implements [sqldb.DB].
func (db *DB) Listen(heard func(sqldb.Signal)) { db.heard.Store(&heard) }

// Poll implements [sqldb.DB].
func (db *DB) Poll() time.Duration {
	if db.Pooled() {
		return pooledPoll
	}
	return sqldb.MaxPoll
}

// Reconnects implements [sqldb.DB].
func (db *DB) Reconnects() int { return db.link.Reconnects() }

// Pooled reports whether a pooler, such as PgBouncer, stands between the client and the server.
func (db *DB) Pooled() bool {
	l, _ := db.link.Now()
	return l != nil && l.pooled
}

// Read implements [sqldb.DB].
func (db *DB) Read(ctx context.Context, statements ...sqldb.Statement) error {
	return db.transact(ctx, func(ctx context.Context, t *transaction) error {
		t.readOnly = true
		return t.send(ctx, statements, true)
	})
}

// Write implements [sqldb.DB].
func (db *DB) Write(ctx context.Context, statements ...sqldb.Statement) error {
	return db.transact(ctx, func(ctx context.Context, t *transaction) error { return t.send(ctx, statements, true) })
}

// Transact implements [sqldb.DB].
func (db *DB) Transact(ctx context.Context, f func(sqldb.Tx) error) error {
	return db.transact(ctx, func(ctx context.Context, t *transaction) error {
		if err := f(t); err != nil {
			return err
		}
		return t.send(ctx, nil, true)
	})
}

// transact lends a connection to run, which commits unless it fails. The context that run gets also
// ends when the link is lost.
func (db *DB) transact(ctx context.Context, run func(context.Context, *transaction) error) error {
	if db.tasks.Stopped() {
		return api.ErrClosed
	}
	l, err := db.link.Now()
	if err != nil {
		return err
	}
	bound, cancel := context.WithTimeoutCause(ctx, callLimit, errCallLimit)
	defer cancel()
	bound, unbind := kit.Bind(bound, l.alive)
	defer unbind()

	t := &transaction{searchPath: db.searchPath, call: bound}
	none := db.pool.Lend(bound, func(conn *pgconn.PgConn) {
		t.conn = conn
		defer t.tidy()
		err = run(bound, t)
	})
	if none != nil {
		return failure(bound, none, api.ErrUnavailable)
	}
	if t.committed || errors.Is(err, api.ErrUnknownOutcome) {
		db.Signal(t.signals)
	}
	return err
}

// Signal tells every client of a change that has been committed.
func (db *DB) Signal(signals []sqldb.Signal) {
	for _, signal := range signals {
		db.hear(signal)
	}
	db.unsent.add(signals)
}

func (db *DB) hear(signal sqldb.Signal) {
	if heard := db.heard.Load(); heard != nil {
		(*heard)(signal)
	}
}

// Close implements [sqldb.DB].
func (db *DB) Close(ctx context.Context) error {
	db.closed.Do(func() {
		ctx, cancel := context.WithTimeout(ctx, closeLimit)
		defer cancel()
		context.AfterFunc(ctx, db.force)
		db.events.Listen(nil)
		db.tasks.Close()
		db.pool.Close(ctx)
	})
	return nil
}
