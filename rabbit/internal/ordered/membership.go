package ordered

import (
	"cmp"
	"context"
	"errors"
	"math"
	"slices"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"golang.org/x/sync/semaphore"

	"github.com/anymq/anymq/api"
	"github.com/anymq/anymq/internal/kit"
	"github.com/anymq/anymq/rabbit/internal/format"
	"github.com/anymq/anymq/rabbit/internal/lease"
	"github.com/anymq/anymq/rabbit/internal/link"
	"github.com/anymq/anymq/rabbit/internal/ownership"
	"github.com/anymq/anymq/rabbit/internal/stream"
)

// active reports whether the source wants queues.
func (s *Source) active() bool {
	s.Mu.Lock()
	defer s.Mu.Unlock()
	return s.visiting > 0 || s.maxRun > 0 && (s.Callers > 0 || s.Window > 0 || s.Leases() > 0 || time.Since(s.LastCall) < idleAfter)
}

// drain stops all leasing and waits for the leases that are out, so that the next
// owner does not start on a key that is still being handled.
func (s *Source) drain(ctx context.Context) {
	for busy := true; busy; {
		busy = false
		s.Mu.Lock()
		for _, q := range s.queues {
			q.leaving = true
			busy = busy || q.leased > 0 && q.ch.Alive()
		}
		s.Mu.Unlock()
		if busy {
			select {
			case <-s.Serving: // for a queue's last lease, or the end of its channel
			case <-ctx.Done():
				return
			}
		}
	}
}

// serveMembership is a member of the group while the source is active.
func (s *Source) serveMembership(ctx context.Context) error {
	for !s.active() {
		select {
		case <-s.Serving:
		case <-ctx.Done():
			return nil
		}
	}
	conn, err := s.Conn(ctx)
	if err != nil {
		return err
	}
	if s.following != conn {
		if err := s.namespace.Follow(ctx, s.Tasks, conn); err != nil {
			return link.GroupError(s.group.Name, err)
		}
		s.following = conn
	}
	c, _ := s.namespace.Catalog()
	if g, err := s.Names.GroupIn(c, s.group.Name); err == nil && g.Kind == format.OrderedGroup {
		s.group = g // it may have been deleted and declared again
	}
	m, err := s.locks.Join(conn, s.group, s.Label)
	defer m.Leave()
	if err != nil {
		return err
	}
	s.setJoined(true)
	defer s.setJoined(false)
	defer s.closeChannels(func(*lease.Channel) bool { return true })
	return link.GroupError(s.group.Name, s.share(ctx, conn, m))
}

func (s *Source) setJoined(joined bool) {
	s.Mu.Lock()
	defer s.Mu.Unlock()
	s.joined = joined
}

// share keeps the open queues equal to the member's share.
func (s *Source) share(ctx context.Context, conn *link.Conn, m *ownership.Member) error {
	ctx, cancel := kit.Bind(ctx, conn.Life())
	defer cancel()
	defer s.drain(ctx)
	tick := time.NewTicker(ownership.BalanceEvery)
	defer tick.Stop()
	var keep []api.Queue
	for balance := true; s.active(); {
		c, newer := s.namespace.Catalog()
		r, ok := c.Groups[s.group.Name]
		if !ok || r.Generation != s.group.Generation {
			return format.UnknownGroup(s.group.Name, nil)
		}
		var err error
		if balance {
			if keep, err = m.Balance(ctx, r.AllQueues()); link.IsMissing(err) {
				return nil // after the drain, joining again shows whether the group is gone or was repaired
			} else if err != nil {
				return err
			}
			s.Mu.Lock()
			s.sharing = len(keep) < len(r.AllQueues())
			s.Mu.Unlock()
		}
		if err := s.arrange(ctx, conn, m, keep); err != nil {
			return err
		}
		balance = true
		select {
		case <-tick.C:
		case <-newer:
		case <-s.Serving:
			balance = false
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	return nil
}

// arrange closes the queues that are not to be kept once they are idle, and opens
// those that are missing.
func (s *Source) arrange(ctx context.Context, conn *link.Conn, m *ownership.Member, keep []api.Queue) error {
	s.Mu.Lock()
	leaving, busy := map[*lease.Channel]bool{}, map[*lease.Channel]bool{}
	for _, q := range s.queues {
		leaving[q.ch] = leaving[q.ch] || !kit.HasQueue(keep, q.id)
		busy[q.ch] = busy[q.ch] || q.leased > 0
	}
	var dirty []*queue
	for _, q := range s.queues {
		if q.leaving = leaving[q.ch]; q.dirty && q.leased == 0 {
			dirty = append(dirty, q)
		}
	}
	if len(s.queues) > 0 && s.Callers > 0 && len(busy) > 0 {
		s.Changed.Wake() // a queue may be staying after all
	}
	s.Mu.Unlock()
	for _, q := range dirty {
		_ = q.Save(ctx) // it stays dirty
	}

	var failed error
	s.closeChannels(func(ch *lease.Channel) bool {
		if ch.Life.Err() != nil {
			failed = context.Cause(ch.Life)
		}
		return ch.Life.Err() != nil || leaving[ch] && !busy[ch]
	})
	if failed != nil {
		s.control.Logger.Warn("anymq: an ordered queue's channel closed; its messages will come again", "group", s.group.Name, "error", failed)
		kit.Sleep(ctx, ownership.BalanceEvery)
	}
	open := func(id api.Queue) bool {
		return slices.ContainsFunc(s.queues, func(q *queue) bool { return q.id == id })
	}
	if err := m.Release(func(id api.Queue) bool { return !kit.HasQueue(keep, id) && !open(id) }); err != nil {
		return err
	}
	for _, id := range keep {
		if open(id) {
			continue
		}
		// A queue or stream may be electing a leader. The other queues go on meanwhile.
		err := s.openQueue(ctx, conn, id)
		if err == nil {
			s.opening.Reset()
		} else if failure := s.opening.GiveUp(link.Classify(link.GroupError(s.group.Name, err))); failure != nil || !conn.Alive() {
			return cmp.Or(failure, err)
		}
	}
	for _, q := range s.queues {
		s.fitPrefetch(ctx, q)
	}
	return nil
}

// openQueue starts consuming a queue whose lock the member holds.
func (s *Source) openQueue(ctx context.Context, conn *link.Conn, id api.Queue) error {
	name := s.Names.Ordered(s.group.Name, id)
	q := &queue{holder: s.Holder, id: id, append: s.append, stream: s.Names.State(s.group.Name, id), saving: semaphore.NewWeighted(1), dirty: true}
	var err error
	if q.inherited, err = s.readState(ctx, q.stream); err != nil {
		return err
	}
	if q.ch, err = s.channelForQueue(conn); err != nil {
		return err
	}
	waiting, err := q.ch.Inspect(name)
	if err != nil {
		return err
	}
	s.Mu.Lock()
	visiting := s.visiting
	q.maxRun, q.unseen = s.maxRun, min(visiting, waiting.Messages)
	s.Mu.Unlock()
	returned := q.inherited.Window
	if waiting.Consumers == 0 {
		returned = min(returned, waiting.Messages)
	}
	q.prefetch = min(max(prefetchFor(q.maxRun), returned, visiting), math.MaxUint16)
	if err := q.Save(ctx); err != nil {
		return err
	}
	if q.expected = min(q.maxRun, waiting.Messages); q.expected > 1 {
		q.pausedUntil = time.Now().Add(fillPatience)
	}
	if q.active, err = s.startConsumer(q, q.prefetch); err != nil {
		return err
	}
	s.Mu.Lock()
	defer s.Mu.Unlock()
	s.queues = append(s.queues, q)
	s.Changed.Wake()
	return nil
}

func (s *Source) readState(ctx context.Context, register string) (*format.OrderedState, error) {
	ctx, cancel := context.WithTimeout(ctx, stream.EmptyAfter+saveTimeout)
	defer cancel()
	return link.AskOnce(ctx, s.control, func(ctx context.Context, session *link.Session) (*format.OrderedState, error) {
		state := &format.OrderedState{}
		t, err := stream.New(session, register, s.append).ReadExactly(ctx)
		if err == nil && t.Last != nil {
			err = format.DecodeRecord(register, t.Last.Body, state)
		}
		return state, err
	})
}

// channelForQueue gives a queue a channel of its own, so that it can be handed over
// alone. Queues share one when channels run out.
func (s *Source) channelForQueue(conn *link.Conn) (*lease.Channel, error) {
	for _, ch := range s.channels {
		if ch.Alive() && !slices.ContainsFunc(s.queues, func(q *queue) bool { return q.ch == ch }) {
			return ch, nil
		}
	}
	if n := len(s.channels); n > 0 && n+ownership.MemberChannels >= s.MaxChannels {
		return s.channels[len(s.queues)%n], nil
	}
	ch, err := s.OpenChannel(conn, s.group)
	if ch != nil {
		s.channels = append(s.channels, ch)
	}
	return ch, err
}

// closeChannels hands back the queues of the channels that pick selects.
func (s *Source) closeChannels(pick func(*lease.Channel) bool) {
	s.channels = slices.DeleteFunc(s.channels, func(ch *lease.Channel) bool {
		if !pick(ch) {
			return false
		}
		var closing []*queue
		s.Mu.Lock()
		s.queues = slices.DeleteFunc(s.queues, func(q *queue) bool {
			if q.ch == ch {
				closing = append(closing, q)
			}
			return q.ch == ch
		})
		s.Mu.Unlock()
		if ch.Alive() && ch.MayDropAcks() {
			// A get is answered only after the acks before it. An ordered queue refuses
			// gets, so this asks the members' queue, which is in the same write-ahead log.
			_, _ = ch.Get(s.Names.Members(s.group.Name))
		}
		ch.End(amqp.ErrClosed)
		for _, q := range closing {
			if err := q.save(s.Tasks.Context(), true); err != nil && !errors.Is(err, link.ErrNoStream) && ch.AMQP.Conn.Alive() {
				s.control.Logger.Warn("anymq: an ordered queue's next message may lose an attempt", "group", s.group.Name, "error", err)
			}
		}
		ch.Close()
		return true
	})
}
