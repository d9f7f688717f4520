// Package sqlite keeps a durable queue in a SQLite file, which several processes on one
// machine may share. It needs no server and no cgo. Importing it registers the scheme sqlite:
//
//	sqlite:queue.db                  a path from the working directory
//	sqlite:///var/lib/app/queue.db   an absolute path
//
// The file and its tables are made on first use. See docs/sqlite.md.
package sqlite

import (
	"context"
	"database/sql"
	"fmt"

	modernc "modernc.org/sqlite"

	"github.com/anymq/anymq/api"
	"github.com/anymq/anymq/driver"
	"github.com/anymq/anymq/internal/kit/sqlbroker"
)

const scheme = "sqlite"

func init() {
	driver.Register(scheme, driver.Backend{Open: open, Check: checkConfig, Parse: parseURL})
}

// Capabilities returns what the backend can do.
func Capabilities() api.Capabilities { return sqlbroker.Capabilities() }

// Migrations returns the SQL that takes the tables to each version from the one before,
// starting with version 1. It is for a migration tool: a client makes the tables itself
// if they are missing.
func Migrations() []string { return sqlbroker.Migrations(dialect) }

// FromDB returns a connector, for anymq.Connect, that keeps the queue in the file of the
// application's own database. db must use the driver modernc.org/sqlite.
//
// The client opens connections of its own to that file, and puts it in write-ahead
// logging mode. It keeps none of db's, and does not close db.
func FromDB(db *sql.DB) driver.Connector {
	return driver.Connector{Scheme: scheme, Open: func(ctx context.Context, cfg driver.Config) (driver.Broker, error) {
		path, err := fileOf(ctx, db)
		if err != nil {
			return nil, err
		}
		cfg.Addrs = []string{path}
		return open(ctx, cfg)
	}}
}

func fileOf(ctx context.Context, db *sql.DB) (path string, _ error) {
	if db == nil {
		return "", fmt.Errorf("%w: the database is nil", api.ErrInvalid)
	}
	if _, ok := db.Driver().(*modernc.Driver); !ok {
		return "", fmt.Errorf("%w: the database's driver is a %T, and not that of modernc.org/sqlite; "+
			"two copies of SQLite in one process do not see each other's locks, and would damage the file", api.ErrInvalid, db.Driver())
	}
	if err := db.QueryRowContext(ctx, findFile.SQL(dialect)).Scan(&path); err != nil {
		return "", fmt.Errorf("finding the database's file: %w", explain(ctx, "the file", err))
	}
	if path == "" {
		return "", fmt.Errorf("%w: %w", api.ErrInvalid, errInMemory)
	}
	return path, nil
}

func checkConfig(cfg driver.Config) (api.Capabilities, error) {
	if cfg.Path != "" {
		return api.Capabilities{}, fmt.Errorf("%w: a SQLite file has no virtual hosts; use a namespace", api.ErrInvalid)
	}
	return sqlbroker.Check(cfg)
}

func open(ctx context.Context, cfg driver.Config) (driver.Broker, error) {
	if _, err := checkConfig(cfg); err != nil {
		return nil, err
	}
	db, err := openClient(ctx, cfg)
	if err != nil {
		return nil, err
	}
	return sqlbroker.Open(ctx, cfg, db)
}
