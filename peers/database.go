package main

import (
	"context"
	"database/sql"
	"errors"
	"net/url"
	"os"
	"path/filepath"
	"strings"

	"github.com/jackc/pgx/v5/pgxpool"
	_ "github.com/jackc/pgx/v5/stdlib"
	_ "modernc.org/sqlite"
)

// poolSize is the number of a peer's connections to PostgreSQL.
const poolSize = 32

func isDatabase(backend string) bool { return backend == "postgres" || backend == "sqlite" }

// database is an empty one that a trial has to itself, so that none meets another's dead rows or plans.
type database struct {
	*sql.DB
	url    string // for anymq
	remove func() error
}

func newDatabase(ctx context.Context, backend, name string) (*database, error) {
	if backend == "sqlite" {
		return newSQLite()
	}
	return newPostgres(ctx, strings.ToLower(name))
}

func (d *database) close() error { return errors.Join(d.Close(), d.remove()) }

// newSQLite syncs each commit, as anymq does. It has a single connection, as River's driver advises.
func newSQLite() (*database, error) {
	dir, err := os.MkdirTemp("", "anymq-bench-")
	if err != nil {
		return nil, err
	}
	file := filepath.Join(dir, "bench.db")
	db, err := sql.Open("sqlite", "file:"+file+"?_pragma=busy_timeout(10000)&_pragma=journal_mode(WAL)&_pragma=synchronous(FULL)")
	if err != nil {
		return nil, err
	}
	db.SetMaxOpenConns(1)
	return &database{db, "sqlite://" + file, func() error { return os.RemoveAll(dir) }}, nil
}

func newPostgres(ctx context.Context, name string) (*database, error) {
	server, err := brokerURL("postgres")
	if err != nil {
		return nil, err
	}
	own, err := url.Parse(server)
	if err != nil {
		return nil, errors.New("ANYMQ_TEST_POSTGRES_URL is no URL") // the cause may show the password
	}
	own.Path = "/" + name
	onServer := func(ctx context.Context, statement string) error {
		db, err := sql.Open("pgx", server)
		if err != nil {
			return err
		}
		defer db.Close()
		_, err = db.ExecContext(ctx, statement)
		return err
	}
	if err := onServer(ctx, "CREATE DATABASE "+name); err != nil {
		return nil, err
	}
	db, err := sql.Open("pgx", own.String())
	return &database{db, own.String(), func() error { return onServer(context.Background(), "DROP DATABASE "+name+" WITH (FORCE)") }}, err
}

func (d *database) openPool(ctx context.Context) (*pgxpool.Pool, error) {
	config, err := pgxpool.ParseConfig(d.url)
	if err != nil {
		return nil, err
	}
	config.MaxConns = poolSize
	return pgxpool.NewWithConfig(ctx, config)
}

// analyze gives the planner fresh statistics, as PostgreSQL's autovacuum would in time.
func (d *database) analyze(ctx context.Context) error {
	_, err := d.ExecContext(ctx, "ANALYZE")
	return err
}
