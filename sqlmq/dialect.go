package sqlmq

import (
	"cmp"
	"context"
	"database/sql"
	"regexp"
	"strconv"
	"strings"

	"github.com/anymq/anymq/internal/check"
)

// Dialect names a kind of database.
type Dialect string

// The supported databases.
const (
	PostgreSQL Dialect = "postgresql"
	MySQL      Dialect = "mysql" // and MariaDB
	SQLite     Dialect = "sqlite"
)

// maxParameters is the most that every supported database takes in one statement.
const maxParameters = 999

// A dialectSQL holds the SQL that differs between dialects. Statements are written
// once, with ? for parameters and {placeholders} for tables and the fragments here.
type dialectSQL struct {
	quote string
	// numbered is true if parameters are $1, $2…
	numbered bool
	// chunk is how many parameters a statement that adds many rows gets.
	chunk int
	// lanes is how many parts of the outbox can be relayed side by side. Rows are
	// stored with their lane, so it cannot change.
	lanes     int
	fragments map[string]string
	// hasTable counts the tables that have the given name.
	hasTable string
	// deleteSent returns a statement that deletes the outbox's rows with the given ids.
	deleteSent func(ids []string) (statement string, args []any)
	// pruneInbox deletes up to the given number of expired entries. See
	// [Store.pruneByKeys] for a dialect that has no such statement.
	pruneInbox string
	// guard is nil if the database refuses statements in a transaction that it has given up.
	guard func(conn *sql.Conn) commitGuard
	// showIsolation gives the level of a transaction that has run nothing, without taking its snapshot.
	showIsolation string
	// migrationLock, if set, is taken in a transaction that holds the migration.
	migrationLock string
	// createTables is version 1 of the schema.
	createTables []string
}

// Times are Unix milliseconds by the database's clock, which all processes share.
var dialects = map[Dialect]dialectSQL{
	PostgreSQL: {
		quote: `"`, numbered: true, chunk: maxParameters, lanes: 4,
		fragments: map[string]string{
			"now":        "(extract(epoch FROM statement_timestamp()) * 1000)::bigint",
			"insert new": "INSERT", "or skip": "ON CONFLICT DO NOTHING",
			// A queue's statistics are always stale. With a limit that it cannot see,
			// the planner walks the index instead of sorting the whole backlog.
			"limit":  "LIMIT (SELECT ?::bigint)",
			"latest": "",
		},
		deleteSent: func(ids []string) (string, []any) {
			// One text for every list, because drivers prepare and cache each statement.
			return "DELETE FROM {outbox} WHERE id = ANY (?::text::bigint[])", []any{"{" + strings.Join(ids, ",") + "}"}
		},
		showIsolation: "SHOW transaction_isolation",
		hasTable:      "SELECT count(to_regclass(quote_ident(?)))",
		pruneInbox: `DELETE FROM {inbox} WHERE ctid = ANY (ARRAY(
			SELECT ctid FROM {inbox} WHERE expires_at < {now} ORDER BY expires_at {limit} FOR UPDATE SKIP LOCKED))`,
		// Two CREATE TABLE IF NOT EXISTS at once collide. The number spells "anymq".
		migrationLock: "SELECT pg_advisory_xact_lock(418464230769)",
		createTables:  postgresTables,
	},
	MySQL: {
		quote: "`", chunk: maxParameters, lanes: 4,
		fragments: map[string]string{
			"now":        "(TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(3)) DIV 1000)",
			"insert new": "INSERT IGNORE", "or skip": "",
			"limit": "LIMIT ?",
			// A plain read would miss what has committed since the transaction's snapshot.
			"latest": "LOCK IN SHARE MODE",
		},
		guard: func(conn *sql.Conn) commitGuard { return autocommitGuard{conn} },
		deleteSent: func(ids []string) (string, []any) {
			// For an IN list MySQL may scan the table, and then waits for every row whose transaction is open.
			return "DELETE o FROM (SELECT " + strings.Join(ids, " AS id UNION ALL SELECT ") +
				" AS id) sent STRAIGHT_JOIN {outbox} o FORCE INDEX (PRIMARY) ON o.id = sent.id", nil
		},
		hasTable:     "SELECT count(*) FROM information_schema.tables WHERE table_schema = DATABASE() AND table_name = ?",
		createTables: mysqlTables,
	},
	SQLite: {
		quote: `"`,
		chunk: 128, // there is no round trip to save, and drivers bind long lists slowly
		lanes: 1,   // it has one writer at a time
		fragments: map[string]string{
			"now":        "CAST((julianday('now') - 2440587.5) * 86400000 AS INTEGER)",
			"insert new": "INSERT", "or skip": "ON CONFLICT DO NOTHING",
			"limit": "LIMIT ?", "latest": "",
		},
		guard: func(conn *sql.Conn) commitGuard { return hookGuard{conn} },
		deleteSent: func(ids []string) (string, []any) {
			return "DELETE FROM {outbox} WHERE id IN (" + strings.Join(ids, ",") + ")", nil
		},
		hasTable: "SELECT count(*) FROM sqlite_master WHERE type = 'table' AND name = ?",
		pruneInbox: `DELETE FROM {inbox} WHERE (group_name, message_id) IN (
			SELECT group_name, message_id FROM {inbox} WHERE expires_at < {now} ORDER BY expires_at {limit})`,
		createTables: sqliteTables,
	},
}

// A sqlBuilder writes statements for one dialect and table prefix.
type sqlBuilder struct {
	dialectSQL
	prefix       string
	placeholders *strings.Replacer
}

var validPrefix = regexp.MustCompile(`^[a-z0-9_]{1,40}$`)

func newSQLBuilder(dialect Dialect, prefix string) (sqlBuilder, error) {
	d, known := dialects[dialect]
	if !known {
		return sqlBuilder{}, check.Invalid("dialect %q is none of %q, %q and %q", dialect, PostgreSQL, MySQL, SQLite)
	}
	if prefix = cmp.Or(prefix, "anymq_"); !validPrefix.MatchString(prefix) {
		return sqlBuilder{}, check.Invalid("the table prefix is %.60q; use up to 40 of a-z, 0-9 and _", prefix)
	}
	var pairs []string
	for _, name := range objectNames {
		pairs = append(pairs, "{"+name+"}", d.quote+prefix+name+d.quote)
	}
	for name, fragment := range d.fragments {
		pairs = append(pairs, "{"+name+"}", fragment)
	}
	return sqlBuilder{d, prefix, strings.NewReplacer(pairs...)}, nil
}

// render fills in a statement's placeholders, and writes its parameters in the dialect's way.
func (b sqlBuilder) render(statement string) string {
	statement = b.placeholders.Replace(statement)
	if !b.numbered {
		return statement
	}
	var text strings.Builder
	for i, part := range strings.Split(statement, "?") {
		if i > 0 {
			text.WriteString("$" + strconv.Itoa(i))
		}
		text.WriteString(part)
	}
	return text.String()
}

// repeat lists item n times.
func repeat(item string, n int) string { return strings.Repeat(", "+item, n)[2:] }

// A querier is a database or a transaction.
type querier interface {
	Execer
	QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error)
}

// exec runs a statement, and returns the number of rows that it changed.
func (s *Store) exec(ctx context.Context, on Execer, statement string, args ...any) (int64, error) {
	result, err := on.ExecContext(ctx, s.sql.render(statement), args...)
	if err != nil {
		return 0, err
	}
	return result.RowsAffected()
}

// column runs a query of one column.
func column[T any](ctx context.Context, s *Store, on querier, query string, args ...any) ([]T, error) {
	rows, err := on.QueryContext(ctx, s.sql.render(query), args...)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	var values []T
	for rows.Next() {
		var value T
		if err := rows.Scan(&value); err != nil {
			return nil, err
		}
		values = append(values, value)
	}
	return values, rows.Err()
}
