package rabbit

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/anymq/anymq/api"
	"github.com/anymq/anymq/driver"
	"github.com/anymq/anymq/rabbit/internal/link"
)

var errNotCommitted = fmt.Errorf("%w: another message of the transaction was lost", api.ErrUnavailable)

// commit sends and acks in one transaction of the channel that holds the leases.
func (h *holder) commit(ctx context.Context, outcomes []driver.Outcome, sends []driver.Outgoing, results *failures) []error {
	claims := h.claim(outcomes, results)
	defer h.unclaim(claims)
	if results.errs != nil {
		return results.fill(errNotCommitted)
	}
	parcels, err := h.vet(ctx, sends)
	if err != nil {
		return results.fill(err)
	}
	if len(claims) == 0 {
		return results.fill(h.commitAlone(ctx, parcels))
	}
	in := claims[0].in
	if slices.ContainsFunc(claims, func(c claim) bool { return c.in != in }) {
		return results.fill(errNotCommitted) // a source has one live channel, so one has just died
	}
	return results.fill(h.ack(ctx, in, claims, parcels))
}

// wrapReturns picks the claims that go straight back to their queue, if their copies
// can commit with their acks. A crash between the two would have the message answered
// twice. A commit does not report a full queue, so the copies take the cascade's
// shortest level, which waits for room.
func (h *holder) wrapReturns(ctx context.Context, claims []claim) (returned []claim, copies []parcel, rest []claim) {
	const shortest = 1
	returns := func(c claim) bool {
		return c.outcome.Verb == driver.Release || c.outcome.Verb == driver.Retry && c.outcome.Delay <= 0
	}
	if !h.atomic || h.names.attached() || !slices.ContainsFunc(claims, returns) || h.declareLevels(ctx, shortest) != nil {
		return nil, nil, claims
	}
	for _, c := range claims {
		if returns(c) {
			returned = append(returned, c)
		} else {
			rest = append(rest, c)
		}
	}
	copies = make([]parcel, len(returned))
	for i, c := range returned {
		h.wrapCopy(&copies[i], c)
		copies[i].levels = shortest
	}
	return returned, copies, rest
}

// vet finds beforehand what the broker would object to: it would close the
// channel over an unknown topic, and commit in spite of an unroutable message.
func (h *holder) vet(ctx context.Context, sends []driver.Outgoing) ([]parcel, error) {
	parcels := make([]parcel, len(sends))
	found := map[string]bool{}
	var known *catalog
	for i := range sends {
		m := &sends[i]
		if !found[m.Topic] {
			if err := h.findTopic(ctx, m.Topic); err != nil {
				return nil, err
			}
			found[m.Topic] = true
		}
		if m.Mandatory && known == nil {
			if h.names.attached() {
				return nil, errAttached("send a Mandatory message in an Atomic transaction")
			}
			var err error
			if known, err = h.catalog(ctx); err != nil {
				return nil, err
			}
		}
		if m.Mandatory && !known.keeps(m.Topic, m.Tag) {
			return nil, fmt.Errorf("%w: no group or log takes tag %q of topic %q", api.ErrUnroutable, m.Tag, m.Topic)
		}
		h.wrap(&parcels[i], m)
		if err := h.planDelay(ctx, &parcels[i]); err != nil {
			return nil, err
		}
	}
	return parcels, nil
}

// commitAlone commits sends that come with no ack.
func (h *holder) commitAlone(ctx context.Context, parcels []parcel) error {
	conn, err := h.link.Get(ctx)
	if err == nil {
		_, err = detach(ctx, h.hands, func() (struct{}, error) {
			s := &session{conn: conn}
			defer s.close()
			return struct{}{}, s.do(func(ch *link.Channel) error {
				if err := ch.Tx(); err != nil {
					return err
				}
				return h.publishAndCommit(ch, parcels)
			})
		})
	}
	switch {
	case err == nil || lasting(err) != nil:
		return lasting(err)
	case conn == nil:
		return interrupted(ctx, api.ErrUnavailable, h.link.Trouble())
	}
	return fmt.Errorf("%w: %w", api.ErrUnknownOutcome, err)
}

func (h *holder) publishAndCommit(ch *link.Channel, parcels []parcel) error {
	for i := range parcels {
		p := &parcels[i]
		if err := ch.Publish(h.names.address(p), p.key, false, false, p.msg); err != nil {
			return err
		}
	}
	return ch.TxCommit()
}

// transact finishes a transaction whose acks have been written, with the given
// result. It gives up the intake's turn once the broker has answered.
func (h *holder) transact(ctx context.Context, in *intake, sends []parcel, written error) error {
	if written != nil {
		in.turn.give()
		return fmt.Errorf("%w: %w", api.ErrLeaseLost, written)
	}
	_, err := detach(ctx, h.hands, func() (struct{}, error) {
		defer in.turn.give()
		err := h.publishAndCommit(in.ch, sends)
		if err != nil && !in.ch.IsClosed() {
			in.ch.Conn.Abort() // or the next commit would complete half of this one
		}
		err = in.ch.Explain(err)
		// A broker that crashes as it commits may keep the acks alone.
		if copies := len(sends) > 0 && sends[0].to.queue != ""; copies && err != nil && !missing(err) && lasting(err) == nil {
			h.hands.spawn(func() { h.publisher.send(h.hands.life, sends) })
		}
		return struct{}{}, err
	})
	switch {
	case err == nil:
		return nil
	case errors.Is(err, ctx.Err()):
		return interrupted(ctx, api.ErrUnknownOutcome, h.link.Trouble())
	case missing(err):
		h.cascade.forget()
		return fmt.Errorf("%w: %w: %w", api.ErrLeaseLost, api.ErrUnknownTopic, err)
	case lasting(err) != nil:
		return fmt.Errorf("%w: %w", api.ErrLeaseLost, lasting(err))
	}
	return fmt.Errorf("%w: %w: %w", api.ErrLeaseLost, api.ErrUnknownOutcome, err)
}
