package deadletter

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/anymq/anymq/rocketmq/internal/transport"
)

// unevenBroker has 1,000 letters. It gives those from 400 to 500 ten at a time, as if they were large.
type unevenBroker struct {
	transport.Broker
	pulls atomic.Int64
}

func (b *unevenBroker) Pull(_ context.Context, _ string, _ transport.Queue, offset int64, limit int, _ time.Duration) (transport.Pulled, error) {
	if b.pulls.Add(1); offset >= 400 && offset < 500 {
		limit = 10
	}
	pulled := transport.Pulled{Next: min(offset+int64(limit), 1000), End: 1000}
	for ; offset < pulled.Next; offset++ {
		pulled.Messages = append(pulled.Messages, transport.Message{Offset: offset})
	}
	return pulled, nil
}

func TestACursorReadsAheadWithoutSkippingWhatAShortPullLeaves(t *testing.T) {
	broker := new(unevenBroker)
	c := &cursor{broker: broker, end: 1000}
	var next, fills int64
	for ; next < c.end; fills++ {
		require.NoError(t, c.fill(t.Context()))
		require.NotEmpty(t, c.page)
		for _, m := range c.page {
			require.Equal(t, next, m.Offset)
			next++
		}
		c.page = nil
	}
	assert.Less(t, fills, int64(20))
	assert.Less(t, broker.pulls.Load(), int64(50))
}
