package database

import (
	"cmp"
	"context"
	"errors"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/anymq/anymq/api"
	"github.com/anymq/anymq/internal/kit"
	"github.com/anymq/anymq/internal/kit/sqlbroker/sqldb"
	"github.com/anymq/anymq/postgres/internal/pool"
)

var (
	// The database's default level may be a stricter one, in which a statement would miss what was
	// committed while the one before it waited for a lock.
	begin      = sqldb.NewQuery("BEGIN ISOLATION LEVEL READ COMMITTED")
	commit     = sqldb.NewQuery("COMMIT")
	lock       = sqldb.NewQuery("SELECT pg_advisory_xact_lock($1)")
	lockShared = sqldb.NewQuery("SELECT pg_advisory_xact_lock_shared($1)")

	allBinary = []int16{pgx.BinaryFormatCode}

	errUnreplicated = errors.New("the commit's wait for a synchronous replica was cancelled")
)

// transaction is a [sqldb.Tx] on a borrowed connection.
type transaction struct {
	call       context.Context
	conn       *pgconn.PgConn
	searchPath string
	readOnly   bool

	begun, committed bool
	// failed keeps a transaction that the server has aborted from going on: its COMMIT would succeed, as a rollback.
	failed  error
	signals []sqldb.Signal
}

// step is a statement on its way to the server.
type step struct {
	sql string
	// prepareAs is set if the server is asked to keep the statement, under this name.
	prepareAs string
	scan      func(sqldb.Row) error
	parameters
}

// Do implements [sqldb.Tx].
func (t *transaction) Do(ctx context.Context, statements ...sqldb.Statement) error {
	ctx, cancel := kit.Bind(ctx, t.call)
	defer cancel()
	return t.send(ctx, statements, false)
}

// send runs the statements in one round trip, with the transaction's start if that is still to come,
// and with its commit if they are the last.
func (t *transaction) send(ctx context.Context, statements []sqldb.Statement, last bool) error {
	if t.failed != nil {
		return t.failed
	}
	s, err := sessionOf(ctx, t.conn)
	if err = cmp.Or(err, ctx.Err()); err != nil {
		return t.fail(ctx, err, api.ErrUnavailable)
	}
	steps, err := t.plan(s, statements, last)
	if err != nil {
		return t.fail(ctx, err, api.ErrUnavailable)
	}

	done, scanErr, err := s.run(ctx, t.conn, steps)
	switch {
	case err == nil && last && !t.readOnly && (pool.TakeUnreplicated(t.conn) || ctx.Err() != nil):
		// A commit that is cancelled while it waits for a replica succeeds, though a failover would
		// lose it. An application's pool may send such a cancel when the context ends.
		return t.fail(ctx, errUnreplicated, api.ErrUnknownOutcome)
	case err == nil:
		t.committed = last
		return scanErr
	case last && !t.readOnly && (done == len(steps)-1 || !fromServer(err)):
		// Only the server's own refusal of an earlier step shows that it never came to the commit.
		return t.fail(ctx, err, api.ErrUnknownOutcome)
	}
	return t.fail(ctx, err, api.ErrUnavailable)
}

func (t *transaction) fail(ctx context.Context, err, outcome error) error {
	if spoilsConnection(err) {
		_ = t.conn.Close(ctx)
	}
	t.failed = failure(ctx, err, outcome)
	return t.failed
}

func (t *transaction) plan(s *session, statements []sqldb.Statement, last bool) ([]step, error) {
	steps := make([]step, 0, len(statements)+3)
	var errs []error
	add := func(statement sqldb.Statement) {
		p, err := encode(statement)
		steps, errs = append(steps, step{sql: statement.Query.SQL(Dialect), scan: statement.Scan, parameters: p}), append(errs, err)
	}
	if !t.begun {
		t.begun = true
		add(begin.With())
		add(s.settings(t.searchPath))
	}
	for _, statement := range statements {
		switch {
		case statement.Query != nil:
			add(statement)
		case statement.Lock.Shared:
			add(lockShared.With(statement.Lock.Key))
		case statement.Lock.Key != 0:
			add(lock.With(statement.Lock.Key))
		}
		t.signals = append(t.signals, statement.Signals...)
	}
	if last {
		add(commit.With())
	}
	return steps, errors.Join(errs...)
}

// run sends all the steps before it reads any result. It returns how many succeeded, and the first
// error of a scan, which stops the other scans but not the steps.
func (s *session) run(ctx context.Context, conn *pgconn.PgConn, steps []step) (done int, scanErr, err error) {
	pipeline := conn.StartPipeline(ctx)
	defer pipeline.Close() // after the last step's result, nothing that goes wrong changes the outcome
	for i := range steps {
		s.write(pipeline, &steps[i])
	}
	err = pipeline.Sync()

	for _, step := range steps {
		if step.prepareAs != "" {
			if err == nil {
				_, err = pipeline.GetResults()
			}
			if err != nil {
				delete(s.prepared, step.sql)
			}
		}
		if err != nil {
			continue
		}
		var result any
		if result, err = pipeline.GetResults(); err != nil {
			continue
		}
		reader, _ := result.(*pgconn.ResultReader) // which is what a query gives
		if step.scan != nil {
			for rows := pgx.RowsFromResultReader(s.types, reader); scanErr == nil && rows.Next(); {
				scanErr = step.scan(rows)
			}
		}
		if _, err = reader.Close(); err == nil {
			done++
		}
	}
	return done, scanErr, err
}

func (s *session) write(pipeline *pgconn.Pipeline, step *step) {
	if s.pooled {
		pipeline.SendQueryParams(step.sql, step.values, step.types, allBinary, allBinary)
		return
	}
	name, known := s.prepared[step.sql]
	if !known {
		name = newStatementName()
		step.prepareAs, s.prepared[step.sql] = name, name
		pipeline.SendPrepare(name, step.sql, step.types)
	}
	pipeline.SendQueryPrepared(name, step.values, allBinary, allBinary)
}

// tidy leaves the connection outside a transaction, or closed.
func (t *transaction) tidy() {
	if t.conn.IsClosed() || t.conn.TxStatus() == 'I' {
		return
	}
	if err := t.conn.Exec(t.call, "ROLLBACK").Close(); err != nil {
		_ = t.conn.Close(t.call)
	}
}
