package produce

import (
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestIDsAreVersion7UUIDsThatRiseEvenIfTheClockDoesNot(t *testing.T) {
	lastStamp.Store(0)
	now := time.Now().Truncate(time.Millisecond).Add(time.Millisecond)
	previous := newID(now)
	id, err := uuid.Parse(previous)
	require.NoError(t, err)
	assert.Equal(t, uuid.Version(7), id.Version())
	assert.Equal(t, uuid.RFC4122, id.Variant())
	assert.WithinDuration(t, now, time.Unix(id.Time().UnixTime()), 0)

	for i := range 5000 {
		next := newID(now.Add(-time.Duration(i%2) * time.Hour))
		require.Greater(t, next, previous)
		require.NotEqual(t, previous[19:], next[19:], "the random part")
		previous = next
	}
}
