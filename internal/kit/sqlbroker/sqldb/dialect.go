package sqldb

import (
	"regexp"
	"strings"
	"sync"
)

// Query is SQL that every database takes, apart from the parts in braces, which a
// [Dialect] fills in. Queries are few and live as long as the program, so a database
// may keep each one prepared.
type Query struct {
	text string
	// Columns are those of the query's {rows}, if it has that.
	Columns  []Column
	rendered sync.Map // *Dialect to string
}

// NewQuery returns a query. columns describe its {rows}.
func NewQuery(text string, columns ...Column) *Query {
	return &Query{text: text, Columns: columns}
}

// With returns a statement that runs the query with the arguments.
func (q *Query) With(args ...any) Statement { return Statement{Query: q, Args: args} }

// Each returns the statement with a function for the rows of its result.
func (s Statement) Each(scan func(Row) error) Statement {
	s.Scan = scan
	return s
}

// Into returns the statement with destinations for its result, which has at most one row.
func (s Statement) Into(dest ...any) Statement {
	return s.Each(func(row Row) error { return row.Scan(dest...) })
}

// Column is one column of a query's {rows}.
type Column struct {
	Name string
	Type Type
}

// Type is that of a [Column].
type Type int

// The types of columns.
const (
	Int Type = iota
	Text
	Blob
)

// Dialect holds the SQL in which databases differ.
type Dialect struct {
	// Now replaces {now}: the database's clock when the statement began, in whole Unix
	// milliseconds, rounded down.
	Now string
	// ForUpdate and SkipLocked replace {for update} and {skip locked} at the end of a
	// SELECT. Both lock its rows, and the second leaves out those that are locked.
	ForUpdate, SkipLocked string
	// InList replaces "{in $n}", which tests a number against a list. It is given "$n".
	InList func(parameter string) string
	// InQuery replaces "{in SELECT ...}". The inner query runs once, and first.
	InQuery func(query string) string
	// Rows replaces {rows} with a table named r, of the given columns. Their parameters
	// start at $first. The table gives its rows in order; a database may instead run
	// the statement once for each row.
	Rows func(first int, columns []Column) string

	// Serial, Text and Blob replace {serial}, {text} and {blob} in the schema. Serial is
	// a primary key of rising numbers that are never used twice. Text sorts by bytes.
	Serial, Text, Blob string
	// HasTable gives one number, which is not 0 if the table that $1 names exists where
	// an unqualified CREATE TABLE would put it or a query would find it.
	HasTable string
	// JoinedAck replaces {joined ack}, a statement for an application's own transaction. It
	// deletes those rows of anymq_messages that have the token $1 and whose IDs are in $2, the
	// text of a JSON array, and reports them as the rows that it affected. It uses the primary
	// key whatever that transaction's settings are, and leaves those as they were.
	JoinedAck string
	// Schema holds the database's own statements for each version of the schema, from
	// version 1. They run after the common ones.
	Schema [][]string
}

var (
	inPattern        = regexp.MustCompile(`\{in ([^{}]*)\}`)
	parameterPattern = regexp.MustCompile(`\$\d+`)
)

// SQL returns the query in the dialect.
func (q *Query) SQL(d *Dialect) string {
	known, _ := q.rendered.Load(d)
	text, ok := known.(string)
	if !ok {
		text = q.render(d)
		q.rendered.Store(d, text)
	}
	return text
}

func (q *Query) render(d *Dialect) string {
	text := strings.NewReplacer(
		"{now}", d.Now, "{for update}", d.ForUpdate, "{skip locked}", d.SkipLocked,
		"{serial}", d.Serial, "{text}", d.Text, "{blob}", d.Blob, "{has table}", d.HasTable, "{joined ack}", d.JoinedAck,
	).Replace(q.text)
	if len(q.Columns) > 0 {
		parameters := map[string]bool{}
		for _, p := range parameterPattern.FindAllString(text, -1) {
			parameters[p] = true
		}
		text = strings.Replace(text, "{rows}", d.Rows(len(parameters)+1, q.Columns), 1)
	}
	// The pattern finds the innermost first.
	for inPattern.MatchString(text) {
		text = inPattern.ReplaceAllStringFunc(text, func(in string) string {
			inner := inPattern.FindStringSubmatch(in)[1]
			if strings.HasPrefix(inner, "$") {
				return d.InList(inner)
			}
			return d.InQuery(inner)
		})
	}
	return text
}
