package sqlmq

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"reflect"

	"github.com/anymq/anymq/internal/kit"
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
	return pgxTx{tx, func(ctx context.Context, query string, args ...any) (int64, error) {
		tag, err := tx.Exec(ctx, query, args...)
		if err != nil {
			return 0, err
		}
		return tag.RowsAffected(), nil
	}}.withRows()
}

type pgxTx struct {
	native any
	exec   func(ctx context.Context, query string, args ...any) (int64, error)
}

func (tx pgxTx) ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error) {
	changed, err := tx.exec(ctx, query, args...)
	if err != nil {
		return nil, err
	}
	return driver.RowsAffected(changed), nil
}

type pgxRows interface {
	kit.Rows
	Close()
}

// withRows finds pgx's Query by reflection, because its result has a type of pgx's own.
func (tx pgxTx) withRows() Execer {
	query := reflect.ValueOf(tx.native).MethodByName("Query")
	if !query.IsValid() || query.Type().NumOut() != 2 || !query.Type().Out(0).Implements(reflect.TypeFor[pgxRows]()) {
		return &tx
	}
	return &queryingPgxTx{tx, query}
}

type queryingPgxTx struct {
	pgxTx
	query reflect.Value
}

var _ kit.QueryingTx = (*queryingPgxTx)(nil)

func (tx *queryingPgxTx) EachRow(ctx context.Context, query string, args []any, scan func(kit.Row) error) error {
	results := tx.query.CallSlice([]reflect.Value{reflect.ValueOf(ctx), reflect.ValueOf(query), reflect.ValueOf(args)})
	if err, failed := results[1].Interface().(error); failed {
		return err
	}
	rows := results[0].Interface().(pgxRows)
	defer rows.Close()
	return kit.ScanRows(rows, scan)
}

func isNil(tx Execer) bool { return tx == nil || tx == Execer((*sql.Tx)(nil)) }
