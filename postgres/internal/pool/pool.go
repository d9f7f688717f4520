// Package pool lends connections, from a pool of the client's own or from the application's.
package pool

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/jackc/pgx/v5/stdlib"

	"github.com/anymq/anymq/api"
)

// Pool is safe for concurrent use.
type Pool interface {
	// Lend calls use with a connection, or returns why there is none. ctx governs only the
	// wait for it. A connection that use has closed is not lent again.
	Lend(ctx context.Context, use func(*pgconn.PgConn)) error
	// Take returns a connection that is no longer the pool's.
	Take(ctx context.Context) (*pgconn.HijackedConn, error)
	// Reset drops the present connections, which may all be dead.
	Reset()
	// Close frees what belongs to the client. It stops waiting for the server when ctx ends.
	Close(ctx context.Context)
}

// Borrow returns the application's pool as a [Pool].
func Borrow(p *pgxpool.Pool) Pool { return borrowed{p} }

type borrowed struct{ pool *pgxpool.Pool }

func (b borrowed) Lend(ctx context.Context, use func(*pgconn.PgConn)) error {
	conn, err := b.pool.Acquire(ctx)
	if err != nil {
		return err
	}
	defer conn.Release()
	use(conn.Conn().PgConn())
	return nil
}

func (b borrowed) Take(ctx context.Context) (*pgconn.HijackedConn, error) {
	conn, err := b.pool.Acquire(ctx)
	if err != nil {
		return nil, err
	}
	return hijack(ctx, conn.Hijack().PgConn())
}

// Reset leaves a connection that the application is using to finish its work.
func (b borrowed) Reset() { b.pool.Reset() }

func (borrowed) Close(context.Context) {}

// BorrowDB returns the application's database as a [Pool].
func BorrowDB(db *sql.DB) Pool { return borrowedDB{db} }

type borrowedDB struct{ db *sql.DB }

func (b borrowedDB) Lend(ctx context.Context, use func(*pgconn.PgConn)) error {
	return b.lend(ctx, func(conn *pgx.Conn) { use(conn.PgConn()) })
}

func (b borrowedDB) lend(ctx context.Context, use func(*pgx.Conn)) error {
	conn, err := b.db.Conn(ctx)
	if err != nil {
		return err
	}
	defer conn.Close()
	lent := false
	err = conn.Raw(func(raw any) error {
		ofPgx, ok := raw.(*stdlib.Conn)
		if !ok {
			return fmt.Errorf("%w: the database must be opened with github.com/jackc/pgx/v5/stdlib, but its connection is a %T", api.ErrInvalid, raw)
		}
		lent = true
		if use(ofPgx.Conn()); ofPgx.Conn().IsClosed() {
			return driver.ErrBadConn // which has database/sql drop it
		}
		return nil
	})
	if lent {
		return nil
	}
	return err
}

// Take dials as one of the database's connections did, since database/sql lets none go. That one's
// password may have been a token that has run out, and then the next connection is tried.
func (b borrowedDB) Take(ctx context.Context) (*pgconn.HijackedConn, error) {
	for left := b.db.Stats().OpenConnections; ; left-- {
		var dialled *pgconn.PgConn
		var err error
		none := b.lend(ctx, func(model *pgx.Conn) {
			if dialled, err = pgconn.ConnectConfig(ctx, &model.Config().Config); err != nil {
				_ = model.Close(ctx)
			}
		})
		switch {
		case none != nil:
			return nil, none
		case err == nil:
			return hijack(ctx, dialled)
		case left <= 0 || !errors.As(err, new(*pgconn.PgError)):
			return nil, err
		}
	}
}

// Reset does nothing: database/sql has no such call, and tests a connection before it lends it.
func (borrowedDB) Reset() {}

func (borrowedDB) Close(context.Context) {}

func hijack(ctx context.Context, conn *pgconn.PgConn) (*pgconn.HijackedConn, error) {
	if err := conn.SyncConn(ctx); err != nil {
		_ = conn.Close(ctx)
		return nil, err
	}
	return conn.Hijack()
}
