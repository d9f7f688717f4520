package systemtest

import (
	"context"
	"log"
	"os"
	"path/filepath"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/anymq/anymq/api"
	"github.com/anymq/anymq/internal/testenv/testbroker"
	"github.com/anymq/anymq/test/workload"
)

const (
	topic = "events"
	group = "handlers"
)

var (
	// small is the shape of most tests' messages.
	small     = workload.Shape{Sequences: 1, Routes: []workload.Route{{Topic: topic}}, Size: 256}
	onlyTopic = api.Topology{Topics: []api.Topic{{Name: topic}}}
	onlyGroup = api.Topology{Groups: []api.Group{{Name: group, Subscriptions: []api.Subscription{{Topic: topic}}}}}

	buildWorker func() (string, error)
)

func TestMain(m *testing.M) {
	dir, err := os.MkdirTemp("", "anymq-systemtest-")
	if err != nil {
		log.Fatal(err)
	}
	buildWorker = sync.OnceValues(func() (string, error) { return workload.Build(context.Background(), dir) })
	goleak.VerifyTestMain(m, goleak.Cleanup(func(code int) {
		os.RemoveAll(dir)
		os.Exit(code)
	}))
}

// together runs subtests side by side. They mostly wait, so they take no slots of the -parallel flag.
func together[Name ~string](t *testing.T, names []Name, test func(*testing.T, Name)) {
	var running sync.WaitGroup
	for _, name := range names {
		running.Go(func() { t.Run(string(name), func(t *testing.T) { test(t, name) }) })
	}
	running.Wait()
}

// onBoth runs a test that mostly waits, on both brokers at once.
func onBoth(t *testing.T, test func(*testing.T, testbroker.Kind)) {
	t.Parallel()
	together(t, testbroker.Kinds(), test)
}

// sqlite stands for a file of the test's own, which its processes share.
const sqlite testbroker.Kind = "SQLite"

// onEveryBackend is [onBoth] with PostgreSQL and SQLite too.
func onEveryBackend(t *testing.T, test func(*testing.T, testbroker.Kind)) {
	t.Parallel()
	together(t, append(testbroker.Servers(), sqlite), test)
}

var processors sync.Mutex

// inTurn runs a test that keeps the processors busy, or needs them, while no other such test runs.
func inTurn(t *testing.T, test func(*testing.T, testbroker.Kind)) {
	t.Parallel()
	processors.Lock()
	defer processors.Unlock()
	together(t, testbroker.Kinds(), test)
}

// system is a workload whose failures end the test.
type system struct {
	*workload.Run
	t testing.TB
}

// onShared prepares a workload on the shared broker, and removes what it leaves.
func onShared(t testing.TB, kind testbroker.Kind, shape workload.Shape) system {
	if kind == sqlite {
		return newSystem(t, "sqlite:"+filepath.Join(t.TempDir(), "queue.db"), shape)
	}
	var s system
	t.Cleanup(func() {
		if s.Run != nil {
			assert.NoError(t, s.RemoveNamespace())
		}
	})
	s = newSystem(t, testbroker.URL(t, kind), shape)
	return s
}

func newSystem(t testing.TB, url string, shape workload.Shape) system {
	program, err := buildWorker()
	require.NoError(t, err)
	run, err := workload.NewRun(program, url, shape)
	require.NoError(t, err)
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(run.Describe())
		}
		run.Close()
	})
	return system{run, t}
}

func (s system) start(plan workload.Plan) *workload.Worker {
	s.t.Helper()
	w, err := s.Start(s.t.Context(), plan)
	require.NoError(s.t, err)
	return w
}

func (s system) producer(declare api.Topology) *workload.Worker {
	s.t.Helper()
	return s.start(workload.Plan{Declare: declare, Produce: true})
}

func (s system) consumer(consumers ...workload.Consumer) *workload.Worker {
	s.t.Helper()
	return s.start(workload.Plan{Consumers: consumers})
}

func (s system) stop(workers ...*workload.Worker) {
	s.t.Helper()
	for _, w := range workers {
		require.NoError(s.t, w.Stop(s.t.Context()))
	}
}

func (s system) await(what string, done func(*workload.Ledger) bool) {
	s.t.Helper()
	require.NoError(s.t, s.Await(s.t.Context(), what, done))
}

func (s system) awaitCount(kind workload.Kind, client, n int) {
	s.t.Helper()
	s.await("events of kind "+string(kind), func(l *workload.Ledger) bool { return l.Count(kind, client) >= n })
}

func (s system) awaitAll(n int) {
	s.t.Helper()
	require.NoError(s.t, s.AwaitAll(s.t.Context(), n))
}

func (s system) count(kind workload.Kind, client int) (n int) {
	s.Look(func(l *workload.Ledger) { n = l.Count(kind, client) })
	return n
}

func (s system) deadLetters() []*api.DeadLetter {
	s.t.Helper()
	letters, err := s.DeadLetters(s.t.Context(), group)
	require.NoError(s.t, err)
	return letters
}

func (s system) measure(w *workload.Worker) workload.Usage {
	s.t.Helper()
	usage, err := w.Measure()
	require.NoError(s.t, err)
	return usage
}

// requireExactlyOnce is what holds when nothing has failed.
func (s system) requireExactlyOnce(n int) {
	s.t.Helper()
	require.Equal(s.t, workload.Totals{Confirmed: n, Delivered: n}, s.Totals())
}

// requireNoLoss allows duplicates.
func (s system) requireNoLoss(n int) {
	s.t.Helper()
	totals := s.Totals()
	s.t.Log(totals)
	require.Equal(s.t, workload.Totals{Confirmed: n, Delivered: n, Duplicated: totals.Duplicated}, totals)
}
