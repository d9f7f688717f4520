package postgres_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/anymq/anymq"
	"github.com/anymq/anymq/api"
	"github.com/anymq/anymq/driver"
	"github.com/anymq/anymq/internal/kit/sqlbroker"
	"github.com/anymq/anymq/internal/kit/sqlbroker/sqldb"
	"github.com/anymq/anymq/postgres/internal/database"
)

// meddler is a real database whose calls a test can hold up or spoil. A nil function leaves them alone.
type meddler struct {
	sqldb.DB
	read, write   func(ctx context.Context, db sqldb.DB, statements []sqldb.Statement) error
	afterTransact func(ctx context.Context)
}

func (m *meddler) Read(ctx context.Context, statements ...sqldb.Statement) error {
	if m.read == nil {
		return m.DB.Read(ctx, statements...)
	}
	return m.read(ctx, m.DB, statements)
}

func (m *meddler) Write(ctx context.Context, statements ...sqldb.Statement) error {
	if m.write == nil {
		return m.DB.Write(ctx, statements...)
	}
	return m.write(ctx, m.DB, statements)
}

func (m *meddler) Transact(ctx context.Context, f func(sqldb.Tx) error) error {
	err := m.DB.Transact(ctx, f)
	if err == nil && m.afterTransact != nil {
		m.afterTransact(ctx)
	}
	return err
}

func (m *meddler) open(t *testing.T, url string, topology api.Topology) (*anymq.Client, driver.Broker) {
	t.Helper()
	db, cfg := openDB(t, url)
	m.DB = db
	broker, err := sqlbroker.Open(t.Context(), cfg, m)
	require.NoError(t, err)
	client, err := anymq.New(broker, quiet())
	require.NoError(t, err)
	return adopt(t, client, topology), broker
}

// Parts of the text of some of the broker's statements.
const claiming, lookingForDue, counting = "holder = $3", "FROM anymq_waiting WHERE namespace = $1 ORDER BY due_at LIMIT 1", "GROUP BY topic, tag"

func has(part string) func(sqldb.Statement) bool {
	return func(s sqldb.Statement) bool {
		return s.Query != nil && strings.Contains(s.Query.SQL(database.Dialect), part)
	}
}

// readWithoutRouting keeps a client from routing the messages that are due in the background.
func readWithoutRouting(ctx context.Context, db sqldb.DB, statements []sqldb.Statement) error {
	if slices.ContainsFunc(statements, has(lookingForDue)) {
		return nil
	}
	return db.Read(ctx, statements...)
}

// sendOverdue leaves n delayed messages as they are an hour after they fell due, if no client ran meanwhile.
func sendOverdue(t *testing.T, url string, client *anymq.Client, n int) {
	t.Helper()
	_, err := client.SendBatch(t.Context(), slices.Repeat([]api.Message{{Topic: orders, DeliverAt: time.Now().Add(time.Hour)}}, n))
	require.NoError(t, err)
	exec(t, connect(t, url), "UPDATE anymq_waiting SET sent_at = sent_at - $1, deliver_at = deliver_at - $1, due_at = due_at - $1", 2*time.Hour.Milliseconds())
}

func TestABroadcastThatClosesWhileItListensAnewLeavesNoGroup(t *testing.T) {
	t.Parallel()
	url := freshSchema(t)
	var armed atomic.Bool
	declared := make(chan struct{})
	_, broker := (&meddler{afterTransact: func(ctx context.Context) {
		if armed.CompareAndSwap(true, false) {
			close(declared)
			<-ctx.Done()
			time.Sleep(100 * time.Millisecond) // in which a Close that does not wait goes on
		}
	}}).open(t, url, plain)
	source, err := broker.Consume(t.Context(), driver.ConsumeSpec{Broadcast: toOrders})
	require.NoError(t, err)
	admin := connect(t, url)
	exec(t, admin, "DELETE FROM anymq_groups WHERE kind = 'broadcast'; UPDATE anymq_namespaces SET version = 1")

	armed.Store(true)
	var fetching errgroup.Group
	fetching.Go(func() error {
		_, err := source.Fetch(t.Context(), driver.Demand{Max: 1, Run: 1, Hold: time.Hour})
		return err
	})
	<-declared
	require.NoError(t, source.Close(t.Context()))
	require.Error(t, fetching.Wait())
	await(t, admin, "SELECT count(*) = 0 FROM anymq_groups WHERE kind = 'broadcast'")
}

func TestAClaimThatCommitsAfterItsConnectionWasLostIsGivenBack(t *testing.T) {
	t.Parallel()
	url := freshSchema(t)
	var lost atomic.Bool
	var onTheServer sync.WaitGroup
	cut := make(chan struct{})
	client, _ := (&meddler{write: func(ctx context.Context, db sqldb.DB, statements []sqldb.Statement) error {
		if !slices.ContainsFunc(statements, has(claiming)) || lost.Swap(true) {
			return db.Write(ctx, statements...)
		}
		unread := slices.Clone(statements)
		for i := range unread {
			unread[i].Scan = nil
		}
		onTheServer.Go(func() { _ = db.Write(ctx, unread...) }) // nobody hears the result
		select {
		case <-cut:
		case <-ctx.Done():
		}
		return api.ErrUnknownOutcome
	}}).open(t, url, plain)
	send(t, client, "slow")
	consumer, gate := simple(t, client, billing), closeGate(t, url, "UPDATE", "anymq_messages")

	var receiving errgroup.Group
	var received []*api.Delivery
	receiving.Go(func() (err error) {
		received, err = consumer.Receive(t.Context(), 1, time.Hour)
		return err
	})
	gate.awaitBlocked(1)
	close(cut)
	time.Sleep(200 * time.Millisecond) // in which a client that does not wait finds nothing to give back
	gate.open()
	require.NoError(t, receiving.Wait())
	onTheServer.Wait()
	require.Len(t, received, 1)
	assert.Equal(t, 1, received[0].Attempt)
}

// The link here carries only so many messages before a call runs out of time.
func TestAClaimThatWasTooLargeForItsTimeIsFollowedByASmallerOne(t *testing.T) {
	t.Parallel()
	const carried = 3
	client, _ := (&meddler{write: func(ctx context.Context, db sqldb.DB, statements []sqldb.Statement) error {
		rows := 0
		if i := slices.IndexFunc(statements, has(claiming)); i >= 0 {
			scan := statements[i].Scan
			statements[i].Scan = func(row sqldb.Row) error {
				if rows++; rows > carried {
					return fmt.Errorf("%w: out of time", api.ErrUnknownOutcome)
				}
				return scan(row)
			}
		}
		return db.Write(ctx, statements...)
	}}).open(t, freshSchema(t), plain)
	_, err := client.SendBatch(t.Context(), slices.Repeat([]api.Message{{Topic: orders, Body: make([]byte, 3<<20)}}, carried+1))
	require.NoError(t, err)

	ds, err := simple(t, client, billing).Receive(t.Context(), 10, time.Hour)
	require.NoError(t, err)
	require.NotEmpty(t, ds)
	assert.Equal(t, 1, ds[0].Attempt)
}

func TestStatsCountAMessageOnceWhileItIsRouted(t *testing.T) {
	t.Parallel()
	for _, group := range []string{billing, shipping, audit} {
		t.Run(group, func(t *testing.T) {
			t.Parallel()
			url, routed := freshSchema(t), false
			client, _ := (&meddler{read: func(ctx context.Context, db sqldb.DB, statements []sqldb.Statement) error {
				after := slices.IndexFunc(statements, has(counting)) + 1
				if after == 0 {
					return readWithoutRouting(ctx, db, statements)
				}
				if err := db.Read(ctx, statements[:after]...); err != nil {
					return err
				}
				open(t, url, everyKind)
				await(t, connect(t, url), "SELECT count(*) = 0 FROM anymq_waiting")
				routed = true
				return db.Read(ctx, statements[after:]...)
			}}).open(t, url, everyKind)
			sendOverdue(t, url, client, 1)

			stats, err := client.Stats(t.Context(), group)
			require.NoError(t, err)
			require.True(t, routed)
			assert.Equal(t, driver.Exactly(1), stats.Figures.Backlog)
			assert.Greater(t, stats.Figures.OldestWaiting.Value, 59*time.Minute)
		})
	}
}

func TestPurgeDropsDelayedMessagesThatAreDue(t *testing.T) {
	t.Parallel()
	url := freshSchema(t)
	client, _ := (&meddler{read: readWithoutRouting}).open(t, url, plain)
	sendOverdue(t, url, client, 1500) // more than are routed at a time
	require.NoError(t, client.Purge(t.Context(), billing))
	assert.Equal(t, driver.Exactly(0), must(client.Stats(t.Context(), billing)).Figures.Backlog)
}

func TestDeletingAnOrderedGroupTakesNoLongerForAllThatItHasHandled(t *testing.T) {
	t.Parallel()
	url := freshSchema(t)
	client, admin := open(t, url, everyKind), connect(t, url)
	send(t, client, "first")
	exec(t, admin, "UPDATE anymq_queues SET next_place = 1e15 WHERE owner_id IN (SELECT id FROM anymq_groups)")

	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	require.NoError(t, client.Delete(ctx, api.Topology{Groups: []api.Group{{Name: shipping}}}))
	require.NoError(t, client.Delete(ctx, api.Topology{Topics: []api.Topic{{Name: orders}}}))
	assert.Zero(t, query[int64](t, admin, "SELECT count(*) FROM (SELECT 1 FROM anymq_queues UNION ALL SELECT 1 FROM anymq_records UNION ALL SELECT 1 FROM anymq_removed) AS kept"))
	assert.Equal(t, driver.Exactly(0), must(client.Stats(t.Context(), audit)).Figures.Backlog, "of a Pull group with no topic")
}
