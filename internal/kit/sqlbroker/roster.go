package sqlbroker

import (
	"cmp"
	"context"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/anymq/anymq/api"
	"github.com/anymq/anymq/internal/kit"
	"github.com/anymq/anymq/internal/kit/sqlbroker/sqldb"
)

const (
	// memberLife is how long after its last renewal the others take a member for dead.
	memberLife = 20 * time.Second
	// memberDoubt is when the member itself stops relying on that renewal.
	memberDoubt = 15 * time.Second
	renewEvery  = 3 * time.Second
	// leaveLimit bounds a Close on a database that does not answer. What it leaves runs out by itself.
	leaveLimit = 5 * time.Second
)

var (
	upsertMember = sqldb.NewQuery(`INSERT INTO anymq_members VALUES ($1, $2, $3, $4, $5, {now}, {now} + $6)
		ON CONFLICT (id) DO UPDATE SET alive_until = excluded.alive_until`)
	deleteMember  = sqldb.NewQuery(`DELETE FROM anymq_members WHERE id = $1`)
	selectMembers = sqldb.NewQuery(`SELECT id, name, host, pid FROM anymq_members WHERE group_id = $1 AND alive_until > {now} ORDER BY joined_at, id`)
)

// roster holds the client's consumers, whose rows it renews together.
type roster struct {
	// turn is held while rows are renewed or deleted, so that a renewal cannot bring one back.
	turn chan struct{}

	mu      sync.Mutex
	members map[int64]*member
}

// member is a consumer's row in anymq_members.
type member struct {
	id, group int64
	name      string
	renewed   atomic.Pointer[time.Time]
}

// listed is a member of any client.
type listed struct {
	id int64
	api.Member
}

func (m *member) upsert() sqldb.Statement {
	host, _ := os.Hostname() // a member is listed without it
	return upsertMember.With(m.id, m.group, []byte(m.name), []byte(host), int64(os.Getpid()), memberLife.Milliseconds())
}

// sureUntil is the time up to which nobody takes the member for dead.
func (m *member) sureUntil() time.Time { return m.renewed.Load().Add(memberDoubt) }

func (b *broker) join(ctx context.Context, group int64, name string) (*member, error) {
	m := &member{id: newID(), group: group, name: cmp.Or(name, b.name)}
	err := b.tasks.Retry(ctx, func(ctx context.Context) error {
		m.renewed.Store(new(time.Now()))
		return b.db.Write(ctx, m.upsert(), signal(group))
	})
	if err != nil {
		return nil, err
	}
	b.roster.mu.Lock()
	defer b.roster.mu.Unlock()
	b.roster.members[m.id] = m
	return m, nil
}

// leave deletes the member's row, in one transaction with the statements.
func (b *broker) leave(ctx context.Context, m *member, statements ...sqldb.Statement) {
	b.roster.mu.Lock()
	delete(b.roster.members, m.id)
	b.roster.mu.Unlock()
	err := b.tasks.Retry(ctx, func(ctx context.Context) error {
		// Once the turn has been free, no renewal has the member any more.
		if err := b.roster.inTurn(ctx, func() error { return nil }); err != nil {
			return err
		}
		return b.db.Write(ctx, append(statements, deleteMember.With(m.id), signal(m.group))...)
	})
	if err != nil {
		b.logger.Debug("a consumer closed without telling the database, so what it held must run out", "error", err)
	}
}

func (r *roster) inTurn(ctx context.Context, f func() error) error {
	select {
	case r.turn <- struct{}{}:
		defer func() { <-r.turn }()
		return f()
	case <-ctx.Done():
		return kit.Interrupted(ctx, api.ErrUnavailable, nil)
	}
}

func (b *broker) renewMembers(ctx context.Context) (time.Duration, error) {
	return renewEvery, b.roster.inTurn(ctx, func() error {
		var members []*member
		var statements []sqldb.Statement
		b.roster.mu.Lock()
		for _, m := range b.roster.members {
			members, statements = append(members, m), append(statements, m.upsert())
		}
		b.roster.mu.Unlock()
		if len(members) == 0 {
			return nil
		}
		began := time.Now()
		if err := b.db.Write(ctx, statements...); err != nil {
			return err
		}
		for _, m := range members {
			m.renewed.Store(&began)
		}
		return nil
	})
}

// listMembers reads a group's living members, in the order of their joining.
func listMembers(g *group, into *[]listed) sqldb.Statement {
	*into = nil
	return selectMembers.With(g.id).Each(func(row sqldb.Row) error {
		var id, pid int64
		var name, host []byte
		err := row.Scan(&id, &name, &host, &pid)
		*into = append(*into, listed{id, api.Member{Name: string(name), Host: string(host), PID: int(pid)}})
		return err
	})
}
