package sqlbroker

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/anymq/anymq/api"
	"github.com/anymq/anymq/driver"
	"github.com/anymq/anymq/internal/kit"
	"github.com/anymq/anymq/internal/kit/sqlbroker/sqldb"
)

// A send in an application's transaction only adds rows to anymq_waiting. It takes no lock
// that anyone waits for, and sends no signal, which would make PostgreSQL's commits take turns.
// Its statements pass through a driver of the application's choice, so they have only
// single values for parameters, numbered in the order in which they first appear.

const (
	// joinedRows bounds one INSERT, and so the number of texts that a driver prepares.
	joinedRows = 32
	// After a send in a transaction whose end it cannot see, a client looks for the commit
	// whenever the time since the send has grown by one part in lookShare.
	lookShare    = 4
	shortestLook = 2 * time.Millisecond
)

var (
	_ driver.Joiner = (*broker)(nil)

	errOtherTables = fmt.Errorf("%w: the transaction is not on the database and schema that hold this client's messages", api.ErrInvalid)

	selectIdentity = sqldb.NewQuery(`SELECT database_id FROM anymq_broker_schema WHERE version = 1`)
	// A transaction that cannot query shows the identity by the count of rows that it adds.
	// A row that stayed would be swept.
	insertProbe = sqldb.NewQuery(`INSERT INTO anymq_removed SELECT CAST($1 AS BIGINT) FROM anymq_broker_schema WHERE version = 1 AND database_id = $2`)
	deleteProbe = sqldb.NewQuery(`DELETE FROM anymq_removed WHERE id = $1`)

	// insertJoined holds the statement for each number of rows, less one.
	insertJoined = sync.OnceValue(func() (queries []*sqldb.Query) {
		var rows []string
		for len(rows) < joinedRows {
			values := []string{"{blob}", "TEXT", "{blob}", "BIGINT", "BIGINT", "BIGINT", "{blob}", "{blob}", "{blob}", "BIGINT"}
			for i, kind := range values {
				values[i] = "CAST($" + strconv.Itoa(4+len(rows)*len(values)+i) + " AS " + kind + ")"
			}
			rows = append(rows, "("+strings.Join(values, ", ")+")")
			queries = append(queries, sqldb.NewQuery(`INSERT INTO anymq_waiting
				(namespace, topic, message_id, tag, message_key, sent_at, deliver_at, expires_at, headers, properties, body, due_at)
				SELECT t.*, r.* FROM (SELECT namespace, name FROM anymq_topics WHERE namespace = $1 AND name = $2
					AND EXISTS (SELECT 1 FROM anymq_broker_schema WHERE database_id = $3) LIMIT 1) AS t CROSS JOIN (VALUES `+strings.Join(rows, ", ")+`) AS r`))
		}
		return queries
	})
)

// PublishIn implements [driver.Joiner].
func (b *broker) PublishIn(ctx context.Context, tx api.Execer, ms []driver.Outgoing) []error {
	results, stored := kit.NewResults(len(ms)), false
	var t *topology
	for start := 0; start < len(ms); {
		end := endOfStatement(ms, start)
		var refusal, err error
		if m := &ms[start]; m.Mandatory {
			if t == nil {
				t, err = b.topologyFor(ctx, tx)
			}
			if err == nil {
				refusal = t.refuse(&m.Message)
			}
		}
		if err == nil && refusal == nil {
			refusal, err = b.insertIn(ctx, tx, ms[start:end])
		}
		if err != nil {
			refusal, end = err, len(ms)
		}
		for i := start; i < end; i++ {
			results.Set(i, refusal)
		}
		start, stored = end, stored || refusal == nil
	}
	if stored {
		b.awaitCommit(tx)
	}
	return results.Errors()
}

// endOfStatement returns the end of the messages from start that are stored or refused together.
func endOfStatement(ms []driver.Outgoing, start int) int {
	first, end := &ms[start], start+1
	for bytes := len(first.Body); end < min(len(ms), start+joinedRows) && bytes < pageBytes; end++ {
		m := &ms[end]
		if m.Topic != first.Topic || m.Mandatory != first.Mandatory || m.Mandatory && m.Tag != first.Tag {
			break
		}
		bytes += len(m.Body)
	}
	return end
}

// insertIn stores messages of one topic. After a refusal, other messages may still succeed.
func (b *broker) insertIn(ctx context.Context, tx api.Execer, ms []driver.Outgoing) (refusal, _ error) {
	args, now := []any{b.namespace, ms[0].Topic, *b.identity.Load()}, time.Now()
	for i := range ms {
		e, dueAt := encode(&ms[i]), int64(0)
		if e.DeliverAt.After(now) {
			dueAt = unixMilli(e.DeliverAt)
		}
		args = append(args, notNull(e.id), e.Tag, notNull(e.key), unixMilli(e.SentAt), unixMilli(e.DeliverAt), unixMilli(e.ExpiresAt),
			notNull(e.headers), notNull(e.properties), notNull(e.Body), dueAt)
	}
	added, err := b.execIn(ctx, tx, insertJoined()[len(ms)-1], args...)
	if err != nil || added > 0 {
		return nil, err
	}
	return fmt.Errorf("%w: %q", api.ErrUnknownTopic, ms[0].Topic), b.checkIdentity(ctx, tx)
}

// awaitCommit sees that this client routes the transaction's messages soon after its commit.
// If the client is gone by then, another finds them at its next poll.
func (b *broker) awaitCommit(tx api.Execer) {
	route := func() { b.listeners.wake(sqldb.Signal(b.waitingKey)) }
	if watched, ok := tx.(kit.WatchedTx); ok {
		watched.OnEnd(func(error) { route() })
		return
	}
	now := time.Now()
	if last := b.lastJoined.Swap(&now); last == nil || now.Sub(*last) > lookShare*shortestLook {
		route()
	}
}

// untilLook returns the longest wait before the client looks for committed messages.
func (b *broker) untilLook() time.Duration {
	if last := b.lastJoined.Load(); last != nil {
		return min(max(time.Since(*last)/lookShare, shortestLook), b.db.Poll())
	}
	return b.db.Poll()
}

// execIn returns how many rows the statement changed.
func (b *broker) execIn(ctx context.Context, tx api.Execer, q *sqldb.Query, args ...any) (int64, error) {
	result, err := tx.ExecContext(ctx, q.SQL(b.db.Dialect()), args...)
	if err != nil {
		return 0, explainJoined(err)
	}
	return result.RowsAffected()
}

func explainJoined(err error) error {
	const noTable, noFunction = "42P01", "42883"
	var state interface{ SQLState() string }
	if errors.As(err, &state) && slices.Contains([]string{noTable, noFunction}, state.SQLState()) || strings.Contains(err.Error(), "no such table: anymq_") {
		return fmt.Errorf("%w: %w", errOtherTables, err)
	}
	return fmt.Errorf("anymq: in the application's transaction: %w", err)
}

func (b *broker) readIdentity(ctx context.Context) error {
	var identity string
	err := b.db.Read(ctx, selectIdentity.With().Into(&identity))
	if err == nil {
		b.identity.Store(&identity)
	}
	return err
}

// checkIdentity fails unless tx sees the client's own tables.
func (b *broker) checkIdentity(ctx context.Context, tx api.Execer) error {
	probe := newID()
	added, err := b.execIn(ctx, tx, insertProbe, probe, *b.identity.Load())
	if err == nil && added == 0 {
		// The tables may have been made anew since the client opened.
		b.tasks.Go(func() { _ = b.readIdentity(b.tasks.Context()) })
		return errOtherTables
	}
	if err == nil {
		_, err = b.execIn(ctx, tx, deleteProbe, probe)
	}
	return err
}

// topologyFor returns the topology that decides on a Mandatory message. Only a transaction
// that cannot give rows needs a connection of the client's for that.
func (b *broker) topologyFor(ctx context.Context, tx api.Execer) (*topology, error) {
	querier, ok := tx.(kit.QueryingTx)
	if std, isStd := tx.(sqlQuerier); !ok && isStd {
		querier, ok = stdQuerier{std}, true
	}
	if !ok {
		return b.current(ctx)
	}
	read := func(ctx context.Context, statements ...sqldb.Statement) error {
		for _, s := range statements {
			if err := querier.EachRow(ctx, s.Query.SQL(b.db.Dialect()), s.Args, s.Scan); err != nil {
				return explainJoined(err)
			}
		}
		return nil
	}
	var version int64
	err := read(ctx, selectVersion.With(b.namespace).Into(&version))
	if t := b.cached.Load(); err != nil || t.version == version && version != 0 {
		return t, err
	}
	if err := b.checkIdentity(ctx, tx); err != nil {
		return nil, err
	}
	return b.load(ctx, read)
}

type sqlQuerier interface {
	QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error)
}

type stdQuerier struct{ tx sqlQuerier }

func (q stdQuerier) EachRow(ctx context.Context, query string, args []any, scan func(kit.Row) error) error {
	rows, err := q.tx.QueryContext(ctx, query, args...)
	if err != nil {
		return err
	}
	defer rows.Close()
	return kit.ScanRows(rows, scan)
}
