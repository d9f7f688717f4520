// Package sqldb is what a SQL database gives to package sqlbroker: transactions, locks,
// signals and its dialect. The queue's tables and logic are the same on every database.
package sqldb

import (
	"context"
	"time"

	"github.com/anymq/anymq/internal/kit"
)

// DB is one client's access to a database. It is safe for concurrent use.
//
// Each call makes one attempt, and returns promptly when its context ends or the
// connection is found dead; it never waits without a bound. An error that may pass
// wraps api.ErrUnavailable if the call certainly changed nothing, and otherwise
// api.ErrUnknownOutcome. A full disk and a lock that is not free in time are
// api.ErrUnavailable with kit.ErrBusy. Refused credentials or rights, and a read-only
// file, are api.ErrDenied. An error from a Scan or from Transact's function comes back
// as it is. No function that a call was given runs after the call has returned.
//
// A statement sees at least what was committed before the statement began, and runs with
// the indexes that its conditions name, whatever the table's statistics say.
type DB interface {
	// Dialect never changes.
	Dialect() *Dialect
	// Read runs statements that change nothing, in one round trip. It waits for no writer.
	Read(ctx context.Context, statements ...Statement) error
	// Write runs the statements in one round trip, as one transaction, and returns nil
	// once that is durable.
	Write(ctx context.Context, statements ...Statement) error
	// Transact is Write for a transaction that must see results before it goes on. It
	// calls f at most once, and commits if f returns nil. f waits for nothing but tx.
	Transact(ctx context.Context, f func(tx Tx) error) error
	// Listen is called once, before any other call. From then on, heard is told of the
	// signals that any client commits, this one included. It is told [Everything] when
	// some may have been missed. It does not block.
	Listen(heard func(Signal))
	// Poll is how often a waiting reader looks without a signal. It is short while
	// signals do not arrive, and at most [MaxPoll].
	Poll() time.Duration
	// Reconnects rises each time that the database is lost, at the latest when it is reached again.
	Reconnects() int
	// Close ends every call, and leaves no goroutine or connection of its own behind,
	// even when ctx has ended. Later calls give api.ErrClosed.
	Close(ctx context.Context) error
}

// MaxPoll bounds [DB.Poll].
const MaxPoll = time.Second

// Tx is an open transaction.
type Tx interface {
	// Do runs the statements in one round trip.
	Do(ctx context.Context, statements ...Statement) error
}

// Statement is one step of a transaction. Exactly one of Query, Lock and Signals is set.
type Statement struct {
	Query *Query
	// Args are $1, $2 and so on. Each is an int64, a string, a []byte that is not nil,
	// or the []int64 of an {in $n}.
	Args []any
	// Rows holds the values of the query's {rows}: a column for each of [Query.Columns],
	// all of one length, which is not 0. They are the parameters after Args.
	Rows []Values
	// Scan is called for each row of the result. It may be nil.
	Scan func(Row) error

	// Lock is held until the transaction ends. Waiters get it in turn. A database with
	// one writer at a time ignores it.
	Lock Lock
	// Signals are sent if the transaction commits. They are hints, which may be merged,
	// late or lost.
	Signals []Signal
}

// Values is one column of [Statement.Rows]. The field of the column's type is set, and
// no blob is nil.
type Values struct {
	Ints  []int64
	Texts []string
	Blobs [][]byte
}

// Len returns the number of rows.
func (v Values) Len() int { return len(v.Ints) + len(v.Texts) + len(v.Blobs) }

// Row is one row of a result. Each destination is an *int64, a *string or a *[]byte,
// which the caller may keep, and no value is NULL.
type Row = kit.Row

// Lock names a lock by a number that is not 0.
type Lock struct {
	Key int64
	// Shared lets others hold it too, if they also share.
	Shared bool
}

// Signal says that something has changed which a reader may be waiting for.
type Signal int64

// Everything stands for every signal. It is never sent.
const Everything Signal = 0
