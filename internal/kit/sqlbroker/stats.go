package sqlbroker

import (
	"context"
	"time"

	"github.com/anymq/anymq/api"
	"github.com/anymq/anymq/driver"
	"github.com/anymq/anymq/internal/kit/sqlbroker/sqldb"
)

var (
	countMessages = newGroupQuery(`SELECT COUNT(*) FILTER (WHERE due_at <= {now}),
		COUNT(*) FILTER (WHERE due_at > {now} AND token <> 0), COUNT(*) FILTER (WHERE due_at > {now} AND token = 0),
		COALESCE(MAX({now} - ready_at) FILTER (WHERE due_at <= {now}), 0) FROM anymq_messages WHERE {of group}`)
	countDead    = sqldb.NewQuery(`SELECT COUNT(*), COALESCE({now} - MIN(dead_at), 0) FROM anymq_dead_letters WHERE group_id = $1`)
	countWaiting = sqldb.NewQuery(`SELECT topic, tag, COUNT(*) FILTER (WHERE due_at <= {now}), COUNT(*) FILTER (WHERE due_at > {now})
		FROM anymq_waiting WHERE namespace = $1 GROUP BY topic, tag`)
	// A committed offset outside the queue counts as its first, as in [driver.Lag].
	selectLags = sqldb.NewQuery(`SELECT next_place - unread,
			COALESCE({now} - (SELECT stored_at FROM anymq_records r WHERE r.topic_id = $2 AND r.queue = lags.queue AND r.place = unread), 0)
		FROM (SELECT queue, next_place, COALESCE((SELECT next_offset FROM anymq_offsets o WHERE o.group_id = $1 AND o.topic_id = $2
			AND o.queue = q.queue AND next_offset BETWEEN first_place AND next_place), first_place) AS unread
			FROM anymq_queues q WHERE owner_id = $2) AS lags`)
)

// counts are a group's figures, with ages in milliseconds.
type counts struct {
	backlog, inFlight, retrying, delayed, dead int64
	oldestWaiting, oldestDead                  int64
	members                                    []listed
	heads                                      []blockedHead
}

func (b *broker) describeWithStats(ctx context.Context, name string) (driver.State, error) {
	var c counts
	g, err := b.readGroup(ctx, name, func(t *topology, g *group) []sqldb.Statement {
		c = counts{}
		return b.count(t, g, &c)
	})
	if err != nil {
		return driver.State{}, err
	}
	age := func(ms int64) api.Figure[time.Duration] {
		return api.Figure[time.Duration]{Value: time.Duration(max(ms, 0)) * time.Millisecond, Accuracy: api.Exact}
	}
	return driver.State{Group: g.spec(), Stats: driver.StatsOf(g.Group, api.Figures{
		Backlog: driver.Exactly(c.backlog), InFlight: driver.Exactly(c.inFlight), Retrying: driver.Exactly(c.retrying),
		Delayed: driver.Exactly(c.delayed), DeadLetters: driver.Exactly(c.dead), Members: driver.Exactly(len(c.members)),
		Blocked: driver.Exactly(len(c.heads)), OldestWaiting: age(c.oldestWaiting), OldestDeadLetter: age(c.oldestDead),
	})}, nil
}

// count reads the tables in the order in which a message goes through them, so one that
// moves on meanwhile is never missed.
func (b *broker) count(t *topology, g *group, c *counts) []sqldb.Statement {
	statements := []sqldb.Statement{listMembers(g, &c.members), countWaiting.With(b.namespace).Each(func(row sqldb.Row) error {
		var topic, tag string
		var due, delayed int64
		err := row.Scan(&topic, &tag, &due, &delayed)
		if driver.Matches(g.Subscriptions, topic, tag) {
			c.backlog, c.delayed = c.backlog+due, c.delayed+delayed
		}
		return err
	})}
	addBacklog := func(row sqldb.Row, others ...any) error {
		var backlog, age int64
		err := row.Scan(append(append([]any{&backlog}, others...), &age)...)
		c.backlog, c.oldestWaiting = c.backlog+backlog, max(c.oldestWaiting, age)
		return err
	}
	if g.Pull {
		for _, sub := range g.Subscriptions {
			statements = append(statements, selectLags.With(g.id, t.topics[sub.Topic].id).Each(func(row sqldb.Row) error { return addBacklog(row) }))
		}
		return statements
	}
	return append(statements,
		countMessages.of(g).Each(func(row sqldb.Row) error { return addBacklog(row, &c.inFlight, &c.retrying) }),
		listHeads(g, &c.heads),
		countDead.With(g.id).Into(&c.dead, &c.oldestDead))
}
