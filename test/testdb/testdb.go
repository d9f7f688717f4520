// Package testdb gives tests real databases: SQLite always, and servers on loopback by the rule of
// [testserver.RequireStart].
//
// Most tests get a fresh database on a server that their package shares, from [Open]; that package's TestMain must
// call [Main]. A test that kills its server starts a private one with [Start].
package testdb

import (
	"context"
	"crypto/rand"
	"database/sql"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	_ "github.com/go-sql-driver/mysql" // registers mysql
	_ "github.com/jackc/pgx/v5/stdlib" // registers pgx
	"go.uber.org/goleak"
	_ "modernc.org/sqlite" // registers sqlite

	"github.com/anymq/anymq/internal/testenv/testserver"
)

// Kind names a database product.
type Kind string

// The kinds of database.
const (
	SQLite     Kind = "SQLite"
	PostgreSQL Kind = "PostgreSQL"
	MariaDB    Kind = "MariaDB"
	MySQL      Kind = "MySQL"
)

// Kinds lists the kinds to test. MySQL is among them only in `make matrix`.
func Kinds() []Kind {
	if testserver.Slow() {
		return []Kind{SQLite, PostgreSQL, MariaDB, MySQL}
	}
	return []Kind{SQLite, PostgreSQL, MariaDB}
}

// DB is an open, empty database. Another process can open it with Driver and DSN.
type DB struct {
	*sql.DB
	Kind        Kind
	Driver, DSN string
}

var shared = map[Kind]*sharedServer{PostgreSQL: {}, MariaDB: {}, MySQL: {}}

type sharedServer struct {
	once   sync.Once
	server *Server
	err    error
}

// Main runs a package's tests, calls the cleanups, stops the servers that the tests shared, and checks that no
// goroutine is left.
func Main(m *testing.M, cleanups ...func()) { goleak.VerifyTestMain(stopping{m, cleanups}) }

type stopping struct {
	*testing.M
	cleanups []func()
}

func (m stopping) Run() int {
	code := m.M.Run()
	for _, cleanup := range m.cleanups {
		cleanup()
	}
	for _, s := range shared {
		if s.server == nil {
			continue
		}
		if err := s.server.stop(); err != nil {
			fmt.Fprintln(os.Stderr, err)
			code = 1
		}
	}
	return code
}

// Open returns a fresh database, which is closed when the test ends.
func Open(t testing.TB, kind Kind) *DB {
	t.Helper()
	if kind == SQLite {
		return open(t, kind, "sqlite", filepath.Join(t.TempDir(), "test.db")+
			"?_txlock=immediate&_pragma=busy_timeout(60000)&_pragma=journal_mode(WAL)&_pragma=synchronous(NORMAL)&_pragma=foreign_keys(1)")
	}
	testserver.RequireStart(t, string(kind))
	s := shared[kind]
	s.once.Do(func() { s.server, s.err = launch(context.Background(), kind) })
	if s.err != nil {
		t.Fatal(s.err)
	}
	return s.server.Open(t)
}

// Start starts a private server, and stops it when the test ends.
func Start(t testing.TB, kind Kind) *Server {
	t.Helper()
	testserver.RequireStart(t, string(kind))
	s, err := launch(t.Context(), kind)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := s.stop(); err != nil {
			t.Error(err)
		}
	})
	return s
}

// Open returns a fresh database on the server, which is closed when the test ends.
func (s *Server) Open(t testing.TB) *DB {
	t.Helper()
	name := "test_" + strings.ToLower(rand.Text())
	if err := s.administer(t.Context(), "CREATE DATABASE "+name); err != nil {
		t.Fatal(err)
	}
	return open(t, s.kind, s.driver, s.dsn(name))
}

func open(t testing.TB, kind Kind, driver, dsn string) *DB {
	t.Helper()
	db, err := sql.Open(driver, dsn)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { db.Close() })
	db.SetMaxIdleConns(8)
	// SQLite switches to its write-ahead log on the first connection, which must have the file to itself.
	if err := db.PingContext(t.Context()); err != nil {
		t.Fatal(err)
	}
	return &DB{db, kind, driver, dsn}
}
