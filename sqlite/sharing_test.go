package sqlite

import (
	"context"
	"crypto/rand"
	"fmt"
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
	"github.com/anymq/anymq/internal/testenv/testchild"
	"github.com/anymq/anymq/internal/testenv/testserver"
)

func init() { children["worker"] = sendAndHandle }

// sendAndHandle keeps the writer busy. It prints a send after its confirm, and a delivery before its ack.
func sendAndHandle(ctx context.Context, path string) error {
	client, err := connect(ctx, path, anymq.Options{})
	if err != nil {
		return err
	}
	parts, ctx := errgroup.WithContext(ctx)
	for range 4 {
		parts.Go(func() error {
			for {
				id, err := client.Send(ctx, order(rand.Text()))
				if err != nil {
					return err
				}
				fmt.Println("sent", id)
			}
		})
	}
	opts := api.PushOptions{Group: "billing", Lease: 2 * time.Second, Retry: api.Retry{MaxDeliveries: api.Unlimited}}
	parts.Go(func() error {
		return client.Push(opts, func(_ context.Context, d *api.Delivery) error {
			_, err := fmt.Println("handled", d.ID)
			return err
		}).Run(ctx)
	})
	return parts.Wait()
}

func TestProcessesShareAFileFairlyAndLoseNothingWhenKilled(t *testing.T) {
	t.Parallel()
	kills := 3
	if testserver.Slow() {
		kills = 100
	}
	path := newPath(t)
	var sent, handled sync.Map
	var workers [3]struct {
		*testchild.Child
		sent, handled atomic.Int64
	}
	start := func(i int) {
		w := &workers[i]
		w.Child = startChild(t, "worker", path, func(line string) {
			if verb, id, _ := strings.Cut(line, " "); verb == "sent" {
				sent.Store(id, true)
				w.sent.Add(1)
			} else {
				handled.Store(id, true)
				w.handled.Add(1)
			}
		})
	}
	for i := range workers {
		start(i) // together, on a file that does not exist
	}
	for round := range kills {
		for i := range workers {
			w := &workers[i]
			w.sent.Store(0)
			w.handled.Store(0)
			require.EventuallyWithT(t, func(t *assert.CollectT) {
				assert.True(t, w.sent.Load() >= 10 && w.handled.Load() > 0, "worker %d starves: %s", i, w.Stderr())
			}, patience, 10*time.Millisecond)
		}
		workers[round%len(workers)].Kill()
		start(round % len(workers))
	}
	for i := range workers {
		workers[i].Kill()
		assert.Empty(t, workers[i].Stderr())
	}

	for _, d := range drain(t, openBilling(t, path, anymq.Options{}), "billing") {
		handled.Store(d.ID, true)
	}
	for id := range sent.Range {
		_, found := handled.Load(id)
		require.True(t, found, "message %s was confirmed and is lost", id)
	}
	assertIntact(t, path)
}

func TestCallsReturnWhileTheApplicationHoldsTheLockAndGoOnAfterwards(t *testing.T) {
	t.Parallel()
	ctx, path := limited(t, patience), newPath(t)
	states := make(chan api.ConnectionState, 100)
	client := openBilling(t, path, anymq.Options{OnConnection: func(e api.ConnectionEvent) { states <- e.State }})
	other := openBilling(t, path, anymq.Options{})
	consumer, err := other.Simple(ctx, api.SimpleOptions{Group: "billing"})
	require.NoError(t, err)
	tx, err := openOwn(t, path).Begin()
	require.NoError(t, err)
	defer tx.Rollback() //nolint:errcheck // it matters only if the test fails

	brief := func() context.Context { return limited(t, 200*time.Millisecond) }
	_, err = client.Send(brief(), api.Message{Topic: "absent"})
	assert.ErrorIs(t, err, context.DeadlineExceeded)
	_, err = consumer.Receive(brief(), 1, time.Minute)
	assert.ErrorIs(t, err, context.DeadlineExceeded)
	assert.ErrorIs(t, client.Declare(brief(), api.Topology{Topics: []api.Topic{{Name: "late"}}}), context.DeadlineExceeded)
	_ = other.Close(brief()) // it only has to return

	_, err = client.Stats(ctx, "billing")
	assert.NoError(t, err, "reads wait for no writer")
	reader, err := anymq.Open(ctx, urlOf(newRoute(t, strings.TrimSuffix(path, "queue.db")).path), nil)
	require.NoError(t, err, "nor does another process's Open")
	assert.NoError(t, reader.Close(ctx))

	result := make(chan error, 1)
	require.NoError(t, client.SendAsync(ctx, order("patient"), func(_ string, err error) { result <- err }))
	assert.Equal(t, api.Blocked, await(t, states))
	require.NoError(t, tx.Rollback())
	require.NoError(t, await(t, result))
	assert.Equal(t, api.Connected, await(t, states))
	assert.Equal(t, []string{"patient"}, idsOf(drain(t, client, "billing")))
}

func await[T any](t *testing.T, c <-chan T) (value T) {
	t.Helper()
	select {
	case value = <-c:
	case <-time.After(patience):
		require.FailNow(t, "nothing came")
	}
	return value
}
