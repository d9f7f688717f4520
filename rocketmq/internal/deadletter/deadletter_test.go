package deadletter_test

import (
	"errors"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/anymq/anymq/api"
	"github.com/anymq/anymq/driver"
	"github.com/anymq/anymq/internal/kit"
	"github.com/anymq/anymq/rocketmq/internal/deadletter"
	"github.com/anymq/anymq/rocketmq/internal/format"
	"github.com/anymq/anymq/rocketmq/internal/publish"
	"github.com/anymq/anymq/rocketmq/internal/topology"
	"github.com/anymq/anymq/rocketmq/internal/topology/topologytest"
	"github.com/anymq/anymq/rocketmq/internal/transport"
	"github.com/anymq/anymq/rocketmq/internal/transport/fake"
)

// fixture has a group g on two brokers, which takes topic t.
type fixture struct {
	*topologytest.Client
	store deadletter.Store
	group *topology.Group
	t     *testing.T
}

func newFixture(t *testing.T, c *topologytest.Client, g api.Group) fixture {
	publisher := publish.New(publish.Config{Topology: c.Cache, Pauses: c.Pauses, Events: new(kit.Events)})
	t.Cleanup(publisher.Close)
	return fixture{c, deadletter.Store{Topology: c.Cache, Publisher: publisher, Tasks: c.Tasks}, c.Subscribe(g, "t"), t}
}

// run dead-letters a message with each ID, whose part before any slash is its key.
func run(t *testing.T, g api.Group, ids []string, test func(t *testing.T, f fixture)) {
	topologytest.Run(t, []string{"a", "b"}, func(t *testing.T, c *topologytest.Client) {
		c.Topic("t", 1)
		f := newFixture(t, c, g)
		for _, id := range ids {
			key, _, _ := strings.Cut(id, "/")
			letter := publish.Copy{Message: &api.Message{ID: id, Key: key, Topic: "t"}, Copy: format.Copy{DeadAt: time.Now()}, To: publish.DeadLetterTopic}
			require.NoError(t, f.store.Publisher.SendCopies(t.Context(), f.group, []publish.Copy{letter})[0])
		}
		test(t, f)
	})
}

// visit does one action to the letters with the IDs, keeps the others, and lists all.
func (f fixture) visit(action driver.DeadAction, ids ...string) (seen []string, err error) {
	err = f.store.Visit(topologytest.Within(f.t, time.Minute), "g", func(d *api.DeadLetter) driver.DeadAction {
		if seen = append(seen, d.ID); slices.Contains(ids, d.ID) {
			return action
		}
		return driver.Keep
	})
	return seen, err
}

func (f fixture) expect(ids ...string) {
	f.t.Helper()
	seen, err := f.visit(driver.Keep)
	require.NoError(f.t, err)
	assert.Equal(f.t, ids, seen)
	n, _, err := f.store.Count(f.t.Context(), f.group)
	require.NoError(f.t, err)
	assert.EqualValues(f.t, len(ids), n)
}

func TestLettersOfAllBrokersComeOldestFirstWithoutTheRemoved(t *testing.T) {
	ids := topologytest.Numbered("m", 200)
	run(t, api.Group{Name: "g"}, ids, func(t *testing.T, f fixture) {
		f.Fake.Fail(fake.Pull, 3, fake.ErrDown)
		f.expect(ids...)
		_, err := f.visit(driver.Discard, ids[1:199]...)
		require.NoError(t, err)
		f.expect(ids[0], ids[199])
		seen, err := f.visit(driver.Stop, ids[0])
		require.NoError(t, err)
		assert.Equal(t, ids[:1], seen)
	})
}

func TestALetterIsRemovedOnlyAfterItsRedriveIsStored(t *testing.T) {
	run(t, api.Group{Name: "g"}, []string{"m"}, func(t *testing.T, f fixture) {
		f.Fake.Fail(fake.Send, 1, api.ErrDenied)
		_, err := f.visit(driver.Redrive, "m")
		require.ErrorIs(t, err, api.ErrDenied)
		f.expect("m")
		_, err = f.visit(driver.Redrive, "m")
		require.NoError(t, err)
		f.expect()
		assert.Equal(t, 1, topologytest.Backlog(t, f.Cache, f.group))
	})
}

func TestAnOrderedRedriveGoesThroughTheKeysQueueForOneGroup(t *testing.T) {
	run(t, api.Group{Name: "g", Ordered: true}, []string{"m"}, func(t *testing.T, f fixture) {
		_, err := f.visit(driver.Redrive, "m")
		require.NoError(t, err)
		stored := f.Fake.Node("a").Stored(transport.Queue{Topic: "t"})
		require.Len(t, stored, 1)
		assert.Equal(t, f.group.ID, format.DecodeIn("t", &stored[0]).GroupID)
	})
}

func TestAForeignGroupsLettersCanOnlyBeListed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := topologytest.Open(t, fake.NewCluster("a"), topology.Attach)
		c.Foreign("t", transport.Group{Name: "g"})
		c.Store("t", "m")
		require.NoError(t, c.Fake.Node("a").SendBackDead(t.Context(), transport.GroupTopic{Group: "g", Topic: "t"}, 0))
		f := newFixture(t, c, api.Group{Name: "g"})
		assert.ErrorIs(t, f.store.Visit(t.Context(), "g", func(d *api.DeadLetter) driver.DeadAction {
			assert.Equal(t, "t", d.Topic)
			assert.Equal(t, api.ReasonExhausted, d.Reason)
			return driver.Discard
		}), errors.ErrUnsupported)
		f.expect("m")
	})
}
