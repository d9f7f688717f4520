package sqlmq

import (
	"context"
	"database/sql"
	"database/sql/driver"
)

// Execer is a database transaction that the application runs itself: a [*sql.Tx], what
// [Pgx] returns, or a library's own. It is interchangeable with the Execer of package api,
// which says more.
type Execer interface {
	ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error)
}

// Pgx adapts a native pgx.Tx, for [Store.OutboxIn], [Store.MarkSeenIn] and a client's Join.
// The store itself can share the application's pool through pgx's stdlib.OpenDBFromPool.
func Pgx[Tag interface{ RowsAffected() int64 }](tx interface {
	Exec(ctx context.Context, query string, args ...any) (Tag, error)
},
) Execer {
	if tx == nil {
		return nil
	}
	return execFunc(func(ctx context.Context, query string, args ...any) (sql.Result, error) {
		tag, err := tx.Exec(ctx, query, args...)
		if err != nil {
			return nil, err
		}
		return driver.RowsAffected(tag.RowsAffected()), nil
	})
}

type execFunc func(ctx context.Context, query string, args ...any) (sql.Result, error)

func (f execFunc) ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error) {
	return f(ctx, query, args...)
}

func isNil(tx Execer) bool { return tx == nil || tx == Execer((*sql.Tx)(nil)) }
