package sqlmq

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"sync"

	"github.com/anymq/anymq/api"
	"github.com/anymq/anymq/internal/kit"
	"github.com/anymq/anymq/internal/txn"
)

// A transaction is one that application code runs in. A database may give it up
// after a statement's error, which that code can ignore. PostgreSQL then refuses
// every later statement. MySQL and SQLite would commit each on its own, which a
// [commitGuard] prevents.
type transaction struct {
	*sql.Tx
	dialect *dialectSQL
	// conn and guard are nil if the dialect needs no guard.
	conn  *sql.Conn
	guard commitGuard
	// ended is true once the database has confirmed a commit or a rollback.
	ended bool
	// kept, if set, reports whether what the transaction first wrote is still there.
	kept func(ctx context.Context) bool
	// beforeCommit, if set, runs the last statements.
	beforeCommit func() error

	// Goroutines of the application's may use these.
	mu sync.Mutex
	// doomed is why the transaction must not commit.
	doomed error
	// outcome is what watchers are told.
	outcome  error
	watchers []func(error)
	closed   bool
}

var errNotCommitted = txn.RolledBack(errors.New("the database transaction did not commit"))

var _ kit.WatchedTx = (*transaction)(nil)

func (tx *transaction) OnEnd(f func(error)) {
	tx.mu.Lock()
	closed := tx.closed
	if !closed {
		tx.watchers = append(tx.watchers, f)
	}
	tx.mu.Unlock()
	if closed {
		f(tx.outcome)
	}
}

func (tx *transaction) doom(cause error) {
	tx.mu.Lock()
	defer tx.mu.Unlock()
	tx.doomed = cause
}

// begin starts a transaction, which the caller must close.
func (s *Store) begin(ctx context.Context) (*transaction, error) {
	tx := &transaction{dialect: &s.sql.dialectSQL, outcome: errNotCommitted}
	if err := tx.start(ctx, s.db, &sql.TxOptions{Isolation: s.opts.Isolation}); err != nil {
		tx.close(ctx)
		return nil, fmt.Errorf("sqlmq: begin: %w", err)
	}
	return tx, nil
}

func (tx *transaction) start(ctx context.Context, db *sql.DB, opts *sql.TxOptions) (err error) {
	if tx.dialect.guard == nil {
		tx.Tx, err = db.BeginTx(ctx, opts)
		return err
	}
	if tx.conn, err = db.Conn(ctx); err != nil {
		return err
	}
	tx.guard = tx.dialect.guard(tx.conn)
	if err = tx.guard.set(ctx); err != nil {
		return err
	}
	if tx.Tx, err = tx.conn.BeginTx(ctx, opts); err != nil {
		return err
	}
	_, err = tx.ExecContext(ctx, "SAVEPOINT anymq_begin")
	return err
}

// verify fails if the database has given the transaction up. It can be called once.
func (tx *transaction) verify(ctx context.Context) error {
	statement := "SELECT 1"
	if tx.guard != nil {
		statement = "RELEASE SAVEPOINT anymq_begin" // it is gone if the transaction has ended
	}
	_, err := tx.ExecContext(ctx, statement)
	// MySQL also ends a transaction by committing it, before a change of the schema.
	// The rest must then commit too, since the inbox already has the message.
	if err == nil || (tx.kept != nil && tx.kept(ctx)) {
		return nil
	}
	return fmt.Errorf("the transaction had already ended, as after a deadlock or another error that was ignored: %w", err)
}

// commit fails, and commits nothing, if the database has given the transaction up.
func (tx *transaction) commit(ctx context.Context) error {
	tx.mu.Lock()
	err := tx.doomed
	tx.mu.Unlock()
	if err == nil && tx.beforeCommit != nil {
		err = tx.beforeCommit()
	}
	if err != nil {
		return fmt.Errorf("sqlmq: commit: %w", err)
	}
	if tx.guard != nil { // PostgreSQL's own commit fails
		if err := tx.verify(ctx); err != nil {
			return fmt.Errorf("sqlmq: commit: %w", err)
		}
		tx.guard.allowCommit()
	}
	if err := tx.Commit(); err != nil {
		tx.outcome = fmt.Errorf("%w: the database's commit failed: %w", api.ErrUnknownOutcome, err)
		return fmt.Errorf("sqlmq: commit: %w", err)
	}
	tx.ended, tx.outcome = true, nil
	return nil
}

// close rolls back unless there was a commit, and frees the connection.
func (tx *transaction) close(ctx context.Context) {
	if tx.Tx != nil && !tx.ended {
		tx.ended = tx.Rollback() == nil // if it fails, the database rolls back as the connection ends
	}
	if tx.conn != nil {
		tx.guard.remove(ctx, tx.ended)
		_ = tx.conn.Close() // it fails only if the connection is already gone
	}
	tx.mu.Lock()
	tx.closed = true
	tx.mu.Unlock()
	for _, f := range tx.watchers {
		f(tx.outcome)
	}
}
