package sqlbroker

import (
	"context"
	"fmt"
	"maps"
	"time"

	"github.com/anymq/anymq/api"
	"github.com/anymq/anymq/internal/kit/sqlbroker/sqldb"
)

const (
	cleanUpEvery = 5 * time.Second
	// sweepRows is how many rows one transaction deletes, so that it holds up nobody for long.
	sweepRows = 2000
)

// sweepOf returns the query that deletes some of a table's rows, and leaves those that are locked.
func sweepOf(table, condition string) string {
	return fmt.Sprintf(`DELETE FROM %[1]s WHERE id {in SELECT id FROM %[1]s WHERE %[2]s LIMIT %[3]d {skip locked}} RETURNING id`, table, condition, sweepRows)
}

var (
	sweepMessages = newGroupQuery(sweepOf("anymq_messages", `{of group}`))
	sweepDead     = sqldb.NewQuery(sweepOf("anymq_dead_letters", `group_id = $1`))
	// "+ 0" keeps the planner from the primary key, through which it would read every group's messages.
	sweepBacklog = newGroupQuery(sweepOf("anymq_messages", `{of group} AND id + 0 <= $2 AND (token = 0 OR due_at <= {now})`))
	selectLastID = sqldb.NewQuery(`SELECT id FROM anymq_messages ORDER BY id DESC LIMIT 1`)

	selectRemoved = sqldb.NewQuery(`SELECT id FROM anymq_removed`)
	// It leaves out an ordered group's queues, whose places count all that they ever held.
	selectLogs = sqldb.NewQuery(`SELECT queue, first_place, next_place FROM anymq_queues q WHERE owner_id = $1
		AND (SELECT 1 FROM anymq_records r WHERE r.topic_id = q.owner_id AND r.queue = q.queue LIMIT 1) = 1`)
	deleteQueues  = sqldb.NewQuery(`DELETE FROM anymq_queues WHERE owner_id = $1`)
	deleteOffsets = sqldb.NewQuery(`DELETE FROM anymq_offsets WHERE group_id = $1 OR topic_id = $1`)
	// An application's open transaction may have kept a message, which it may yet roll back.
	deleteRemoved = sqldb.NewQuery(`DELETE FROM anymq_removed WHERE id = $1
		AND NOT EXISTS (SELECT 1 FROM anymq_messages WHERE group_id = $1 AND queue = '')
		AND NOT EXISTS (SELECT 1 FROM anymq_messages WHERE group_id = $1 AND queue <> '')
		AND NOT EXISTS (SELECT 1 FROM anymq_dead_letters WHERE group_id = $1)`)

	selectDeadMembers = sqldb.NewQuery(`SELECT id FROM anymq_members WHERE alive_until <= {now}`)
	deleteDeadMembers = sqldb.NewQuery(`DELETE FROM anymq_members WHERE id {in SELECT id FROM anymq_members WHERE alive_until <= {now} {skip locked}}`)
	selectUnheard     = sqldb.NewQuery(`SELECT id FROM anymq_groups g WHERE namespace = $1 AND kind = '` + kindBroadcast + `'
		AND NOT EXISTS (SELECT 1 FROM anymq_members m WHERE m.group_id = g.id AND alive_until > {now})`)
)

// cleanUp does what clients that have died have left undone, and applies retention. Every
// client does so, and it does no harm if two do at once.
func (b *broker) cleanUp(ctx context.Context) (time.Duration, error) {
	var now *topology
	removed, deadMembers, unheard := map[int64]bool{}, map[int64]bool{}, map[int64]bool{}
	err := b.try(ctx, b.db.Read, func(t *topology) ([]sqldb.Statement, error) {
		now = t
		return []sqldb.Statement{
			selectRemoved.With().Each(collect(removed)),
			selectDeadMembers.With().Each(collect(deadMembers)),
			selectUnheard.With(b.namespace).Each(collect(unheard)),
		}, nil
	})
	if err == nil && len(deadMembers) > 0 {
		err = b.db.Write(ctx, deleteDeadMembers.With())
	}
	if err == nil && len(unheard) > 0 {
		err = b.remove(ctx, func(e *edit) error {
			maps.DeleteFunc(e.groups, func(_ string, g *group) bool { return unheard[g.id] })
			return nil
		})
	}
	for id := range removed {
		if err == nil {
			err = b.sweep(ctx, id)
		}
	}
	for _, t := range now.topics {
		if err == nil && t.Retention != (api.Retention{}) {
			err = b.applyRetention(ctx, t)
		}
	}
	return cleanUpEvery, err
}

// deleteAll repeats statements of [sweepOf] until they leave nothing.
func (b *broker) deleteAll(ctx context.Context, sweeps ...sqldb.Statement) error {
	for deleted := sweepRows; deleted >= sweepRows; {
		deleted = 0
		for i := range sweeps {
			sweeps[i].Scan = func(sqldb.Row) error {
				deleted++
				return nil
			}
		}
		if err := b.db.Write(ctx, sweeps...); err != nil {
			return err
		}
	}
	return nil
}

// sweep deletes the rows of a topic or group that is in anymq_removed, and then that entry.
func (b *broker) sweep(ctx context.Context, id int64) error {
	if err := b.deleteAll(ctx, sweepMessages.plain.With(id), sweepMessages.ordered.With(id), sweepDead.With(id)); err != nil {
		return err
	}
	logs, err := b.readBounds(ctx, selectLogs.With(id))
	if err != nil {
		return err
	}
	for label, in := range logs {
		if err := b.dropRecords(ctx, queueKey{id, label}, in); err != nil {
			return err
		}
	}
	return b.db.Write(ctx, deleteQueues.With(id), deleteOffsets.With(id), deleteRemoved.With(id))
}

// purge drops the messages that the group has now, apart from those that are held.
func (b *broker) purge(ctx context.Context, name string) error {
	if err := b.tasks.Retry(ctx, func(ctx context.Context) error { return b.routeUpTo(ctx, anyDue) }); err != nil {
		return err
	}
	var last int64
	g, err := b.readGroup(ctx, name, func(*topology, *group) []sqldb.Statement { return []sqldb.Statement{selectLastID.With().Into(&last)} })
	if err != nil {
		return err
	}
	if err := b.tasks.Retry(ctx, func(ctx context.Context) error { return b.deleteAll(ctx, sweepBacklog.of(g, last)) }); err != nil {
		return err
	}
	return b.write(ctx, signal(g.id))
}
