package sqlite

import (
	"context"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/semaphore"
	sqlite3 "modernc.org/sqlite/lib"

	"github.com/anymq/anymq/api"
	"github.com/anymq/anymq/internal/kit"
	"github.com/anymq/anymq/internal/kit/sqlbroker/sqldb"
)

// grace is how long a call that has begun to write goes on after its context has ended.
// An interrupted statement undoes the calls that share its commit, and a caller that
// leaves before the commit cannot know its outcome.
const grace = 100 * time.Millisecond

var (
	begin        = sqldb.NewQuery("BEGIN IMMEDIATE")
	commit       = sqldb.NewQuery("COMMIT")
	rollback     = sqldb.NewQuery("ROLLBACK")
	savepoint    = sqldb.NewQuery("SAVEPOINT call")
	keepCall     = sqldb.NewQuery("RELEASE call")
	rollbackCall = sqldb.NewQuery("ROLLBACK TO call")
)

// writer makes all of a process's writes to a file, on one connection.
//
// Calls take turns in the order of their arrival, each on its own goroutine. The first
// begins a transaction, and commitLoop then joins the line. So the calls that came
// during one commit share the next, and a call that comes alone waits for nobody.
type writer struct {
	id      *identity
	signals *signals
	begun   kit.WakeOne

	turn *semaphore.Weighted // guards the rest
	conn *conn
	open *batch // nil between transactions
	lock writeLock
	log  logTrimmer
}

// batch is one transaction, which holds the work of one call or more.
type batch struct {
	calls   int
	signals []sqldb.Signal
	done    chan struct{}
	err     error
}

func newWriter(c *conn, id *identity, s *signals) *writer {
	return &writer{id: id, signals: s, begun: kit.NewWakeOne(), turn: semaphore.NewWeighted(1), conn: c}
}

// transact returns when f's writes are durable.
func (w *writer) transact(ctx context.Context, f func(sqldb.Tx) error) error {
	patient, stop := withGrace(ctx)
	defer stop()
	b, err := w.takeTurn(ctx, &call{writer: w, ctx: ctx, patient: patient}, f)
	if err != nil {
		return err
	}
	select {
	case <-b.done:
		return b.err
	case <-patient.Done():
		return kit.Interrupted(ctx, api.ErrUnknownOutcome, nil)
	}
}

// takeTurn adds f's writes to the open transaction, and returns that.
func (w *writer) takeTurn(ctx context.Context, c *call, f func(sqldb.Tx) error) (*batch, error) {
	arrived := time.Now()
	if err := w.turn.Acquire(ctx, 1); err != nil {
		return nil, explain(ctx, w.id.path, err)
	}
	defer w.turn.Release(1)
	if err := w.enter(ctx, arrived); err != nil {
		return nil, err
	}
	b, kept := w.open, false
	defer func() {
		if !kept { // f may have panicked
			w.undo(c.err)
		}
	}()
	if err := f(c); err != nil {
		return nil, err
	}
	if c.err == nil && b.calls > 0 {
		c.err = explain(ctx, w.id.path, w.conn.exec(keepCall))
	}
	if c.err != nil {
		return nil, c.err
	}
	kept = true
	for _, signal := range c.signals {
		if !slices.Contains(b.signals, signal) {
			b.signals = append(b.signals, signal)
		}
	}
	if b.calls++; b.calls == 1 {
		w.begun.Wake()
	}
	return b, nil
}

// enter begins a transaction, or marks the place in the open one where a call starts.
func (w *writer) enter(ctx context.Context, arrived time.Time) error {
	if w.open != nil {
		return explain(ctx, w.id.path, w.conn.exec(savepoint))
	}
	if err := w.id.check(); err != nil {
		return err
	}
	if err := w.lock.take(ctx, w.conn, arrived); err != nil {
		if err = explain(ctx, w.id.path, err); ctx.Err() != nil {
			return kit.Interrupted(ctx, api.ErrUnavailable, err)
		}
		return err
	}
	w.open = &batch{done: make(chan struct{})}
	return nil
}

// undo takes back the work of the call whose turn it is.
func (w *writer) undo(cause error) {
	if w.open.calls > 0 && w.conn.exec(rollbackCall) == nil && w.conn.exec(keepCall) == nil {
		return
	}
	// Either the call was the first, or SQLite has undone the whole transaction, as it does on a full disk.
	err := fmt.Errorf("%w: %w: a call that shared the transaction failed", api.ErrUnavailable, kit.ErrBusy)
	if cause != nil {
		err = fmt.Errorf("%w: %w", err, kit.Detail(cause))
	}
	_ = w.conn.exec(rollback) // it fails if nothing is left to undo
	w.end(err)
}

func (w *writer) end(err error) {
	w.lock.released(w.conn)
	w.open.err = err
	close(w.open.done)
	w.open = nil
}

// commitLoop has a goroutine of its own, so that a slow disk holds no caller past the end of its context.
func (w *writer) commitLoop() {
	for range w.begun {
		_ = w.turn.Acquire(context.Background(), 1) // only a context can fail it
		if w.open != nil {
			w.commit()
		}
		w.turn.Release(1)
	}
}

func (w *writer) commit() {
	ctx, signals := context.Background(), w.open.signals
	fail := func(err error) {
		_ = w.conn.exec(rollback) // it fails if nothing is left to undo
		w.end(err)
	}
	if err := w.conn.do(ctx, w.signals.writer, sqldb.Statement{Signals: signals}); err != nil {
		fail(explain(ctx, w.id.path, err))
		return
	}
	if err := w.conn.exec(commit); codeOf(err) == sqlite3.SQLITE_FULL {
		fail(explain(ctx, w.id.path, err))
		return
	} else if err != nil { // the commit may be in the log, and only its flush have failed
		fail(kit.MayBeDone(explain(ctx, w.id.path, err)))
		return
	}
	logSize, err := w.id.logSize()
	if err != nil {
		w.end(kit.MayBeDone(err))
		return
	}
	w.end(nil)
	w.signals.tell(signals)
	w.log.trim(w.conn, logSize)
}

// call is the [sqldb.Tx] of one call.
type call struct {
	writer *writer
	// patient ends a grace after ctx.
	ctx, patient context.Context
	signals      []sqldb.Signal
	// err is that of the statement that failed. The transaction may be gone with it, so no other runs.
	err error
}

func (c *call) Do(_ context.Context, statements ...sqldb.Statement) error {
	for _, s := range statements {
		if c.signals = append(c.signals, s.Signals...); s.Query != nil && c.err == nil {
			c.err = explain(c.ctx, c.writer.id.path, c.writer.conn.do(c.patient, 0, s))
		}
	}
	return c.err
}

func withGrace(ctx context.Context) (context.Context, context.CancelFunc) {
	patient, cancel := context.WithCancel(context.Background())
	stop := context.AfterFunc(ctx, func() { time.AfterFunc(grace, cancel) })
	return patient, func() {
		stop()
		cancel()
	}
}
