package memory

import "time"

// hold lists a source's leases of one length. They run out in the order that they
// were added, so adding and removing one costs the same however many are open, and
// the store's schedule needs one event for them all.
type hold struct {
	source     *source
	length     time.Duration
	head, tail *slot
	check      event[*hold] // due no later than the head
}

// holdFor returns the list for a length. The latest one is kept even when empty,
// since most sources only ever use one.
func (src *source) holdFor(length time.Duration) *hold {
	if src.broadcast {
		length = never // there is nobody else to give its messages to
	}
	before := src.latest
	if before != nil && before.length == length {
		return before
	}
	if src.latest = src.holds[length]; src.latest == nil {
		h := &hold{source: src, length: length}
		h.check.value = h
		src.latest, src.holds[length] = h, h
		src.broker.store.holds.add(&h.check, h.deadline())
	}
	if before != nil && before.head == nil {
		before.discard()
	}
	return src.latest
}

// deadline is when a lease that starts now runs out.
func (h *hold) deadline() time.Duration {
	now := h.source.broker.store.clock.now
	return now + min(h.length, never-now)
}

func (h *hold) add(sl *slot) {
	sl.hold, sl.due = h, h.deadline()
	if sl.prev = h.tail; sl.prev == nil {
		h.head = sl
	} else {
		sl.prev.next = sl
	}
	h.tail = sl
}

func (h *hold) remove(sl *slot) {
	if sl.prev == nil {
		h.head = sl.next
	} else {
		sl.prev.next = sl.next
	}
	if sl.next == nil {
		h.tail = sl.prev
	} else {
		sl.next.prev = sl.prev
	}
	sl.hold, sl.prev, sl.next = nil, nil, nil
	if h.head == nil && h != h.source.latest {
		h.discard()
	}
}

func (h *hold) discard() {
	src := h.source
	src.broker.store.holds.remove(&h.check)
	delete(src.holds, h.length)
	if src.latest == h {
		src.latest = nil
	}
}

// expire ends the leases that have run out, and schedules the next check.
func (h *hold) expire() {
	src, s := h.source, h.source.broker.store
	for h.head != nil && h.head.due <= s.clock.now {
		src.group.orphan(src.leases.end(h.head))
	}
	switch {
	case h.head != nil:
		s.holds.remove(&h.check)
		s.holds.add(&h.check, h.head.due)
	case h == src.latest: // any other went with its last lease
		h.discard()
	}
}
