package sqlmq

import (
	"context"
	"database/sql"
	"errors"
	"fmt"

	"github.com/anymq/anymq/api"
	"github.com/anymq/anymq/internal/txn"
)

// ErrHalfCommitted means that the database committed, and the broker's commit
// then failed. The error also wraps the broker's.
var ErrHalfCommitted = errors.New("sqlmq: the database committed, but the broker's commit failed")

// Transactor runs broker transactions. An anymq client is one.
type Transactor interface {
	Transact(ctx context.Context, fn func(tx api.Tx) error, commitOn ...error) error
}

// Transact runs fn in a database transaction inside a broker transaction, and
// commits them in that order. An error or a panic rolls both back, unless the
// error matches one of commitOn; either way fn's error is returned. If the
// database's commit fails, as it does after a deadlock that fn ignored, the broker's
// transaction is rolled back.
func (s *Store) Transact(ctx context.Context, broker Transactor, fn func(tx *sql.Tx, mq api.Tx) error, commitOn ...error) error {
	committed, result, err := s.transact(ctx, broker, commitOn, func(tx *transaction, mq api.Tx) error { return fn(tx.Tx, mq) })
	switch {
	case !committed:
		return err
	case err != nil:
		return fmt.Errorf("%w: %w", ErrHalfCommitted, err)
	}
	s.pruneIfDue(ctx)
	return result
}

// transact reports whether the database committed, with fn's result and the broker's.
func (s *Store) transact(ctx context.Context, broker Transactor, commitOn []error, fn func(*transaction, api.Tx) error) (committed bool, result, err error) {
	// The broker is not given the rule: it commits exactly when the database has.
	err = broker.Transact(ctx, func(mq api.Tx) error {
		tx, err := s.begin(ctx)
		if err != nil {
			return err
		}
		defer tx.close(ctx)
		if result = fn(tx, mq); !txn.Commits(result, commitOn) {
			return result
		}
		err = tx.commit(ctx)
		committed = err == nil
		return err
	})
	return committed, result, err
}

// atomically runs the store's own statements, which stop at their first error. It
// commits if fn returns nil, and rolls back if fn fails or panics.
func (s *Store) atomically(ctx context.Context, level sql.IsolationLevel, fn func(tx *sql.Tx) error) error {
	tx, err := s.db.BeginTx(ctx, &sql.TxOptions{Isolation: level})
	if err != nil {
		return fmt.Errorf("sqlmq: begin: %w", err)
	}
	defer func() { _ = tx.Rollback() }() // if it fails, the database rolls back as the connection ends
	if err := fn(tx); err != nil {
		return err
	}
	if err := tx.Commit(); err != nil {
		return fmt.Errorf("sqlmq: commit: %w", err)
	}
	return nil
}
