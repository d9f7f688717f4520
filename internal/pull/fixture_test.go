package pull_test

import (
	"context"
	"log/slog"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/anymq/anymq/api"
	"github.com/anymq/anymq/driver"
	"github.com/anymq/anymq/internal/pull"
	_ "github.com/anymq/anymq/memory"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var (
	q0, q1 = api.Queue{Topic: "t", ID: "0"}, api.Queue{Topic: "t", ID: "1"}
	quiet  = slog.New(slog.DiscardHandler)
)

// fixture is a memory broker whose topic "t" has a Pull group "g". Messages with
// no key go to its queues in turn. Its hooks add the faults of a real network.
type fixture struct {
	*testing.T
	driver.Broker

	mu      sync.Mutex
	hooks   hooks
	reading map[reading]bool
	records int // read from the broker so far
	bytes   int
}

type reading struct {
	log   *hookedLog
	queue api.Queue
}

type hooks struct {
	afterRead func(q api.Queue) error
	locate    func(driver.Place) error
	commit    func(ctx context.Context) error
	view      func(ctx context.Context, known, next driver.View) driver.View
}

func inBubble(t *testing.T, topic api.Topic, test func(*testing.T, *fixture)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		cfg, err := driver.ParseURL("mem://")
		require.NoError(t, err)
		b, err := driver.Open(t.Context(), cfg)
		require.NoError(t, err)
		f := &fixture{T: t, Broker: b, reading: map[reading]bool{}}
		topic.Name, topic.Log = "t", true
		require.NoError(t, b.Declare(t.Context(), api.Topology{Topics: []api.Topic{topic}}))
		f.subscribe("g")
		test(t, f)
	})
}

func (f *fixture) subscribe(group string, tags ...string) {
	f.Helper()
	require.NoError(f, f.Declare(f.Context(), api.Topology{
		Topics: []api.Topic{{Name: "t"}},
		Groups: []api.Group{{Name: group, Pull: true, Subscriptions: []api.Subscription{{Topic: "t", Tags: tags}}}},
	}))
}

func (f *fixture) send(n int, m api.Message) {
	m.Topic = "t"
	for range n {
		f.Publish(f.Context(), []driver.Outgoing{{Message: m}}, func(_ int, err error) { require.NoError(f, err) })
	}
}

func (f *fixture) open(opts api.PullOptions) consumer {
	f.Helper()
	if opts.Group == "" && opts.Subscriptions == nil {
		opts.Group = "g"
	}
	if opts.Await == 0 {
		opts.Await = time.Second
	}
	c, err := pull.Open(f.Context(), f, opts, quiet, func() {})
	require.NoError(f, err)
	f.Cleanup(func() { _ = c.Close(context.Background()) })
	return consumer{c, f.T}
}

// committed reads the offsets of group "g" without a fault.
func (f *fixture) committed() api.Offsets {
	f.Helper()
	c, err := pull.Open(f.Context(), f.Broker, api.PullOptions{Group: "g", Manual: true}, quiet, func() {})
	require.NoError(f, err)
	defer c.Close(f.Context())
	offsets, err := c.Committed(f.Context())
	require.NoError(f, err)
	return offsets
}

func (f *fixture) hook(h hooks) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.hooks = h
}

func (f *fixture) hooked() hooks {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.hooks
}

// readSoFar waits until the consumers are at rest.
func (f *fixture) readSoFar() (records, bytes int) {
	synctest.Wait()
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.records, f.bytes
}

func (f *fixture) OpenLog(ctx context.Context, spec driver.LogSpec) (driver.Log, error) {
	l, err := f.Broker.OpenLog(ctx, spec)
	return &hookedLog{l, f}, err
}

type hookedLog struct {
	driver.Log
	f *fixture
}

func (l *hookedLog) Read(ctx context.Context, span driver.Span) (driver.Page, error) {
	f, key := l.f, reading{l, span.Queue}
	f.mu.Lock()
	if f.reading[key] {
		f.Errorf("two Reads of %s overlap", span.Queue)
	}
	f.reading[key] = true
	f.mu.Unlock()
	page, err := l.Log.Read(ctx, span)
	if hook := f.hooked().afterRead; hook != nil && err == nil {
		err = hook(span.Queue)
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	delete(f.reading, key)
	for _, r := range page.Records {
		f.records++
		f.bytes += len(r.Body)
	}
	return page, err
}

func (l *hookedLog) Locate(ctx context.Context, q api.Queue, at driver.Place) (int64, error) {
	if hook := l.f.hooked().locate; hook != nil {
		if err := hook(at); err != nil {
			return -1, err
		}
	}
	return l.Log.Locate(ctx, q, at)
}

func (l *hookedLog) Commit(ctx context.Context, offsets api.Offsets) error {
	if hook := l.f.hooked().commit; hook != nil {
		if err := hook(ctx); err != nil {
			return err
		}
	}
	return l.Log.Commit(ctx, offsets)
}

func (l *hookedLog) Watch(ctx context.Context, known driver.View) (driver.View, error) {
	next, err := l.Log.Watch(ctx, known)
	if hook := l.f.hooked().view; hook != nil && err == nil {
		next = hook(ctx, known, next)
	}
	return next, err
}

type consumer struct {
	api.PullConsumer
	t *testing.T
}

// poll returns the offsets of one Poll.
func (c consumer) poll(limit int) (offsets []int64) {
	c.t.Helper()
	records, err := c.Poll(c.t.Context(), limit)
	require.NoError(c.t, err)
	for _, r := range records {
		offsets = append(offsets, r.Offset)
	}
	return offsets
}

// drain polls until a Poll comes back empty.
func (c consumer) drain() (offsets []int64) {
	c.t.Helper()
	for more := c.poll(100); len(more) > 0; more = c.poll(100) {
		offsets = append(offsets, more...)
	}
	return offsets
}
