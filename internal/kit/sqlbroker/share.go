package sqlbroker

import (
	"context"
	"slices"
	"time"

	"github.com/anymq/anymq/api"
	"github.com/anymq/anymq/driver"
	"github.com/anymq/anymq/internal/kit"
	"github.com/anymq/anymq/internal/kit/sqlbroker/sqldb"
)

var (
	selectOwners = sqldb.NewQuery(`SELECT topic_id, queue, owner FROM anymq_offsets WHERE group_id = $1 AND owner <> 0`)
	// It takes the queue only from the owner $7 that was read, and only if that is no living member.
	takeQueue = sqldb.NewQuery(`INSERT INTO anymq_offsets (group_id, topic_id, queue, owner) SELECT $3, $4, $5, $6 WHERE ` + isCurrent + `
		ON CONFLICT (group_id, topic_id, queue) DO UPDATE SET owner = excluded.owner
		WHERE anymq_offsets.owner = $7 AND NOT EXISTS (SELECT 1 FROM anymq_members WHERE id = $7 AND alive_until > {now})`)
	freeQueue = sqldb.NewQuery(`UPDATE anymq_offsets SET owner = 0 WHERE group_id = $1 AND topic_id = $2 AND queue = $3 AND owner = $4`)
)

// survey is what a reader finds in the tables.
type survey struct {
	*topology
	view    driver.View
	members []listed
	owners  map[api.Queue]int64
}

func (l *log) Members(ctx context.Context) (int, error) {
	if err := l.needGroup(); err != nil {
		return 0, err
	}
	var members []listed
	err := l.read(ctx, func(*topology) ([]sqldb.Statement, error) {
		return []sqldb.Statement{listMembers(l.group, &members)}, nil
	})
	return len(members), err
}

func (l *log) Watch(ctx context.Context, known driver.View) (driver.View, error) {
	ctx, cancel := kit.Bind(ctx, l.tasks.Context())
	defer cancel()
	signals := []sqldb.Signal{sqldb.Signal(l.broker.topologyKey)}
	if l.member != nil {
		signals = append(signals, sqldb.Signal(l.group.id))
	}
	waiting := l.broker.listeners.add(signals...)
	defer waiting.stop()
	for {
		view, err := l.viewInTime(ctx, known)
		if err != nil || !view.Equal(known) {
			return view, err
		}
		waiting.wait(ctx, l.broker.db.Poll())
	}
}

// viewInTime reports the member's queues as lost before the others can take them, also
// when the database does not answer.
func (l *log) viewInTime(ctx context.Context, known driver.View) (driver.View, error) {
	if l.member == nil || len(known.Share) == 0 {
		return l.view(ctx, nil)
	}
	for time.Now().Before(l.member.sureUntil()) {
		inTime, cancel := context.WithDeadline(ctx, l.member.sureUntil())
		view, err := l.view(inTime, known.Share)
		late := inTime.Err() != nil && ctx.Err() == nil
		if cancel(); err == nil || !late {
			return view, err
		}
	}
	return driver.View{Subscriptions: known.Subscriptions, Queues: known.Queues, Lost: known.Share}, nil
}

// view returns the reader's view. held is the share that a member was last told.
func (l *log) view(ctx context.Context, held []api.Queue) (driver.View, error) {
	s, err := l.survey(ctx)
	if err != nil || l.member == nil {
		return s.view, err
	}
	if statements := l.exchanges(s, held); len(statements) > 0 {
		err := l.tasks.Retry(ctx, func(ctx context.Context) error {
			return l.broker.db.Write(ctx, slices.Concat([]sqldb.Statement{l.broker.keepTopology()}, statements, []sqldb.Statement{signal(l.group.id)})...)
		})
		if err == nil {
			s, err = l.survey(ctx)
		}
		if err != nil {
			return driver.View{}, err
		}
	}
	notMine := func(q api.Queue) bool { return s.owners[q] != l.member.id }
	s.view.Share = slices.DeleteFunc(l.planned(s), notMine)
	for _, q := range held {
		if notMine(q) {
			s.view.Lost = append(s.view.Lost, q)
		}
	}
	return s.view, nil
}

func (l *log) survey(ctx context.Context) (*survey, error) {
	s := new(survey)
	err := l.read(ctx, func(t *topology) ([]sqldb.Statement, error) {
		*s = survey{topology: t, owners: map[api.Queue]int64{}}
		for _, name := range l.topics {
			if of, err := t.topicWithLog(name); err == nil {
				s.view.Queues = append(s.view.Queues, of.queues()...)
			}
		}
		if l.group != nil {
			g := t.groups[l.group.Name]
			s.view.Subscriptions, s.view.Queues = g.spec().Subscriptions, t.queuesOf(g)
		}
		if l.member == nil {
			return nil, nil
		}
		return []sqldb.Statement{listMembers(l.group, &s.members), selectOwners.With(l.group.id).Each(s.scanOwner)}, nil
	})
	return s, err
}

func (s *survey) scanOwner(row sqldb.Row) error {
	var topicID, owner int64
	var label string
	err := row.Scan(&topicID, &label, &owner)
	if q := labelled(label); s.topics[q.Topic] != nil && s.topics[q.Topic].id == topicID {
		s.owners[q] = owner
	}
	return err
}

func (s *survey) rank(member int64) int {
	return slices.IndexFunc(s.members, func(m listed) bool { return m.id == member })
}

// planned returns the queues that the member should own. Every member makes the same plan.
func (l *log) planned(s *survey) []api.Queue {
	rank := s.rank(l.member.id)
	if rank < 0 || time.Now().After(l.member.sureUntil()) {
		return nil
	}
	from, size := kit.EvenShare(len(s.view.Queues), len(s.members), rank)
	return slices.Clone(s.view.Queues[from : from+size])
}

// exchanges returns the statements that free the queues which the member has let go, and
// take the free ones that are planned for it. One that it has lost is reported first.
func (l *log) exchanges(s *survey, held []api.Queue) (statements []sqldb.Statement) {
	me, planned := l.member.id, l.planned(s)
	queues := slices.Clone(planned)
	for q, owner := range s.owners {
		if owner == me && !kit.HasQueue(planned, q) {
			queues = append(queues, q)
		}
	}
	slices.SortFunc(queues, driver.CompareQueues)
	for _, q := range queues {
		switch owner, of := s.owners[q], s.topics[q.Topic].id; {
		case kit.HasQueue(held, q):
		case !kit.HasQueue(planned, q):
			statements = append(statements, freeQueue.With(l.group.id, of, q.String(), me))
		case s.rank(owner) < 0:
			statements = append(statements, takeQueue.With(l.broker.namespace, s.version, l.group.id, of, q.String(), me, owner))
		}
	}
	return statements
}
