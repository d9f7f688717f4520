package memory

import (
	"runtime"
	"strconv"
	"sync"
	"testing"
	"time"
	"weak"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/anymq/anymq/api"
	"github.com/anymq/anymq/driver"
)

func TestHoldRunsOut(t *testing.T) {
	inBubble(t, api.Topic{}, api.Group{}, func(t *testing.T, f fixture) {
		f.send("lapses", "extended")
		holder, other := f.join("g"), f.join("g")
		start, held := time.Now(), holder.fetch(2, time.Second)
		require.Nil(t, holder.Extend(t.Context(), []driver.Receipt{held[1].Receipt}, time.Hour))

		again := other.fetch(2, 2*time.Hour)
		require.Equal(t, []string{"lapses"}, idsOf(again))
		assert.Equal(t, time.Minute, time.Since(start))
		assert.Equal(t, 2, again[0].Attempt)
		assert.True(t, again[0].Orphaned)

		require.Nil(t, other.settle(driver.Release, 0, again...))
		again = holder.fetch(1, time.Second)
		assert.True(t, again[0].Orphaned, "Release keeps the mark")
		errs := holder.settle(driver.Ack, 0, held...)
		assert.ErrorIs(t, errs[0], api.ErrLeaseLost, "the old receipt does not match the slot's new lease")
		assert.NoError(t, errs[1])

		require.Nil(t, holder.settle(driver.Retry, 0, again...))
		again = holder.fetch(1, time.Second)
		assert.Equal(t, 3, again[0].Attempt)
		assert.False(t, again[0].Orphaned)
	})
}

func TestWaitingMembersShareEvenly(t *testing.T) {
	inBubble(t, api.Topic{}, api.Group{}, func(t *testing.T, f fixture) {
		var (
			members sync.WaitGroup
			got     [3]int
		)
		for i := range got {
			m := f.join("g")
			members.Go(func() {
				for leases := m.fetch(100, time.Second); len(leases) > 0; leases = m.fetch(100, time.Second) {
					got[i] += len(leases)
					time.Sleep(time.Millisecond)
				}
			})
		}
		for range 30 {
			time.Sleep(10 * time.Millisecond)
			f.send("single")
		}
		time.Sleep(10 * time.Millisecond)
		batch := make([]driver.Outgoing, 30)
		for i := range batch {
			batch[i].Topic = "t"
		}
		f.Publish(t.Context(), batch, func(int, error) {})
		members.Wait()
		assert.Equal(t, [3]int{20, 20, 20}, got)
	})
}

func TestDelayedMessagesKeepTheirOrderAndTime(t *testing.T) {
	inBubble(t, api.Topic{}, api.Group{}, func(t *testing.T, f fixture) {
		m, due := f.join("g"), time.Now().Add(time.Hour)
		var want []string
		go func() { // after the Fetch below has gone to sleep with no alarm
			time.Sleep(time.Second)
			for i := range 20 {
				want = append(want, strconv.Itoa(i))
				assert.NoError(t, f.try(api.Message{ID: want[i], DeliverAt: due}))
			}
		}()
		got := idsOf(m.fetch(99, 2*time.Hour))
		assert.Equal(t, want, got)
		assert.True(t, time.Now().Equal(due))
	})
}

func TestOrderedRuns(t *testing.T) {
	inBubble(t, api.Topic{Queues: 1}, api.Group{Ordered: true}, func(t *testing.T, f fixture) {
		f.send("a", "b", "c", "d", "e")
		m, other := f.join("g"), f.join("g")
		run := m.fetch(4, time.Second)
		require.Equal(t, []string{"a", "b", "c", "d"}, idsOf(run))
		require.Nil(t, m.settle(driver.Release, 0, run[3], run[2]))
		require.Nil(t, m.settle(driver.Ack, 0, run[0]))
		assert.Empty(t, other.fetch(4, time.Second), "part of the run is still out")

		start := time.Now()
		require.Nil(t, m.settle(driver.Retry, time.Hour, run[1]))
		assert.Equal(t, [4]int64{3, 0, 1, 0}, f.counts())
		run = other.fetch(4, 2*time.Hour)
		assert.Equal(t, []string{"b"}, idsOf(run), "a retried message runs alone")
		assert.Equal(t, time.Hour, time.Since(start))
		require.Nil(t, other.settle(driver.DeadLetter, 0, run...))
		assert.Equal(t, []string{"c", "d", "e"}, idsOf(m.fetch(4, time.Second)))
	})
}

func TestAtomicSettleIsAllOrNothing(t *testing.T) {
	inBubble(t, api.Topic{}, api.Group{}, func(t *testing.T, f fixture) {
		f.send("in")
		m := f.join("g")
		ack := driver.Outcome{Receipt: m.fetch(1, time.Second)[0].Receipt}
		good, bad := driver.Outgoing{Message: api.Message{Topic: "t"}}, driver.Outgoing{Message: api.Message{Topic: "none"}}

		assert.ErrorIs(t, m.Settle(t.Context(), []driver.Outcome{ack}, []driver.Outgoing{good, bad})[0], api.ErrUnknownTopic)
		errs := m.Settle(t.Context(), []driver.Outcome{ack, {Receipt: 99}}, []driver.Outgoing{good})
		assert.ErrorIs(t, errs[0], api.ErrUnavailable)
		assert.ErrorIs(t, errs[1], api.ErrLeaseLost)
		assert.Equal(t, [4]int64{0, 1, 0, 0}, f.counts())

		require.Nil(t, m.Settle(t.Context(), []driver.Outcome{ack}, []driver.Outgoing{good, good}))
		assert.Equal(t, [4]int64{2, 0, 0, 0}, f.counts())
	})
}

func TestBroadcastLeavesNothingBehind(t *testing.T) {
	inBubble(t, api.Topic{}, api.Group{Subscriptions: []api.Subscription{}}, func(t *testing.T, f fixture) {
		src, err := f.Consume(t.Context(), driver.ConsumeSpec{Broadcast: []api.Subscription{{Topic: "t", Tags: []string{"x"}}, {Topic: "t", Tags: []string{"x"}}}})
		require.NoError(t, err)
		wanted := api.Message{ID: "x", Tag: "x", Mandatory: true}
		require.NoError(t, f.try(wanted))
		assert.ErrorIs(t, f.try(api.Message{Tag: "y", Mandatory: true}), api.ErrUnroutable)
		assert.Equal(t, []string{"x"}, idsOf(member{t, src}.fetch(9, time.Second)))
		assert.Empty(t, member{t, src}.fetch(9, time.Hour), "a broadcast is never repeated")
		require.NoError(t, src.Close(t.Context()))
		assert.ErrorIs(t, f.try(wanted), api.ErrUnroutable)
	})
}

func TestBlockedFetchEnds(t *testing.T) {
	for want, end := range map[error]func(fixture, member) error{
		api.ErrClosed:       func(f fixture, _ member) error { return f.Close(f.Context()) },
		api.ErrUnknownGroup: func(f fixture, _ member) error { return f.Remove(f.Context(), driver.Removal{Groups: []string{"g"}}) },
	} {
		inBubble(t, api.Topic{}, api.Group{}, func(t *testing.T, f fixture) {
			m := f.join("g")
			time.AfterFunc(time.Second, func() { assert.NoError(t, end(f, m)) })
			_, err := m.Fetch(t.Context(), driver.Demand{Max: 1})
			assert.ErrorIs(t, err, want)
		})
	}
}

func TestConcurrentVisitsRedriveOnce(t *testing.T) {
	inBubble(t, api.Topic{}, api.Group{}, func(t *testing.T, f fixture) {
		f.send("a", "b")
		m := f.join("g")
		require.Nil(t, m.settle(driver.DeadLetter, 0, m.fetch(2, time.Second)...))
		redrive := func(*api.DeadLetter) driver.DeadAction { return driver.Redrive }
		require.NoError(t, f.DeadLetters(t.Context(), "g", func(*api.DeadLetter) driver.DeadAction {
			require.NoError(t, f.DeadLetters(t.Context(), "g", redrive))
			return driver.Redrive
		}))
		assert.Equal(t, [4]int64{2, 0, 0, 0}, f.counts())
	})
}

func TestSettledMessagesAreFreed(t *testing.T) {
	f := connect(t, "mem://")
	f.declare(api.Topic{}, api.Group{})
	f.declare(api.Topic{}, api.Group{Name: "ordered", Ordered: true})
	body := func() weak.Pointer[byte] {
		body := make([]byte, 1024)
		require.NoError(t, f.try(api.Message{Body: body}))
		return weak.Make(&body[0])
	}()
	for _, group := range []string{"g", "ordered"} {
		runtime.GC()
		require.NotNil(t, body.Value(), "group %s has yet to settle it", group)
		m := f.join(group)
		require.Nil(t, m.settle(driver.Retry, time.Millisecond, m.fetch(1, time.Minute)...))
		require.Nil(t, m.settle(driver.Ack, 0, m.fetch(1, time.Minute)...))
	}
	runtime.GC()
	assert.Nil(t, body.Value())
	runtime.KeepAlive(f)
}
