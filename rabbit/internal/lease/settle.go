package lease

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/anymq/anymq/api"
	"github.com/anymq/anymq/driver"
	"github.com/anymq/anymq/internal/kit"
	"github.com/anymq/anymq/rabbit/internal/format"
	"github.com/anymq/anymq/rabbit/internal/link"
	"github.com/anymq/anymq/rabbit/internal/publish"
)

// claim is one outcome whose message a Settle has to itself.
type claim struct {
	*Message
	outcome *driver.Outcome
	index   int
}

// ErrNotAtomic refuses AMQP's transactions, whose commit can report success, keep the
// acks and drop the sends.
var ErrNotAtomic = fmt.Errorf("%w: RabbitMQ cannot commit sends and acks as one", errors.ErrUnsupported)

// Settle implements [driver.Source].
func (h *Holder) Settle(ctx context.Context, outcomes []driver.Outcome, sends []driver.Outgoing) []error {
	h.Mu.Lock()
	closed := h.Closed
	h.Mu.Unlock()
	var err error
	switch {
	case len(outcomes)+len(sends) == 0:
		return nil
	case closed:
		err = api.ErrClosed
	case ctx.Err() != nil:
		err = kit.Interrupted(ctx, api.ErrUnavailable, nil)
	case len(sends) > 0:
		err = ErrNotAtomic
	default:
		return h.Apply(ctx, outcomes)
	}
	return kit.FailAll(max(len(outcomes), 1), err)
}

// Apply is Settle for the source itself, which gives messages back while it closes.
func (h *Holder) Apply(ctx context.Context, outcomes []driver.Outcome) []error {
	results := kit.NewResults(len(outcomes))
	claims := h.claim(outcomes, &results)
	defer h.unclaim(claims)
	rest, queues := h.putBack(claims)
	for len(rest) > 0 {
		// Nearly always, they are all of one channel.
		ch := rest[0].Channel
		same, others := rest, []claim(nil)
		if elsewhere := func(c claim) bool { return c.Channel != ch }; slices.ContainsFunc(rest, elsewhere) {
			same = slices.DeleteFunc(slices.Clone(rest), elsewhere)
			others = slices.DeleteFunc(slices.Clone(rest), func(c claim) bool { return c.Channel == ch })
		}
		stored := h.storeCopies(ctx, ch, same, &results)
		if err := h.ack(ctx, ch, stored); err != nil {
			for _, c := range stored {
				results.Set(c.index, err)
			}
		}
		rest = others
	}
	for _, q := range queues {
		_ = q.Save(ctx) // the source tries again
	}
	return results.Errors()
}

// claim takes the messages out of other calls' reach.
func (h *Holder) claim(outcomes []driver.Outcome, results *kit.Results) []claim {
	claims := make([]claim, 0, len(outcomes))
	h.Mu.Lock()
	defer h.Mu.Unlock()
	var alive *Channel
	for i := range outcomes {
		m := h.leases[outcomes[i].Receipt]
		if m == nil || m.settling || m.Channel != alive && !m.Channel.Alive() {
			results.Set(i, leaseLost(m))
			continue
		}
		alive = m.Channel
		m.settling, m.reject = true, false
		claims = append(claims, claim{m, &outcomes[i], i})
	}
	return claims
}

// unclaim lets go of the messages that are still leased under the same receipt.
func (h *Holder) unclaim(claims []claim) {
	h.Mu.Lock()
	defer h.Mu.Unlock()
	for _, c := range claims {
		if c.Lease.Receipt == c.outcome.Receipt {
			c.settling = false
		}
	}
}

// putBack settles what stays at the head of an ordered queue. It returns the
// other claims, and the queues whose state has changed.
func (h *Holder) putBack(claims []claim) (rest []claim, queues []OrderedQueue) {
	if len(claims) == 0 || claims[0].Queue == nil {
		return claims, nil
	}
	h.Mu.Lock()
	defer h.Mu.Unlock()
	for _, c := range claims {
		if verb := c.outcome.Verb; verb != driver.Retry && verb != driver.Release {
			rest = append(rest, c)
			continue
		}
		c.Queue.PutBack(c.Message, c.outcome)
		if !slices.Contains(queues, c.Queue) {
			queues = append(queues, c.Queue)
		}
	}
	return rest, queues
}

// storeCopies stores the copies that outcomes call for, and returns the claims
// that can now be acked.
func (h *Holder) storeCopies(ctx context.Context, ch *Channel, claims []claim, results *kit.Results) []claim {
	var copies []publish.Request
	var copied []claim
	for _, c := range claims {
		switch {
		case c.outcome.Verb == driver.Ack || ch.group.Name == "": // a broadcast keeps nothing
		case c.outcome.Verb == driver.DeadLetter && ch.group.DeadQueue == "":
			c.reject = true
		default:
			if copies == nil {
				copies = make([]publish.Request, 0, len(claims))
			}
			copies = copies[:len(copies)+1]
			h.makeCopy(&copies[len(copies)-1], c)
			copied = append(copied, c)
		}
	}
	if len(copies) == 0 {
		return claims
	}
	// Once the originals are back in their queue, copies would be duplicates.
	ctx, cancel := kit.Bind(ctx, ch.Life)
	defer cancel()
	if !ch.Alive() {
		cancel()
	}
	h.noteCopying(1)
	errs := h.pool.sender.Send(ctx, copies)
	h.noteCopying(-1)
	if errs == nil {
		return claims
	}
	for i, err := range errs {
		if errors.Is(err, api.ErrUnknownTopic) {
			ch.End(link.ErrCancelled) // the group has been deleted, or is a new one of that name
			h.Serving.Wake()
		}
		switch {
		case err != nil && ch.Life.Err() != nil:
			err = leaseLost(copied[i].Message)
		case errors.Is(err, api.ErrUnroutable):
			err = fmt.Errorf("%w: queue %q does not exist", api.ErrUnavailable, copies[i].Key)
		}
		results.Set(copied[i].index, err)
	}
	return slices.DeleteFunc(slices.Clone(claims), func(c claim) bool { return results.Errors()[c.index] != nil })
}

func (h *Holder) noteCopying(change int) {
	h.Mu.Lock()
	defer h.Mu.Unlock()
	h.Copying += change
}

// makeCopy makes the request that takes a held message's place. A copy starts with
// no count in the broker, so its headers carry the attempt.
func (h *Holder) makeCopy(r *publish.Request, c claim) {
	g, outcome := c.Channel.group, c.outcome
	r.Msg = format.Recopy(&c.Delivery, &c.Lease.Message)
	headers := r.Msg.Headers
	delete(headers, format.HeaderUnproven)
	if outcome.Verb == driver.DeadLetter {
		headers[format.HeaderDeadAt], headers[format.HeaderDeadAttempts] = format.UniqueMicros(), int64(outcome.Attempts)
		headers[format.HeaderDeadReason], headers[format.HeaderDeadCause] = string(outcome.Reason), outcome.Cause
		h.pool.retry.Prepare(r, 0)
		r.AddressTo(g, g.DeadQueue)
		return
	}
	next := c.Lease.After(outcome.Verb)
	headers[format.HeaderAttempt] = int64(min(next.Attempt, format.MaxAttempt))
	if next.Orphaned {
		headers[format.HeaderOrphaned] = true
	}
	if next.Unproven {
		headers[format.HeaderUnproven] = true
	}
	if outcome.Verb == driver.Release {
		format.SetTime(headers, format.HeaderNotBefore, h.pool.retry.NotBefore(&c.Delivery))
	}
	h.pool.retry.Prepare(r, outcome.Delay)
	r.AddressTo(g, h.Names.Group(g.Name))
}
