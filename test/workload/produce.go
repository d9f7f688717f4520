package workload

import (
	"context"
	"errors"
	"log"
	"sync"
	"time"

	"github.com/anymq/anymq/api"
)

// produce sends what the parent asks for. Like a careful application, it sends again what a fault has failed.
func (p *process) produce(ctx context.Context, commands <-chan command) error {
	var failed numbers
	var current command
	var since time.Time
	sent, sentBefore := p.Sent, p.Sent
	tick := time.NewTicker(5 * time.Millisecond)
	defer tick.Stop()
	for {
		select {
		case <-ctx.Done():
			return nil
		case current = <-commands:
			since, sentBefore = time.Now(), sent
		case <-tick.C:
		}
		for _, n := range failed.take() {
			p.send(ctx, n, &failed)
		}
		due := current.UpTo
		if current.Rate > 0 {
			due = min(due, sentBefore+int(time.Since(since).Seconds()*float64(current.Rate)))
		}
		for sent < due && ctx.Err() == nil {
			sent++
			p.send(ctx, sent, &failed)
		}
	}
}

func (p *process) send(ctx context.Context, n int, failed *numbers) {
	turn := n % len(p.clients)
	done := func(_ string, err error) {
		switch {
		case err == nil:
			Event{Kind: Confirmed, Client: p.ID + turn, Message: n}.write(p.journal)
		case ctx.Err() != nil:
		case temporary(err):
			log.Printf("sending %d again: %v", n, err)
			Event{Kind: Resent, Client: p.ID + turn, Message: n}.write(p.journal)
			failed.add(n)
		default:
			log.Fatalf("send %d: %v", n, err)
		}
	}
	if err := p.clients[turn].SendAsync(ctx, p.Shape.message(n), done); err != nil {
		done("", err)
	}
}

// temporary reports whether a fault of the link or the broker explains the error.
func temporary(err error) bool {
	return errors.Is(err, api.ErrUnavailable) || errors.Is(err, api.ErrUnknownOutcome) || errors.Is(err, api.ErrLeaseLost)
}

type numbers struct {
	mu   sync.Mutex
	list []int
}

func (s *numbers) add(n int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.list = append(s.list, n)
}

func (s *numbers) take() (list []int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	list, s.list = s.list, nil
	return list
}
