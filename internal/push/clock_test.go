package push

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

// No clock that a test controls pauses the whole process.
func TestOnlyALastingStandstillStarvesAFeed(t *testing.T) {
	now := time.Now()
	waiting, served := &feed{ready: []*item{{taken: now.Add(-time.Second)}}}, &feed{}
	r := &run{Consumer: &Consumer{concurrency: 1}, workers: map[*worker]struct{}{{}: {}}, feeds: []*feed{waiting, served}}
	r.cfg.Batch.Size = 1
	starvedAfter := func(started int) bool {
		served.started = started
		r.lookForStale(waiting, r.flowing(), now)
		return waiting.starved
	}
	assert.False(t, starvedAfter(1), "its turn is about to come")
	assert.False(t, starvedAfter(0), "one look at a standstill")
	assert.True(t, starvedAfter(0))
}
