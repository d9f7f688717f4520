package postgres_test

import (
	"context"
	"crypto/rand"
	"fmt"
	"log/slog"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/anymq/anymq"
	"github.com/anymq/anymq/api"
	"github.com/anymq/anymq/internal/testenv/testbroker"
)

// patience bounds a wait for something that must happen.
const patience = time.Minute

const orders, billing, shipping, audit = "orders", "billing", "shipping", "audit"

var (
	toOrders = []api.Subscription{{Topic: orders}}
	plain    = api.Topology{Groups: []api.Group{{Name: billing, Subscriptions: toOrders}}}
	// everyKind has a plain, an ordered and a Pull group.
	everyKind = api.Topology{
		Topics: []api.Topic{{Name: orders, Queues: 1, Log: true}},
		Groups: []api.Group{
			{Name: billing, Subscriptions: toOrders},
			{Name: shipping, Subscriptions: toOrders, Ordered: true},
			{Name: audit, Subscriptions: toOrders, Pull: true},
		},
	}
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func freshName() string { return "anymq_test_" + strings.ToLower(rand.Text()) }

// with adds an option, whose value is escaped already, to a URL.
func with(url, option string) string {
	if strings.Contains(url, "?") {
		return url + "&" + option
	}
	return url + "?" + option
}

func changed(t *testing.T, raw string, change func(*url.URL)) string {
	t.Helper()
	u, err := url.Parse(raw)
	require.NoError(t, err)
	change(u)
	return u.String()
}

// freshSchema returns the URL of an empty schema on the shared server.
func freshSchema(t *testing.T) string {
	t.Helper()
	shared, name := testbroker.URL(t, testbroker.Postgres), freshName()
	if strings.Contains(shared, "@127.0.0.1:") && !strings.Contains(shared, "sslmode=") {
		shared = with(shared, "sslmode=disable") // or each dial would be two
	}
	admin := connect(t, shared)
	exec(t, admin, "CREATE SCHEMA "+name)
	t.Cleanup(func() { exec(t, admin, "DROP SCHEMA "+name+" CASCADE") })
	return with(shared, "search_path="+name)
}

// throughPgBouncer returns the URL with a new PgBouncer in place of its server.
func throughPgBouncer(t *testing.T, direct string) string {
	t.Helper()
	pooler := testbroker.Start(t, testbroker.PgBouncer, &testbroker.Options{Behind: direct})
	return changed(t, direct, func(u *url.URL) { u.Host = pooler.Addr() })
}

// connect returns a connection of the test's own.
func connect(t *testing.T, url string) *pgx.Conn {
	t.Helper()
	conn, err := pgx.Connect(t.Context(), url)
	require.NoError(t, err)
	t.Cleanup(func() { conn.Close(context.Background()) })
	return conn
}

func exec(t *testing.T, conn *pgx.Conn, sql string, args ...any) {
	t.Helper()
	_, err := conn.Exec(context.Background(), sql, args...)
	require.NoError(t, err, sql)
}

func query[T any](t *testing.T, conn *pgx.Conn, sql string, args ...any) (value T) {
	t.Helper()
	require.NoError(t, conn.QueryRow(t.Context(), sql, args...).Scan(&value), sql)
	return value
}

// await returns once the query gives true.
func await(t *testing.T, conn *pgx.Conn, sql string, args ...any) {
	t.Helper()
	for deadline := time.Now().Add(patience); !query[bool](t, conn, sql, args...); time.Sleep(20 * time.Millisecond) {
		require.True(t, time.Now().Before(deadline), "never true: %s", sql)
	}
}

func quiet() *anymq.Options {
	return &anymq.Options{Logger: slog.New(slog.DiscardHandler), SendTimeout: 2 * patience}
}

// patient is quiet, and opens even on a machine so busy that one attempt runs out of time.
func patient() *anymq.Options {
	opts := quiet()
	opts.WaitForBroker = true
	return opts
}

func open(t *testing.T, url string, topology api.Topology) *anymq.Client {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 2*patience)
	defer cancel()
	client, err := anymq.Open(ctx, url, patient())
	require.NoError(t, err)
	return adopt(t, client, topology)
}

// adopt declares the topology, and closes the client when the test ends.
func adopt(t *testing.T, client *anymq.Client, topology api.Topology) *anymq.Client {
	t.Helper()
	t.Cleanup(func() { client.Close(context.Background()) })
	require.NoError(t, client.Declare(t.Context(), topology))
	return client
}

func simple(t *testing.T, client *anymq.Client, group string) api.SimpleConsumer {
	t.Helper()
	consumer, err := client.Simple(t.Context(), api.SimpleOptions{Group: group, Await: patience})
	require.NoError(t, err)
	return consumer
}

func send(t *testing.T, client *anymq.Client, ids ...string) {
	t.Helper()
	ms := make([]api.Message, len(ids))
	for i, id := range ids {
		ms[i] = api.Message{Topic: orders, ID: id, Key: "key"}
	}
	_, err := client.SendBatch(t.Context(), ms)
	require.NoError(t, err)
}

func numbered(n int) []string {
	ids := make([]string, n)
	for i := range ids {
		ids[i] = fmt.Sprint("order-", i)
	}
	return ids
}

func receiveOne(t *testing.T, consumer api.SimpleConsumer) *api.Delivery {
	t.Helper()
	ds, err := consumer.Receive(t.Context(), 1, time.Hour)
	require.NoError(t, err)
	require.Len(t, ds, 1)
	return ds[0]
}

// drain receives and acks n messages.
func drain(t *testing.T, consumer api.SimpleConsumer, n int) (all []*api.Delivery) {
	t.Helper()
	for len(all) < n {
		ds, err := consumer.Receive(t.Context(), min(n-len(all), 256), time.Hour)
		require.NoError(t, err)
		require.NotEmpty(t, ds)
		require.NoError(t, consumer.Ack(t.Context(), ds...))
		all = append(all, ds...)
	}
	return all
}

// expectToWork passes a message through a client that has declared the plain topology.
func expectToWork(t *testing.T, client *anymq.Client) {
	t.Helper()
	id := rand.Text()
	send(t, client, id)
	consumer := simple(t, client, billing)
	require.Equal(t, id, drain(t, consumer, 1)[0].ID)
	require.NoError(t, consumer.Close(t.Context()))
}
