package kit

import "context"

// WatchedTx is an application's database transaction whose end anymq sees, because
// package sqlmq runs it.
type WatchedTx interface {
	// OnEnd has f called with nil after a commit, and otherwise with the reason.
	OnEnd(f func(error))
}

// QueryingTx is an application's database transaction that can give rows, whichever
// library it belongs to.
type QueryingTx interface {
	// EachRow runs a query, and calls scan for each row of its result.
	EachRow(ctx context.Context, query string, args []any, scan func(Row) error) error
}

// Row is one row of a query's result.
type Row interface {
	Scan(dest ...any) error
}

// Rows is what the results of database/sql and pgx have in common.
type Rows interface {
	Row
	Next() bool
	Err() error
}

// ScanRows calls scan for each row.
func ScanRows(rows Rows, scan func(Row) error) error {
	for rows.Next() {
		if err := scan(rows); err != nil {
			return err
		}
	}
	return rows.Err()
}
