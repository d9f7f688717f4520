package sqlite

import (
	"context"
	"database/sql/driver"
	"errors"
	"fmt"
	"io"
	"strings"

	modernc "modernc.org/sqlite"

	"github.com/anymq/anymq/internal/kit/sqlbroker/sqldb"
)

// The driver is used without database/sql, whose pool would replace a connection that
// was interrupted, and copy every value once more.
type (
	driverConn interface {
		driver.Conn
		driver.ConnPrepareContext
		modernc.FileControl
		IsReadOnly(schema string) (bool, error)
	}
	driverStmt interface {
		driver.Stmt
		driver.StmtExecContext
		driver.StmtQueryContext
	}
)

// conn is one connection, with its prepared statements. One goroutine uses it at a time.
type conn struct {
	raw      driverConn
	prepared map[*sqldb.Query]driverStmt
	args     []driver.NamedValue
}

// openConn reads nothing from the file yet.
func openConn(path, options string) (*conn, error) {
	// A driver of our own keeps out the hooks that the application has registered for its connections.
	raw, err := new(modernc.Driver).Open(fileURI(path, options))
	if err != nil {
		return nil, err
	}
	return &conn{raw: raw.(driverConn), prepared: map[*sqldb.Query]driverStmt{}}, nil
}

func (c *conn) close() error {
	for _, stmt := range c.prepared {
		_ = stmt.Close() // it only repeats the statement's last error
	}
	return c.raw.Close()
}

// exec runs a query that has no arguments and is not to be interrupted.
func (c *conn) exec(query *sqldb.Query) error { return c.run(context.Background(), query, nil, nil) }

// do runs the statements, and interrupts them if ctx ends.
func (c *conn) do(ctx context.Context, writer int64, statements ...sqldb.Statement) error {
	for _, s := range statements {
		// Watching a context costs the driver a goroutine, which is too much for one row.
		watched := ctx
		if s.Query == nil || len(s.Rows) > 0 {
			watched = context.Background()
		}
		err := eachRun(s, writer, func(query *sqldb.Query, args []any, scan func(sqldb.Row) error) error {
			if err := ctx.Err(); err != nil {
				return err
			}
			return c.run(watched, query, args, scan)
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func (c *conn) run(ctx context.Context, query *sqldb.Query, args []any, scan func(sqldb.Row) error) error {
	stmt := c.prepared[query]
	if stmt == nil {
		// SQLite would plan the query anew for each value of a bare parameter there.
		text := strings.ReplaceAll(query.SQL(dialect), "LIMIT $", "LIMIT 0 + $")
		prepared, err := c.raw.PrepareContext(ctx, text)
		if err != nil {
			return err
		}
		stmt = prepared.(driverStmt)
		c.prepared[query] = stmt
	}
	c.args = c.args[:0]
	for i, arg := range args {
		c.args = append(c.args, driver.NamedValue{Ordinal: i + 1, Value: arg})
	}
	defer clear(c.args)
	if scan == nil {
		_, err := stmt.ExecContext(ctx, c.args)
		return err
	}
	rows, err := stmt.QueryContext(ctx, c.args)
	if err != nil {
		return err
	}
	defer rows.Close()
	values := make(row, len(rows.Columns()))
	for {
		if err := rows.Next(values); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		if err := scan(&values); err != nil {
			return callerError{err}
		}
	}
}

// row holds values that the driver has copied, so that a caller may keep them.
type row []driver.Value

func (r *row) Scan(dest ...any) error {
	if len(dest) != len(*r) {
		return fmt.Errorf("a row of %d columns was read into %d", len(*r), len(dest))
	}
	for i, value := range *r {
		var ok bool
		switch d := dest[i].(type) {
		case *int64:
			*d, ok = value.(int64)
		case *string:
			*d, ok = asBytes[string](value)
		case *[]byte:
			*d, ok = asBytes[[]byte](value)
		}
		if !ok {
			return fmt.Errorf("column %d holds a %T, which does not fit a %T", i+1, value, dest[i])
		}
	}
	return nil
}

// asBytes takes text for a blob and a blob for text, as a column of SQLite does.
func asBytes[T string | []byte](value driver.Value) (converted T, ok bool) {
	switch v := value.(type) {
	case string:
		return T(v), true
	case []byte:
		return T(v), true
	}
	return converted, false
}
