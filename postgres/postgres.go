// Package postgres is the backend that keeps messages in the tables of a PostgreSQL
// database. Importing it registers the schemes postgres:// and postgresql://, which take
// the URLs that psql takes:
//
//	client, err := anymq.Open(ctx, "postgres://app:secret@db.example.com/shop", nil)
//
// [FromPool] and [FromDB] use the application's own connections instead. The tables are
// made on first use, unless [Migrations] were run before.
package postgres

import (
	"context"
	"database/sql"
	"fmt"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/anymq/anymq/api"
	"github.com/anymq/anymq/driver"
	"github.com/anymq/anymq/internal/kit/sqlbroker"
	"github.com/anymq/anymq/postgres/internal/database"
	"github.com/anymq/anymq/postgres/internal/examine"
	"github.com/anymq/anymq/postgres/internal/pgurl"
	"github.com/anymq/anymq/postgres/internal/pool"
)

const scheme = "postgres"

func init() {
	backend := driver.Backend{Open: openURL, Check: sqlbroker.Check, Parse: pgurl.Parse}
	driver.Register(scheme, backend)
	driver.Register("postgresql", backend)
}

// Capabilities says where the backend differs from the others.
func Capabilities() api.Capabilities { return sqlbroker.Capabilities() }

// Migrations returns the SQL that makes each version of the tables, from version 1, for
// the application's own migration tool. Run each in a transaction of its own. A client
// that finds the last version in place needs no right to create tables.
func Migrations() []string { return sqlbroker.Migrations(database.Dialect) }

// FromPool returns a connector, for anymq.Connect, that borrows its connections from the
// application's pool. A client also keeps one connection of its own for as long as it is
// open, which does not count against the pool's limit. Closing the client leaves
// the pool open.
func FromPool(p *pgxpool.Pool) driver.Connector {
	return driver.Connector{Scheme: scheme, Open: func(ctx context.Context, cfg driver.Config) (driver.Broker, error) {
		if p == nil {
			return nil, fmt.Errorf("%w: the pool is nil", api.ErrInvalid)
		}
		return open(ctx, cfg, pool.Borrow(p), "")
	}}
}

// FromDB is [FromPool] for a database that was opened with pgx's driver, which is
// github.com/jackc/pgx/v5/stdlib.
func FromDB(db *sql.DB) driver.Connector {
	return driver.Connector{Scheme: scheme, Open: func(ctx context.Context, cfg driver.Config) (driver.Broker, error) {
		if db == nil {
			return nil, fmt.Errorf("%w: the database is nil", api.ErrInvalid)
		}
		return open(ctx, cfg, pool.BorrowDB(db), "")
	}}
}

func openURL(ctx context.Context, cfg driver.Config) (driver.Broker, error) {
	if _, err := sqlbroker.Check(cfg); err != nil {
		return nil, err
	}
	config, searchPath, err := pgurl.PoolConfig(cfg)
	if err != nil {
		return nil, err
	}
	own, err := pool.New(config)
	if err != nil {
		return nil, err
	}
	return open(ctx, cfg, own, searchPath)
}

func open(ctx context.Context, cfg driver.Config, connections pool.Pool, searchPath string) (driver.Broker, error) {
	db, err := database.Open(ctx, cfg, connections, searchPath)
	if err != nil {
		return nil, err
	}
	return sqlbroker.Open(ctx, cfg, examined{db})
}

// examined adds the checks of a client's Doctor to a database.
type examined struct{ *database.DB }

func (db examined) Examine(ctx context.Context, _ string) driver.Examination {
	return examine.Server(ctx, db.DB)
}
