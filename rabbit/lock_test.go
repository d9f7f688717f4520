package rabbit

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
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
