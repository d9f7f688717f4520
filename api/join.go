package api

import (
	"context"
	"database/sql"
)

// Execer is a database transaction that the application runs itself: a [*sql.Tx], what
// sqlmq.Pgx makes of a pgx.Tx, or a library's own, such as GORM's tx.Statement.ConnPool.
// It must pass statements to the database's driver as they are.
//
// A [*sql.DB] or a pool has the method too, but commits each statement by itself.
type Execer interface {
	ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error)
}
