package sqlbroker

import (
	"context"
	"fmt"
	"slices"

	"github.com/anymq/anymq/api"
	"github.com/anymq/anymq/driver"
	"github.com/anymq/anymq/internal/kit/sqlbroker/sqldb"
)

// nextAttempt counts a lease that has run out, as the next claim will.
const nextAttempt = `CASE WHEN token <> 0 AND due_at <= {now} THEN attempt + 1 ELSE attempt END`

var (
	_ driver.Operator = (*broker)(nil)

	errHeadHeld = fmt.Errorf("%w: a consumer holds the head", api.ErrUnavailable)

	countHeld = newGroupQuery(`SELECT holder, COUNT(*) FROM anymq_messages WHERE {of group} AND due_at > {now} AND token <> 0 GROUP BY holder`)
	peekAt    = groupQuery{
		plain: sqldb.NewQuery(`SELECT ` + content + `, ` + nextAttempt + ` FROM anymq_messages
			WHERE group_id = $1 AND queue = '' AND due_at <= {now} ORDER BY due_at, id LIMIT $2`),
		ordered: sqldb.NewQuery(`SELECT ` + content + `, ` + nextAttempt + ` FROM anymq_messages
			WHERE group_id = $1 AND queue <> '' AND (token = 0 OR due_at <= {now}) ORDER BY queue, place LIMIT $2`),
	}
	selectBlocked = sqldb.NewQuery(`SELECT id, token, queue, message_id, message_key, tag, sent_at, ` + nextAttempt + ` - 1,
			CASE WHEN token <> 0 AND due_at > {now} THEN 1 ELSE 0 END,
			CASE WHEN cause IS NULL OR orphaned = 1 THEN 0 ELSE ready_at END, COALESCE(cause, message_id)
		FROM anymq_messages WHERE ` + isHead + ` AND ` + nextAttempt + ` > 1`)
	// It leases the head to the operator, if nothing has happened to it since it was read.
	takeHead = sqldb.NewQuery(`UPDATE anymq_messages SET token = $4 WHERE id = $1 AND token = $2 AND ` + nextAttempt + ` - 1 = $3
		AND (token = 0 OR due_at <= {now})`)
)

// blockedHead is an ordered queue's first message, which has used an attempt.
type blockedHead struct {
	api.Head
	id, token int64
	held      bool
}

func (b *broker) Topology(ctx context.Context) (listing api.Topology, _ error) {
	t, err := b.current(ctx)
	if err != nil {
		return listing, err
	}
	for _, found := range t.topics {
		listing.Topics = append(listing.Topics, found.Topic)
	}
	for _, g := range t.groups {
		if !g.broadcast {
			listing.Groups = append(listing.Groups, g.spec())
		}
	}
	return listing, nil
}

func (b *broker) Members(ctx context.Context, name string) (members []api.Member, _ error) {
	var found []listed
	held := map[int64]int64{}
	_, err := b.readGroup(ctx, name, func(_ *topology, g *group) []sqldb.Statement {
		clear(held)
		return []sqldb.Statement{listMembers(g, &found), countHeld.of(g).Each(func(row sqldb.Row) error {
			var holder, n int64
			err := row.Scan(&holder, &n)
			held[holder] = n
			return err
		})}
	})
	for _, m := range found {
		m.InFlight = driver.Exactly(held[m.id])
		members = append(members, m.Member)
	}
	return members, err
}

func (b *broker) Peek(ctx context.Context, name string, limit int) (waiting []*api.Delivery, _ error) {
	_, err := b.readGroup(ctx, name, func(_ *topology, g *group) []sqldb.Statement {
		waiting = nil
		var attempt int64
		return []sqldb.Statement{peekAt.of(g, int64(limit)).Each(eachMessage(func(m driver.Outgoing) {
			waiting = append(waiting, &api.Delivery{Message: m.Message, Attempt: int(attempt), SentAt: m.SentAt})
		}, &attempt))}
	})
	return waiting, err
}

func listHeads(g *group, into *[]blockedHead) sqldb.Statement {
	*into = nil
	return selectBlocked.With(g.id).Each(func(row sqldb.Row) error {
		var h blockedHead
		var queue string
		var id, key, cause []byte
		var sentAt, attempts, held, retryAt int64
		err := row.Scan(&h.id, &h.token, &queue, &id, &key, &h.Tag, &sentAt, &attempts, &held, &retryAt, &cause)
		h.Queue, h.ID, h.Key, h.SentAt, h.Attempts, h.held = labelled(queue), string(id), string(key), driver.StoredTime(sentAt), int(attempts), held != 0
		if retryAt != 0 {
			h.Cause, h.RetryAt = string(cause), driver.StoredTime(retryAt)
		}
		*into = append(*into, h)
		return err
	})
}

func (b *broker) blockedHeads(ctx context.Context, name string) (g *group, heads []blockedHead, err error) {
	g, err = b.readGroup(ctx, name, func(_ *topology, g *group) []sqldb.Statement { return []sqldb.Statement{listHeads(g, &heads)} })
	return g, heads, err
}

func (b *broker) Heads(ctx context.Context, name string) (heads []api.Head, _ error) {
	_, blocked, err := b.blockedHeads(ctx, name)
	for _, h := range blocked {
		heads = append(heads, h.Head)
	}
	return heads, err
}

func (b *broker) DeadLetterHead(ctx context.Context, name string, meant api.Head) error {
	return b.tasks.Retry(ctx, func(ctx context.Context) error {
		g, heads, err := b.blockedHeads(ctx, name)
		if err != nil {
			return err
		}
		i := slices.IndexFunc(heads, func(h blockedHead) bool { return driver.IsHead(h.Head, meant) })
		if i < 0 {
			return driver.NotHead(name, meant)
		}
		h := heads[i]
		if h.held {
			return errHeadHeld
		}
		meant.ID = h.ID // so that another try cannot take the next head
		st := &step{token: newID(), ids: []int64{h.id}, outcome: driver.RejectHead(h.Head)}
		statements := append([]sqldb.Statement{takeHead.With(h.id, h.token, int64(h.Attempts), st.token)}, st.settle()...)
		if err := b.db.Write(ctx, append(statements, signal(g.id))...); err != nil || len(st.found) > 0 {
			return err
		}
		return errHeadHeld
	})
}
