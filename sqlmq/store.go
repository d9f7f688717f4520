// Package sqlmq joins messaging to a SQL database: PostgreSQL, MySQL, MariaDB or
// SQLite, through any database/sql driver.
//
//   - [Store.Handle], [Store.HandleBatch] and [Store.Transact] commit a database
//     transaction just before the broker's.
//   - The outbox, [Store.Outbox] and [Store.Relay], sends a message if and only if
//     a database transaction commits.
//   - The inbox, [Store.HandleOnce] and [Store.HandleBatchOnce], gives a message
//     its effect on the database once, however often it is delivered.
//   - [Store.Join] does the work of both in one transaction, for a client whose
//     messages are in the same database.
//
// The outbox and the inbox need the tables that [Store.Migrate] creates.
package sqlmq

import (
	"cmp"
	"database/sql"
	"log/slog"
	"slices"
	"time"

	"github.com/anymq/anymq/api"
	"github.com/anymq/anymq/internal/check"
)

// Options configure a [Store]. The zero value of each selects its default.
type Options struct {
	// TablePrefix starts the name of every table: up to 40 lower-case ASCII
	// letters, digits and '_'. The default is "anymq_". Applications that share a
	// database, but not a broker and namespace, each need their own; see [Store.Bind].
	TablePrefix string
	// Isolation is the level of the transactions that handlers and
	// [Store.Transact] get. The default is the database's.
	Isolation sql.IsolationLevel
	// InboxRetention is how long the inbox remembers a message. The default is
	// 7 days.
	InboxRetention time.Duration
	// SendMiddleware sees each message as it enters the outbox, with the sender's
	// context, first to last. Its result is that of storing the message.
	SendMiddleware []api.SendMiddleware
	// Attached lets the outbox take the topic and tag names that an attached
	// client can send to.
	Attached bool
	// Logger is told of failures that no call returns. The default is [slog.Default].
	Logger *slog.Logger
}

// Store is anymq's part of a database. It is safe for concurrent use, holds no
// connection or goroutine between calls, and needs no closing.
type Store struct {
	db      *sql.DB
	sql     sqlBuilder
	opts    Options
	pruning pruning
	binding binding
}

// New returns a store on db, which stays the caller's. It does not touch the
// database. Nil options are the defaults.
//
// SQLite must be opened with a busy timeout and immediate transactions, or
// concurrent handlers fail with "database is locked".
func New(db *sql.DB, dialect Dialect, opts *Options) (*Store, error) {
	s := &Store{db: db}
	if opts != nil {
		s.opts = *opts
	}
	switch {
	case db == nil:
		return nil, check.Invalid("the database is nil")
	case s.opts.InboxRetention < 0:
		return nil, check.NotNegative("InboxRetention", s.opts.InboxRetention)
	case slices.ContainsFunc(s.opts.SendMiddleware, func(m api.SendMiddleware) bool { return m == nil }):
		return nil, check.Invalid("a SendMiddleware is nil")
	}
	s.opts.InboxRetention = cmp.Or(s.opts.InboxRetention, 7*24*time.Hour)
	s.opts.SendMiddleware = slices.Clone(s.opts.SendMiddleware)
	s.opts.Logger = cmp.Or(s.opts.Logger, slog.Default())
	var err error
	if s.sql, err = newSQLBuilder(dialect, s.opts.TablePrefix); err != nil {
		return nil, err
	}
	return s, nil
}
