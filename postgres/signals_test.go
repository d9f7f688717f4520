package postgres_test

import (
	"context"
	"math"
	"math/rand/v2"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/anymq/anymq/conformance/faultlink"
	"github.com/anymq/anymq/internal/kit/sqlbroker/sqldb"
)

// ear remembers the signals that a database hears.
type ear struct{ heard sync.Map }

func listenTo(db sqldb.DB) *ear {
	e := new(ear)
	db.Listen(func(s sqldb.Signal) { e.heard.Store(s, true) })
	return e
}

func (e *ear) has(s sqldb.Signal) bool {
	_, ok := e.heard.Load(s)
	return ok
}

func (e *ear) await(t *testing.T, s sqldb.Signal) {
	t.Helper()
	require.Eventually(t, func() bool { return e.has(s) }, patience, time.Millisecond)
}

func newSignal() sqldb.Signal { return sqldb.Signal(rand.Int64N(math.MaxInt64) + 1) }

func signalling(signals ...sqldb.Signal) sqldb.Statement { return sqldb.Statement{Signals: signals} }

func TestASignalReachesEveryClientOnlyIfItIsCommitted(t *testing.T) {
	t.Parallel()
	url := freshSchema(t)
	receiver, _ := openDB(t, url)
	other := listenTo(receiver)
	for _, from := range []string{url, throughPgBouncer(t, url)} {
		sender, _ := openDB(t, from)
		own, lost, committed := listenTo(sender), newSignal(), newSignal()
		require.Error(t, sender.Write(t.Context(), signalling(lost), sqldb.NewQuery("SELECT 1 / 0").With()))
		require.NoError(t, sender.Write(t.Context(), signalling(committed)))
		assert.True(t, own.has(committed), "the sender hears its own before Write returns")
		require.NoError(t, sender.Close(t.Context()))
		other.await(t, committed)
		assert.False(t, own.has(lost) || other.has(lost))
	}
}

// Commits that notify take turns, so notifications are merged, and sent after the commit.
func TestNotificationsAreMerged(t *testing.T) {
	t.Parallel()
	const signals = 20_000
	url := freshSchema(t)
	listener := connect(t, url)
	exec(t, listener, "LISTEN anymq_00000000") // the channel of no namespace
	db, _ := openDB(t, url)
	each, last := newSignal(), newSignal()
	began := time.Now()
	for range signals {
		db.Signal([]sqldb.Signal{each})
	}
	db.Signal([]sqldb.Signal{last})

	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	notifications := 0
	for payload := ""; !strings.Contains(payload, strconv.FormatInt(int64(last), 36)); {
		n, err := listener.WaitForNotification(ctx)
		require.NoError(t, err)
		if payload = n.Payload; strings.Contains(payload, strconv.FormatInt(int64(each), 36)) {
			notifications++
		}
	}
	assert.Positive(t, notifications)
	assert.LessOrEqual(t, notifications, 1+int(time.Since(began)/(2*time.Millisecond)))
}

func TestMoreSignalsThanFitANotificationWakeEveryone(t *testing.T) {
	t.Parallel()
	url := freshSchema(t)
	sender, _ := openDB(t, url)
	receiver, _ := openDB(t, url)
	e, first := listenTo(receiver), newSignal()
	require.NoError(t, sender.Write(t.Context(), signalling(first)))
	e.await(t, first)
	e.heard.Clear()

	many := make([]sqldb.Signal, 2000)
	for i := range many {
		many[i] = newSignal()
	}
	require.NoError(t, sender.Write(t.Context(), signalling(many...)))
	e.await(t, sqldb.Everything)
}

func TestAReconnectWakesEveryone(t *testing.T) {
	t.Parallel()
	link := faultlink.Start(t, freshSchema(t))
	db, _ := openDB(t, link.URL())
	e := listenTo(db)
	link.Cut()
	require.Eventually(t, func() bool { return db.Read(t.Context()) != nil }, patience, time.Millisecond)
	e.heard.Clear()
	link.Heal()
	e.await(t, sqldb.Everything)
}

// A pooler would hand what one client left in a session to the next.
func TestNothingIsLeftInAPoolersSessions(t *testing.T) {
	t.Parallel()
	direct := freshSchema(t)
	pooled := throughPgBouncer(t, direct)
	receiver := simple(t, open(t, pooled, plain), billing)
	send(t, open(t, pooled, plain), "polled")
	assert.Equal(t, "polled", drain(t, receiver, 1)[0].ID)

	// Open transactions each keep a session, so these reach all that the clients have used.
	place, _, _ := strings.Cut(pooled, "?")
	for range 8 {
		conn := connect(t, with(place, "default_query_exec_mode=simple_protocol"))
		exec(t, conn, "BEGIN")
		assert.Equal(t, "0 0 on", query[string](t, conn, `SELECT concat_ws(' ', (SELECT count(*) FROM pg_prepared_statements),
			(SELECT count(*) FROM pg_listening_channels()), current_setting('enable_seqscan'))`))
	}
}
