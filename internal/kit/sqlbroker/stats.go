package sqlbroker

import (
	"context"
	"time"

	"github.com/anymq/anymq/api"
	"github.com/anymq/anymq/driver"
	"github.com/anymq/anymq/internal/kit/sqlbroker/sqldb"
)

// countWaiting ends a count with the messages of the namespace $2 that are not routed yet. One
// statement sees a message either before it is routed or after, and two could count it twice.
// Each row has a topic and a tag, which are empty for what the group has already, and then the
// backlog, the age of its oldest message, and the numbers in flight, retrying and delayed.
const countWaiting = ` UNION ALL SELECT topic, tag, COUNT(*) FILTER (WHERE due_at <= {now}),
	COALESCE(MAX({now} - CASE WHEN deliver_at > sent_at THEN deliver_at ELSE sent_at END) FILTER (WHERE due_at <= {now}), 0),
	0, 0, COUNT(*) FILTER (WHERE due_at > {now}) FROM anymq_waiting WHERE namespace = $2 GROUP BY topic, tag`

var (
	countMessages = newGroupQuery(`SELECT '', '', COUNT(*) FILTER (WHERE due_at <= {now}),
		COALESCE(MAX({now} - ready_at) FILTER (WHERE due_at <= {now}), 0), COUNT(*) FILTER (WHERE due_at > {now} AND token <> 0),
		COUNT(*) FILTER (WHERE due_at > {now} AND token = 0), 0 FROM anymq_messages WHERE {of group}` + countWaiting)
	// $3 lists the topics. A committed offset outside the queue counts as its first, as in [driver.Lag].
	countLags = sqldb.NewQuery(`SELECT '', '', next_place - unread, COALESCE({now} -
			(SELECT stored_at FROM anymq_records r WHERE r.topic_id = lags.owner_id AND r.queue = lags.queue AND r.place = unread), 0), 0, 0, 0
		FROM (SELECT owner_id, queue, next_place, COALESCE((SELECT next_offset FROM anymq_offsets o WHERE o.group_id = $1 AND o.topic_id = q.owner_id
			AND o.queue = q.queue AND next_offset BETWEEN first_place AND next_place), first_place) AS unread
			FROM anymq_queues q WHERE owner_id {in $3}) AS lags` + countWaiting)
	countDead = sqldb.NewQuery(`SELECT COUNT(*), COALESCE({now} - MIN(dead_at), 0) FROM anymq_dead_letters WHERE group_id = $1`)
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
	add := func(row sqldb.Row) error {
		var topic, tag string
		var backlog, age, inFlight, retrying, delayed int64
		err := row.Scan(&topic, &tag, &backlog, &age, &inFlight, &retrying, &delayed)
		if topic == "" || driver.Matches(g.Subscriptions, topic, tag) {
			c.backlog, c.oldestWaiting = c.backlog+backlog, max(c.oldestWaiting, age)
			c.inFlight, c.retrying, c.delayed = c.inFlight+inFlight, c.retrying+retrying, c.delayed+delayed
		}
		return err
	}
	members := listMembers(g, &c.members)
	if g.Pull {
		topics := make([]int64, len(g.Subscriptions))
		for i, sub := range g.Subscriptions {
			topics[i] = t.topics[sub.Topic].id
		}
		return []sqldb.Statement{members, countLags.With(g.id, b.namespace, topics).Each(add)}
	}
	return []sqldb.Statement{
		members, countMessages.of(g, b.namespace).Each(add), listHeads(g, &c.heads), countDead.With(g.id).Into(&c.dead, &c.oldestDead),
	}
}
