package push

import (
	"cmp"
	"math/bits"
	"time"

	"github.com/anymq/anymq/api"
)

const (
	// readAheadTime is how much work a consumer reads ahead, in the handlers' time:
	// enough to cover round trips to the broker, too little to be unfair.
	readAheadTime = 40 * time.Millisecond
	maxReadAhead  = 1024
	// maxSharedReadAhead is for all of a consumer's busy feeds together.
	maxSharedReadAhead = 8 * maxReadAhead
	// maxInHand is the wait for a worker that the read-ahead may grow to.
	maxInHand = staleAfter / 2
	// regrowAfter is how long the read-ahead stays shut after it was too deep.
	regrowAfter = time.Second
	// presumedSize is what a message counts for until one has been seen.
	presumedSize = 1 << 20
)

// sizer follows a feed's handler times and message sizes. Its answers move in
// large steps, because changing a standing subscription is slow.
type sizer struct {
	readAhead  int
	perMessage time.Duration // moving average of a worker's time for one message
	inHand     time.Duration // moving average of a message's wait for a worker
	handled    int           // since readAhead last changed
	shutUntil  time.Time
	slowSince  time.Time // zero unless the handlers are too slow for readAhead

	averageSize float64
	typicalSize int // within a factor of 1.5 of averageSize
}

// slots is how many workers the feed may have.
func (r *run) slots(f *feed) int { return min(cmp.Or(f.Concurrency, r.concurrency), r.concurrency) }

// share is how much of the handlers' time the feed may read ahead. Feeds that
// compete for the workers divide it, or their messages would go stale in hand.
func (r *run) share(f *feed) time.Duration {
	return min(time.Duration(r.slots(f))*readAheadTime, time.Duration(r.concurrency)*readAheadTime/time.Duration(max(r.rivals, 1)))
}

// deepest bounds the feed's read-ahead however quick its handler is.
func (r *run) deepest() int { return min(maxReadAhead, maxSharedReadAhead/max(r.rivals, 1)) }

// limit is how many messages the feed may hold.
func (r *run) limit(f *feed) int {
	slots, batch := r.slots(f), r.cfg.Batch
	byCount, size := slots*batch.Size+f.readAhead, cmp.Or(f.typicalSize, presumedSize)
	if r.prefetch > 0 {
		byCount, size = max(r.prefetch, batch.Size), cmp.Or(f.typicalSize, 1)
	}
	// Twice a batch's bytes, so that it fills though typicalSize is a little off.
	forWorkers := slots * min(batch.Size, 2*min(batch.Bytes/size, batch.Size)+1)
	byBytes := max(forWorkers, r.cfg.PrefetchBytes/len(r.feeds)/size)
	return min(byCount, byBytes, api.MaxPrefetch)
}

// weigh takes note of fetched messages.
func (s *sizer) weigh(bytes, count int) {
	size := float64(bytes/count + 1)
	if s.typicalSize == 0 {
		s.averageSize = size
	}
	s.averageSize += (size - s.averageSize) * min(float64(count)/16, 1)
	if typical := float64(s.typicalSize); s.averageSize > 1.5*typical || 1.5*s.averageSize < typical {
		s.typicalSize = int(s.averageSize)
	}
}

// time takes note of a handler call, and reports whether the read-ahead changed.
func (s *sizer) time(waited, took time.Duration, messages, slots, deepest int, share time.Duration, now time.Time) bool {
	sample := took / time.Duration(messages)
	if s.perMessage == 0 {
		s.perMessage = sample
	}
	smoothing := time.Duration(max(32/messages, 2))
	s.perMessage += (sample - s.perMessage) / smoothing
	s.inHand += (waited - s.inHand) / smoothing
	s.handled += messages

	depthFor := func(each time.Duration) int {
		if each*time.Duration(messages) >= readAheadTime {
			return 0
		}
		return int(min(share/max(each, 1), time.Duration(deepest)))
	}
	wanted := depthFor(s.perMessage)
	// One slow call lingers in the average, and matters only if messages wait.
	if wanted >= s.readAhead/2 || depthFor(sample) >= s.readAhead && s.inHand < maxInHand {
		s.slowSince = time.Time{}
	} else if s.slowSince.IsZero() {
		s.slowSince = now.Add(-took)
	}
	switch {
	// A busy machine holds up all the workers now and then, and shrinking is dear.
	case !s.slowSince.IsZero() && now.Sub(s.slowSince) >= staleAfter && s.handled >= min(s.readAhead, 4*slots) && s.perMessage > 0:
		s.readAhead = floorPowerOfTwo(wanted)
	case wanted >= max(2*s.readAhead, 1) && s.handled >= slots+s.readAhead && !now.Before(s.shutUntil):
		// Growing by steps keeps a few quick messages from opening it wide.
		step := min(wanted, 8*max(s.readAhead, slots))
		// Quick handlers are bound by the processors, which their own times do not show.
		working := slots * messages
		affordable := float64(working+s.readAhead)*float64(maxInHand)/float64(max(s.inHand, 1)) - float64(working)
		grown := floorPowerOfTwo(int(max(min(float64(step), affordable), 0)))
		if grown <= s.readAhead {
			return false
		}
		s.readAhead = grown
	default:
		return false
	}
	s.handled = 0
	return true
}

// shut ends the read-ahead, because messages waited in it too long.
func (s *sizer) shut(now time.Time) {
	s.readAhead, s.handled, s.shutUntil = 0, 0, now.Add(regrowAfter)
}

func floorPowerOfTwo(n int) int { return 1 << bits.Len(uint(n)) >> 1 }
