package ledger

import (
	"maps"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// world is a plain model of a queue and a channel, with a ledger at the other end.
type world struct {
	t    *testing.T
	rand *rand.Rand
	// waiting and unacked hold message numbers, as the broker has them.
	waiting []int
	unacked map[uint64]int
	lastTag uint64
	// inTransit holds tags for each consumer, which learns of them in its own time.
	inTransit [3][]uint64
	ledger    Ledger
	leased    map[uint64]int
	// settled is what the application asked for, and removed what the broker did.
	settled, removed map[int]bool
}

func (w *world) deliver() {
	if len(w.waiting) > 0 {
		w.lastTag++
		w.unacked[w.lastTag], w.waiting = w.waiting[0], w.waiting[1:]
		consumer := w.rand.IntN(len(w.inTransit))
		w.inTransit[consumer] = append(w.inTransit[consumer], w.lastTag)
	}
}

func (w *world) arrive() {
	if tags := &w.inTransit[w.rand.IntN(len(w.inTransit))]; len(*tags) > 0 {
		w.ledger.Deliver((*tags)[0])
		w.leased[(*tags)[0]] = w.unacked[(*tags)[0]]
		*tags = (*tags)[1:]
	}
}

func (w *world) pick(most int) []uint64 {
	tags := slices.Sorted(maps.Keys(w.leased))
	if w.rand.IntN(2) == 0 {
		w.rand.Shuffle(len(tags), func(i, j int) { tags[i], tags[j] = tags[j], tags[i] })
	}
	tags = tags[:min(len(tags), most)]
	for _, tag := range tags {
		w.settled[w.leased[tag]] = true
		delete(w.leased, tag)
	}
	return tags
}

func (w *world) ack() {
	tags := w.pick(1 + w.rand.IntN(6))
	foreseen := w.ledger.Singles(slices.Clone(tags))
	if len(tags) > 0 && w.rand.IntN(4) == 0 {
		tags = append(tags, tags[0], w.lastTag+1) // twice, and never delivered
	}
	through, singles := w.ledger.Ack(tags)
	require.Len(w.t, singles, foreseen)
	if through > 0 {
		require.Contains(w.t, w.unacked, through, "an unknown tag closes the channel")
		for tag := range w.unacked {
			if tag <= through {
				w.remove(tag)
			}
		}
	}
	lowest := slices.Min(append(slices.Collect(maps.Keys(w.unacked)), w.lastTag+1))
	for _, tag := range singles {
		require.Greater(w.t, tag, lowest, "a tag with no gap before it belongs in the multiple-ack")
		w.remove(tag)
	}
}

func (w *world) reject() {
	for _, tag := range w.pick(1) {
		w.ledger.Forget(tag)
		w.remove(tag)
	}
}

func (w *world) remove(tag uint64) {
	require.Contains(w.t, w.unacked, tag, "an unknown tag closes the channel")
	require.True(w.t, w.settled[w.unacked[tag]], "an ack covered a message that was not settled")
	w.removed[w.unacked[tag]] = true
	delete(w.unacked, tag)
}

// reopen is a stop or a reconnect: all that is unacked goes back, and tags restart.
func (w *world) reopen() {
	w.waiting = append(slices.Sorted(maps.Values(w.unacked)), w.waiting...)
	w.unacked, w.leased, w.lastTag, w.inTransit, w.ledger = map[uint64]int{}, map[uint64]int{}, 0, [3][]uint64{}, Ledger{}
}

func TestAcksCoverExactlyWhatWasSettled(t *testing.T) {
	const messages = 200
	for seed := range uint64(100) {
		w := &world{t: t, rand: rand.New(rand.NewPCG(seed, 0)), settled: map[int]bool{}, removed: map[int]bool{}}
		w.reopen()
		for i := range messages {
			w.waiting = append(w.waiting, i)
		}
		for len(w.removed) < messages {
			switch step := w.rand.IntN(200); {
			case step < 80:
				w.deliver()
			case step < 175:
				w.arrive()
			case step < 196:
				w.ack()
			case step < 199:
				w.reject()
			default:
				w.reopen()
			}
			require.Len(t, w.removed, len(w.settled), "seed %d", seed)
			require.Len(t, w.leased, w.ledger.Open(), "seed %d", seed)
		}
	}
}

func TestOneSlowMessageHoldsUpNothing(t *testing.T) {
	var l Ledger
	l.Deliver(1)
	for tag := uint64(2); tag < 1000; tag++ {
		l.Deliver(tag)
		through, singles := l.Ack([]uint64{tag})
		require.Zero(t, through)
		require.Equal(t, []uint64{tag}, singles)
	}
	assert.Equal(t, 1, len(l.open)+len(l.ahead), "what was acked past the gap is not remembered")

	l.Deliver(1000)
	through, singles := l.Ack([]uint64{1000, 1})
	assert.EqualValues(t, 1000, through)
	assert.Empty(t, singles)
}
