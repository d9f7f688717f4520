package sqlite

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/anymq/anymq/internal/kit/sqlbroker/sqldb"
)

// dialect has no row locks, because a file has one writer at a time.
var dialect = &sqldb.Dialect{
	Now:     "CAST(round(unixepoch('subsec') * 1000) AS INTEGER)",
	InList:  func(parameter string) string { return "IN (SELECT value FROM json_each(" + parameter + "))" },
	InQuery: func(query string) string { return "IN (" + query + ")" },
	Rows: func(first int, columns []sqldb.Column) string {
		named := make([]string, len(columns))
		for i, column := range columns {
			named[i] = fmt.Sprintf("$%d AS %s", first+i, column.Name)
		}
		return "(SELECT " + strings.Join(named, ", ") + ") AS r"
	},
	Serial:    "INTEGER PRIMARY KEY AUTOINCREMENT",
	Text:      "TEXT",
	Blob:      "BLOB",
	HasTable:  "SELECT count(*) FROM sqlite_schema WHERE type = 'table' AND name = $1",
	JoinedAck: "DELETE FROM anymq_messages WHERE token = $1 AND id IN (SELECT value FROM json_each($2))",
	Schema:    [][]string{{createSignals}},
}

// eachRun calls run with each query and arguments that a statement comes to in SQLite.
// A query with rows runs once for each. The arguments are run's only until it returns.
// writer marks the signals; see [signalStatements].
func eachRun(s sqldb.Statement, writer int64, run func(query *sqldb.Query, args []any, scan func(sqldb.Row) error) error) error {
	if s.Query == nil {
		for _, s := range signalStatements(s.Signals, writer) {
			if err := run(s.Query, s.Args, nil); err != nil {
				return err
			}
		}
		return nil
	}
	args := make([]any, len(s.Args)+len(s.Rows))
	for i, arg := range s.Args {
		if list, ok := arg.([]int64); ok {
			arg = jsonArray(list)
		}
		args[i] = arg
	}
	if len(s.Rows) == 0 {
		return run(s.Query, args, s.Scan)
	}
	row := args[len(s.Args):]
	for r := range s.Rows[0].Len() {
		for i, column := range s.Query.Columns {
			switch column.Type {
			case sqldb.Int:
				row[i] = s.Rows[i].Ints[r]
			case sqldb.Text:
				row[i] = s.Rows[i].Texts[r]
			case sqldb.Blob:
				row[i] = s.Rows[i].Blobs[r]
			}
		}
		if err := run(s.Query, args, s.Scan); err != nil {
			return err
		}
	}
	return nil
}

func jsonArray(list []int64) string {
	text := append(make([]byte, 0, 2+8*len(list)), '[')
	for i, n := range list {
		if i > 0 {
			text = append(text, ',')
		}
		text = strconv.AppendInt(text, n, 10)
	}
	return string(append(text, ']'))
}
