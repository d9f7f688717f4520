package sqlbroker

import (
	"context"
	"errors"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/anymq/anymq/api"
	"github.com/anymq/anymq/driver"
	"github.com/anymq/anymq/internal/kit"
	"github.com/anymq/anymq/internal/kit/sqlbroker/sqldb"
)

// groupQuery is a query of one group's messages, with a form for each of the two indexes.
// In its text, {of group} stands for the condition, whose $1 is the group.
type groupQuery struct{ plain, ordered *sqldb.Query }

func newGroupQuery(text string) groupQuery {
	form := func(condition string) *sqldb.Query {
		return sqldb.NewQuery(strings.ReplaceAll(text, "{of group}", "group_id = $1 AND "+condition))
	}
	return groupQuery{form(`queue = ''`), form(`queue <> ''`)}
}

// of returns the statement for a group. args are $2 and onwards.
func (q groupQuery) of(g *group, args ...any) sqldb.Statement {
	if g.Ordered {
		return q.ordered.With(append([]any{g.id}, args...)...)
	}
	return q.plain.With(append([]any{g.id}, args...)...)
}

// source keeps no standing subscription, whatever the Window: each Fetch claims rows.
type source struct {
	broker *broker
	spec   driver.ConsumeSpec
	tasks  *kit.Tasks
	// seat changes only when a broadcast has to listen anew.
	seat   atomic.Pointer[seat]
	cursor cursor
	// claimRows bounds a claim, so that its bodies are about a page.
	claimRows atomic.Int64

	mu          sync.Mutex
	closed      bool
	fetching    sync.WaitGroup
	claiming    sync.WaitGroup
	leases      map[driver.Receipt]*lease
	lastReceipt driver.Receipt
}

// seat is the group that a source consumes, and its place among the members.
type seat struct {
	group  *group
	member *member
}

func (b *broker) Consume(ctx context.Context, spec driver.ConsumeSpec) (driver.Source, error) {
	s := &source{broker: b, spec: spec, leases: map[driver.Receipt]*lease{}}
	s.claimRows.Store(firstClaimRows)
	takeSeat := s.joinGroup
	if len(spec.Broadcast) > 0 {
		takeSeat = s.listen
	}
	if err := takeSeat(ctx); err != nil {
		return nil, err
	}
	s.tasks = kit.NewTasks(b.tasks.Context())
	if err := b.consumers.Add(ctx, s); err != nil {
		return nil, err
	}
	return s, nil
}

func (s *source) joinGroup(ctx context.Context) error {
	g, err := s.broker.readGroup(ctx, s.spec.Group, nil)
	if err != nil {
		return err
	}
	if err := driver.CheckConsume(g.Group); err != nil {
		return err
	}
	m, err := s.broker.join(ctx, g.id, s.spec.Name)
	s.seat.Store(&seat{g, m})
	return err
}

// listen makes a broadcast's private group. The member comes first, since any client
// deletes such a group once it has none.
func (s *source) listen(ctx context.Context) error {
	b, g := s.broker, &group{id: newID(), broadcast: true}
	var err error
	if g.Group, err = driver.MergeGroup(api.Group{}, api.Group{Name: "#" + strconv.FormatInt(g.id, 10), Subscriptions: s.spec.Broadcast}); err != nil {
		return err
	}
	m, err := b.join(ctx, g.id, s.spec.Name)
	if err != nil {
		return err
	}
	_, err = b.change(ctx, func(e *edit) error {
		for _, sub := range g.Subscriptions {
			if _, err := e.topic(sub.Topic); err != nil {
				return err
			}
		}
		e.groups[g.Name] = g
		return nil
	})
	if err == nil {
		old := s.seat.Swap(&seat{g, m})
		if old == nil {
			return nil
		}
		m = old.member
	}
	b.leave(ctx, m)
	return err
}

func (s *source) Fetch(ctx context.Context, d driver.Demand) ([]driver.Lease, error) {
	if s.tasks.Stopped() {
		return nil, api.ErrClosed
	}
	if d.Max <= 0 {
		return nil, nil
	}
	if !s.enter(&s.fetching) {
		return nil, api.ErrClosed
	}
	defer s.fetching.Done()
	ctx, cancel := kit.Bind(ctx, s.tasks.Context())
	defer cancel()
	at := s.seat.Load()
	l := s.broker.listeners.add(sqldb.Signal(at.group.id))
	defer l.stop()
	for {
		c, err := kit.Retry(ctx, s.tasks, func(ctx context.Context) (*claim, error) { return s.claim(ctx, at, d) })
		if err != nil {
			return nil, err
		}
		if len(c.rows) > 0 {
			return s.handOut(c), nil
		}
		wait, err := s.nextDue(ctx, c)
		if errors.Is(err, api.ErrUnknownGroup) && at.group.broadcast {
			if err = s.listen(ctx); err == nil {
				err = driver.ErrGap
			}
		}
		if err != nil {
			return nil, err
		}
		l.wait(ctx, wait)
	}
}

// enter adds to the work that Close waits for, unless it is too late for that.
func (s *source) enter(work *sync.WaitGroup) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.closed {
		work.Add(1)
	}
	return !s.closed
}

func (s *source) Close(ctx context.Context) error {
	s.mu.Lock()
	first := !s.closed
	s.closed = true
	s.mu.Unlock()
	if !first {
		return nil
	}
	b := s.broker
	defer b.consumers.Remove(s)
	ctx, cancel := context.WithTimeout(ctx, leaveLimit)
	defer cancel()
	// A claim on its way may still commit, and must then be given back.
	stop := context.AfterFunc(ctx, s.tasks.Stop)
	s.claiming.Wait()
	stop()
	s.tasks.Close()
	// Until it returns, a Fetch may add leases or change the seat.
	s.fetching.Wait()

	at := s.seat.Load()
	if !at.group.broadcast {
		b.leave(ctx, at.member, s.orphanAll()...)
		return nil
	}
	b.leave(ctx, at.member)
	// If this fails, any client deletes the group later.
	_ = b.remove(ctx, func(e *edit) error {
		delete(e.groups, at.group.Name)
		return nil
	})
	return nil
}

// nextDue returns how long to wait after an empty claim, unless a signal comes first.
func (s *source) nextDue(ctx context.Context, c *claim) (time.Duration, error) {
	var wait int64
	poll := s.broker.db.Poll()
	err := s.broker.read(ctx, func(t *topology) ([]sqldb.Statement, error) {
		wait = poll.Milliseconds()
		g, err := t.latest(c.group)
		if err != nil {
			return nil, err
		}
		if g.Ordered {
			return []sqldb.Statement{selectNextHead.With(g.id, c.now).Into(&wait)}, nil
		}
		return []sqldb.Statement{selectNextDue.With(g.id, c.now, c.now+wait).Into(&wait)}, nil
	})
	if c.from > 0 {
		poll = min(poll, s.cursor.untilRescan())
	}
	return min(time.Duration(wait)*time.Millisecond, poll), err
}
