package sqlbroker

import (
	"sync"
	"time"
)

const (
	// cheapScan is the cost up to which every claim starts at the beginning.
	cheapScan = 10 * time.Millisecond
	// A source spends about one part in rescanShare of its time on such claims, but makes
	// one at least every longestRescan.
	rescanShare   = 10
	longestRescan = 5 * time.Second
	// usualCommit is how far back a source that has caught up keeps looking.
	usualCommit = time.Second
)

// cursor is the due time from which a plain group's next claim looks. While any old
// snapshot is open, PostgreSQL keeps the rows of settled messages at the start of the index,
// and a claim would walk over all of them. A sender may commit a row behind the cursor,
// so some claims start at the beginning anyway.
type cursor struct {
	mu       sync.Mutex
	from     int64
	rescanAt time.Time
}

func (c *cursor) start() int64 {
	c.mu.Lock()
	defer c.mu.Unlock()
	if time.Now().Before(c.rescanAt) {
		return c.from
	}
	return 0
}

// passed notes a claim that has ended.
func (c *cursor) passed(cl *claim, took time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if cl.from == 0 && took > cheapScan {
		c.rescanAt = time.Now().Add(min(rescanShare*took, longestRescan))
	}
	if n := len(cl.rows); n == cl.limit {
		c.from = cl.rows[n-1].readyAt
	} else {
		c.from = cl.now - usualCommit.Milliseconds()
	}
}

func (c *cursor) untilRescan() time.Duration {
	c.mu.Lock()
	defer c.mu.Unlock()
	return time.Until(c.rescanAt)
}
