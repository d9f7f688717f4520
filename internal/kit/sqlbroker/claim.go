package sqlbroker

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"github.com/anymq/anymq/api"
	"github.com/anymq/anymq/driver"
	"github.com/anymq/anymq/internal/kit"
	"github.com/anymq/anymq/internal/kit/sqlbroker/sqldb"
)

const (
	// firstClaimRows bounds a claim until the source knows how large the messages are.
	firstClaimRows = 64
	// holdMargin is added to each lease, whose hold counts from the return and not from the statement.
	holdMargin = time.Second
	// claimGrace is how long a Fetch whose context has ended still waits for its claim,
	// which is cheaper than giving that back.
	claimGrace = 100 * time.Millisecond
	// lockedRunPause is how long a queue waits when a transaction has locked part of its lost run.
	lockedRunPause = 200 * time.Millisecond
)

const (
	// A row that still has a token was never settled by its last holder.
	leaseRows = `UPDATE anymq_messages SET token = $2, holder = $3, due_at = {now} + $4,
		attempt = CASE WHEN token = 0 THEN attempt ELSE attempt + 1 END, orphaned = CASE WHEN token = 0 THEN orphaned ELSE 1 END WHERE id `
	returningLeased = ` RETURNING ` + content + `, id, attempt, orphaned, ready_at, queue, place`
	// isHead holds for the first message of each of the ordered group $1's queues.
	isHead = `id {in SELECT (SELECT m.id FROM anymq_messages m WHERE m.group_id = q.owner_id AND m.queue = q.queue AND m.queue <> ''
		ORDER BY m.place LIMIT 1) FROM anymq_queues q WHERE q.owner_id = $1}`
	// behindHead holds for the places after $6 and before $7 in the queue $5.
	behindHead = `group_id = $1 AND queue = $5 AND queue <> '' AND place > $6 AND place < $7`
	// heldBehind holds for the leased rows of the queue $2, in the $4 places after $3.
	heldBehind = `group_id = $1 AND queue = $2 AND queue <> '' AND place > $3 AND place <= $3 + $4 AND token <> 0`
)

var (
	claimPlain = sqldb.NewQuery(leaseRows + `{in SELECT id FROM anymq_messages WHERE group_id = $1 AND queue = ''
		AND due_at >= $6 AND due_at <= {now} ORDER BY due_at, id LIMIT $5 {skip locked}}` + returningLeased)
	// Only heads can be claimed, so a head's lease stands for its whole queue. $6 skips backoffs.
	claimHeads = sqldb.NewQuery(leaseRows + `{in SELECT id FROM anymq_messages WHERE ` + isHead + `
		AND (due_at <= {now} OR token = 0 AND CAST($6 AS BIGINT) = 1) ORDER BY due_at, id LIMIT $5 {skip locked}}` + returningLeased)
	// A run ends before the first message that is not on its first attempt, or not free.
	claimRun = sqldb.NewQuery(leaseRows + `{in SELECT id FROM anymq_messages WHERE ` + behindHead + ` AND place < COALESCE(
		(SELECT MIN(place) FROM anymq_messages WHERE ` + behindHead + ` AND (attempt > 1 OR token <> 0 OR due_at > {now})), $7)}` + returningLeased)
	// The rest of a lost run is lost with its head. Its holder could otherwise ack it, and
	// the head would then be handled after it. It waits for no row, since an application's
	// open transaction would then hold up all of the group's queues.
	orphanRun = sqldb.NewQuery(`UPDATE anymq_messages SET token = 0, attempt = attempt + 1, orphaned = 1, due_at = {now}
		WHERE id {in SELECT id FROM anymq_messages WHERE ` + heldBehind + ` {skip locked}}`)
	// It follows orphanRun, and names the head $5 if that has left a row out.
	selectLockedRun = sqldb.NewQuery(`SELECT CAST($5 AS BIGINT) FROM anymq_messages WHERE ` + heldBehind + ` LIMIT 1`)
	releaseClaim    = newGroupQuery(`UPDATE anymq_messages SET token = 0, due_at = {now} WHERE {of group} AND due_at > {now} AND token = $2`)

	selectNextDue = sqldb.NewQuery(`SELECT due_at - {now} FROM anymq_messages WHERE group_id = $1 AND queue = ''
		AND due_at > $2 AND due_at < $3 ORDER BY due_at LIMIT 1`)
	selectNextHead = sqldb.NewQuery(`SELECT due_at - {now} FROM anymq_messages WHERE ` + isHead + ` AND due_at > $2 ORDER BY due_at LIMIT 1`)
)

// claim is one transaction that leases rows, which it marks with a token of its own.
type claim struct {
	*seat
	token int64
	hold  time.Duration
	limit int
	from  int64 // see [cursor]

	began time.Time
	now   int64 // the database's clock before the claim
	rows  []claimed
}

type claimed struct {
	driver.Lease
	id, readyAt, place int64
}

// claim makes one attempt. The statement runs on even if ctx ends, since it may commit
// whether or not its result is read, and what comes too late is given back.
func (s *source) claim(ctx context.Context, at *seat, d driver.Demand) (*claim, error) {
	c := &claim{seat: at, token: newID(), hold: d.Hold + holdMargin, limit: min(d.Max, int(s.claimRows.Load())), began: time.Now()}
	if at.group.broadcast {
		c.hold = api.MaxLease // there is nobody else to give its messages to
	}
	if !s.enter(&s.claiming) {
		return nil, api.ErrClosed
	}

	ended, abandoned := make(chan error), make(chan struct{})
	go func() {
		defer s.claiming.Done()
		err := s.run(s.tasks.Context(), c, d.Run)
		// The caller tries again once it has the error, and must not then find these rows as orphans.
		if err != nil && (len(c.rows) > 0 || mayBeDone(err)) {
			s.giveBack(c, err)
		}
		select {
		case ended <- err:
		case <-abandoned:
			if err == nil && len(c.rows) > 0 {
				s.giveBack(c, nil)
			}
		}
	}()
	select {
	case err := <-ended:
		return c, err
	case <-ctx.Done():
	}
	select {
	case err := <-ended:
		return c, err
	case <-time.After(claimGrace):
		close(abandoned)
		return nil, kit.Interrupted(ctx, api.ErrUnavailable, nil)
	}
}

func (s *source) run(ctx context.Context, c *claim, run int) (err error) {
	db := s.broker.db
	if c.group.Ordered {
		err = db.Transact(ctx, func(tx sqldb.Tx) error { return s.claimRuns(ctx, tx, c, run) })
	} else {
		c.from = s.cursor.start()
		err = db.Write(ctx, c.running(), selectNow.With().Into(&c.now), c.statement(claimPlain, int64(c.limit), c.from))
		slices.SortFunc(c.rows, func(a, b claimed) int { return cmp.Or(cmp.Compare(a.readyAt, b.readyAt), cmp.Compare(a.id, b.id)) })
	}
	// A claim that failed counts too: if it was too large for its time, the same one would fail again.
	if len(c.rows) > 0 {
		bytes := 1
		for i := range c.rows {
			bytes += len(c.rows[i].Message.Body)
		}
		s.claimRows.Store(int64(min(max(pageBytes*len(c.rows)/bytes, 1), pageRows)))
	}
	if err != nil {
		return err
	}
	took := time.Since(c.began)
	s.cursor.passed(c, took)
	if len(c.rows) > 0 && took > holdMargin && !c.group.broadcast {
		return s.holdAgain(ctx, c)
	}
	return nil
}

// claimRuns leases the free heads, and then the messages behind them.
func (s *source) claimRuns(ctx context.Context, tx sqldb.Tx, c *claim, run int) error {
	heads := c.statement(claimHeads, int64(c.limit), flag(s.spec.SkipBackoff))
	if err := tx.Do(ctx, c.running(), selectNow.With().Into(&c.now), heads); err != nil {
		return err
	}
	var statements []sqldb.Statement
	room, locked := c.limit-len(c.rows), map[int64]bool{}
	for i := range c.rows {
		head := &c.rows[i]
		if head.Orphaned {
			behind := []any{c.group.id, head.Queue, head.place, int64(api.MaxPrefetch)}
			statements = append(statements, orphanRun.With(behind...), selectLockedRun.With(append(behind, head.id)...).Each(collect(locked)))
		} else if n := min(run-1, room); n > 0 && head.Attempt == 1 {
			statements = append(statements, c.statement(claimRun, head.Queue, head.place, head.place+int64(n)+1))
			room -= n
		}
	}
	if len(statements) == 0 {
		return nil
	}
	err := tx.Do(ctx, statements...)
	slices.SortFunc(c.rows, func(a, b claimed) int { return cmp.Or(cmp.Compare(a.Queue, b.Queue), cmp.Compare(a.place, b.place)) })
	if err != nil || len(locked) == 0 {
		return err
	}
	c.rows = slices.DeleteFunc(c.rows, func(row claimed) bool { return locked[row.id] })
	return tx.Do(ctx, delayLeases.With(slices.Collect(maps.Keys(locked)), c.token, millis(lockedRunPause), []byte{}, flag(false)))
}

// running takes the lock that [source.giveBack] waits for.
func (c *claim) running() sqldb.Statement {
	return sqldb.Statement{Lock: sqldb.Lock{Key: c.token, Shared: true}}
}

// statement returns one that leases rows into the claim. args are $5 and onwards.
func (c *claim) statement(q *sqldb.Query, args ...any) sqldb.Statement {
	var row claimed
	var attempt, orphaned int64
	return q.With(append([]any{c.group.id, c.token, c.member.id, millis(c.hold)}, args...)...).Each(eachMessage(func(m driver.Outgoing) {
		row.Message, row.SentAt, row.Attempt, row.Orphaned = m.Message, m.SentAt, int(attempt), orphaned != 0
		c.rows = append(c.rows, row)
	}, &row.id, &attempt, &orphaned, &row.readyAt, &row.Queue, &row.place))
}

func (c *claim) ids() []int64 {
	ids := make([]int64, len(c.rows))
	for i := range c.rows {
		ids[i] = c.rows[i].id
	}
	return ids
}

// holdAgain restarts the hold of a claim that took so long that it has used some of that up.
func (s *source) holdAgain(ctx context.Context, c *claim) error {
	held := map[int64]bool{}
	c.began = time.Now()
	if err := s.broker.db.Write(ctx, holdLeases.With(c.ids(), c.token, millis(c.hold)).Each(collect(held))); err != nil {
		return err
	}
	c.rows = slices.DeleteFunc(c.rows, func(row claimed) bool { return !held[row.id] })
	return nil
}

// giveBack releases a claim that nobody has seen. After an error its rows may be unknown,
// and the server may still be running it.
func (s *source) giveBack(c *claim, failure error) {
	release := releaseClaim.of(c.group, c.token)
	if failure == nil {
		release = releaseLeases.With(c.ids(), c.token)
	}
	// If this fails, the leases run out.
	_ = s.tasks.Retry(s.tasks.Context(), func(ctx context.Context) error {
		return s.broker.db.Write(ctx, lock(c.token), release, signal(c.group.id))
	})
}

// handOut gives the claim's rows their receipts.
func (s *source) handOut(c *claim) []driver.Lease {
	leases, held := make([]driver.Lease, len(c.rows)), make([]lease, len(c.rows))
	reconnects := s.broker.db.Reconnects()
	s.mu.Lock()
	defer s.mu.Unlock()
	for i := range c.rows {
		s.lastReceipt++
		leases[i], held[i] = c.rows[i].Lease, lease{id: c.rows[i].id, token: c.token, heldUntil: c.began.Add(c.hold), reconnects: reconnects}
		leases[i].Receipt, s.leases[s.lastReceipt] = s.lastReceipt, &held[i]
	}
	return leases
}
