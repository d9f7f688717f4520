package sqlite

import (
	"context"
	"errors"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/anymq/anymq/api"
	"github.com/anymq/anymq/driver"
	"github.com/anymq/anymq/internal/kit"
	"github.com/anymq/anymq/internal/kit/sqlbroker/sqldb"
)

var (
	insertNumber = sqldb.NewQuery("INSERT INTO numbers VALUES ($1, zeroblob($2))")
	listNumbers  = sqldb.NewQuery("SELECT COALESCE(group_concat(n, ' ' ORDER BY n), '') FROM numbers")
	endlessWrite = sqldb.NewQuery("WITH RECURSIVE up(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM up) INSERT INTO numbers SELECT max(n), NULL FROM up")
	endlessRead  = sqldb.NewQuery("WITH RECURSIVE up(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM up) SELECT max(n) FROM up")
)

func number(n int64) sqldb.Statement { return insertNumber.With(n, int64(0)) }

func signalOf(s ...sqldb.Signal) sqldb.Statement { return sqldb.Statement{Signals: s} }

// numbersDB is a client with no broker over it, and a table of its own.
type numbersDB struct {
	*client
	signals chan sqldb.Signal
}

func openNumbers(t *testing.T, path string) numbersDB {
	cfg := driver.NewConfig(scheme)
	cfg.Addrs = []string{path}
	c, err := openClient(limited(t, patience), cfg)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, c.Close(context.Background())) })
	db := numbersDB{c, make(chan sqldb.Signal, 1000)}
	c.Listen(func(s sqldb.Signal) { db.signals <- s })
	var made int64
	require.NoError(t, c.Read(t.Context(), hasTable.With("numbers").Into(&made)))
	if made == 0 {
		require.NoError(t, c.Write(t.Context(), sqldb.NewQuery("CREATE TABLE numbers (n INTEGER PRIMARY KEY, filler)").With(), sqldb.NewQuery(createSignals).With()))
	}
	return db
}

func (db numbersDB) numbers(t *testing.T) (list string) {
	require.NoError(t, db.Read(t.Context(), listNumbers.With().Into(&list)))
	return list
}

// inOneCommit makes the calls in order, each when the last has had its turn, and lets none commit before all have.
func (db numbersDB) inOneCommit(ctx context.Context, calls ...func(sqldb.Tx) error) []error {
	shared := db.file.writer
	w := newWriter(shared.conn, shared.id, shared.signals) // nothing runs its commitLoop
	errs := make([]error, len(calls))
	var waiting sync.WaitGroup
	for i, f := range calls {
		began := make(chan struct{})
		waiting.Go(func() {
			errs[i] = w.transact(ctx, func(tx sqldb.Tx) error {
				close(began)
				return f(tx)
			})
		})
		<-began
	}
	_ = w.turn.Acquire(context.Background(), 1)
	w.commit()
	waiting.Wait()
	return errs
}

func writes(statements ...sqldb.Statement) func(sqldb.Tx) error {
	return func(tx sqldb.Tx) error { return tx.Do(context.Background(), statements...) }
}

func TestACallThatFailsLeavesNothingAndSparesTheOthersOfItsCommit(t *testing.T) {
	t.Parallel()
	db, own := openNumbers(t, newPath(t)), errors.New("the caller's own")
	errs := db.inOneCommit(t.Context(),
		writes(number(1), signalOf(1)),
		writes(number(2), signalOf(2), number(1)),
		func(tx sqldb.Tx) error { return errors.Join(writes(number(3))(tx), own) },
		writes(number(4), listNumbers.With().Each(func(sqldb.Row) error { return own })),
		writes(number(5), signalOf(5), signalOf(1)))
	assert.NoError(t, errors.Join(errs[0], errs[4]))
	assert.ErrorContains(t, errs[1], "UNIQUE")
	assert.ErrorIs(t, errs[2], own)
	assert.Equal(t, own, errs[3])
	assert.Equal(t, "1 5", db.numbers(t))
	assert.Equal(t, []sqldb.Signal{1, 5}, []sqldb.Signal{await(t, db.signals), await(t, db.signals)})
	assert.Empty(t, db.signals)
}

func TestOnAFullDiskEachCallOfACommitGetsItsTrueOutcome(t *testing.T) {
	t.Parallel()
	db := openNumbers(t, newPath(t))
	require.NoError(t, db.Write(t.Context(), sqldb.NewQuery("PRAGMA max_page_count = 20").With()))
	errs := db.inOneCommit(t.Context(), writes(number(1)), writes(insertNumber.With(int64(2), int64(1<<20))), writes(number(3)))
	for _, err := range errs[:2] {
		assert.ErrorIs(t, err, api.ErrUnavailable)
		assert.ErrorIs(t, err, kit.ErrBusy)
		assert.ErrorContains(t, err, "the disk has no room")
	}
	assert.NoError(t, errs[2])
	assert.Equal(t, "3", db.numbers(t))
}

func TestAPanicFreesTheWriter(t *testing.T) {
	t.Parallel()
	db := openNumbers(t, newPath(t))
	assert.Panics(t, func() {
		_ = db.Transact(t.Context(), func(tx sqldb.Tx) error { panic(writes(number(1))(tx)) })
	})
	require.NoError(t, db.Write(limited(t, patience), number(2)))
	assert.Equal(t, "2", db.numbers(t))
}

func TestAContextOrCloseEndsALongStatement(t *testing.T) {
	t.Parallel()
	db := openNumbers(t, newPath(t))
	for _, err := range []error{
		db.Write(limited(t, 20*time.Millisecond), number(1), endlessWrite.With()),
		db.Read(limited(t, 20*time.Millisecond), listNumbers.With(), endlessRead.With()),
	} {
		assert.ErrorIs(t, err, api.ErrUnavailable)
		assert.ErrorIs(t, err, context.DeadlineExceeded)
	}
	require.NoError(t, db.Write(t.Context(), number(2)))
	assert.Equal(t, "2", db.numbers(t))

	began, ended := make(chan struct{}), make(chan error)
	go func() {
		ended <- db.Transact(t.Context(), func(tx sqldb.Tx) error {
			close(began)
			return writes(endlessWrite.With())(tx)
		})
	}()
	<-began
	require.NoError(t, db.Close(t.Context()))
	assert.ErrorIs(t, <-ended, api.ErrClosed)
	assert.ErrorIs(t, db.Read(t.Context(), listNumbers.With()), api.ErrClosed)
}

func TestSignalsReachOtherProcesses(t *testing.T) {
	t.Parallel()
	folder := t.TempDir()
	here, there := openNumbers(t, folder+"/queue.db"), openNumbers(t, newRoute(t, folder).path)
	require.NoError(t, here.Write(t.Context(), signalOf(7)))
	assert.Equal(t, sqldb.Signal(7), await(t, there.signals))
	require.NoError(t, there.Write(t.Context(), signalOf(8)))
	assert.ElementsMatch(t, []sqldb.Signal{7, 8}, []sqldb.Signal{await(t, here.signals), await(t, here.signals)}, "a process hears its own once")
	assert.Equal(t, sqldb.Signal(8), await(t, there.signals))

	var more []sqldb.Signal
	for s := range sqldb.Signal(150) {
		more = append(more, s+1)
	}
	require.NoError(t, here.Write(t.Context(), signalOf(more...)))
	assert.Equal(t, sqldb.Everything, await(t, there.signals), "the table keeps fewer")
}

func TestEveryCommitIsFlushed(t *testing.T) {
	t.Parallel()
	var mode string
	var synchronous int64
	settings := sqldb.NewQuery("SELECT journal_mode, synchronous FROM pragma_journal_mode, pragma_synchronous")
	require.NoError(t, openNumbers(t, newPath(t)).Write(t.Context(), settings.With().Into(&mode, &synchronous)))
	assert.Equal(t, "wal", mode)
	assert.EqualValues(t, 2, synchronous, "FULL")
}
