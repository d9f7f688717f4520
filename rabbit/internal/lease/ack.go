package lease

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/anymq/anymq/api"
	"github.com/anymq/anymq/internal/kit"
)

// Quick handlers finish slightly out of order, and behind one unfinished message each ack needs a frame
// of its own, which costs the broker far more. So more than fewSingles of them wait for up to ackPatience.
const (
	fewSingles  = 8
	ackPatience = time.Millisecond
)

// ackCall is the acks of one Settle. The holder's mutex guards it.
type ackCall struct {
	claims  []claim
	written chan struct{} // closed once err is set
	err     error
}

func (a *ackCall) isWritten() bool {
	select {
	case <-a.written:
		return true
	default:
		return false
	}
}

// heldBackBy returns a consumer whose acks are being held back, if the call has one of them.
func (a *ackCall) heldBackBy() *Consumer {
	for _, c := range a.claims {
		if c.Consumer != nil && c.Consumer.HoldAcks {
			return c.Consumer
		}
	}
	return nil
}

// ack ends the leases, and returns once that has left the process.
func (h *Holder) ack(ctx context.Context, ch *Channel, claims []claim) error {
	if len(claims) == 0 {
		return nil
	}
	call := &ackCall{claims: claims, written: make(chan struct{})}
	if err := h.awaitWritten(ctx, ch, call); err != nil {
		return err
	}
	err := call.err
	if err == nil {
		err = ch.AMQP.Conn.Flush(ctx)
	}
	if err != nil && errors.Is(err, ctx.Err()) {
		return kit.Interrupted(ctx, api.ErrUnknownOutcome, nil)
	}
	if err != nil {
		return fmt.Errorf("%w: %w", api.ErrLeaseLost, err)
	}
	return nil
}

// awaitWritten waits until a call's acks are no longer held back, and sees that they are written.
func (h *Holder) awaitWritten(ctx context.Context, ch *Channel, call *ackCall) error {
	h.Mu.Lock()
	defer h.Mu.Unlock()
	ch.ackCalls = append(ch.ackCalls, call)
	defer func() { ch.ackCalls = slices.DeleteFunc(ch.ackCalls, func(a *ackCall) bool { return a == call }) }()
	// Only a plain group's Push acks in the background. Any other wait would hold up the
	// application's call, or the next messages of an ordered queue.
	mayWait := h.Window > 0 && call.claims[0].Queue == nil
	for !call.isWritten() {
		switch consumer := call.heldBackBy(); {
		case !ch.Alive():
			return leaseLost(&Message{Channel: ch})
		case consumer == nil && mayWait && ch.singles() > fewSingles:
			mayWait = false
			h.Mu.Unlock()
			select {
			case <-call.written:
			case <-time.After(ch.ackPatience):
			}
			h.Mu.Lock()
		case consumer == nil:
			h.writeTogether(ch)
		case ctx.Err() != nil:
			return kit.Interrupted(ctx, api.ErrUnavailable, nil)
		default:
			h.Mu.Unlock()
			select {
			case <-consumer.gone:
			case <-ctx.Done():
			}
			h.Mu.Lock()
		}
	}
	return nil
}

// freeCalls returns the calls whose acks are neither written nor held back.
func (c *Channel) freeCalls() []*ackCall {
	return slices.DeleteFunc(slices.Clone(c.ackCalls), func(a *ackCall) bool { return a.isWritten() || a.heldBackBy() != nil })
}

// singles counts the acks that would need a frame each if the free calls were written now.
func (c *Channel) singles() int {
	var tags []uint64
	for _, call := range c.freeCalls() {
		tags = slices.Grow(tags, len(call.claims))
		for _, claim := range call.claims {
			tags = append(tags, claim.Delivery.DeliveryTag)
		}
	}
	return c.ledger.Singles(tags)
}

// writeTogether writes the acks of all the calls that are free to go. Calls that waited for the
// same consumer wake in any order, and only the lowest tags could go as one if each wrote its own.
func (h *Holder) writeTogether(ch *Channel) {
	calls := ch.freeCalls()
	var ms []*Message
	for _, call := range calls {
		ms = slices.Grow(ms, len(call.claims))
		for _, c := range call.claims {
			ms = append(ms, c.Message)
			h.forget(c.Message)
		}
	}
	err := ch.writeAcks(ms)
	for _, call := range calls {
		call.err = err
		close(call.written)
	}
}

// forget ends the lease of a message that is being acked.
func (h *Holder) forget(m *Message) {
	delete(h.leases, m.Lease.Receipt)
	if m.Consumer != nil {
		m.Consumer.Unacked--
	}
	switch {
	case m.Queue != nil:
		m.Queue.Remove(m)
	case h.Window > 0 && (m.Consumer == nil || m.Consumer.cancelling):
		h.Serving.Wake() // its place in the window needs new credit
	}
}
