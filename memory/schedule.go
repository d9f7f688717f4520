package memory

import (
	"container/heap"
	"slices"
	"time"
)

// event is a value with its place in a schedule.
type event[T any] struct {
	value T
	due   time.Duration
	seq   uint64
	index int
}

// schedule orders events by due time, and those due together by arrival.
type schedule[T any] struct {
	events eventHeap[T]
	seq    uint64
}

func (s *schedule[T]) add(e *event[T], due time.Duration) {
	s.seq++
	e.due, e.seq = due, s.seq
	heap.Push(&s.events, e)
}

func (s *schedule[T]) next() time.Duration {
	if len(s.events) == 0 {
		return never
	}
	return s.events[0].due
}

func (s *schedule[T]) first() *event[T] { return s.events[0] }

func (s *schedule[T]) remove(e *event[T]) { heap.Remove(&s.events, e.index) }

func (s *schedule[T]) pop() T {
	e := s.first()
	s.remove(e)
	return e.value
}

// removeFunc scans every event, so it is for deletions and purges only.
func (s *schedule[T]) removeFunc(drop func(T) bool) {
	s.events = slices.DeleteFunc(s.events, func(e *event[T]) bool { return drop(e.value) })
	for i, e := range s.events {
		e.index = i
	}
	heap.Init(&s.events)
}

type eventHeap[T any] []*event[T]

func (h *eventHeap[T]) Len() int { return len(*h) }

func (h *eventHeap[T]) Less(i, j int) bool {
	a, b := (*h)[i], (*h)[j]
	return a.due < b.due || (a.due == b.due && a.seq < b.seq)
}

func (h *eventHeap[T]) Swap(i, j int) {
	events := *h
	events[i], events[j] = events[j], events[i]
	events[i].index, events[j].index = i, j
}

func (h *eventHeap[T]) Push(x any) {
	e := x.(*event[T])
	e.index = len(*h)
	*h = append(*h, e)
}

func (h *eventHeap[T]) Pop() any {
	last := len(*h) - 1
	(*h)[last] = nil
	*h = (*h)[:last]
	if cap(*h) > smallBuffer && last < cap(*h)/4 {
		*h = slices.Clone(*h)
	}
	return nil
}
