package rabbit

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/anymq/anymq/api"
	"github.com/anymq/anymq/driver"
)

// A lock's first name comes free again when its dead node returns, while the
// holder still has a spare.
func TestALiveHolderOfASpareNameKeepsTheLock(t *testing.T) {
	r := shared(t)
	r.declare()
	lock := r.names.lock("test")
	for spare := range lockNames {
		holder := r.raw()
		_, err := holder.QueueDeclare(lockName(lock, spare), false, false, true, false, nil)
		require.NoError(t, err)
		require.NoError(t, holder.QueueBind(lockName(lock, spare), lockName(lock, spare), r.names.router(), false, nil))
		try := func() string {
			queue, err := ask(r.ctx, r.broker, func(ctx context.Context, s *session) (string, error) {
				queue, err := locker{session: s, broker: r.broker}.try(ctx, lock)
				if queue != "" {
					err = s.deleteQueue(queue)
				}
				return queue, err
			})
			require.NoError(t, err)
			return queue
		}
		assert.Empty(t, try(), "spare %d", spare)
		_, err = holder.QueueDelete(lockName(lock, spare), false, false, false)
		require.NoError(t, err)
		assert.Equal(t, lock, try())
	}
}

// A node that returns clears away its old locks by name, which can hit a live one.
func (p private) testVanishedLock(t *testing.T) {
	r := newRig(t, p.config(t))
	r.declare(api.Group{Name: "g", Pull: true})
	member := r.openLog(driver.LogSpec{Group: "g", Shared: true})
	view := r.watchUntil(member, driver.View{}, 1)
	c, _ := r.catalogs.current()
	lock := r.names.lock("queue", "g", c.Groups["g"].Generation, firstQueue.Topic, firstQueue.ID)

	p.eval(t, lookUpQ(lock),
		`{ok, _} = rabbit_amqqueue:delete(Q, false, false, <<"test">>)`)
	rival := r.raw()
	_, err := rival.QueueDeclare(lock, false, false, true, false, nil)
	if err != nil {
		require.True(t, taken(err), "only the member may have been quicker: %v", err)
	}
	view = r.watchUntil(member, view, 0)
	assert.Equal(t, []api.Queue{firstQueue}, view.Lost)

	_, _ = rival.QueueDelete(lock, false, false, false)
	r.watchUntil(member, view, 1)
	assert.NoError(t, member.Commit(r.ctx, api.Offsets{firstQueue: 1}))
}

func TestGivingUpALockThatAnotherHasIsNoError(t *testing.T) {
	r := shared(t)
	r.declare()
	lock := r.names.lock("test")
	_, err := r.raw().QueueDeclare(lock, false, false, true, false, nil)
	require.NoError(t, err)
	_, err = askOnce(r.ctx, r.broker, func(_ context.Context, s *session) (struct{}, error) {
		return struct{}{}, locker{session: s, broker: r.broker}.free(lock)
	})
	assert.NoError(t, err)
}
