package format

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/anymq/anymq/rocketmq/internal/transport"
)

func TestFollowersAreStoredAsDocumented(t *testing.T) {
	f := Followers{}.Behind(1<<25 + 5)
	f.MarkDone(1<<25 + 6)
	f.MarkRetried(1<<25 + 7)
	assert.Equal(t, int64(5<<38|2<<32|0b10), f.Pack())
	q := transport.Queue{ID: 3}
	assert.Equal(t, []int{8<<20 + 3, 9<<20 + 3, 11<<20 + 3}, []int{FollowersNote(q).ID, FollowersEndNote(q).ID, RunEndNote(q).ID})
	assert.False(t, UnpackFollowers(-1).Covers(0))
}

func TestFollowersOutliveTheirHead(t *testing.T) {
	for _, head := range []int64{0, 1<<25 - 2, 1 << 40} {
		picked := func(says func(int64) bool) (places []int64) {
			for place := int64(-1); place < 70; place++ {
				if says(head + place) {
					places = append(places, place)
				}
			}
			return places
		}
		f := Followers{}.Behind(head)
		for _, place := range []int64{1, 4, 31, 32, 64} {
			f.MarkDone(head + place)
		}
		f.MarkRetried(head + 3)
		f = UnpackFollowers(f.Pack())
		assert.Equal(t, []int64{1, 4, 31}, picked(f.Done))
		assert.Equal(t, []int64{1, 2, 3}, picked(f.Retried))
		assert.Len(t, picked(f.Covers), 32)

		f = UnpackFollowers(f.Behind(head + 2).Pack())
		assert.Equal(t, []int64{4, 31}, picked(f.Done))
		assert.Equal(t, []int64{3}, picked(f.Retried))
		assert.Empty(t, picked(f.Behind(head+32).Covers))
	}
}
