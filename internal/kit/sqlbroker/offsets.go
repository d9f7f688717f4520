package sqlbroker

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/anymq/anymq/api"
	"github.com/anymq/anymq/driver"
	"github.com/anymq/anymq/internal/kit/sqlbroker/sqldb"
)

var (
	selectOffset = sqldb.NewQuery(`SELECT next_offset FROM anymq_offsets WHERE group_id = $1 AND topic_id = $2 AND queue = $3`)
	upsertOffset = sqldb.NewQuery(`INSERT INTO anymq_offsets (group_id, topic_id, queue, next_offset) SELECT $3, $4, $5, $6 WHERE ` + isCurrent + `
		ON CONFLICT (group_id, topic_id, queue) DO UPDATE SET next_offset = excluded.next_offset`)
	updateOwnOffset = sqldb.NewQuery(`UPDATE anymq_offsets SET next_offset = $6
		WHERE group_id = $3 AND topic_id = $4 AND queue = $5 AND owner = $7 AND ` + isCurrent + ` RETURNING 1`)
	selectStarted = sqldb.NewQuery(`SELECT started FROM anymq_groups WHERE id = $1`)
	markStarted   = sqldb.NewQuery(`UPDATE anymq_groups SET started = 1 WHERE id = $1 AND started = 0 RETURNING 1`)
)

func (l *log) committed(ctx context.Context, q api.Queue) (offset int64, _ error) {
	if err := l.needGroup(); err != nil {
		return 0, err
	}
	_, _, err := l.readQueue(ctx, q, func(k queueKey) sqldb.Statement {
		offset = -1
		return selectOffset.With(l.group.id, k.owner, k.label).Into(&offset)
	})
	return offset, err
}

// inOrder is how every client goes through queues, so that two never wait for each other's rows.
func inOrder(offsets api.Offsets) []api.Queue {
	return slices.SortedFunc(maps.Keys(offsets), driver.CompareQueues)
}

func (l *log) Commit(ctx context.Context, offsets api.Offsets) error {
	if err := l.needGroup(); err != nil {
		return err
	}
	b, queues := l.broker, inOrder(offsets)
	refusals := make([]error, len(queues))
	commit := l.ifGroupExists(func(t *topology) (statements []sqldb.Statement, _ error) {
		for i, q := range queues {
			var of *topic
			if of, refusals[i] = t.logOf(q); refusals[i] != nil {
				continue
			}
			args := []any{b.namespace, t.version, l.group.id, of.id, q.String(), offsets[q]}
			if l.member == nil {
				statements = append(statements, upsertOffset.With(args...))
				continue
			}
			refusals[i] = fmt.Errorf("%w: this member does not own queue %s", api.ErrLeaseLost, q)
			statements = append(statements, updateOwnOffset.With(append(args, l.member.id)...).Each(func(sqldb.Row) error {
				refusals[i] = nil
				return nil
			}))
		}
		return statements, nil
	})
	if err := l.tasks.Retry(ctx, func(ctx context.Context) error { return b.tryWrite(ctx, commit) }); err != nil {
		return err
	}
	return errors.Join(refusals...)
}

func (l *log) Start(ctx context.Context, decide func(context.Context) (api.Offsets, error)) error {
	if err := l.needGroup(); err != nil {
		return err
	}
	var started int64
	err := l.read(ctx, func(*topology) ([]sqldb.Statement, error) {
		return []sqldb.Statement{selectStarted.With(l.group.id).Into(&started)}, nil
	})
	if err != nil || started != 0 {
		return err
	}
	offsets, err := decide(ctx)
	if err != nil {
		return err
	}
	b := l.broker
	return b.transact(ctx, func(ctx context.Context, tx sqldb.Tx) error {
		var first int64
		t, err := b.topologyIn(ctx, tx, b.keepTopology(), markStarted.With(l.group.id).Into(&first))
		if err != nil || first == 0 {
			return err
		}
		statements := []sqldb.Statement{signal(l.group.id)}
		for _, q := range inOrder(offsets) {
			if of, err := t.logOf(q); err == nil {
				statements = append(statements, upsertOffset.With(b.namespace, t.version, l.group.id, of.id, q.String(), offsets[q]))
			}
		}
		return tx.Do(ctx, statements...)
	})
}
