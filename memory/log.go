package memory

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/anymq/anymq/api"
	"github.com/anymq/anymq/driver"
	"github.com/anymq/anymq/internal/kit"
)

var errNoGroup = fmt.Errorf("%w: a reader with no group has no offsets", api.ErrInvalid)

type log struct {
	broker *broker
	group  *group   // nil for a reader with no group
	topics []string // of a reader with no group, sorted
	shared bool
	name   string

	closed  bool
	waiters waiters
}

func (b *broker) OpenLog(ctx context.Context, spec driver.LogSpec) (driver.Log, error) {
	s := b.store
	s.lock()
	defer s.unlock()
	if err := b.usable(ctx); err != nil {
		return nil, err
	}
	l := &log{broker: b, name: cmp.Or(spec.Name, b.name)}
	if spec.Group == "" {
		l.topics = slices.Compact(slices.Sorted(slices.Values(spec.Topics)))
		for _, name := range l.topics {
			if _, err := s.topicWithLog(name); err != nil {
				return nil, err
			}
		}
	} else {
		g, err := s.group(spec.Group)
		if err != nil {
			return nil, err
		}
		if err := driver.CheckOpenLog(g.spec); err != nil {
			return nil, err
		}
		l.group, l.shared = g, spec.Shared
	}
	if l.shared {
		l.group.pull.join(l)
		s.watchers.wakeAll()
	}
	b.consumers[l] = struct{}{}
	return l, nil
}

func (l *log) Read(ctx context.Context, span driver.Span) (driver.Page, error) {
	page, err := l.read(ctx, span)
	// The copies are made outside the lock, as stored messages never change.
	for i := range page.Records {
		page.Records[i].Message = page.Records[i].Clone()
	}
	return page, err
}

func (l *log) read(ctx context.Context, span driver.Span) (driver.Page, error) {
	s := l.broker.store
	s.lock()
	defer s.unlock()
	for {
		q, err := l.queue(ctx, span.Queue)
		if err != nil {
			return driver.Page{}, err
		}
		if span.Offset > q.end() {
			return driver.Page{PastEnd: true}, nil
		}
		if page := q.page(span, l.group); page.End() > 0 {
			return page, nil
		}
		l.waiters.await(ctx, s, &q.readers)
	}
}

// page returns the records of a span that are for a group, which may be nil.
func (q *queue) page(span driver.Span, g *group) driver.Page {
	page := driver.Page{Truncated: span.Offset < q.first}
	from, limit, bytes := int(max(span.Offset-q.first, 0)), max(span.Max, 1), 0
	for i := from; i < q.records.len && len(page.Records) < limit; i++ {
		r, offset := q.records.at(i), q.first+int64(i)
		if r.onlyFor != nil && r.onlyFor != g {
			if span.ReportSkipped {
				page.Next = offset + 1
			}
			continue
		}
		if bytes += len(r.message.Body); page.Records == nil {
			page.Records = make([]api.Record, 0, min(limit, q.records.len-i))
		} else if bytes > span.Bytes {
			break
		}
		page.Records = append(page.Records, api.Record{Message: r.message.Message, Queue: q.id, Offset: offset, SentAt: r.message.SentAt})
	}
	return page
}

func (l *log) Locate(ctx context.Context, id api.Queue, at driver.Place) (int64, error) {
	l.broker.store.lock()
	defer l.broker.store.unlock()
	q, err := l.queue(ctx, id)
	switch {
	case err != nil:
		return 0, err
	case !at.Committed:
		return q.locate(at.Position), nil
	case l.group == nil:
		return 0, errNoGroup
	}
	if offset, ok := l.group.pull.offsets[id]; ok {
		return offset, nil
	}
	return -1, nil
}

func (l *log) Commit(ctx context.Context, offsets api.Offsets) error {
	l.broker.store.lock()
	defer l.broker.store.unlock()
	if err := l.usableWithGroup(ctx); err != nil {
		return err
	}
	var errs []error
	for id, offset := range offsets {
		_, err := l.queue(ctx, id)
		switch {
		case err != nil:
			errs = append(errs, err)
		case l.shared && l.group.pull.owners[id] != l:
			errs = append(errs, fmt.Errorf("%w: this member does not own queue %s", api.ErrLeaseLost, id))
		default:
			l.group.pull.offsets[id] = offset
		}
	}
	return errors.Join(errs...)
}

func (l *log) Start(ctx context.Context, decide func(context.Context) (api.Offsets, error)) error {
	s := l.broker.store
	s.lock()
	err := l.usableWithGroup(ctx)
	started := err == nil && l.group.pull.started
	s.unlock()
	if err != nil || started {
		return err
	}
	offsets, err := decide(ctx)
	if err != nil {
		return err
	}
	s.lock()
	defer s.unlock()
	if err := l.usable(ctx); err != nil || l.group.pull.started {
		return err
	}
	l.group.pull.started = true
	maps.Copy(l.group.pull.offsets, offsets)
	return nil
}

func (l *log) Members(ctx context.Context) (int, error) {
	l.broker.store.lock()
	defer l.broker.store.unlock()
	if err := l.usableWithGroup(ctx); err != nil {
		return 0, err
	}
	return len(l.group.pull.members), nil
}

func (l *log) Watch(ctx context.Context, known driver.View) (driver.View, error) {
	s := l.broker.store
	s.lock()
	defer s.unlock()
	if l.shared && l.group.pull.release(l, known.Share) {
		s.watchers.wakeAll()
	}
	for {
		if err := l.usable(ctx); err != nil {
			return driver.View{}, err
		}
		if view := l.view(known.Share); !view.Equal(known) {
			return view, nil
		}
		l.waiters.await(ctx, s, &s.watchers)
	}
}

// view returns the reader's view. A member first takes the free queues that are
// planned for it; held is the share that it was last told.
func (l *log) view(held []api.Queue) driver.View {
	var view driver.View
	for _, name := range l.topics {
		if t, err := l.broker.store.topicWithLog(name); err == nil {
			view.Queues = append(view.Queues, t.queueIDs()...)
		}
	}
	if l.group != nil {
		view.Subscriptions = kit.CloneSubscriptions(l.group.spec.Subscriptions)
		for q := range l.group.queues {
			view.Queues = append(view.Queues, q.id)
		}
	}
	if l.shared {
		view.Share, view.Lost = l.group.pull.claim(l, view.Queues, held)
	}
	return view
}

func (l *log) Close(context.Context) error {
	l.broker.store.lock()
	defer l.broker.store.unlock()
	l.close()
	return nil
}

func (l *log) close() {
	if l.closed {
		return
	}
	l.closed = true
	delete(l.broker.consumers, l)
	if l.shared {
		l.group.pull.leave(l)
		l.broker.store.watchers.wakeAll()
	}
	l.waiters.wakeAll()
}

func (l *log) usable(ctx context.Context) error {
	if l.closed {
		return api.ErrClosed
	}
	if l.group != nil && l.group.removed {
		return l.group.exists()
	}
	return ended(ctx)
}

// usableWithGroup is like usable, but also fails for a reader with no group.
func (l *log) usableWithGroup(ctx context.Context) error {
	if err := l.usable(ctx); err != nil || l.group != nil {
		return err
	}
	return errNoGroup
}

// queue finds a queue for a call of the log, with its retention applied.
func (l *log) queue(ctx context.Context, id api.Queue) (*queue, error) {
	if err := l.usable(ctx); err != nil {
		return nil, err
	}
	t, err := l.broker.store.topicWithLog(id.Topic)
	if err != nil {
		return nil, err
	}
	i, err := strconv.Atoi(id.ID)
	if err != nil || i < 0 || i >= len(t.queues) || t.queues[i].id != id {
		return nil, fmt.Errorf("%w: topic %q has no queue %q", api.ErrInvalid, id.Topic, id.ID)
	}
	t.queues[i].trim(time.Now())
	return t.queues[i], nil
}

func (s *store) topicWithLog(name string) (*topic, error) {
	t, err := s.topic(name)
	if err == nil && !t.spec.Log {
		return nil, fmt.Errorf("%w: topic %q keeps no log; declare it with Log", api.ErrInvalid, name)
	}
	return t, err
}
