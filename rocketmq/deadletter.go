package rocketmq

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/anymq/anymq/api"
	"github.com/anymq/anymq/driver"
	"github.com/anymq/anymq/rocketmq/internal/format"
	"github.com/anymq/anymq/rocketmq/internal/transport"
)

// deadLog is a group's dead letters on one broker. A broker cannot delete one
// message, so a second queue lists the removed. Retention ends a letter before
// its removal, which is younger.
type deadLog struct {
	broker transport.Broker
	// reader is the group to pull under, which nobody pops with.
	reader    string
	topic     string
	next, end int64
	removed   map[int64]bool
	page      []transport.Message
}

func (b *backend) openDeadLogs(ctx context.Context, g *group) ([]*deadLog, error) {
	var logs []*deadLog
	for _, broker := range b.brokers(g.Brokers) {
		log := &deadLog{broker: broker, reader: b.names.GroupRecord(g.name), topic: g.deadTopic(), removed: map[int64]bool{}}
		if g.foreign != nil {
			log.reader = b.reader("", new(layout))
		}
		logs = append(logs, log)
	}
	return logs, each(logs, func(_ int, log *deadLog) error { return log.open(ctx, g.foreign == nil) })
}

func (d *deadLog) queue(id int) transport.Queue { return transport.Queue{Topic: d.topic, ID: id} }

func (d *deadLog) open(ctx context.Context, hasRemovals bool) error {
	if err := d.broker.Settle(ctx); err != nil {
		return err
	}
	var err error
	if d.next, err = d.broker.FirstOffset(ctx, d.queue(format.LetterQueue)); err != nil {
		return err
	}
	if d.end, err = d.broker.EndOffset(ctx, d.queue(format.LetterQueue)); err != nil || !hasRemovals {
		return err
	}
	for offset, end := int64(0), int64(1); offset < end && d.next < d.end; {
		pulled, err := d.broker.Pull(ctx, d.reader, d.queue(format.RemovalQueue), offset, transport.MaxPop, 0)
		if err != nil {
			return err
		}
		for _, m := range pulled.Messages {
			for _, removed := range format.ParseRemoval(m.Body) {
				if removed >= d.next && removed < d.end {
					d.removed[removed] = true
				}
			}
		}
		offset, end = max(pulled.Next, offset+1), pulled.End
	}
	return nil
}

// fill sees that the page starts with the next letter, unless there is none.
func (d *deadLog) fill(ctx context.Context) error {
	for len(d.page) == 0 {
		for d.removed[d.next] {
			d.next++
		}
		if d.next >= d.end {
			return nil
		}
		pulled, err := d.broker.Pull(ctx, d.reader, d.queue(format.LetterQueue), d.next, transport.MaxPop, 0)
		if err != nil {
			return err
		}
		d.page = slices.DeleteFunc(pulled.Messages, func(m transport.Message) bool { return m.Offset >= d.end || d.removed[m.Offset] })
		d.next = max(pulled.Next, d.next+1)
	}
	return nil
}

func (b *backend) DeadLetters(ctx context.Context, name string, visit func(*api.DeadLetter) driver.DeadAction) error {
	g, err := b.groupNow(ctx, name)
	if err != nil || g.Kind == format.Pull {
		return err
	}
	logs, err := retried(ctx, b.tasks, func(ctx context.Context) ([]*deadLog, error) { return b.openDeadLogs(ctx, g) })
	for err == nil {
		for _, log := range logs {
			if err := b.tasks.retry(ctx, log.fill); err != nil {
				return err
			}
		}
		if logs = slices.DeleteFunc(logs, func(d *deadLog) bool { return len(d.page) == 0 }); len(logs) == 0 {
			break
		}
		oldest := slices.MinFunc(logs, func(d, e *deadLog) int { return cmp.Compare(d.page[0].StoredAt, e.page[0].StoredAt) })
		m := &oldest.page[0]
		oldest.page = oldest.page[1:]
		action := visit(b.deadLetter(g, m))
		if action == driver.Stop {
			break
		}
		if action != driver.Keep {
			err = b.takeDeadLetter(ctx, g, oldest, m, action == driver.Redrive)
		}
	}
	return err
}

func (b *backend) deadLetter(g *group, m *transport.Message) *api.DeadLetter {
	d := format.Decode(m)
	letter := &api.DeadLetter{
		Message: d.Message, Group: g.name, Attempts: d.Attempt, Reason: d.Reason, Cause: d.Cause, SentAt: d.SentAt, DeadAt: d.DeadAt,
	}
	letter.Body = bytes.Clone(letter.Body)
	if d.DeadAt.IsZero() { // the broker made it
		letter.Attempts, letter.Reason, letter.DeadAt = m.Redeliveries, api.ReasonExhausted, time.UnixMilli(m.StoredAt)
		if topic, ok := b.names.Attached(format.OriginalTopic(b.names.Stored(g.name), d.Topic)); ok {
			letter.Topic = topic
		}
	}
	return letter
}

func (b *backend) takeDeadLetter(ctx context.Context, g *group, log *deadLog, m *transport.Message, redrive bool) error {
	if g.foreign != nil {
		return fmt.Errorf("%w: the dead letters of group %q, which anymq did not declare, can only be listed", errors.ErrUnsupported, g.name)
	}
	if redrive {
		if err := b.redrive(ctx, g, format.Decode(m).Message); err != nil {
			return err
		}
	}
	removal := []transport.Outgoing{format.NewRemoval(m.Offset)}
	return b.tasks.retry(ctx, func(ctx context.Context) error { return log.broker.Send(ctx, log.queue(format.RemovalQueue), removal) })
}

// redrive sends an ordered group's message through its key's own queue, where
// alone it can take turns with the others of that key.
func (b *backend) redrive(ctx context.Context, g *group, m api.Message) error {
	g, err := retried(ctx, b.tasks, func(ctx context.Context) (*group, error) { return b.reread(ctx, g, ago(trustAge)) })
	if err != nil {
		return err
	}
	m.DeliverAt, m.ExpiresAt = time.Time{}, time.Time{}
	subscribed := slices.ContainsFunc(g.Subscriptions, func(sub format.Subscription) bool { return sub.Topic == m.Topic })
	c := groupCopy{message: &m, sentAt: time.Now(), Copy: format.Copy{Attempt: 1}}
	if g.Kind == format.Ordered && m.Key != "" && subscribed {
		c.target = ownQueue
	}
	return b.sendCopies(ctx, g, []groupCopy{c})[0]
}
