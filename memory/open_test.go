package memory

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/anymq/anymq/api"
	"github.com/anymq/anymq/driver"
)

func TestOnlyTheSameNameAndNamespaceShare(t *testing.T) {
	const url = "mem://sharing?namespace=a"
	connect(t, "mem://").declare(api.Topic{}, api.Group{})
	first := connect(t, url)
	first.declare(api.Topic{}, api.Group{})
	first.send("kept")
	require.NoError(t, first.Close(t.Context()))
	assert.ErrorIs(t, first.try(api.Message{}), api.ErrClosed)

	for _, other := range []string{"mem://", "mem://?namespace=a", "mem://sharing", "mem://sharing?namespace=b", "mem://other?namespace=a"} {
		f := connect(t, other)
		assert.ErrorIs(t, f.try(api.Message{}), api.ErrUnknownTopic, other)
		require.NoError(t, f.Close(t.Context()))
	}
	second := connect(t, url)
	assert.Equal(t, []string{"kept"}, idsOf(second.join("g").fetch(9, time.Minute)))

	require.NoError(t, second.Remove(t.Context(), driver.Removal{Namespace: true}))
	require.NoError(t, second.Close(t.Context()))
	assert.NotContains(t, named.stores, address{"sharing", "a"}, "an empty broker with no client is forgotten")
}

func TestURL(t *testing.T) {
	cfg, err := driver.ParseURL("mem:///name")
	require.NoError(t, err)
	_, err = driver.Open(t.Context(), cfg)
	assert.ErrorIs(t, err, api.ErrInvalid, "a slash too many would silently make the broker private")
	assert.True(t, connect(t, "mem://?attach=true").Capabilities().Attached)
	assert.ErrorIs(t, connect(t, "mem://").Remove(t.Context(), driver.Removal{Namespace: true}), api.ErrInvalid)
}

func TestNamedBrokerPassesBetweenBubbles(t *testing.T) {
	const url = "mem://bubbles?namespace=n"
	outside := connect(t, url)
	outside.declare(api.Topic{}, api.Group{})
	defer func() { require.NoError(t, outside.Remove(t.Context(), driver.Removal{Namespace: true})) }()
	// Each round trip moves the time of day by decades, more in all than a Duration holds.
	for range 15 {
		outside.send("m")
		m := outside.join("g")
		require.Nil(t, m.settle(driver.Retry, 3*time.Hour, m.fetch(1, time.Minute)...))
		synctest.Test(t, func(t *testing.T) {
			assert.Empty(t, connect(t, url).join("g").fetch(1, time.Hour))
		})
		assert.Equal(t, [4]int64{0, 0, 1, 0}, outside.counts())
		synctest.Test(t, func(t *testing.T) {
			start, m := time.Now(), connect(t, url).join("g")
			leases := m.fetch(1, 24*time.Hour)
			require.Len(t, leases, 1)
			assert.InDelta(t, 2*time.Hour, time.Since(start), float64(10*time.Minute), "the backoff goes on from where it was")
			require.Nil(t, m.settle(driver.Ack, 0, leases...))
		})
	}
}
