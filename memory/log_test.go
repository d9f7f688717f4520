package memory

import (
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/anymq/anymq/api"
	"github.com/anymq/anymq/driver"
)

var q0, q1 = api.Queue{Topic: "t", ID: "0"}, api.Queue{Topic: "t", ID: "1"}

func (f fixture) openLog(shared bool) driver.Log {
	f.Helper()
	l, err := f.OpenLog(f.Context(), driver.LogSpec{Group: "g", Shared: shared})
	require.NoError(f, err)
	return l
}

func TestRetention(t *testing.T) {
	topic := api.Topic{Queues: 1, Log: true, Retention: api.Retention{MaxAge: time.Hour, MaxBytes: 300}}
	inBubble(t, topic, api.Group{Pull: true}, func(t *testing.T, f fixture) {
		l, start := f.openLog(false), time.Now()
		locate := func(p api.Position) int64 {
			offset, err := l.Locate(t.Context(), q0, driver.Place{Position: p})
			require.NoError(t, err)
			return offset
		}
		for range 5 {
			require.NoError(t, f.try(api.Message{Body: make([]byte, 100)}))
			time.Sleep(time.Minute)
		}
		assert.EqualValues(t, 3, locate(api.AtTime(start.Add(3*time.Minute))))
		assert.EqualValues(t, 5, locate(api.AtTime(time.Now())))

		for range 2 {
			page, err := l.Read(t.Context(), driver.Span{Queue: q0, Max: 9, Bytes: 250})
			require.NoError(t, err)
			assert.True(t, page.Truncated)
			require.Len(t, page.Records, 2)
			assert.EqualValues(t, 2, page.Records[0].Offset)
			assert.Zero(t, page.Records[0].Body[0], "a reader's change does not reach the log")
			page.Records[0].Body[0] = 1
		}
		time.Sleep(time.Hour)
		assert.EqualValues(t, 5, locate(api.First()))
	})
}

func TestAQueueHasOneOwnerAtATime(t *testing.T) {
	inBubble(t, api.Topic{Queues: 2}, api.Group{Pull: true}, func(t *testing.T, f fixture) {
		watch := func(l driver.Log, known driver.View) driver.View {
			view, err := l.Watch(t.Context(), known)
			assert.NoError(t, err)
			return view
		}
		a := f.openLog(true)
		viewA := watch(a, driver.View{})
		require.Equal(t, []api.Queue{q0, q1}, viewA.Share)

		b := f.openLog(true)
		viewA, viewB := watch(a, viewA), watch(b, driver.View{})
		require.Equal(t, []api.Queue{q0}, viewA.Share)
		assert.Empty(t, viewB.Share)
		require.NoError(t, a.Commit(t.Context(), api.Offsets{q1: 7}), "it owns the queue until its next Watch")

		next := make(chan driver.View)
		go func() { next <- watch(a, viewA) }()
		assert.Equal(t, []api.Queue{q1}, watch(b, viewB).Share)
		assert.ErrorIs(t, a.Commit(t.Context(), api.Offsets{q1: 3}), api.ErrLeaseLost)
		offset, err := b.Locate(t.Context(), q1, driver.Place{Committed: true})
		require.NoError(t, err)
		assert.EqualValues(t, 7, offset)

		require.NoError(t, f.Remove(t.Context(), driver.Removal{Topics: []string{"t"}}))
		assert.Equal(t, driver.View{Lost: []api.Queue{q0}}, <-next)
	})
}

func TestPlanIsEvenAndSticky(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 0))
	m := membership{members: []*log{{}}}
	var queues []api.Queue
	for step := range 300 {
		var newcomer *log
		switch n := rng.IntN(5); {
		case n == 0:
			queues = append(queues, api.Queue{Topic: "t", ID: strconv.Itoa(step)})
		case n < 3 && len(m.members) > 1:
			m.leave(m.members[rng.IntN(len(m.members))])
		default:
			newcomer = &log{}
			m.join(newcomer)
		}
		before := m.plan
		m.replan(queues)
		load := make([]int, len(m.members))
		for _, q := range queues {
			load[slices.Index(m.members, m.plan[q])]++
			if old := before[q]; old != m.plan[q] && slices.Contains(m.members, old) {
				require.Same(t, newcomer, m.plan[q], "a queue leaves a member only for a new one")
			}
		}
		require.LessOrEqual(t, slices.Max(load)-slices.Min(load), 1)
	}
}
