package rabbit

import (
	"cmp"
	"context"
	"fmt"
	"go/version"
	"strconv"
	"sync"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/anymq/anymq/api"
	"github.com/anymq/anymq/driver"
	"github.com/anymq/anymq/internal/testenv/testbroker"
	"github.com/anymq/anymq/rabbit/internal/format"
	"github.com/anymq/anymq/rabbit/internal/lease"
	"github.com/anymq/anymq/rabbit/internal/link"
	"github.com/anymq/anymq/rabbit/internal/ordered"
	"github.com/anymq/anymq/rabbit/internal/topology"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// patience bounds every wait for something that should happen.
const patience = 2 * time.Minute

// rig is a client in a namespace of its own.
type rig struct {
	*broker
	t   *testing.T
	ctx context.Context
	cfg driver.Config
}

func configOf(t *testing.T, url string) driver.Config {
	cfg, err := driver.ParseURL(url)
	require.NoError(t, err)
	return cfg
}

// shared returns a rig on the shared broker, and runs the test in parallel.
func shared(t *testing.T) *rig {
	cfg := configOf(t, testbroker.URL(t, testbroker.Rabbit))
	t.Parallel()
	return newRig(t, cfg)
}

// skipBefore skips a test that needs what RabbitMQ has only from a release on, such as "4.0".
func skipBefore(t *testing.T, release, lacks string) {
	r := connect(t, configOf(t, testbroker.URL(t, testbroker.Rabbit)))
	if running, _ := r.rawConnection().Properties["version"].(string); version.Compare("go"+running, "go"+release) < 0 {
		t.Skipf("before RabbitMQ %s, %s", release, lacks)
	}
}

func newRig(t *testing.T, cfg driver.Config) *rig {
	cfg.Namespace = "t" + format.NewID()[:12]
	janitor := connect(t, cfg)
	t.Cleanup(func() { assert.NoError(t, janitor.Remove(janitor.ctx, driver.Removal{Namespace: true})) })
	return connect(t, cfg)
}

func connect(t *testing.T, cfg driver.Config) *rig {
	ctx, cancel := context.WithTimeout(context.Background(), 2*patience)
	t.Cleanup(cancel)
	b, err := open(ctx, cfg)
	require.NoError(t, err)
	t.Cleanup(func() { b.Close(ctx) })
	return &rig{broker: b.(*broker), t: t, ctx: ctx, cfg: cfg}
}

// another returns a second client of the namespace.
func (r *rig) another() *rig { return connect(r.t, r.cfg) }

// attached returns an attached client of the same broker.
func (r *rig) attached(deadLetters string) *rig {
	cfg := r.cfg
	cfg.Namespace, cfg.Attach, cfg.Options = "", true, map[string]string{optionDeadLetters: deadLetters}
	return connect(r.t, cfg)
}

func (r *rig) rawConnection() *amqp.Connection {
	creds, err := r.cfg.Credentials(r.ctx)
	require.NoError(r.t, err)
	conn, err := amqp.DialConfig(r.cfg.Scheme+"://"+r.cfg.Addrs[0], amqp.Config{
		SASL:  []amqp.Authentication{&amqp.PlainAuth{Username: creds.Username, Password: creds.Password}},
		Vhost: cmp.Or(r.cfg.Path, "/"), TLSClientConfig: r.cfg.TLS.Clone(), FrameSize: amqp.FrameSizeUnlimited,
	})
	require.NoError(r.t, err)
	r.t.Cleanup(func() { conn.Close() })
	return conn
}

// raw returns a plain amqp091 channel, in confirm mode, on a connection of its own.
func (r *rig) raw() *amqp.Channel {
	ch, err := r.rawConnection().Channel()
	require.NoError(r.t, err)
	require.NoError(r.t, ch.Confirm(false))
	return ch
}

func (r *rig) publishRaw(ch *amqp.Channel, exchange, key string, msg amqp.Publishing) {
	confirm, err := ch.PublishWithDeferredConfirm(exchange, key, false, false, msg)
	require.NoError(r.t, err)
	require.True(r.t, confirm.Wait())
}

func (r *rig) getRaw(ch *amqp.Channel, queue string) (d amqp.Delivery) {
	r.eventually("a message in "+queue, func() (ok bool) {
		var err error
		d, ok, err = ch.Get(queue, true)
		require.NoError(r.t, err)
		return ok
	})
	return d
}

func (r *rig) eventually(what string, happened func() bool) {
	r.t.Helper()
	for deadline := time.Now().Add(patience); !happened(); time.Sleep(20 * time.Millisecond) {
		require.True(r.t, time.Now().Before(deadline), "waiting for %s", what)
	}
}

// topologyOf subscribes the groups to the topic "t".
func topologyOf(queues int, groups ...api.Group) api.Topology {
	for i := range groups {
		if groups[i].Subscriptions == nil {
			groups[i].Subscriptions = []api.Subscription{{Topic: "t"}}
		}
	}
	return api.Topology{Topics: []api.Topic{{Name: "t", Queues: queues}}, Groups: groups}
}

// declare makes the topic "t" with one queue, and groups that subscribe to it.
func (r *rig) declare(groups ...api.Group) {
	r.t.Helper()
	require.NoError(r.t, r.Declare(r.ctx, topologyOf(1, groups...)))
}

// publish returns each message's result. The topic "t" is the default.
func (r *rig) publish(ctx context.Context, ms ...api.Message) []error {
	out := make([]driver.Outgoing, len(ms))
	for i, m := range ms {
		m.ID, m.Topic = cmp.Or(m.ID, format.NewID()), cmp.Or(m.Topic, "t")
		out[i] = driver.Outgoing{Message: m, SentAt: time.Now().Truncate(time.Millisecond)}
	}
	errs := make([]error, len(ms))
	var pending sync.WaitGroup
	pending.Add(len(ms))
	r.Publish(ctx, out, func(i int, err error) {
		errs[i] = err
		pending.Done()
	})
	pending.Wait()
	return errs
}

func (r *rig) send(ms ...api.Message) {
	r.t.Helper()
	require.NoError(r.t, cmp.Or(r.publish(r.ctx, ms...)...))
}

// numbered returns messages of one key, whose IDs count from 0.
func numbered(n int) []api.Message {
	ms := make([]api.Message, n)
	for i := range ms {
		ms[i] = api.Message{ID: strconv.Itoa(i), Key: "k"}
	}
	return ms
}

func (r *rig) consume(group string) driver.Source {
	r.t.Helper()
	source, err := r.Consume(r.ctx, driver.ConsumeSpec{Group: group})
	require.NoError(r.t, err)
	return source
}

// take fetches until it has n leases.
func (r *rig) take(source driver.Source, n, window int) (leases []driver.Lease) {
	r.t.Helper()
	for len(leases) < n {
		more, err := source.Fetch(r.ctx, driver.Demand{Max: n - len(leases), Window: window, Run: 1})
		require.NoError(r.t, err, "after %d of %d", len(leases), n)
		leases = append(leases, more...)
	}
	return leases
}

func (r *rig) takeOne(source driver.Source) driver.Lease {
	r.t.Helper()
	return r.take(source, 1, 0)[0]
}

// expectNone shows that a demand brings nothing for a while.
func (r *rig) expectNone(source driver.Source, d driver.Demand) {
	r.t.Helper()
	ctx, cancel := context.WithTimeout(r.ctx, 500*time.Millisecond)
	defer cancel()
	leases, err := source.Fetch(ctx, d)
	require.Empty(r.t, leases)
	require.ErrorIs(r.t, err, context.DeadlineExceeded)
}

func outcomes(like driver.Outcome, leases ...driver.Lease) []driver.Outcome {
	all := make([]driver.Outcome, len(leases))
	for i, l := range leases {
		all[i], all[i].Receipt = like, l.Receipt
	}
	return all
}

var (
	ack     = driver.Outcome{Verb: driver.Ack}
	release = driver.Outcome{Verb: driver.Release}
	bury    = driver.Outcome{Verb: driver.DeadLetter, Attempts: 1, Reason: api.ReasonRejected, Cause: "no"}
)

func retryAfter(delay time.Duration) driver.Outcome {
	return driver.Outcome{Verb: driver.Retry, Delay: delay}
}

func (r *rig) settle(source driver.Source, like driver.Outcome, leases ...driver.Lease) {
	r.t.Helper()
	require.Nil(r.t, source.Settle(r.ctx, outcomes(like, leases...), nil))
}

// crash ends a source as the death of its process would.
func (r *rig) crash(source driver.Source) {
	ended, cancel := context.WithCancel(r.ctx)
	cancel()
	if s, ok := source.(*ordered.Source); ok {
		s.Tasks.Stop()
	}
	require.NoError(r.t, source.Close(ended))
}

func (r *rig) backlog(group string) int {
	r.t.Helper()
	state, err := r.Describe(r.ctx, driver.Ref{Group: group, Stats: true})
	require.NoError(r.t, err)
	return int(*state.Stats.Backlog)
}

func (r *rig) deadLetters(group string, action driver.DeadAction) (letters []*api.DeadLetter) {
	r.t.Helper()
	require.NoError(r.t, r.DeadLetters(r.ctx, group, func(d *api.DeadLetter) driver.DeadAction {
		letters = append(letters, d)
		return action
	}))
	return letters
}

// exists asks the broker about an exchange or queue.
func (r *rig) exists(o format.Object) bool {
	found, err := link.Ask(r.ctx, r.control, func(_ context.Context, s *link.Session) (bool, error) {
		var err error
		if o.Kind == format.ExchangeObject {
			err = s.FindExchange(o.Name)
		} else {
			_, err = s.Inspect(o.Name)
		}
		if link.IsMissing(err) {
			return false, nil
		}
		return true, err
	})
	require.NoError(r.t, err)
	return found
}

// describe sums a lease up as "ID#attempt", with a "!" if it is orphaned.
func describe(leases ...driver.Lease) []string {
	words := make([]string, len(leases))
	for i, l := range leases {
		if words[i] = fmt.Sprintf("%s#%d", l.Message.ID, l.Attempt); l.Orphaned {
			words[i] += "!"
		}
	}
	return words
}

// ns returns the rig's topology as the namespace that it is.
func (r *rig) ns() *topology.Namespace { return r.topology.(*topology.Namespace) }

// channelOf returns the channel that a lease is held on.
func channelOf(h *lease.Holder, l driver.Lease) *lease.Channel {
	h.Mu.Lock()
	defer h.Mu.Unlock()
	return h.Leased(l.Receipt).Channel
}
