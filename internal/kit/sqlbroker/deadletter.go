package sqlbroker

import (
	"context"
	"time"

	"github.com/anymq/anymq/api"
	"github.com/anymq/anymq/driver"
	"github.com/anymq/anymq/internal/kit"
	"github.com/anymq/anymq/internal/kit/sqlbroker/sqldb"
)

var (
	// With "group_id = $1", the primary key would give the order too, and a planner may then read every group's letters.
	selectLastDead = sqldb.NewQuery(`SELECT id FROM anymq_dead_letters WHERE group_id BETWEEN $1 AND $1 ORDER BY group_id DESC, id DESC LIMIT 1`)
	selectDead     = sqldb.NewQuery(`SELECT ` + content + `, id, attempts, reason, cause, dead_at` +
		pageOf("anymq_dead_letters", `(group_id, id) > ($1, $2) AND (group_id, id) <= ($1, $3)`, "group_id, id"))
	deleteDead = sqldb.NewQuery(`DELETE FROM anymq_dead_letters WHERE id {in $1} RETURNING id`)
)

type deadRow struct {
	id     int64
	letter api.DeadLetter
	action driver.DeadAction
}

// DeadLetters holds no transaction during visit, and acts on a page at a time.
func (b *broker) DeadLetters(ctx context.Context, name string, visit func(*api.DeadLetter) driver.DeadAction) error {
	var after, last int64
	g, err := b.readGroup(ctx, name, func(_ *topology, g *group) []sqldb.Statement {
		last = 0
		return []sqldb.Statement{selectLastDead.With(g.id).Into(&last)}
	})
	for stopped := false; err == nil && !stopped && after < last; {
		var page []deadRow
		if page, err = b.readDead(ctx, g, after, last); err != nil || len(page) == 0 {
			break
		}
		var leaving []deadRow
		for _, row := range page {
			letter := row.letter
			letter.Message = letter.Clone()
			if stopped = ctx.Err() != nil; stopped {
				err = kit.Interrupted(ctx, api.ErrUnavailable, nil)
				break
			}
			row.action, after = visit(&letter), row.id
			if stopped = row.action == driver.Stop; stopped {
				break
			}
			if row.action != driver.Keep {
				leaving = append(leaving, row)
			}
		}
		if err == nil && len(leaving) > 0 {
			err = b.transact(ctx, func(ctx context.Context, tx sqldb.Tx) error { return b.removeDead(ctx, tx, g, leaving) })
		}
	}
	return err
}

func (b *broker) readDead(ctx context.Context, g *group, after, last int64) (page []deadRow, _ error) {
	err := b.read(ctx, func(t *topology) ([]sqldb.Statement, error) {
		if _, err := t.latest(g); err != nil {
			return nil, err
		}
		page = nil
		var id, attempts, deadAt int64
		var reason string
		var cause []byte
		return []sqldb.Statement{selectDead.With(g.id, after, last).Each(eachMessage(func(m driver.Outgoing) {
			page = append(page, deadRow{id: id, letter: api.DeadLetter{
				Message: m.Message, Group: g.Name, Attempts: int(attempts), Reason: api.Reason(reason), Cause: string(cause),
				SentAt: m.SentAt, DeadAt: driver.StoredTime(deadAt),
			}})
		}, &id, &attempts, &reason, &cause, &deadAt))}, nil
	})
	return page, err
}

// removeDead redrives only the letters that it deletes itself, so two visits never both do.
func (b *broker) removeDead(ctx context.Context, tx sqldb.Tx, g *group, leaving []deadRow) error {
	ids, deleted := make([]int64, len(leaving)), map[int64]bool{}
	for i := range leaving {
		ids[i] = leaving[i].id
	}
	t, err := b.topologyIn(ctx, tx, b.keepTopology(), deleteDead.With(ids).Each(collect(deleted)))
	if err != nil {
		return err
	}
	if _, err := t.latest(g); err != nil {
		return err
	}
	w, now := b.newWrites(t), time.Now()
	for i := range leaving {
		if row := &leaving[i]; row.action == driver.Redrive && deleted[row.id] {
			m := &driver.Outgoing{Message: row.letter.Message, SentAt: now}
			m.DeliverAt, m.ExpiresAt = time.Time{}, time.Time{}
			w.toGroup(g, encode(m), 1, 0)
		}
	}
	return w.run(ctx, tx)
}
