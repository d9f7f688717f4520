package memory

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/anymq/anymq/api"
	"github.com/anymq/anymq/driver"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// fixture is a client whose topic "t" has a group "g".
type fixture struct {
	testing.TB
	driver.Broker
}

func connect(t testing.TB, url string) fixture {
	t.Helper()
	cfg, err := driver.ParseURL(url)
	require.NoError(t, err)
	b, err := driver.Open(t.Context(), cfg)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, b.Close(context.Background())) })
	return fixture{t, b}
}

func inBubble(t *testing.T, topic api.Topic, group api.Group, test func(*testing.T, fixture)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		f := connect(t, "mem://")
		f.declare(topic, group)
		test(t, f)
	})
}

func (f fixture) declare(topic api.Topic, group api.Group) {
	f.Helper()
	topic.Name = "t"
	if group.Name == "" {
		group.Name = "g"
	}
	if group.Subscriptions == nil {
		group.Subscriptions = []api.Subscription{{Topic: "t"}}
	}
	require.NoError(f, f.Declare(f.Context(), api.Topology{Topics: []api.Topic{topic}, Groups: []api.Group{group}}))
}

func (f fixture) try(m api.Message) (err error) {
	if m.Topic == "" {
		m.Topic = "t"
	}
	f.Publish(f.Context(), []driver.Outgoing{{Message: m}}, func(_ int, result error) { err = result })
	return err
}

func (f fixture) send(ids ...string) {
	f.Helper()
	for _, id := range ids {
		require.NoError(f, f.try(api.Message{ID: id}))
	}
}

func (f fixture) join(group string) member {
	f.Helper()
	src, err := f.Consume(f.Context(), driver.ConsumeSpec{Group: group, Atomic: true})
	require.NoError(f, err)
	return member{f.TB, src}
}

// counts returns the backlog, in-flight, retrying and dead-letter counts of "g".
func (f fixture) counts() [4]int64 {
	f.Helper()
	state, err := f.Describe(f.Context(), driver.Ref{Group: "g", Stats: true})
	require.NoError(f, err)
	s := state.Stats
	return [4]int64{*s.Backlog, *s.InFlight, *s.Retrying, *s.DeadLetters}
}

type member struct {
	testing.TB
	driver.Source
}

// fetch holds what it gets for a minute, and gives up after the wait.
func (m member) fetch(limit int, wait time.Duration) []driver.Lease {
	m.Helper()
	ctx, cancel := context.WithTimeout(m.Context(), wait)
	defer cancel()
	leases, err := m.Fetch(ctx, driver.Demand{Max: limit, Run: limit, Hold: time.Minute})
	if err != nil {
		require.ErrorIs(m, err, context.DeadlineExceeded)
	}
	return leases
}

func (m member) settle(verb driver.Verb, delay time.Duration, leases ...driver.Lease) []error {
	var outcomes []driver.Outcome
	for _, l := range leases {
		outcomes = append(outcomes, driver.Outcome{Receipt: l.Receipt, Verb: verb, Delay: delay})
	}
	return m.Settle(m.Context(), outcomes, nil)
}

func idsOf(leases []driver.Lease) (ids []string) {
	for _, l := range leases {
		ids = append(ids, l.Message.ID)
	}
	return ids
}
