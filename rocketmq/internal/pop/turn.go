package pop

import (
	"context"
	"errors"
	"time"

	"github.com/anymq/anymq/internal/kit"
	"github.com/anymq/anymq/rocketmq/internal/transport"
)

const (
	// turnTime is how long a poller stays with an ordered queue, before it lets the
	// broker choose among the free queues again.
	turnTime = 100 * time.Millisecond
	// shortenTries bounds the POPs that try to cut a run down to its head.
	shortenTries = 100
)

var errQueueBusy = errors.New("an ordered queue was too busy to give its head alone")

// turn is a poller's stay with one ordered queue, for as long as each run is acked whole.
// The next head is then almost surely new, so one POP of that queue can take the next run,
// where [poller.popRun] needs three requests.
type turn struct {
	queue int
	// next is the offset that follows the last run, of which no note says anything.
	next int64
	ends time.Time
}

// nextTurn returns a free queue whose turn goes on, or nil. The caller holds s.mu.
func (p *poller) nextTurn() *turn {
	for len(p.turns) > 0 {
		t := p.turns[0]
		if p.turns = p.turns[1:]; time.Now().Before(t.ends) && p.runs[t.queue] == nil {
			return t
		}
	}
	return nil
}

// takeTurn makes the run part of t, or the first of a new turn if t is nil. The caller holds s.mu.
func (r *run) takeTurn(t *turn) {
	if r.turnEnds = time.Now().Add(turnTime); t != nil {
		r.turnEnds = t.ends
	}
}

// continueTurn is told of a run that has ended. The caller holds s.mu.
func (r *run) continueTurn() {
	next := r.leases[len(r.leases)-1].handle.Offset + 1
	if !r.turnEnds.IsZero() && r.acked == len(r.leases) && !r.noted.Covers(next) {
		r.poller.turns = append(r.poller.turns, &turn{queue: r.queue.ID, next: next, ends: r.turnEnds})
	}
}

// popInTurn takes the next run of a turn's queue.
func (p *poller) popInTurn(ctx context.Context, req transport.PopRequest, t *turn, noted *followers) (transport.Popped, error) {
	req.Queue = t.queue
	whole, err := p.broker.Pop(ctx, req)
	if err != nil || len(whole.Messages) == 0 {
		return whole, err
	}
	first := &whole.Messages[0]
	if first.Offset == t.next && first.Redeliveries == 0 {
		noted.known = true
	}
	if len(whole.Messages) == 1 || !p.goesAlone(ctx, first, noted) {
		return whole, nil
	}
	// Another member has had the queue meanwhile. With the same AttemptID, a POP of the
	// head replaces the first, and the broker forgets that the followers were delivered.
	req.Limit = 1
	pauses := kit.NewBackoff(time.Millisecond, 20*time.Millisecond)
	for range shortenTries {
		// The POP finds nothing while another has the queue's lock.
		if head, err := p.broker.Pop(ctx, req); err != nil || len(head.Messages) > 0 {
			return head, err
		}
		pauses.Pause(ctx)
	}
	return transport.Popped{}, errQueueBusy
}
