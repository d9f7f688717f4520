package pull

import (
	"math"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
	"golang.org/x/sync/semaphore"

	"github.com/anymq/anymq/api"
	"github.com/anymq/anymq/driver"
	"github.com/anymq/anymq/internal/kit"
	"github.com/anymq/anymq/internal/testenv/testrabbit"
	"github.com/anymq/anymq/rabbit/internal/link"
	"github.com/anymq/anymq/rabbit/internal/stream"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var q0, q1 = api.Queue{Topic: "t", ID: "0"}, api.Queue{Topic: "t", ID: "1"}

func TestReadAheadFollowsTheSizeOfTheMessages(t *testing.T) {
	r := testrabbit.Shared(t)
	r.DeclareGroups(api.Group{Name: "g", Pull: true})
	ms := make([]api.Message, 20)
	for i := range ms {
		ms[i] = api.Message{ID: strconv.Itoa(i), Key: "k", Body: make([]byte, 512<<10)}
	}
	r.Send(ms...)
	log, err := r.OpenLog(r.Ctx, driver.LogSpec{Group: "g"})
	require.NoError(t, err)
	span := driver.Span{Queue: q0, Max: 500, Bytes: 1 << 20}
	for read := 0; read < len(ms); {
		page, err := log.Read(r.Ctx, span)
		require.NoError(t, err)
		require.LessOrEqual(t, len(page.Records), 2)
		require.LessOrEqual(t, log.(*Log).readers[q0].prefetch, 8)
		for _, record := range page.Records {
			require.Equal(t, ms[read].ID, record.ID)
			read, span.Offset = read+1, record.Offset+1
		}
	}
}

func TestThePrefetchIsTwoPages(t *testing.T) {
	assert.Equal(t, 200, prefetchFor(driver.Span{Max: 100}, 1<<20))
	assert.Equal(t, 8, prefetchFor(driver.Span{Max: 100, Bytes: 4 << 10}, 1<<10))
	assert.Equal(t, 2, prefetchFor(driver.Span{Max: 100, Bytes: 1}, 1<<20))
	assert.Equal(t, math.MaxUint16, prefetchFor(driver.Span{Max: 1 << 20, Bytes: 1 << 30}, 0))
}

func TestAQueueThatTheReaderDroppedIsNotOfferedAgainUntilItsLockHasGone(t *testing.T) {
	all := []api.Queue{q0, q1}
	m := &member{log: &Log{}, wake: kit.NewWakeOne(), share: all}
	m.announce(all)
	m.keepOnly([]api.Queue{q1})
	share, lost := m.view(all, []api.Queue{q1})
	assert.Equal(t, []api.Queue{q1}, share)
	assert.Empty(t, lost)
	assert.Len(t, m.wake, 1)
}

func TestAQueueThatWasWonBackIsFirstReportedLost(t *testing.T) {
	all := []api.Queue{q0, q1}
	rejoined := &member{share: all}
	share, lost := rejoined.view(all, []api.Queue{q0})
	assert.Equal(t, []api.Queue{q1}, share)
	assert.Equal(t, []api.Queue{q0}, lost)
}

func TestAMemberCommitsOnlyItsOwnQueues(t *testing.T) {
	m := &member{log: &Log{}, committing: semaphore.NewWeighted(1)}
	for range 2 {
		assert.ErrorIs(t, m.commit(t.Context(), api.Offsets{q0: 1}), api.ErrLeaseLost)
	}
}

func TestAReaderThatGetsNothingIsTakenForSilent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := &reader{arrivals: &arrivals{wake: kit.NewWakeOne()}, activeAt: time.Now(), maxSilence: stream.FirstSilence}
		assert.ErrorIs(t, r.await(t.Context()), link.ErrSilent)
		assert.Equal(t, stream.FirstSilence, time.Since(r.activeAt))

		r.arrivals.add(&record{tag: 7})
		require.NoError(t, r.await(t.Context()), "what has arrived counts, however late")
		assert.EqualValues(t, 7, r.unread[0].tag)
		r.unread = nil
		r.arrivals.end()
		r.activeAt = time.Now()
		assert.ErrorIs(t, r.await(t.Context()), link.ErrCancelled)
	})
}
