// Package pool lends connections, from a pool of the client's own or from the application's.
package pool

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"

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
	// Take removes a connection from the pool for good.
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
	conn, err := b.db.Conn(ctx)
	if err != nil {
		return err
	}
	defer conn.Close()
	err = conn.Raw(func(raw any) error {
		ofPgx, ok := raw.(*stdlib.Conn)
		if !ok {
			return fmt.Errorf("%w: the database must be opened with github.com/jackc/pgx/v5/stdlib, but its connection is a %T", api.ErrInvalid, raw)
		}
		if use(ofPgx.Conn().PgConn()); ofPgx.Conn().IsClosed() {
			return driver.ErrBadConn // which has database/sql drop it
		}
		return nil
	})
	if errors.Is(err, driver.ErrBadConn) {
		return nil
	}
	return err
}

func (b borrowedDB) Take(ctx context.Context) (taken *pgconn.HijackedConn, err error) {
	if none := b.Lend(ctx, func(conn *pgconn.PgConn) { taken, err = hijack(ctx, conn) }); none != nil {
		return nil, none
	}
	return taken, err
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
