package memory

import (
	"math"
	"sync"
	"time"

	"github.com/anymq/anymq/driver"
)

// lease is an entry that a source has handed out.
type lease struct {
	entry
	hold  *event[hold]
	lane  *lane // nil in a plain group
	place int   // in the lane's run
}

// leaseTable finds a lease by receipt without hashing. A receipt is a slot's
// index under its generation, so an old one never matches the slot's next lease.
type leaseTable struct {
	slots []leaseSlot
	free  []uint32
}

type leaseSlot struct {
	lease
	generation uint32
}

func (t *leaseTable) add(l lease) driver.Receipt {
	index := uint32(len(t.slots))
	if last := len(t.free) - 1; last >= 0 {
		index, t.free = t.free[last], t.free[:last]
	} else {
		t.slots = append(t.slots, leaseSlot{})
	}
	slot := &t.slots[index]
	slot.lease = l
	slot.generation++
	return driver.Receipt(slot.generation)<<32 | driver.Receipt(index)
}

// find returns nil for a void receipt.
func (t *leaseTable) find(r driver.Receipt) *lease {
	if uint64(uint32(r)) >= uint64(len(t.slots)) {
		return nil
	}
	slot := &t.slots[uint32(r)]
	if slot.message == nil || slot.generation != uint32(r>>32) {
		return nil
	}
	return &slot.lease
}

// take removes and returns the lease of a receipt that is not void.
func (t *leaseTable) take(r driver.Receipt) lease {
	slot := &t.slots[uint32(r)]
	l := slot.lease
	slot.lease = lease{}
	if slot.generation < math.MaxUint32 {
		t.free = append(t.free, uint32(r))
	}
	return l
}

// hold is the deadline that the leases of one Fetch or Extend share, so that the
// schedule has an event for each call and not for each message.
type hold struct {
	source   *source
	event    *event[hold]
	receipts []driver.Receipt // including those since settled or extended
	open     int
}

var spareHolds = sync.Pool{New: func() any { return new(event[hold]) }}

// newHold returns a hold that counts as open until its maker calls leave.
func (src *source) newHold(d time.Duration) *event[hold] {
	e := spareHolds.Get().(*event[hold])
	e.value = hold{source: src, event: e, receipts: e.value.receipts[:0], open: 1}
	s := src.broker.store
	due := s.clock.now + d
	if src.broadcast {
		due = never // there is nobody else to give its messages to
	}
	s.holds.add(e, due)
	return e
}

func (h *hold) cover(r driver.Receipt) {
	h.receipts = append(h.receipts, r)
	h.open++
}

func (h *hold) leave() {
	if h.open--; h.open == 0 {
		h.source.broker.store.holds.remove(h.event)
		h.source = nil
		spareHolds.Put(h.event)
	}
}

func (h *hold) expire() {
	src := h.source
	h.open++ // keeps it out of the pool during the loop
	for _, r := range h.receipts {
		if l := src.leases.find(r); l != nil && l.hold == h.event {
			src.group.orphan(src.end(r))
		}
	}
	h.leave()
}
