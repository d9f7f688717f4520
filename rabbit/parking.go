package rabbit

import (
	"time"

	"github.com/anymq/anymq/api"
)

// An attached client has no delay cascade. Its retry goes straight back to the
// queue, marked with its time, and whoever gets it parks it until then.
const (
	// maxParked bounds the messages that are parked beyond the window.
	maxParked = 1024
	// maxParking keeps a message well within the broker's consumer timeout.
	maxParking = 10 * time.Minute
)

type parking struct {
	parked map[*held]*time.Timer
	// room is what the window has been widened by. It only falls when nothing is
	// parked, since narrowing a window is slow.
	room int
}

// notBefore is the zero time for a message that is due.
func (b *broker) notBefore(m *held) time.Time {
	if !b.names.attached() || m.delivery.Exchange != "" {
		return time.Time{}
	}
	due := timeOf(m.delivery.Headers[headerNotBefore])
	if wait := time.Until(due); wait <= 0 || wait > api.MaxDelay+time.Hour {
		return time.Time{}
	}
	return due
}

func (s *plainSource) park(m *held, due time.Time) {
	if s.parked == nil {
		s.parked = map[*held]*time.Timer{}
	}
	s.parked[m] = time.AfterFunc(min(time.Until(due), maxParking), func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.parked[m] == nil {
			return
		}
		delete(s.parked, m)
		if s.notBefore(m).IsZero() {
			s.ready = append(s.ready, m)
		} else {
			s.giveBack([]*held{m})
		}
		s.changed.notify()
		s.bell.ring()
	})
	s.bell.ring()
}

// headroom is how many messages beyond the window may be held.
func (p *parking) headroom() int {
	if p.room = min(max(p.room, len(p.parked)), maxParked); len(p.parked) == 0 {
		p.room = 0
	}
	return p.room
}

func (p *parking) unparkAll() (ms []*held) {
	for m, timer := range p.parked {
		timer.Stop()
		ms = append(ms, m)
	}
	clear(p.parked)
	return ms
}
