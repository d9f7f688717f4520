package rabbit

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/anymq/anymq/api"
	"github.com/anymq/anymq/rabbit/internal/link"
)

// owner holds a Pull member's queues. It commits on the connection that has their
// locks, so that no commit lands after they have gone. That is not the one that
// reads, since the broker stops reading from a publisher in an alarm.
type owner struct {
	log  *logSet
	link *link.Link
	bell bell
	// turn is held from a commit's check of ownership to its confirm, and while a
	// lock is released.
	turn turn

	// The log's mutex guards the rest. writer is nil between memberships.
	writer *session
	// share is what the member should read. Of the queues that it owns, announced
	// have been in a view, and resigned are no longer wanted by the reader.
	share, announced, resigned []api.Queue
}

func newOwner(l *logSet, on *link.Link) *owner {
	o := &owner{log: l, link: on, bell: newBell(), turn: make(turn, 1)}
	l.keep(on, o.serve)
	return o
}

// keepOnly gives up the announced queues that the reader no longer has.
func (o *owner) keepOnly(known []api.Queue) {
	o.announced = slices.DeleteFunc(o.announced, func(q api.Queue) bool {
		if has(known, q) {
			return false
		}
		o.resigned = insert(o.resigned, q)
		o.log.dropReader(q)
		o.bell.ring()
		return true
	})
}

func (o *owner) told(share []api.Queue) {
	for _, q := range share {
		o.announced = insert(o.announced, q)
	}
}

func (o *owner) view(all, known []api.Queue) (share, lost []api.Queue) {
	for _, q := range known {
		if !has(o.announced, q) {
			lost = append(lost, q)
		}
	}
	for _, q := range o.share {
		if has(all, q) && !has(lost, q) && !has(o.resigned, q) {
			share = append(share, q)
		}
	}
	return share, lost
}

// serve is a member of the group until the connection or the group ends.
func (o *owner) serve(conn *link.Conn) error {
	l := o.log
	ctx, cancel := within(l.hands.life, conn.Life())
	defer cancel()
	m, err := l.join(conn, l.group, l.label)
	defer o.retire(m)
	if err != nil {
		return err
	}
	l.mu.Lock()
	o.writer, l.failure = &session{conn: conn}, nil
	l.mu.Unlock()

	tick := time.NewTicker(balanceEvery)
	defer tick.Stop()
	for {
		c, newer := l.catalogs.current()
		g, err := l.groupNow(c)
		if err == nil {
			err = o.rebalance(ctx, m, g.subscribedQueues())
		}
		if err != nil {
			return err
		}
		select {
		case <-tick.C:
		case <-newer:
		case <-o.bell:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

func (o *owner) rebalance(ctx context.Context, m *membership, all []api.Queue) error {
	l := o.log
	l.mu.Lock()
	resigned := slices.Clone(o.resigned)
	unwanted := slices.DeleteFunc(slices.Clone(m.held), func(q api.Queue) bool {
		return !has(resigned, q) && (has(o.announced, q) || has(o.share, q))
	})
	o.share = slices.DeleteFunc(o.share, func(q api.Queue) bool { return has(unwanted, q) })
	l.mu.Unlock()
	if len(unwanted) > 0 {
		if err := o.turn.take(ctx); err != nil {
			return err
		}
		err := m.release(func(q api.Queue) bool { return has(unwanted, q) })
		o.turn.give()
		if err != nil {
			return err
		}
	}
	keep, err := m.balance(ctx, all)
	if err != nil {
		return err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	o.resigned = slices.DeleteFunc(o.resigned, func(q api.Queue) bool { return has(resigned, q) })
	if !slices.Equal(o.share, keep) || len(resigned) > 0 {
		o.share = keep
		l.changed.notify()
	}
	return nil
}

// retire ends a membership, after any commit that is on its way.
func (o *owner) retire(m *membership) {
	l := o.log
	l.mu.Lock()
	writer := o.writer
	o.writer, o.share, o.announced, o.resigned = nil, nil, nil, nil
	l.changed.notify()
	l.mu.Unlock()
	o.turn <- struct{}{}
	defer o.turn.give()
	if writer != nil {
		writer.close()
	}
	m.leave()
}

// commit stores the offsets of the queues that the member owns.
func (o *owner) commit(ctx context.Context, offsets api.Offsets) error {
	l := o.log
	if o.turn.take(ctx) != nil {
		return interrupted(ctx, api.ErrUnavailable, o.link.Trouble())
	}
	var entries []entry
	var foreign error
	l.mu.Lock()
	writer := o.writer
	for q, offset := range offsets {
		if has(o.announced, q) && writer.conn.Alive() {
			entries = append(entries, l.names.offsetEntry(l.group.name, q, offset))
		} else {
			foreign = fmt.Errorf("%w: queue %s is not this member's", api.ErrLeaseLost, q)
		}
	}
	l.mu.Unlock()
	if len(entries) == 0 {
		o.turn.give()
		return foreign
	}
	_, err := detach(ctx, l.hands, func() (struct{}, error) {
		defer o.turn.give()
		return struct{}{}, writer.write(l.names.router(), entries...)
	})
	switch err = groupError(l.group.name, err); {
	case err == nil:
		return foreign
	case lasting(err) != nil:
		return lasting(err)
	case errors.Is(err, ctx.Err()):
		return interrupted(ctx, api.ErrUnknownOutcome, o.link.Trouble())
	case !writer.conn.Alive():
		return fmt.Errorf("%w: %w: %w", api.ErrLeaseLost, api.ErrUnknownOutcome, err)
	}
	return fmt.Errorf("%w: %w", api.ErrUnknownOutcome, err)
}
