package pull_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/anymq/anymq/api"
	"github.com/anymq/anymq/internal/pull"
)

func TestOpenNamesWhatIsWrong(t *testing.T) {
	inBubble(t, api.Topic{}, func(t *testing.T, f *fixture) {
		subs := []api.Subscription{{Topic: "t"}}
		require.NoError(t, f.Declare(t.Context(), api.Topology{Topics: []api.Topic{{Name: "nolog"}}, Groups: []api.Group{{Name: "plain"}}}))
		for cause, opts := range map[string]api.PullOptions{
			"one of":           {},
			"Subscriptions":    {Group: "g", Subscriptions: subs},
			"needs a Group":    {Subscriptions: subs, AutoCommit: time.Second},
			"Await":            {Group: "g", Await: -1},
			"AutoCommit":       {Group: "g", AutoCommit: -1},
			"HandoverTimeout":  {Group: "g", HandoverTimeout: -1},
			"ReadAheadBytes":   {Group: "g", ReadAheadBytes: -1},
			"ReadAhead":        {Group: "g", ReadAhead: api.MaxPrefetch + 1},
			"Start":            {Group: "g", Start: api.AtOffset(-1)},
			"a group":          {Group: "a group"},
			"a tag":            {Subscriptions: []api.Subscription{{Topic: "t", Tags: []string{"a tag"}}}},
			"not a Pull group": {Group: "plain"},
			"keeps no log":     {Subscriptions: []api.Subscription{{Topic: "nolog"}}},
		} {
			_, err := pull.Open(t.Context(), f, opts, quiet, func() { t.Error("onClose ran") })
			assert.ErrorIs(t, err, api.ErrInvalid, cause)
			assert.ErrorContains(t, err, cause)
		}
	})
}

func TestBadCallsChangeNothing(t *testing.T) {
	inBubble(t, api.Topic{Queues: 2}, func(t *testing.T, f *fixture) {
		ctx, member := t.Context(), f.open(api.PullOptions{})
		c := f.open(api.PullOptions{Subscriptions: []api.Subscription{{Topic: "t"}}, Start: api.AtOffset(0)})
		require.NoError(t, c.Assign(ctx, q0))
		_, badLimit := c.Poll(ctx, 0)
		_, noOffsets := c.Committed(ctx, q0)
		for i, err := range []error{
			badLimit, noOffsets,
			c.Commit(ctx),
			c.Assign(ctx, q1, api.Queue{Topic: "t", ID: "9"}),
			c.Assign(ctx, api.Queue{Topic: "other", ID: "0"}),
			c.Seek(ctx, q1, api.First()),
			c.Seek(ctx, q0, api.AtOffset(-1)),
			c.Pause(q0, q1),
			member.Assign(ctx, q0),
			member.CommitOffsets(ctx, api.Offsets{q0: -1}),
		} {
			assert.ErrorIs(t, err, api.ErrInvalid, "call %d", i)
		}
		f.send(2, api.Message{})
		assert.Equal(t, []int64{0}, c.drain())
	})
}

func TestGroupWithoutSubscriptionsWaitsForOne(t *testing.T) {
	inBubble(t, api.Topic{}, func(t *testing.T, f *fixture) {
		require.NoError(t, f.Declare(t.Context(), api.Topology{Groups: []api.Group{{Name: "late", Pull: true}}}))
		c := f.open(api.PullOptions{Group: "late"})
		f.subscribe("late")
		f.send(1, api.Message{})
		assert.Len(t, c.drain(), 1)
	})
}

func TestCloseWakesPollsAndRunsOnce(t *testing.T) {
	inBubble(t, api.Topic{}, func(t *testing.T, f *fixture) {
		ctx, closes := t.Context(), 0
		c, err := pull.Open(ctx, f, api.PullOptions{Group: "g", AutoCommit: time.Second}, quiet, func() { closes++ })
		require.NoError(t, err)
		start, results := time.Now(), make(chan error)
		for range 2 {
			go func() { _, err := c.Poll(ctx, 1); results <- err }()
		}
		synctest.Wait()
		go func() { assert.NoError(t, c.Close(ctx)) }()
		require.NoError(t, c.Close(ctx))
		assert.Equal(t, 1, closes)
		assert.Zero(t, time.Since(start))

		_, queues := c.Queues(ctx, "t")
		_, committed := c.Committed(ctx, q0)
		for i, err := range []error{
			<-results, <-results, queues, committed, c.Assign(ctx), c.Seek(ctx, q0, api.Last()), c.Pause(), c.Commit(ctx),
		} {
			assert.ErrorIs(t, err, api.ErrClosed, "call %d", i)
		}
		assert.Empty(t, c.Assigned())
	})
}

func TestCloseIsBoundedWhenTheBrokerIsSilent(t *testing.T) {
	inBubble(t, api.Topic{Queues: 1}, func(t *testing.T, f *fixture) {
		f.send(1, api.Message{})
		f.hook(hooks{commit: func(ctx context.Context) error { <-ctx.Done(); return ctx.Err() }})
		c := f.open(api.PullOptions{AutoCommit: time.Millisecond})
		c.drain()
		start := time.Now()
		assert.ErrorIs(t, c.Close(context.Background()), context.DeadlineExceeded)
		assert.Equal(t, 30*time.Second, time.Since(start))
		assert.Len(t, f.open(api.PullOptions{}).drain(), 1, "the queue was handed back all the same")
	})
}

func TestAPanickingListenerWedgesNothing(t *testing.T) {
	inBubble(t, api.Topic{Queues: 1}, func(t *testing.T, f *fixture) {
		f.send(1, api.Message{})
		listener := func(context.Context, []api.Queue) { panic("listener") }
		c := f.open(api.PullOptions{OnAssigned: listener, OnRevoked: listener})
		assert.Panics(t, func() { c.poll(1) })
		assert.Len(t, c.drain(), 1)
		assert.Panics(t, func() { _ = c.Close(t.Context()) })
		assert.Len(t, f.open(api.PullOptions{}).drain(), 1)
	})
}
