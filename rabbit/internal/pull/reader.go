package pull

import (
	"context"
	"errors"
	"math"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/anymq/anymq/api"
	"github.com/anymq/anymq/driver"
	"github.com/anymq/anymq/internal/kit"
	"github.com/anymq/anymq/rabbit/internal/format"
	"github.com/anymq/anymq/rabbit/internal/link"
	"github.com/anymq/anymq/rabbit/internal/stream"
)

const (
	// A stream's credit counts messages, so it is set from their size. Until that
	// is known they are taken to be of firstGuess.
	firstGuess = 256 << 10
	// readerIdle is how long a queue that nobody reads keeps its consumer.
	readerIdle = time.Minute
	// ackEvery keeps the records of a quiet stream well within the broker's consumer timeout.
	ackEvery = time.Second
)

// reader is a consumer of one stream, on a channel of its own so that it can ack
// a page at once. Read takes it out of the log's map while it uses it.
type reader struct {
	session  link.Session
	arrivals *arrivals
	// taken came out of arrivals, and unread is what is left of it.
	taken, unread []record
	// ended says that nothing follows them.
	ended bool
	// next is the offset after the last one returned, or the one asked for.
	next     int64
	prefetch int
	// unacked counts the records that have been returned since ackedAt.
	unacked int
	ackedAt time.Time
	// size is a running mean of the bodies' sizes.
	size      int
	idleTimer *time.Timer
	// The reader is replaced if it gets nothing for maxSilence after activeAt.
	activeAt   time.Time
	maxSilence time.Duration
}

type record struct {
	api.Record
	tag uint64
	// A marker is passed over, and so is a record that was moved here for another group.
	marker, forOthers bool
}

func prefetchFor(span driver.Span, size int) int {
	records := span.Max
	if span.Bytes > 0 {
		records = min(records, span.Bytes/max(size, 1))
	}
	return min(2*max(records, 1), math.MaxUint16)
}

// Read implements [driver.Log].
func (l *Log) Read(ctx context.Context, span driver.Span) (driver.Page, error) {
	span.Offset = max(span.Offset, 0)
	return link.Retry(ctx, l.tasks, func(ctx context.Context) (driver.Page, error) {
		r, err := l.takeReader(ctx, span)
		if errors.Is(err, errPastEnd) {
			return driver.Page{PastEnd: true}, nil
		}
		if err != nil {
			return driver.Page{}, l.link.Explain(ctx, err)
		}
		page, err := l.readPage(ctx, r, span)
		for errors.Is(err, link.ErrSilent) {
			maxSilence := stream.NextSilence(r.maxSilence)
			if r, err = l.replaceReader(ctx, r, span); err != nil {
				return driver.Page{}, l.link.Explain(ctx, err)
			}
			r.maxSilence = maxSilence
			page, err = l.readPage(ctx, r, span)
		}
		if err == nil || ctx.Err() != nil {
			l.keepReader(span.Queue, r)
		} else {
			l.tasks.Go(r.session.Close)
		}
		return page, err
	})
}

var errPastEnd = errors.New("the offset is past the end of the stream")

// takeReader returns the queue's reader if it stands at the span and its credit
// suits the messages' size, and otherwise a new one.
func (l *Log) takeReader(ctx context.Context, span driver.Span) (*reader, error) {
	l.mu.Lock()
	r := l.readers[span.Queue]
	delete(l.readers, span.Queue)
	l.mu.Unlock()
	if r != nil {
		r.idleTimer.Stop()
		suited := prefetchFor(span, r.size)
		if r.next == span.Offset && r.prefetch <= 2*suited && suited <= 3*r.prefetch {
			return r, nil
		}
	}
	return l.replaceReader(ctx, r, span)
}

// replaceReader closes r, if there is one, and opens a reader at the span.
func (l *Log) replaceReader(ctx context.Context, r *reader, span driver.Span) (*reader, error) {
	size := firstGuess
	if r != nil {
		size = r.size
	}
	if err := l.checkSpan(ctx, r, span); err != nil {
		if r != nil {
			l.tasks.Go(r.session.Close)
		}
		return nil, err
	}
	opened := make(chan *reader, 1)
	_, err := kit.Detach(ctx, l.tasks, func() (struct{}, error) {
		defer close(opened)
		if r != nil {
			r.session.Close()
		}
		fresh, err := l.openReader(ctx, span, size)
		opened <- fresh
		return struct{}{}, err
	})
	if err == nil {
		return <-opened, nil
	}
	l.tasks.Go(func() { (<-opened).session.Close() })
	return nil, link.TopicError(span.Queue.Topic, err)
}

// checkSpan fails for a queue that does not exist, and for an offset past its end,
// where a consumer would wait in silence. A stream that r has been reading up to the
// span cannot have shrunk, since r would have failed.
func (l *Log) checkSpan(ctx context.Context, r *reader, span driver.Span) error {
	err := l.check(ctx, func(c *format.Catalog) error { return c.CheckQueue(span.Queue) })
	if err != nil || r != nil && r.next == span.Offset {
		return err
	}
	past, err := l.positions.pastEnd(ctx, span.Queue, span.Offset)
	if past {
		return errPastEnd
	}
	return err
}

func (l *Log) openReader(ctx context.Context, span driver.Span, size int) (r *reader, err error) {
	r = &reader{next: span.Offset, prefetch: prefetchFor(span, size), size: size, maxSilence: stream.FirstSilence}
	if r.session.Conn, err = l.link.Get(ctx); err != nil {
		return r, err
	}
	r.arrivals = &arrivals{wake: kit.NewWakeOne()}
	sub, err := stream.Subscribe(&r.session, l.names.Log(span.Queue), l.label, span.Offset, r.prefetch, func(d *amqp.Delivery) {
		lease := l.names.Decode(d)
		lease.Message.Topic = span.Queue.Topic
		r.arrivals.add(&record{
			Record: api.Record{Message: lease.Message, Queue: span.Queue, Offset: format.OffsetOf(d), SentAt: lease.SentAt},
			tag:    d.DeliveryTag, marker: format.IsMarker(d), forOthers: l.names.IsForOthers(d, l.group),
		})
	})
	if err != nil {
		return r, err
	}
	r.activeAt = time.Now()
	l.tasks.Go(func() {
		sub.Wait()
		r.arrivals.end()
	})
	return r, nil
}

func (l *Log) keepReader(q api.Queue, r *reader) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.dropReader(q)
	l.readers[q] = r
	if r.idleTimer != nil {
		r.idleTimer.Reset(readerIdle)
		return
	}
	r.idleTimer = time.AfterFunc(readerIdle, func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		if l.readers[q] == r {
			l.dropReader(q)
		}
	})
}

// dropReader frees what was read ahead for a queue, under the mutex.
func (l *Log) dropReader(q api.Queue) {
	if r := l.readers[q]; r != nil {
		delete(l.readers, q)
		r.idleTimer.Stop()
		l.tasks.Go(r.session.Close)
	}
}

// readPage waits for a record, and adds those that have arrived with it.
func (l *Log) readPage(ctx context.Context, r *reader, span driver.Span) (page driver.Page, err error) {
	var bytes int
	var tag uint64
	for len(page.Records) < span.Max && (page.End() == 0 || r.hasUnread()) {
		if err := r.await(ctx); err != nil {
			return driver.Page{}, err
		}
		rec := &r.unread[0]
		gap := rec.Offset > r.next
		if len(page.Records) > 0 && (gap || span.Bytes > 0 && bytes+len(rec.Body) > span.Bytes) {
			break
		}
		if gap && !page.Truncated {
			if page.Truncated, err = l.truncated(ctx, span.Queue, r.next); err != nil {
				return driver.Page{}, err
			}
		}
		r.unread = r.unread[1:]
		switch {
		case rec.marker || rec.forOthers || rec.Offset < r.next:
			// A queue ends before its last markers, so those are not reported.
			if span.ReportSkipped && rec.forOthers && rec.Offset >= r.next {
				page.Next = rec.Offset + 1
			}
			// It may hold the only credit of the consumer, which would then get no more.
			if err := r.session.Channel.Ack(rec.tag, false); err != nil {
				return driver.Page{}, err
			}
		default:
			if page.Records == nil {
				page.Records = make([]api.Record, 0, min(span.Max, len(r.unread)+1))
			}
			page.Records, bytes, tag = append(page.Records, rec.Record), bytes+len(rec.Body), rec.tag
		}
		r.next = max(r.next, rec.Offset+1)
	}
	if n := len(page.Records); n > 0 {
		if mean := bytes / n; r.size == firstGuess {
			r.size = mean
		} else {
			r.size = (3*r.size + mean) / 4
		}
		r.ack(tag, n)
	}
	r.next, r.activeAt, r.maxSilence = page.End(), time.Now(), stream.FirstSilence
	return page, nil
}

// ack gives the broker credit for a page that ends with tag. A reader that keeps up gets small
// pages, and for each ack the broker sends as small a batch. So several pages share one.
func (r *reader) ack(tag uint64, records int) {
	if r.unacked += records; r.unacked < r.prefetch/4 && time.Since(r.ackedAt) < ackEvery {
		return
	}
	r.unacked, r.ackedAt = 0, time.Now()
	_ = r.session.Channel.Ack(tag, true) // the next call finds the channel closed
}

// hasUnread reports whether there is an unread record, without waiting for one.
func (r *reader) hasUnread() bool {
	if len(r.unread) == 0 {
		r.taken, r.ended = r.arrivals.take(r.taken)
		r.unread = r.taken
	}
	return len(r.unread) > 0
}

// await sees that there is an unread record.
func (r *reader) await(ctx context.Context) error {
	var silence <-chan time.Time
	for !r.hasUnread() {
		if r.ended {
			return link.ErrCancelled
		}
		if silence == nil {
			silence = time.After(time.Until(r.activeAt.Add(r.maxSilence)))
		}
		select {
		case <-r.arrivals.wake:
		case <-silence:
			return link.ErrSilent
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}

// truncated tells an offset that retention has removed from one of the gaps that
// the broker leaves between segments.
func (l *Log) truncated(ctx context.Context, q api.Queue, offset int64) (bool, error) {
	return link.Ask(ctx, l.control, func(ctx context.Context, s *link.Session) (bool, error) {
		first, err := stream.First(ctx, s, l.names.Log(q))
		return err == nil && format.OffsetOf(first) > offset, link.TopicError(q.Topic, err)
	})
}
