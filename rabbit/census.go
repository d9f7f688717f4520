package rabbit

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"
)

const censusEvery = time.Second

// census finds the seats of a group that no live member has. The broker goes on
// counting the members on a node that has died, until it returns.
type census struct {
	mu      sync.Mutex
	pending int
	next    time.Time
	// A seat is vacant if its node is down, or if it is free twice running, since
	// members move.
	silent, silentBefore, vacant []int
}

// take starts a round of probes, one for each seat, if that is due. It does not
// wait for them.
func (c *census) take(ctx context.Context, p *publisher, seats int, seatLock func(int) string) {
	c.mu.Lock()
	due := c.pending == 0 && !time.Now().Before(c.next)
	if due {
		c.pending = seats
	}
	c.mu.Unlock()
	if !due {
		return
	}
	probes := make([]parcel, seats)
	for seat := range probes {
		probes[seat] = p.names.probe(seatLock(seat))
	}
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	p.ship(ctx, probes, func(seat int, err error) {
		if c.answer(seat, err) {
			cancel()
		}
	})
}

func (c *census) answer(seat int, err error) (last bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	// No answer, as in an alarm, says nothing about the seat.
	if err != nil && !errors.Is(err, context.DeadlineExceeded) {
		c.silent = append(c.silent, seat)
	}
	if errors.Is(err, errRefused) {
		c.silentBefore = append(c.silentBefore, seat)
	}
	if c.pending--; c.pending > 0 {
		return false
	}
	c.vacant = slices.DeleteFunc(slices.Clone(c.silent), func(seat int) bool { return !slices.Contains(c.silentBefore, seat) })
	c.silent, c.silentBefore, c.next = nil, c.silent, time.Now().Add(censusEvery)
	return true
}

// vacantBelow counts the vacant seats under a number, but for the member's own.
func (c *census) vacantBelow(number, own int) (count int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, seat := range c.vacant {
		if seat < number && seat != own {
			count++
		}
	}
	return count
}
