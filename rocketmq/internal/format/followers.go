package format

import "github.com/anymq/anymq/rocketmq/internal/transport"

const (
	followersBase    = 8 << 20
	followersEndBase = 9 << 20
	runEndBase       = 11 << 20

	followerSpan = 32
	retriedBits  = 6
	headMask     = 1<<25 - 1
)

// FollowersNote is where an ordered queue's [Followers] are kept.
func FollowersNote(q transport.Queue) transport.Queue {
	return transport.Queue{Topic: q.Topic, ID: followersBase + q.ID}
}

// FollowersEndNote holds the commit-log offset of the last message that the
// [FollowersNote] is about. It keeps an old note from a later message that has the same
// place in its queue, as far as the note can tell.
func FollowersEndNote(q transport.Queue) transport.Queue {
	return transport.Queue{Topic: q.Topic, ID: followersEndBase + q.ID}
}

// RunEndNote holds the commit-log offset of the last message of an ordered queue's open run,
// or a lower number. After a crash, it tells which followers the application may have seen.
func RunEndNote(q transport.Queue) transport.Queue {
	return transport.Queue{Topic: q.Topic, ID: runEndBase + q.ID}
}

// Followers says how the messages behind an ordered queue's head were settled, when the
// head stayed. The broker takes acks only from the front, and forgets the deliveries of
// followers. The zero value says nothing.
type Followers struct {
	// Head is the offset of the message that stayed, or its low bits.
	Head int64
	// done has a bit for each message, from the head on, that was acked or dead-lettered.
	done uint32
	// retried is how many of those right behind the head have used an attempt.
	retried int
}

func (f Followers) place(offset int64) int64 { return (offset - f.Head) & headMask }

// Covers reports whether the note may say something of the message or of those behind it.
func (f Followers) Covers(offset int64) bool {
	place := f.place(offset)
	return place < followerSpan && (f.done>>place != 0 || f.retried > 0 && place <= int64(f.retried))
}

// Done reports whether the message was acked or dead-lettered.
func (f Followers) Done(offset int64) bool { return f.done>>f.place(offset)&1 == 1 }

// Retried reports whether the message used an attempt as a follower.
func (f Followers) Retried(offset int64) bool {
	place := f.place(offset)
	return place > 0 && place <= int64(f.retried)
}

// Uncounted reports whether the message used an attempt as a follower that the queue's
// [Head] note, which is negative if there is none, does not include.
func (f Followers) Uncounted(headNote, offset int64) bool {
	return f.Retried(offset) && (headNote < 0 || headNote>>(2*countBits+1) != offset&offsetMask)
}

// Behind returns what the note says of the messages behind a new head.
func (f Followers) Behind(head int64) Followers {
	next := Followers{Head: head & headMask}
	if f.Covers(head) {
		place := f.place(head)
		next.done, next.retried = f.done>>place, max(f.retried-int(place), 0)
	}
	return next
}

// MarkDone notes that a follower was acked or dead-lettered, if it is near enough.
func (f *Followers) MarkDone(offset int64) { f.done |= 1 << f.place(offset) }

// MarkRetried notes that the followers up to this one have used an attempt.
func (f *Followers) MarkRetried(offset int64) {
	f.retried = max(f.retried, int(min(f.place(offset), followerSpan-1)))
}

// Pack returns the note: from the top, the low 25 bits of the head's offset, 6 bits of
// the count of retried followers, and 32 bits for those that are done.
func (f Followers) Pack() int64 {
	return (f.Head&headMask<<retriedBits|int64(f.retried))<<followerSpan | int64(f.done)
}

// UnpackFollowers reads a note, which is negative if there is none.
func UnpackFollowers(note int64) Followers {
	if note < 0 {
		return Followers{}
	}
	return Followers{Head: note >> (followerSpan + retriedBits), retried: int(note >> followerSpan & (1<<retriedBits - 1)), done: uint32(note)}
}
