package movetest

import (
	"context"
	"crypto/rand"
	"errors"
	"log"
	"net/url"
	"os"
	"os/exec"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/anymq/anymq"
	"github.com/anymq/anymq/api"
	"github.com/anymq/anymq/driver"
	"github.com/anymq/anymq/internal/testenv/testbroker"
	"github.com/anymq/anymq/internal/testenv/testchild"
	_ "github.com/anymq/anymq/postgres"
	_ "github.com/anymq/anymq/rabbit"
	_ "github.com/anymq/anymq/rocketmq"
	_ "github.com/anymq/anymq/sqlite"
)

// With these set, the test program is a mover that dies after so many messages.
const (
	fromVariable  = "ANYMQ_TEST_MOVE_FROM"
	toVariable    = "ANYMQ_TEST_MOVE_TO"
	countVariable = "ANYMQ_TEST_MOVE_COUNT"
)

func TestMain(m *testing.M) {
	if from := os.Getenv(fromVariable); from != "" {
		log.Fatal(moveUntilKilled(from, os.Getenv(toVariable), os.Getenv(countVariable)))
	}
	goleak.VerifyTestMain(m)
}

// moveUntilKilled dies at the worst moment: the new broker has confirmed a batch that the
// old one still has, and other batches are on their way.
func moveUntilKilled(fromURL, toURL, count string) error {
	ctx := context.Background()
	limit, countErr := strconv.ParseInt(count, 10, 64)
	from, fromErr := anymq.Open(ctx, fromURL, nil)
	to, toErr := openWatched(ctx, toURL, func(stored int64) {
		if stored >= limit {
			testchild.KillSelf()
		}
	})
	if err := errors.Join(countErr, fromErr, toErr); err != nil {
		return err
	}
	_, err := anymq.Move(ctx, from, to, &api.MoveOptions{Follow: true})
	return err
}

// watched reports how many messages a move has stored, after each batch.
type watched struct {
	driver.Mover
	stored atomic.Int64
	report func(stored int64)
}

func openBackend(ctx context.Context, address string) (driver.Broker, error) {
	cfg, err := driver.ParseURL(address)
	if err != nil {
		return nil, err
	}
	return driver.Open(ctx, cfg)
}

func openWatched(ctx context.Context, address string, report func(stored int64)) (*anymq.Client, error) {
	opened, err := openBackend(ctx, address)
	if err != nil {
		return nil, err
	}
	mover, _ := driver.As[driver.Mover](opened)
	return anymq.New(&watched{Mover: mover, report: report}, nil)
}

func (w *watched) Unwrap() driver.Broker { return w.Mover }

func (w *watched) Put(ctx context.Context, group string, ms []driver.Moved) []error {
	errs := w.Mover.Put(ctx, group, ms)
	w.report(w.stored.Add(int64(len(ms))))
	return errs
}

// broker is a fresh namespace on a shared broker.
type broker struct {
	*anymq.Client
	backend driver.Broker
	t       testing.TB
	ctx     context.Context
	url     string
}

// sqlite stands for a new file.
const sqlite testbroker.Kind = "sqlite"

func urlOf(t testing.TB, kind testbroker.Kind) string {
	if kind == sqlite {
		return testbroker.SQLiteURL(t)
	}
	return testbroker.URL(t, kind)
}

func newBroker(t testing.TB, kind testbroker.Kind, patience time.Duration) broker {
	address, err := url.Parse(urlOf(t, kind))
	require.NoError(t, err)
	query := address.Query()
	query.Set("namespace", "move"+rand.Text()[:12])
	address.RawQuery = query.Encode()
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	t.Cleanup(cancel)
	backend, err := openBackend(ctx, address.String())
	require.NoError(t, err)
	client, err := anymq.New(backend, &anymq.Options{SendTimeout: 2 * time.Minute})
	require.NoError(t, err)
	t.Cleanup(func() {
		assert.NoError(t, errors.Join(client.DeleteNamespace(context.Background()), client.Close(context.Background())))
	})
	return broker{client, backend, t, ctx, address.String()}
}

// moveAndDie runs a mover in a process of its own, which gets SIGKILL after count messages.
func (b broker) moveAndDie(to broker, count int) {
	program, err := os.Executable()
	require.NoError(b.t, err)
	cmd := exec.Command(program)
	cmd.Env = append(os.Environ(), fromVariable+"="+b.url, toVariable+"="+to.url, countVariable+"="+strconv.Itoa(count))
	child, err := testchild.Start(cmd, func(string) {})
	require.NoError(b.t, err)
	err = child.Wait(b.ctx)
	require.NoError(b.t, b.ctx.Err(), "the mover: %v", err)
	require.Equal(b.t, -1, child.ExitCode(), child.Stderr())
}

// follow runs a move or an export until it says that it is done, a few counts after quiet was closed.
func (b broker) follow(quiet <-chan struct{}, carry func(context.Context, *api.MoveOptions) (api.MoveReport, error)) {
	for done := false; !done; {
		ctx, cancel := context.WithCancel(b.ctx)
		counts := 0
		report, err := carry(ctx, &api.MoveOptions{Follow: true, OnProgress: func(r api.MoveReport) {
			select {
			case <-quiet:
				if counts++; r.Done && counts > 2 {
					cancel()
				}
			default:
			}
		}})
		cancel()
		require.NoError(b.t, errors.Join(err, b.ctx.Err()), "%+v", report.Groups)
		done = report.Done
	}
}
