package move

import (
	"context"
	"fmt"
	"time"

	"github.com/anymq/anymq/api"
	"github.com/anymq/anymq/internal/check"
)

// leavePatience is how long a broker is given to notice that a member has gone.
// The SQL backends take 20 s.
const leavePatience = 25 * time.Second

// group is the state of one group's move. The mover's mutex guards what changes.
type group struct {
	api.MovedGroup
	ordered, pull bool

	// caughtUp says that what the group had at its first count has had its turn.
	caughtUp bool
	failed   bool
	// countedAt is when the last count began, and movedByThen was Messages when it ended.
	countedAt   time.Time
	movedByThen int64
	// trusted says that the last count cannot have missed what a killed move was holding.
	trusted bool
	// emptyCounts is how many trusted counts in a row have found nothing.
	emptyCounts int
	// fewest is the least that any count has found, or -1.
	fewest int64
}

func isZero(f api.Figure[int64]) bool { return f.Accuracy == api.Exact && f.Value == 0 }

// mayBeHeld reports whether a member may hold messages that no figure shows, and give them back.
func (g *group) mayBeHeld() bool {
	return g.Left.InFlight.Value > 0 || g.Left.InFlight.Accuracy != api.Exact && g.Left.Members.Value > 0
}

// hasOnlyDelays reports whether all that the group may have left is waiting for its time.
func (g *group) hasOnlyDelays() bool {
	return isZero(g.Left.Backlog) && !g.mayBeHeld() && isZero(g.Left.DeadLetters)
}

func (g *group) mayHaveDelays() bool { return !isZero(g.Left.Retrying) || !isZero(g.Left.Delayed) }

func (g *group) looksEmpty() bool { return !g.failed && g.hasOnlyDelays() && isZero(g.Left.Waiting()) }

// isEmpty takes two counts, since one misses a message that falls due between its figures.
func (g *group) isEmpty() bool { return !g.failed && g.emptyCounts >= 2 }

// progress lets the backlog shrink during a long turn, in which the group is not counted.
func (g *group) progress() api.MovedGroup {
	now := g.MovedGroup
	if backlog := &now.Left.Backlog; g.Messages > g.movedByThen && backlog.Accuracy == api.Exact {
		*backlog = api.Figure[int64]{Value: max(backlog.Value-g.Messages+g.movedByThen, 0), Accuracy: api.AtLeast, Note: "more may have come since the count"}
	}
	return now
}

// tend moves a group, again and again until the move stops. Its first count is one that
// began after since.
func (m *mover) tend(g *group, since time.Time) {
	for goesOn, pause := true, time.Duration(0); goesOn; since, pause = time.Now(), countEvery {
		left, err := m.count(m.stopping, g, since, pause)
		if err == nil {
			err = m.takeTurn(g, left)
		}
		goesOn = m.survives(fmt.Sprintf("group %q", g.Name), err)
		m.mu.Lock()
		if !g.caughtUp {
			m.progressAt = time.Now()
		}
		g.caughtUp, g.failed = g.caughtUp || err == nil || !goesOn, !goesOn && m.stopping.Err() == nil
		if g.mayHaveDelays() {
			m.delaysSeen.Wake()
		}
		m.mu.Unlock()
	}
}

// takeTurn moves about as much as a group was found to have.
func (m *mover) takeTurn(g *group, left api.Figures) error {
	err := m.turns.Acquire(m.stopping, 1)
	if err != nil {
		return err
	}
	defer m.turns.Release(1)
	// The head of an ordered queue waits out its backoff in place.
	blocked := g.ordered && left.Retrying.Value > 0 && left.Retrying.Accuracy != api.InNamespace
	switch {
	case isZero(left.Backlog) && !blocked:
	case g.pull:
		err = m.moveRecords(g.Name)
	default:
		err = m.moveBacklog(g.Name, left.Backlog)
	}
	if err != nil || isZero(left.DeadLetters) {
		return err
	}
	return m.moveDeadLetters(g.Name, left.DeadLetters.Value)
}

// count notes what a group has in the old broker, by a census that began after since.
func (m *mover) count(ctx context.Context, g *group, since time.Time, pause time.Duration) (api.Figures, error) {
	left, began, err := m.census.of(ctx, g.Name, since, pause)
	m.mu.Lock()
	defer m.mu.Unlock()
	if err != nil {
		if ctx.Err() == nil {
			g.emptyCounts = 0
		}
		return left, err
	}
	g.Left, g.countedAt, g.movedByThen = left, began, g.Messages
	// Where nobody counts the messages that a dead process holds, they show only when
	// their leases have run out.
	g.trusted = left.InFlight.Accuracy == api.Exact || began.Sub(m.leaseLostAt) > hold+m.from.Caps.Lateness
	if g.emptyCounts++; !g.trusted || !g.looksEmpty() {
		g.emptyCounts = 0
	}
	if n := left.Backlog.Value + left.InFlight.Value + left.DeadLetters.Value; g.fewest < 0 || n < g.fewest {
		g.fewest, m.progressAt = n, time.Now()
	}
	return left, nil
}

// noteLostLease makes the next counts untrusted, until the message has come back.
func (m *mover) noteLostLease() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.leaseLostAt = time.Now()
}

func (m *mover) countAll(ctx context.Context) error {
	since := time.Now()
	for _, g := range m.groups {
		if _, err := m.count(ctx, g, since, 0); err != nil {
			return err
		}
	}
	return nil
}

// checkStopped refuses an ordered or Pull group that has a running member. That would
// handle a key's messages side by side with the new broker's consumers, or commit over
// the move's offsets.
func (m *mover) checkStopped(ctx context.Context, g api.Group, since time.Time) error {
	if !g.Ordered && !g.Pull {
		return nil
	}
	for deadline := time.Now().Add(leavePatience); ; since = time.Now() {
		figures, began, err := m.census.of(ctx, g.Name, since, countEvery)
		switch members := figures.Members.Value; {
		case err != nil || members == 0:
			return err
		case began.After(deadline):
			return stillRunning(g.Name, members)
		}
	}
}

func stillRunning(group string, members int64) error {
	return check.Invalid("group %q has %d running member(s) in the old broker; stop the consumers of ordered and Pull groups, and any other move, first",
		group, members)
}
