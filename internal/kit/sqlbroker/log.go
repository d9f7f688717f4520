package sqlbroker

import (
	"context"
	"fmt"
	"slices"

	"github.com/anymq/anymq/api"
	"github.com/anymq/anymq/driver"
	"github.com/anymq/anymq/internal/kit"
	"github.com/anymq/anymq/internal/kit/sqlbroker/sqldb"
)

// inQueue holds for the records of the topic $1's queue $2. Their places have no gaps.
const inQueue = `topic_id = $1 AND queue = $2`

var (
	selectBounds  = sqldb.NewQuery(`SELECT first_place, next_place FROM anymq_queues WHERE owner_id = $1 AND queue = $2`)
	selectRecords = sqldb.NewQuery(`SELECT ` + content + `, place, only_for FROM anymq_records WHERE ` + inQueue + ` AND place >= $3 AND place < $3 + $4
		AND (place = $3 OR bytes_after <= (SELECT bytes_before FROM anymq_records WHERE ` + inQueue + ` AND place = $3) + $5) ORDER BY place`)
	selectStoredAt = sqldb.NewQuery(`SELECT stored_at FROM anymq_records WHERE ` + inQueue + ` AND place = $3`)
)

// log reads the table anymq_records.
type log struct {
	broker *broker
	tasks  *kit.Tasks
	group  *group   // nil for a reader with no group
	topics []string // of a reader with no group, sorted
	member *member  // nil unless the reader shares the queues
}

// bounds are the offsets of a queue's first record, and after its last.
type bounds struct{ first, end int64 }

func (b *broker) OpenLog(ctx context.Context, spec driver.LogSpec) (driver.Log, error) {
	t, err := b.current(ctx)
	if err != nil {
		return nil, err
	}
	l := &log{broker: b}
	if spec.Group == "" {
		l.topics = slices.Compact(slices.Sorted(slices.Values(spec.Topics)))
	} else if l.group, err = t.group(spec.Group); err == nil {
		err = driver.CheckOpenLog(l.group.Group)
	}
	for i := 0; i < len(l.topics) && err == nil; i++ {
		_, err = t.topicWithLog(l.topics[i])
	}
	if err == nil && l.group != nil && spec.Shared {
		l.member, err = b.join(ctx, l.group.id, spec.Name)
	}
	if err != nil {
		return nil, err
	}
	l.tasks = kit.NewTasks(b.tasks.Context())
	if err := b.consumers.Add(ctx, l); err != nil {
		return nil, err
	}
	return l, nil
}

// Close frees a member's queues too, since only a living member counts as an owner.
func (l *log) Close(ctx context.Context) error {
	if l.tasks.Stopped() {
		return nil
	}
	l.tasks.Close()
	defer l.broker.consumers.Remove(l)
	if l.member != nil {
		ctx, cancel := context.WithTimeout(ctx, leaveLimit)
		defer cancel()
		l.broker.leave(ctx, l.member)
	}
	return nil
}

// read runs a plan, unless the reader's group was deleted.
func (l *log) read(ctx context.Context, p plan) error {
	return l.tasks.Retry(ctx, func(ctx context.Context) error { return l.broker.try(ctx, l.broker.db.Read, l.ifGroupExists(p)) })
}

func (l *log) ifGroupExists(p plan) plan {
	return func(t *topology) ([]sqldb.Statement, error) {
		if l.group != nil {
			if _, err := t.latest(l.group); err != nil {
				return nil, err
			}
		}
		return p(t)
	}
}

// readQueue reads a queue's bounds, and then runs the statements of more, which may be nil.
func (l *log) readQueue(ctx context.Context, q api.Queue, more func(queueKey) sqldb.Statement) (k queueKey, in bounds, _ error) {
	err := l.read(ctx, func(t *topology) ([]sqldb.Statement, error) {
		of, err := t.logOf(q)
		if err != nil {
			return nil, err
		}
		k, in = queueKey{of.id, q.String()}, bounds{}
		statements := []sqldb.Statement{selectBounds.With(k.owner, k.label).Into(&in.first, &in.end)}
		if more != nil {
			statements = append(statements, more(k))
		}
		return statements, nil
	})
	return k, in, err
}

func (l *log) Read(ctx context.Context, span driver.Span) (driver.Page, error) {
	ctx, cancel := kit.Bind(ctx, l.tasks.Context())
	defer cancel()
	var waiting *listener
	for truncated := false; ; {
		var page driver.Page
		k, in, err := l.readQueue(ctx, span.Queue, func(k queueKey) sqldb.Statement { return l.readPage(k, span, &page) })
		page.Truncated = truncated
		switch {
		case err != nil:
			return driver.Page{}, err
		case len(page.Records) > 0 || page.Next > 0 && span.ReportSkipped:
			if !span.ReportSkipped {
				page.Next = 0
			}
			return page, nil
		case page.Next > 0:
			span.Offset = page.Next
		case span.Offset > in.end:
			return driver.Page{PastEnd: true}, nil
		case span.Offset < in.first:
			span.Offset, truncated = in.first, true
		case waiting == nil:
			// The queue's signal is known only now, so it looks once more before it waits.
			waiting = l.broker.listeners.add(k.signal(), sqldb.Signal(l.broker.topologyKey))
			defer waiting.stop()
		default:
			waiting.wait(ctx, l.broker.db.Poll())
		}
	}
}

func (l *log) readPage(k queueKey, span driver.Span, page *driver.Page) sqldb.Statement {
	*page = driver.Page{}
	var offset, onlyFor int64
	return selectRecords.With(k.owner, k.label, span.Offset, int64(max(span.Max, 1)), int64(span.Bytes)).Each(eachMessage(func(m driver.Outgoing) {
		if onlyFor != 0 && (l.group == nil || onlyFor != l.group.id) {
			page.Next = offset + 1
			return
		}
		page.Records = append(page.Records, api.Record{Message: m.Message, Queue: span.Queue, Offset: offset, SentAt: m.SentAt})
	}, &offset, &onlyFor))
}

func (l *log) Locate(ctx context.Context, q api.Queue, at driver.Place) (int64, error) {
	if at.Committed {
		return l.committed(ctx, q)
	}
	_, in, err := l.readQueue(ctx, q, nil)
	if offset, ok := at.Position.Offset(); ok {
		return offset, err
	}
	if at.Position == api.Last() {
		return in.end, err
	}
	// Times rise with the offsets, so a search by halves needs no index of them.
	t, byTime := at.Position.Time()
	for byTime && err == nil && in.first < in.end {
		middle, storedAt := in.first+(in.end-in.first)/2, int64(0)
		_, _, err = l.readQueue(ctx, q, func(k queueKey) sqldb.Statement { return selectStoredAt.With(k.owner, k.label, middle).Into(&storedAt) })
		if storedAt == 0 || storedAt < t.UnixMilli() {
			in.first = middle + 1
		} else {
			in.end = middle
		}
	}
	return in.first, err
}

func (l *log) needGroup() error {
	if l.group == nil {
		return fmt.Errorf("%w: a reader with no group has no offsets", api.ErrInvalid)
	}
	return nil
}
