package sqlbroker

import (
	"context"
	"slices"
	"strconv"
	"time"

	"github.com/anymq/anymq/driver"
	"github.com/anymq/anymq/internal/kit"
	"github.com/anymq/anymq/internal/kit/sqlbroker/sqldb"
)

// takeHold is how much later a delayed message falls due while a move stores it elsewhere,
// so that it is not also delivered here.
const takeHold = time.Minute

var _ driver.Mover = (*broker)(nil)

// delayedRows are the queries for one table's rows that are not due yet.
type delayedRows struct{ page, postpone, remove *sqldb.Query }

var (
	delayedMessages = delayedRows{
		page:     sqldb.NewQuery(`SELECT ` + content + `, id, 0, 0` + pageOf("anymq_waiting", `namespace = $1 AND due_at > {now}`, "due_at, id")),
		postpone: sqldb.NewQuery(`UPDATE anymq_waiting SET due_at = due_at + $2 WHERE id {in $1} RETURNING id`),
		remove:   deleteWaiting,
	}
	retriedMessages = delayedRows{
		page: sqldb.NewQuery(`SELECT ` + content + `, id, attempt, ready_at` +
			pageOf("anymq_messages", `group_id = $1 AND queue = '' AND due_at > {now} AND token = 0`, "due_at, id")),
		postpone: sqldb.NewQuery(`UPDATE anymq_messages SET due_at = due_at + $2 WHERE id {in $1} AND token = 0 RETURNING id`),
		remove:   sqldb.NewQuery(`DELETE FROM anymq_messages WHERE id {in $1} AND token = 0`),
	}
)

func (b *broker) GroupID(ctx context.Context, name string) (string, error) {
	g, err := b.readGroup(ctx, name, nil)
	if err != nil {
		return "", err
	}
	return "sql:" + strconv.FormatInt(g.id, 10), nil
}

func (b *broker) Put(ctx context.Context, name string, ms []driver.Moved) []error {
	refusals, err := kit.Retry(ctx, b.tasks, func(ctx context.Context) ([]error, error) {
		return b.store(ctx, len(ms), func(w *writes, i int) error { return w.put(name, &ms[i]) })
	})
	if err != nil {
		return kit.FailAll(len(ms), err)
	}
	return refusals
}

func (w *writes) put(name string, m *driver.Moved) error {
	g, err := w.topology.group(name)
	switch {
	case err != nil:
		return err
	case g.Pull:
		t, err := w.topology.topicWithLog(m.Topic)
		if err != nil {
			return err
		}
		w.toLog(t, encode(&m.Outgoing), g.id)
	case m.Reason != "":
		w.toDeadLetters(g, m)
	default:
		w.toGroup(g, encode(&m.Outgoing), int64(max(m.Attempt, 1)), time.Until(m.RetryAt))
	}
	return nil
}

func (b *broker) TakeDelayed(ctx context.Context, store func([]driver.Moved) error) error {
	t, err := b.current(ctx)
	if err != nil {
		return err
	}
	if err := b.take(ctx, delayedMessages, delayedMessages.page.With(b.namespace), "", store); err != nil {
		return err
	}
	for name, g := range t.groups {
		if g.kind() != kindPlain {
			continue
		}
		if err := b.take(ctx, retriedMessages, retriedMessages.page.With(g.id), name, store); err != nil {
			return err
		}
	}
	return nil
}

// take stores one page after another. group is empty for messages that no group has yet.
func (b *broker) take(ctx context.Context, from delayedRows, page sqldb.Statement, group string, store func([]driver.Moved) error) error {
	for {
		ids, batch, err := b.postponePage(ctx, from, page, group)
		if err != nil || len(ids) == 0 {
			return err
		}
		end, failure := from.remove.With(ids), store(batch)
		if failure != nil {
			end = from.postpone.With(ids, -takeHold.Milliseconds())
		}
		// Either must follow, also when the move was interrupted.
		ending, cancel := context.WithTimeout(context.WithoutCancel(ctx), leaveLimit)
		err = b.db.Write(ending, end, signal(b.waitingKey))
		if cancel(); failure != nil {
			return failure
		}
		if err != nil {
			if err := b.write(ctx, end); err != nil {
				return err
			}
		}
	}
}

func (b *broker) postponePage(ctx context.Context, from delayedRows, page sqldb.Statement, group string) (ids []int64, batch []driver.Moved, _ error) {
	err := b.transact(ctx, func(ctx context.Context, tx sqldb.Tx) error {
		ids, batch = nil, nil
		var id, attempt, retryAt int64
		err := tx.Do(ctx, lock(b.waitingKey), page.Each(eachMessage(func(m driver.Outgoing) {
			ids, batch = append(ids, id), append(batch, driver.Moved{Outgoing: m, Group: group, Attempt: int(attempt), RetryAt: driver.StoredTime(retryAt)})
		}, &id, &attempt, &retryAt)))
		if err != nil || len(ids) == 0 {
			return err
		}
		postponed := map[int64]bool{}
		err = tx.Do(ctx, from.postpone.With(ids, takeHold.Milliseconds()).Each(collect(postponed)))
		for i := range slices.Backward(ids) {
			if !postponed[ids[i]] { // it has just fallen due, and was claimed
				ids, batch = slices.Delete(ids, i, i+1), slices.Delete(batch, i, i+1)
			}
		}
		return err
	})
	return ids, batch, err
}
