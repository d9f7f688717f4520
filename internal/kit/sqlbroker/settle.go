package sqlbroker

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/anymq/anymq/api"
	"github.com/anymq/anymq/driver"
	"github.com/anymq/anymq/internal/kit"
	"github.com/anymq/anymq/internal/kit/sqlbroker/sqldb"
)

// isHeld holds for those of the rows $1 that the claim with the token $2 still has. A lease
// whose time has run out counts until someone else claims its row.
const isHeld = `id {in $1} AND token = $2`

var (
	errRowLocked   = fmt.Errorf("%w: %w: another transaction has locked the message", api.ErrUnavailable, kit.ErrBusy)
	errReconnected = fmt.Errorf("%w: the connection was lost since the message was received, so the transaction is rolled back", api.ErrLeaseLost)

	deleteLeases  = sqldb.NewQuery(`DELETE FROM anymq_messages WHERE ` + isHeld + ` RETURNING id`)
	releaseLeases = sqldb.NewQuery(`UPDATE anymq_messages SET token = 0, due_at = {now} WHERE ` + isHeld + ` RETURNING id`)
	// $5 is 1 if the attempt is spent.
	delayLeases = sqldb.NewQuery(`UPDATE anymq_messages SET token = 0, due_at = {now} + $3, ready_at = {now} + $3, cause = $4,
		attempt = attempt + $5, orphaned = orphaned * (1 - $5) WHERE ` + isHeld + ` RETURNING id`)
	copyToDeadLetters = sqldb.NewQuery(`INSERT INTO anymq_dead_letters (` + content + `, group_id, attempts, reason, cause, dead_at)
		SELECT ` + content + `, group_id, $3, $4, $5, {now} FROM anymq_messages WHERE ` + isHeld + ` ORDER BY id {for update}`)
	holdLeases = sqldb.NewQuery(`UPDATE anymq_messages SET due_at = {now} + $3 WHERE ` + isHeld + ` RETURNING id`)
	// It waits for no row, so it cannot deadlock with a Settle of the same leases.
	holdUnlocked = sqldb.NewQuery(`UPDATE anymq_messages SET due_at = {now} + $3
		WHERE id {in SELECT id FROM anymq_messages WHERE ` + isHeld + ` {skip locked}} RETURNING id`)
	selectHeld = sqldb.NewQuery(`SELECT id FROM anymq_messages WHERE ` + isHeld)
)

// lease is a row that the source holds. The source's mutex guards its fields.
type lease struct {
	id, token int64
	// heldUntil is the time up to which nobody else can have claimed the row.
	heldUntil time.Time
	// reconnects is the database's count of them when the lease was handed out.
	reconnects int
	// mayBeSettled says that a Settle may have been committed, though it failed.
	mayBeSettled bool
	// joined says that an application's transaction may have locked or deleted the row.
	joined bool
}

// step is leases of one claim, which one statement treats alike.
type step struct {
	token   int64
	outcome driver.Outcome
	// ids are the leases' rows, and positions their places in the call.
	leases    []*lease
	ids       []int64
	positions []int
	// found holds the rows that the claim still had.
	found map[int64]bool
}

// steps sorts a call's leases into steps, and fails those that are void. Only dead letters
// have an order, so they share a step only with their neighbours.
func (s *source) steps(n int, outcome func(i int) driver.Outcome, results *kit.Results) (steps []*step) {
	type kind struct {
		token   int64
		outcome driver.Outcome
	}
	byKind, seen := map[kind]*step{}, make(map[driver.Receipt]bool, n)
	s.mu.Lock()
	defer s.mu.Unlock()
	for i := range n {
		o := outcome(i)
		l := s.leases[o.Receipt]
		if l == nil || seen[o.Receipt] {
			results.Set(i, kit.ErrVoidReceipt)
			continue
		}
		seen[o.Receipt], o.Receipt = true, 0
		st := byKind[kind{l.token, o}]
		if st == nil || o.Verb == driver.DeadLetter && (st != steps[len(steps)-1] || l.id < st.ids[len(st.ids)-1]) {
			st = &step{token: l.token, outcome: o}
			byKind[kind{l.token, o}], steps = st, append(steps, st)
		}
		st.leases, st.ids, st.positions = append(st.leases, l), append(st.ids, l.id), append(st.positions, i)
	}
	return steps
}

// statement returns one that notes which rows it finds. args are $3 and onwards.
func (st *step) statement(q *sqldb.Query, args ...any) sqldb.Statement {
	st.found = make(map[int64]bool, len(st.ids))
	return q.With(append([]any{st.ids, st.token}, args...)...).Each(collect(st.found))
}

func (st *step) settle() []sqldb.Statement {
	switch o := &st.outcome; {
	case o.Verb == driver.Ack:
		return []sqldb.Statement{st.statement(deleteLeases)}
	case o.Verb == driver.DeadLetter:
		return []sqldb.Statement{copyToDeadLetters.With(st.ids, st.token, int64(o.Attempts), string(o.Reason), []byte(o.Cause)), st.statement(deleteLeases)}
	case o.Verb == driver.Release && o.Delay <= 0:
		return []sqldb.Statement{st.statement(releaseLeases)}
	default:
		return []sqldb.Statement{st.statement(delayLeases, millis(o.Delay), []byte(driver.HeadCause(o.Cause)), flag(o.Verb == driver.Retry))}
	}
}

func (s *source) Extend(ctx context.Context, rs []driver.Receipt, hold time.Duration) []error {
	if s.tasks.Stopped() {
		return kit.FailAll(len(rs), api.ErrClosed)
	}
	results := kit.NewResults(len(rs))
	steps := s.steps(len(rs), func(i int) driver.Outcome { return driver.Outcome{Receipt: rs[i]} }, &results)
	if len(steps) == 0 || s.seat.Load().group.broadcast {
		return results.Errors()
	}
	hold += holdMargin
	ctx, cancel := s.whileHeld(ctx, steps)
	defer cancel()
	var began time.Time
	err := s.tasks.Retry(ctx, func(ctx context.Context) error {
		began = time.Now()
		return s.extend(ctx, steps, hold)
	})
	s.eachLease(steps, func(i int, l *lease, found bool) {
		switch {
		case err != nil && !l.joined && !time.Now().Before(l.heldUntil): // another member may have it by now
			results.Set(i, fmt.Errorf("%w: %w", kit.ErrVoidReceipt, kit.Detail(err)))
			delete(s.leases, rs[i])
		case err != nil:
			results.Set(i, err)
		case found:
			l.heldUntil = began.Add(hold)
		case l.joined: // Settle finds out what became of it
		default:
			results.Set(i, kit.ErrVoidReceipt)
			delete(s.leases, rs[i])
		}
	})
	return results.Errors()
}

// whileHeld returns a context that ends when the next of the leases runs out.
func (s *source) whileHeld(ctx context.Context, steps []*step) (context.Context, context.CancelFunc) {
	left := api.MaxLease
	s.eachLease(steps, func(_ int, l *lease, _ bool) {
		if d := time.Until(l.heldUntil); d > 0 && !l.joined {
			left = min(left, d)
		}
	})
	return context.WithTimeout(ctx, left)
}

func (s *source) extend(ctx context.Context, steps []*step, hold time.Duration) error {
	var statements []sqldb.Statement
	held := map[int64]bool{}
	for _, st := range steps {
		statements = append(statements, st.statement(holdUnlocked, millis(hold)), selectHeld.With(st.ids, st.token).Each(collect(held)))
	}
	if err := s.broker.db.Write(ctx, statements...); err != nil {
		return err
	}
	var err error
	s.eachLease(steps, func(_ int, l *lease, found bool) {
		if held[l.id] && !found && !l.joined {
			err = errRowLocked
		}
	})
	return err
}

func (s *source) Settle(ctx context.Context, outcomes []driver.Outcome, sends []driver.Outgoing) []error {
	n := max(len(outcomes), min(len(sends), 1))
	switch {
	case s.tasks.Stopped():
		return kit.FailAll(n, api.ErrClosed)
	case len(sends) > 0 && !s.spec.Atomic:
		return kit.FailAll(n, kit.ErrNotAtomic)
	}
	results := kit.NewResults(n)
	steps := s.steps(len(outcomes), func(i int) driver.Outcome { return outcomes[i] }, &results)
	steps = s.settleJoined(ctx, steps, outcomes, &results)
	if len(sends) > 0 {
		s.loseReconnected(ctx, steps, outcomes, &results)
	}
	if len(sends) > 0 && results.Errors() != nil {
		return failTheRest(results.Errors())
	}
	if len(steps) == 0 && len(sends) == 0 {
		return results.Errors()
	}
	err := s.tasks.Retry(ctx, func(ctx context.Context) error {
		err := s.settle(ctx, steps, sends)
		if err != nil && mayBeDone(err) {
			s.eachLease(steps, func(_ int, l *lease, _ bool) { l.mayBeSettled = true })
			if len(steps) == 0 {
				return kit.Final(err) // no row would show whether the sends are stored
			}
		}
		return err
	})
	if len(steps) == 0 && err != nil {
		return kit.FailAll(n, err)
	}
	s.finish(steps, outcomes, err, &results)
	return results.Errors()
}

// loseReconnected ends the leases from before a lost connection, since a transaction never
// continues on a new one. A commit whose outcome is unknown must still be found out.
func (s *source) loseReconnected(ctx context.Context, steps []*step, outcomes []driver.Outcome, results *kit.Results) {
	reconnects, old := s.broker.db.Reconnects(), map[*lease]bool{}
	var statements []sqldb.Statement
	s.eachLease(steps, func(_ int, l *lease, _ bool) {
		if l.reconnects != reconnects && !l.mayBeSettled {
			old[l], statements = true, append(statements, holdUnlocked.With([]int64{l.id}, l.token, int64(0)))
		}
	})
	if len(old) == 0 {
		return
	}
	// If this fails, the leases run out.
	_ = s.broker.write(ctx, append(statements, signal(s.seat.Load().group.id))...)
	s.eachLease(steps, func(i int, l *lease, _ bool) {
		if old[l] {
			results.Set(i, errReconnected)
			delete(s.leases, outcomes[i].Receipt)
		}
	})
}

// errRolledBack ends a transaction with sends that has lost one of its leases.
var errRolledBack = kit.Final(kit.ErrOtherLeaseLost)

// finish gives each lease the result of a Settle that ended with err, and forgets those that are over.
func (s *source) finish(steps []*step, outcomes []driver.Outcome, err error, results *kit.Results) {
	rolledBack, now := errors.Is(err, kit.ErrOtherLeaseLost), time.Now()
	s.eachLease(steps, func(i int, l *lease, found bool) {
		switch {
		case rolledBack && found:
			results.Set(i, kit.ErrOtherLeaseLost)
			return
		case err != nil && !rolledBack:
			results.Set(i, err)
			return
		case found || l.mayBeSettled && now.Before(l.heldUntil): // then only an earlier try can have taken it
		case l.mayBeSettled:
			results.Set(i, kit.MayBeDone(kit.ErrVoidReceipt))
		default:
			results.Set(i, kit.ErrVoidReceipt)
		}
		delete(s.leases, outcomes[i].Receipt)
	})
}

// eachLease calls f under the mutex, with each lease's position in the call.
func (s *source) eachLease(steps []*step, f func(i int, l *lease, found bool)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, st := range steps {
		for j, i := range st.positions {
			f(i, st.leases[j], st.found[st.ids[j]])
		}
	}
}

func failTheRest(errs []error) []error {
	for i, err := range errs {
		if err == nil {
			errs[i] = kit.ErrOtherLeaseLost
		}
	}
	return errs
}

// settle makes one attempt.
func (s *source) settle(ctx context.Context, steps []*step, sends []driver.Outgoing) error {
	b, g := s.broker, s.seat.Load().group
	var statements []sqldb.Statement
	frees := g.Ordered
	for _, st := range steps {
		statements = append(statements, st.settle()...)
		frees = frees || st.outcome.Verb == driver.Retry || st.outcome.Verb == driver.Release
	}
	if frees {
		statements = append(statements, signal(g.id))
	}
	if len(sends) == 0 {
		return b.db.Write(ctx, statements...)
	}
	if err := b.routeJoined(ctx); err != nil {
		return err
	}
	return b.db.Transact(ctx, func(tx sqldb.Tx) error {
		t, err := b.topologyIn(ctx, tx, append([]sqldb.Statement{b.keepTopology()}, statements...)...)
		if err != nil {
			return err
		}
		for _, st := range steps {
			if len(st.found) < len(st.ids) {
				return errRolledBack
			}
		}
		w := b.newWrites(t)
		for i := range sends {
			if err := w.send(&sends[i]); err != nil {
				return err
			}
		}
		return w.run(ctx, tx)
	})
}

// orphanAll returns the statements that let the open leases run out now.
func (s *source) orphanAll() (statements []sqldb.Statement) {
	s.mu.Lock()
	defer s.mu.Unlock()
	byToken := map[int64][]int64{}
	for _, l := range s.leases {
		byToken[l.token] = append(byToken[l.token], l.id)
	}
	for token, ids := range byToken {
		statements = append(statements, holdUnlocked.With(ids, token, int64(0)))
	}
	return statements
}
