// Package ledger decides which acks of a channel may go out as one.
package ledger

import "slices"

// Ledger follows the delivery tags of one channel. A multiple-ack covers every
// lower tag, so it is used only up to the first tag that is open or that the
// ledger has not been told of. The zero value is ready; it is not safe for
// concurrent use. Its size is that of the open tags, however long one stays.
type Ledger struct {
	// open holds the tags that were delivered and are not settled.
	open map[uint64]struct{}
	// known is the end of the unbroken run of delivered tags, and ahead holds
	// those past it: a channel's consumers each report at their own pace.
	known uint64
	ahead map[uint64]struct{}
	// floor is the end of the unbroken run of settled tags.
	floor uint64
}

// Deliver records that a tag has arrived.
func (l *Ledger) Deliver(tag uint64) {
	if l.open == nil {
		l.open, l.ahead = map[uint64]struct{}{}, map[uint64]struct{}{}
	}
	l.open[tag] = struct{}{}
	if tag != l.known+1 {
		l.ahead[tag] = struct{}{}
		return
	}
	for l.known++; len(l.ahead) > 0; l.known++ {
		if _, ok := l.ahead[l.known+1]; !ok {
			return
		}
		delete(l.ahead, l.known+1)
	}
}

// Open counts the tags that are delivered and not settled.
func (l *Ledger) Open() int { return len(l.open) }

// Forget records that a tag was settled by other means than an ack.
func (l *Ledger) Forget(tag uint64) { delete(l.open, tag) }

// Singles counts those of the open tags that [Ledger.Ack] would now return to ack singly. It sorts them.
func (l *Ledger) Singles(tags []uint64) int {
	slices.Sort(tags)
	for tag := l.floor + 1; tag <= l.known && len(tags) > 0; tag++ {
		if tag == tags[0] {
			tags = tags[1:]
		} else if _, open := l.open[tag]; open {
			break
		}
	}
	return len(tags)
}

// Ack settles tags. It returns the tag for one multiple-ack, or 0, and the tags
// to ack singly; they must be written before the ledger is used again. Tags that
// are not open are ignored, since acking one would close the channel. It reuses
// the slice.
func (l *Ledger) Ack(tags []uint64) (through uint64, singles []uint64) {
	tags = slices.DeleteFunc(tags, func(tag uint64) bool {
		_, open := l.open[tag]
		delete(l.open, tag)
		return !open
	})
	slices.Sort(tags)
	for l.floor < l.known {
		if _, open := l.open[l.floor+1]; open {
			break
		}
		l.floor++
	}
	covered, _ := slices.BinarySearch(tags, l.floor+1)
	if covered == 0 {
		return 0, tags
	}
	return tags[covered-1], tags[covered:]
}
