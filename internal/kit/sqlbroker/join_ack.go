package sqlbroker

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/anymq/anymq/api"
	"github.com/anymq/anymq/driver"
	"github.com/anymq/anymq/internal/kit"
	"github.com/anymq/anymq/internal/kit/sqlbroker/sqldb"
)

// An ack in an application's transaction deletes the row there. The source learns how that
// transaction ended from the row: it is gone after a commit, locked until the end, and as
// it was after a rollback.

var (
	_ driver.JoinSource = (*source)(nil)

	errStillOpen = fmt.Errorf("%w: the transaction that acks the message is still open", api.ErrUnavailable)

	deleteJoined   = sqldb.NewQuery(`{joined ack}`)
	selectExisting = sqldb.NewQuery(`SELECT id FROM anymq_messages WHERE id {in $1}`)
	selectUnlocked = sqldb.NewQuery(`SELECT id FROM anymq_messages WHERE ` + isHeld + ` {skip locked}`)
)

// AckIn implements [driver.JoinSource].
func (s *source) AckIn(ctx context.Context, tx api.Execer, rs []driver.Receipt) error {
	results := kit.NewResults(len(rs))
	steps := s.steps(len(rs), func(i int) driver.Outcome { return driver.Outcome{Receipt: rs[i]} }, &results)
	if results.Errors() != nil {
		return kit.ErrVoidReceipt
	}
	s.eachLease(steps, func(_ int, l *lease, _ bool) { l.joined = true })
	for _, st := range steps {
		ids, _ := json.Marshal(st.ids) // they are numbers
		deleted, err := s.broker.execIn(ctx, tx, deleteJoined, st.token, string(ids))
		if err != nil {
			return err
		}
		if deleted < int64(len(st.ids)) {
			if err := s.broker.checkIdentity(ctx, tx); err != nil {
				return err
			}
			return kit.ErrVoidReceipt
		}
	}
	return nil
}

// settleJoined gives their results to the leases whose joined ack has committed or is still
// open, and returns the steps with only the others. It waits for no locked row.
func (s *source) settleJoined(ctx context.Context, steps []*step, outcomes []driver.Outcome, results *kit.Results) []*step {
	joined := map[*lease]bool{}
	s.eachLease(steps, func(_ int, l *lease, _ bool) {
		if l.joined {
			joined[l] = true
		}
	})
	if len(joined) == 0 {
		return steps
	}
	var existing, locked map[int64]bool
	err := s.tasks.Retry(ctx, func(ctx context.Context) (err error) {
		existing, locked, err = s.findJoined(ctx, joined)
		return err
	})
	decided := map[int]bool{}
	s.eachLease(steps, func(i int, l *lease, _ bool) {
		switch {
		case !joined[l]:
			return
		case err != nil:
			results.Set(i, err)
		case !existing[l.id]:
			delete(s.leases, outcomes[i].Receipt)
		case locked[l.id]:
			results.Set(i, errStillOpen)
		default:
			return
		}
		decided[i] = true
	})
	for _, st := range steps {
		st.drop(decided)
	}
	return slices.DeleteFunc(steps, func(st *step) bool { return len(st.ids) == 0 })
}

// findJoined returns which of the leases' rows still exist, and which of those an open
// transaction has. After commits it only reads, unless they have freed ordered queues.
func (s *source) findJoined(ctx context.Context, leases map[*lease]bool) (existing, locked map[int64]bool, _ error) {
	existing, locked = map[int64]bool{}, map[int64]bool{}
	var ids []int64
	for l := range leases {
		ids = append(ids, l.id)
	}
	if err := s.broker.db.Read(ctx, selectExisting.With(ids).Each(collect(existing))); err != nil {
		return nil, nil, err
	}
	left := map[int64][]int64{}
	for l := range leases {
		if existing[l.id] {
			left[l.token] = append(left[l.token], l.id)
		}
	}
	var statements []sqldb.Statement
	free := map[int64]bool{}
	for token, ids := range left {
		statements = append(statements, selectUnlocked.With(ids, token).Each(collect(free)), selectHeld.With(ids, token).Each(collect(locked)))
	}
	if g := s.seat.Load().group; g.Ordered && len(existing) < len(ids) {
		statements = append(statements, signal(g.id))
	}
	if len(statements) == 0 {
		return existing, locked, nil
	}
	// A transaction may have committed since the read.
	existing = map[int64]bool{}
	err := s.broker.db.Write(ctx, append(statements, selectExisting.With(ids).Each(collect(existing)))...)
	for id := range free {
		delete(locked, id)
	}
	return existing, locked, err
}

// drop takes the leases at some positions of the call out of the step.
func (st *step) drop(positions map[int]bool) {
	n := 0
	for j, i := range st.positions {
		if !positions[i] {
			st.leases[n], st.ids[n], st.positions[n] = st.leases[j], st.ids[j], i
			n++
		}
	}
	st.leases, st.ids, st.positions = st.leases[:n], st.ids[:n], st.positions[:n]
}
