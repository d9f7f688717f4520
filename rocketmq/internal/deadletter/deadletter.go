// Package deadletter lists, counts, redrives and discards a group's dead letters. They
// lie in a topic of the group, to which package pop sends them.
package deadletter

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/anymq/anymq/api"
	"github.com/anymq/anymq/driver"
	"github.com/anymq/anymq/internal/kit"
	"github.com/anymq/anymq/rocketmq/internal/format"
	"github.com/anymq/anymq/rocketmq/internal/parallel"
	"github.com/anymq/anymq/rocketmq/internal/publish"
	"github.com/anymq/anymq/rocketmq/internal/topology"
	"github.com/anymq/anymq/rocketmq/internal/transport"
)

// Store reaches the dead letters of a client's groups.
type Store struct {
	Topology  *topology.Cache
	Publisher *publish.Publisher
	Names     format.Names
	// Tasks ends the calls that wait through an outage.
	Tasks *kit.Tasks
}

// Count makes one attempt to count the dead letters of a plain or ordered group, and to
// find when the oldest was stored.
func (s Store) Count(ctx context.Context, g *topology.Group) (n int64, oldest time.Time, err error) {
	cursors, err := s.openCursors(ctx, g)
	if err != nil {
		return 0, oldest, err
	}
	for _, c := range cursors {
		n += c.end - c.next - int64(len(c.removed))
		if err := c.fill(ctx); errors.Is(err, api.ErrDenied) {
			continue // the offsets are all that this client may see
		} else if err != nil {
			return 0, oldest, err
		}
		if len(c.page) > 0 && (oldest.IsZero() || c.page[0].StoredAt < oldest.UnixMilli()) {
			oldest = time.UnixMilli(c.page[0].StoredAt)
		}
	}
	return n, oldest, nil
}

func (s Store) openCursors(ctx context.Context, g *topology.Group) ([]*cursor, error) {
	var cursors []*cursor
	for _, broker := range s.Topology.Brokers(g) {
		cursors = append(cursors, &cursor{broker: broker, topic: g.DeadLetters, removed: map[int64]bool{}})
	}
	return cursors, parallel.Each(cursors, func(_ int, c *cursor) error { return c.open(ctx) })
}

// Visit is DeadLetters of [driver.Broker]. It merges the brokers' letters by their age.
func (s Store) Visit(ctx context.Context, group string, visit func(*api.DeadLetter) driver.DeadAction) error {
	g, err := s.Topology.AwaitGroup(ctx, group)
	if err != nil || g.Kind == format.Pull {
		return err
	}
	cursors, err := kit.Retry(ctx, s.Tasks, func(ctx context.Context) ([]*cursor, error) { return s.openCursors(ctx, g) })
	removals := remover{Store: s, group: g, keys: map[orderKey]bool{}}
	for err == nil {
		for _, c := range cursors {
			if err := s.Tasks.Retry(ctx, c.fill); err != nil {
				return err
			}
		}
		if cursors = slices.DeleteFunc(cursors, func(c *cursor) bool { return len(c.page) == 0 }); len(cursors) == 0 {
			break
		}
		oldest := slices.MinFunc(cursors, func(c, d *cursor) int { return cmp.Compare(c.page[0].StoredAt, d.page[0].StoredAt) })
		m := &oldest.page[0]
		oldest.page = oldest.page[1:]
		action := visit(s.decode(g, m))
		if action == driver.Stop {
			break
		}
		if action != driver.Keep {
			err = removals.add(ctx, oldest, m, action == driver.Redrive)
		}
	}
	if err != nil {
		return err
	}
	return removals.flush(ctx)
}

func (s Store) decode(g *topology.Group, m *transport.Message) *api.DeadLetter {
	d := format.Decode(m)
	letter := &api.DeadLetter{
		Message: d.Message, Group: g.Name, Attempts: d.Attempt, Reason: d.Reason, Cause: d.Cause, SentAt: d.SentAt, DeadAt: d.DeadAt,
	}
	letter.Body = bytes.Clone(letter.Body)
	if d.DeadAt.IsZero() { // the broker made it
		letter.Attempts, letter.Reason, letter.DeadAt = m.Redeliveries, api.ReasonExhausted, time.UnixMilli(m.StoredAt)
		if topic, ok := s.Names.Attached(format.OriginalTopic(g.Stored(), d.Topic)); ok {
			letter.Topic = topic
		}
	}
	return letter
}
