// Package sqlbroker is a broker in the tables of a SQL database. The backends postgres
// and sqlite each give it a [sqldb.DB]. docs/internals/sql.md describes how it works.
package sqlbroker

import (
	"context"
	"fmt"
	"hash/fnv"
	"log/slog"
	"math"
	"math/rand/v2"
	"sync/atomic"
	"time"

	"github.com/anymq/anymq/api"
	"github.com/anymq/anymq/driver"
	"github.com/anymq/anymq/internal/kit"
	"github.com/anymq/anymq/internal/kit/sqlbroker/sqldb"
)

var selectNow = sqldb.NewQuery(`SELECT {now}`)

// broker is one client's view of a namespace.
type broker struct {
	db        sqldb.DB
	namespace string
	name      string
	logger    *slog.Logger
	// topologyKey and waitingKey each name a lock and a signal of the namespace.
	topologyKey, waitingKey int64

	tasks     *kit.Tasks
	consumers kit.Closers
	cached    atomic.Pointer[topology]
	keyless   turns
	listeners listeners
	publisher publisher
	roster    roster

	// identity is the database_id of the tables, and lastJoined the time of the latest send in
	// a transaction whose end the client cannot see.
	identity   atomic.Pointer[string]
	lastJoined atomic.Pointer[time.Time]
}

// Capabilities returns those of every broker in SQL tables.
func Capabilities() api.Capabilities {
	return api.Capabilities{Durable: true, Unroutable: true, Atomic: true, Join: true, Retention: true, Lateness: sqldb.MaxPoll}
}

// Check is the part of [driver.Backend.Check] that does not depend on the database.
func Check(cfg driver.Config) (api.Capabilities, error) {
	if cfg.Attach {
		return api.Capabilities{}, fmt.Errorf("%w: attach=true is for queues that another library has made, and only anymq uses these tables", api.ErrInvalid)
	}
	return Capabilities(), nil
}

// Open creates or upgrades the tables if they need it. It takes over db, also when it fails.
func Open(ctx context.Context, cfg driver.Config, db sqldb.DB) (driver.Broker, error) {
	b := &broker{
		db: db, namespace: cfg.Namespace, name: cfg.Name, logger: cfg.Logger, tasks: kit.NewTasks(context.Background()),
		topologyKey: keyOf("topology", cfg.Namespace), waitingKey: keyOf("waiting", cfg.Namespace),
		publisher: publisher{wake: kit.NewWakeOne()}, roster: roster{turn: make(chan struct{}, 1), members: map[int64]*member{}},
	}
	b.cached.Store(newTopology())
	db.Listen(b.listeners.wake)
	_, err := Check(cfg)
	if err == nil {
		err = migrate(ctx, db)
	}
	if err == nil {
		err = b.readIdentity(ctx)
	}
	if err != nil {
		_ = db.Close(ctx) // the first error says more
		return nil, err
	}
	b.tasks.Go(b.publishQueued)
	b.repeat("route the messages that are due", b.routeDue, sqldb.Signal(b.waitingKey))
	b.repeat("renew the consumers' membership", b.renewMembers)
	b.repeat("remove what is no longer needed", b.cleanUp)
	return b, nil
}

func (b *broker) Capabilities() api.Capabilities { return Capabilities() }

func (b *broker) Ping(ctx context.Context) error { return b.db.Read(ctx, selectNow.With()) }

// Examine leaves the checks to the database.
func (b *broker) Examine(ctx context.Context, scratch string) driver.Examination {
	if examiner, ok := b.db.(driver.Examiner); ok {
		return examiner.Examine(ctx, scratch)
	}
	return driver.Examination{}
}

func (b *broker) Close(ctx context.Context) error {
	err := b.consumers.Close(ctx)
	b.publisher.pending.Close()
	b.tasks.Close()
	if closeErr := b.db.Close(ctx); err == nil {
		err = closeErr
	}
	return err
}

// repeat runs a job until the client closes. The job says how long to wait for its next
// run, and any of the signals cuts that short.
func (b *broker) repeat(purpose string, job func(context.Context) (time.Duration, error), signals ...sqldb.Signal) {
	b.tasks.Go(func() {
		ctx, l := b.tasks.Context(), b.listeners.add(signals...)
		defer l.stop()
		pauses, failing := kit.NewBackoff(50*time.Millisecond, 2*time.Second), false
		for ctx.Err() == nil {
			wait, err := job(ctx)
			if err == nil {
				failing = false
				pauses.Reset()
				l.wait(ctx, wait)
				continue
			}
			if !failing && ctx.Err() == nil {
				b.logger.Warn("could not "+purpose+"; trying again", "error", err)
			}
			failing = true
			pauses.Pause(ctx)
		}
	})
}

// newID returns a positive number that nothing else has. Topics and groups are known by
// one, so that the rows of a deleted one never belong to a new one of its name.
func newID() int64 { return rand.Int64N(math.MaxInt64) + 1 }

// keyOf returns the number of a lock or signal, which is the same in every process.
func keyOf(kind, name string) int64 {
	h := fnv.New64a()
	_, _ = h.Write([]byte("anymq/" + kind + "/" + name))
	return int64(h.Sum64()>>1) | 1
}

func lock(key int64) sqldb.Statement { return sqldb.Statement{Lock: sqldb.Lock{Key: key}} }

func signal(key int64) sqldb.Statement {
	return sqldb.Statement{Signals: []sqldb.Signal{sqldb.Signal(key)}}
}

// collect returns a function that adds each row's one number to a set.
func collect(set map[int64]bool) func(sqldb.Row) error {
	return func(row sqldb.Row) error {
		var n int64
		err := row.Scan(&n)
		set[n] = true
		return err
	}
}

// millis rounds a wait up, and adds the part of a millisecond that {now} leaves out.
func millis(d time.Duration) int64 {
	if d <= 0 {
		return 0
	}
	return (d + time.Millisecond - 1).Milliseconds() + 1
}
