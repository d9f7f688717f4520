package sqlite

import (
	"context"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/anymq/anymq/internal/kit/sqlbroker/sqldb"
)

// SQLite wakes no other process. So a transaction appends its signals to a table, which
// every process reads from where it last stopped.
const createSignals = `CREATE TABLE anymq_signals (
	seq INTEGER PRIMARY KEY,
	signal BIGINT NOT NULL,
	writer BIGINT NOT NULL
)`

var (
	insertSignal = sqldb.NewQuery("INSERT INTO anymq_signals (signal, writer) VALUES ($1, $2)")
	// A hundred rows fit in one page, so signals add one page to a commit.
	pruneSignals = sqldb.NewQuery("DELETE FROM anymq_signals WHERE seq <= last_insert_rowid() - 100")
	newerSignals = sqldb.NewQuery("SELECT seq, signal, writer FROM anymq_signals WHERE seq > $1 ORDER BY seq")
)

// The table is read often just after a signal, when an answer is likely, and seldom while all is quiet.
const (
	shortestWatch = 2 * time.Millisecond
	longestWatch  = 100 * time.Millisecond
)

// signalStatements store the signals. A writer that tells its own process at once gives
// its number, so that the process does not hear them twice. Any other gives 0.
func signalStatements(signals []sqldb.Signal, writer int64) []sqldb.Statement {
	if len(signals) == 0 {
		return nil
	}
	statements := make([]sqldb.Statement, 0, len(signals)+1)
	for _, signal := range signals {
		statements = append(statements, insertSignal.With(int64(signal), writer))
	}
	return append(statements, pruneSignals.With())
}

// signals passes a file's signals on to its clients in this process.
type signals struct {
	readers *readers
	// writer is the number with which this process marks its own.
	writer int64
	// gone says that the file is not at its path, and losses counts the times that it went.
	gone   atomic.Bool
	losses atomic.Int64

	mu        sync.RWMutex
	listeners map[*client]struct{}
}

func newSignals(r *readers) *signals {
	return &signals{readers: r, writer: rand.Int64() | 1, listeners: map[*client]struct{}{}}
}

func (s *signals) add(c *client) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.listeners[c] = struct{}{}
}

// remove returns when the client is told nothing more.
func (s *signals) remove(c *client) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.listeners, c)
}

func (s *signals) eachListener(tell func(*client)) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	for c := range s.listeners {
		tell(c)
	}
}

func (s *signals) tell(heard []sqldb.Signal) {
	s.eachListener(func(c *client) {
		for _, signal := range heard {
			c.heard(signal)
		}
	})
}

// watch tells the clients of other writers' signals, and of the loss and return of the file.
func (s *signals) watch(ctx context.Context) {
	var last int64
	pause := longestWatch
	timer := time.NewTimer(pause)
	defer timer.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-timer.C:
		}
		var heard []sqldb.Signal
		// Other errors pass or show in the clients' own calls; before the first migration there is no table.
		err := s.readers.use(ctx, func(c *conn) (err error) {
			heard, last, err = s.readAfter(c, last)
			return err
		})
		if gone := isGone(err); gone != s.gone.Load() {
			if gone {
				s.losses.Add(1)
			} else {
				heard, err = append(heard, sqldb.Everything), nil
			}
			s.gone.Store(gone)
			s.eachListener(func(c *client) { c.reportFile(err) })
		}
		if pause = min(pause+pause/4, longestWatch); len(heard) > 0 {
			pause = shortestWatch
			s.tell(heard)
		}
		timer.Reset(pause)
	}
}

// readAfter returns other writers' signals from the rows after seq, and the last row's number.
func (s *signals) readAfter(c *conn, seq int64) (heard []sqldb.Signal, last int64, _ error) {
	last = seq
	// The query is brief, and watching a context would wake a second thread for it.
	err := c.run(context.Background(), newerSignals, []any{seq}, func(row sqldb.Row) error {
		var signal, writer int64
		if err := row.Scan(&seq, &signal, &writer); err != nil {
			return err
		}
		if seq != last+1 {
			heard = append(heard, sqldb.Everything)
		}
		if last = seq; writer != s.writer {
			heard = append(heard, sqldb.Signal(signal))
		}
		return nil
	})
	return heard, last, err
}
