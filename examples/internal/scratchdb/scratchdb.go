// Package scratchdb gives an example an empty database that is removed afterwards.
package scratchdb

import (
	"context"
	"crypto/rand"
	"database/sql"
	"errors"
	"os"
	"path/filepath"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/stdlib"
	_ "modernc.org/sqlite" // registers sqlite

	"github.com/anymq/anymq/sqlmq"
)

// DB is an open database.
type DB struct {
	*sql.DB
	Dialect sqlmq.Dialect
	// Remove closes the database and deletes it.
	Remove func() error
}

// Open makes a SQLite file or, given a PostgreSQL URL, a schema there.
func Open(ctx context.Context, postgresURL string) (*DB, error) {
	if postgresURL != "" {
		return openPostgres(ctx, postgresURL)
	}
	dir, err := os.MkdirTemp("", "anymq-example-")
	if err != nil {
		return nil, err
	}
	// With these, concurrent transactions take turns and do not fail.
	const settings = "?_txlock=immediate&_pragma=busy_timeout(30000)&_pragma=journal_mode(WAL)"
	db, err := sql.Open("sqlite", filepath.Join(dir, "example.db")+settings)
	if err != nil {
		return nil, errors.Join(err, os.RemoveAll(dir))
	}
	return &DB{db, sqlmq.SQLite, func() error { return errors.Join(db.Close(), os.RemoveAll(dir)) }}, nil
}

func openPostgres(ctx context.Context, url string) (*DB, error) {
	config, err := pgx.ParseConfig(url)
	if err != nil {
		return nil, err
	}
	schema := "example_" + strings.ToLower(rand.Text())
	config.RuntimeParams["search_path"] = schema
	db := stdlib.OpenDB(*config)
	if _, err := db.ExecContext(ctx, "CREATE SCHEMA "+schema); err != nil {
		return nil, errors.Join(err, db.Close())
	}
	return &DB{db, sqlmq.PostgreSQL, func() error {
		_, err := db.Exec("DROP SCHEMA " + schema + " CASCADE")
		return errors.Join(err, db.Close())
	}}, nil
}
