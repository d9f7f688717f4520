package sqlite

import (
	"context"
	"database/sql"
	"fmt"
	"log"
	"log/slog"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/anymq/anymq"
	"github.com/anymq/anymq/api"
	"github.com/anymq/anymq/internal/testenv/testchild"
)

// patience is how long a test waits for what must happen.
const patience = 2 * time.Minute

// roleVariable turns the test program into one of the children, whose argument is the file.
const roleVariable = "ANYMQ_TEST_SQLITE_ROLE"

var children = map[string]func(ctx context.Context, path string) error{}

func TestMain(m *testing.M) {
	role := os.Getenv(roleVariable)
	if role == "" {
		goleak.VerifyTestMain(m)
	}
	ctx, cancel := context.WithTimeout(context.Background(), 2*patience)
	err := children[role](ctx, os.Args[1])
	if cancel(); err != nil {
		log.Fatal(err)
	}
}

func startChild(t *testing.T, role, path string, onLine func(string)) *testchild.Child {
	cmd := exec.Command(os.Args[0], path)
	cmd.Env = append(os.Environ(), roleVariable+"="+role, "GORACE=halt_on_error=1 atexit_sleep_ms=0")
	child, err := testchild.Start(cmd, onLine)
	require.NoError(t, err)
	t.Cleanup(child.Kill)
	return child
}

var billing = api.Topology{Groups: []api.Group{{Name: "billing", Subscriptions: []api.Subscription{{Topic: "orders"}}}}}

func order(id string) api.Message { return api.Message{ID: id, Topic: "orders"} }

func newPath(t testing.TB) string { return filepath.Join(t.TempDir(), "queue.db") }

func urlOf(path string) string { return "sqlite:" + (&url.URL{Path: path}).EscapedPath() }

func limited(t testing.TB, d time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), d)
	t.Cleanup(cancel)
	return ctx
}

// connect opens a client with the group billing.
func connect(ctx context.Context, path string, opts anymq.Options) (*anymq.Client, error) {
	opts.Logger, opts.SendTimeout, opts.WaitForBroker = slog.New(slog.DiscardHandler), patience, true
	client, err := anymq.Open(ctx, urlOf(path), &opts)
	if err != nil {
		return nil, err
	}
	return client, client.Declare(ctx, billing)
}

func openBilling(t testing.TB, path string, opts anymq.Options) *anymq.Client {
	client, err := connect(limited(t, patience), path, opts)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, client.Close(context.Background())) })
	return client
}

// openOwn opens the file as an application does.
func openOwn(t testing.TB, path string) *sql.DB {
	db, err := sql.Open("sqlite", fileURI(path, fmt.Sprintf("_txlock=immediate&_pragma=busy_timeout(%d)", patience.Milliseconds())))
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, db.Close()) })
	return db
}

func send(t testing.TB, client *anymq.Client, ids ...string) {
	for _, id := range ids {
		_, err := client.Send(limited(t, patience), order(id))
		require.NoError(t, err)
	}
}

// drain acks the group's messages until it has none, and returns them.
func drain(t testing.TB, client *anymq.Client, group string) (all []*api.Delivery) {
	ctx := limited(t, patience)
	consumer, err := client.Simple(ctx, api.SimpleOptions{Group: group, Await: 100 * time.Millisecond})
	require.NoError(t, err)
	defer consumer.Close(ctx)
	for {
		stats, err := client.Stats(ctx, group)
		require.NoError(t, err)
		if *stats.Backlog+*stats.InFlight == 0 {
			return all
		}
		ds, err := consumer.Receive(ctx, 500, patience)
		require.NoError(t, err)
		require.NoError(t, consumer.Ack(ctx, ds...))
		all = append(all, ds...)
	}
}

func idsOf(ds []*api.Delivery) (ids []string) {
	for _, d := range ds {
		ids = append(ids, d.ID)
	}
	return ids
}

func assertIntact(t *testing.T, path string) {
	var verdict string
	require.NoError(t, openOwn(t, path).QueryRow("PRAGMA integrity_check").Scan(&verdict))
	assert.Equal(t, "ok", verdict)
}

func sizeOf(t testing.TB, path string) int64 {
	info, err := os.Stat(path)
	require.NoError(t, err)
	return info.Size()
}
