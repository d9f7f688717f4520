// Package stream reads RabbitMQ's streams over AMQP 0-9-1.
//
// The protocol cannot ask where a stream ends, or whether it is empty: a consumer just
// hears nothing. So every stream starts with a marker, an empty message that readers
// skip, and a consumer of the last chunk always has an answer.
//
// The catalog, offsets and ordered queues' states are registers: streams whose last
// record is their value.
package stream

import (
	"context"
	"crypto/rand"
	"fmt"
	"math"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/anymq/anymq/rabbit/internal/format"
	"github.com/anymq/anymq/rabbit/internal/link"
)

const (
	// EmptyAfter is how long a stream may be silent before it is taken to have lost its
	// marker, to retention or to a declarer's crash.
	EmptyAfter = 3 * time.Second
	// ScanPrefetch is the prefetch of a scan.
	ScanPrefetch = 64
	// MaxMarkers is how many markers may follow a record before it is written again.
	MaxMarkers = 64

	// FirstSilence is how long a consumer waits for new messages before it is replaced. One
	// that starts while a cluster elects its stream coordinator is never told that its
	// replica has restarted, and goes silent with no error.
	FirstSilence = 5 * time.Second
	maxSilence   = time.Minute
)

// NextSilence is how long to wait after a consumer was replaced, and its successor
// may be just as silent because the stream is idle.
func NextSilence(last time.Duration) time.Duration { return min(2*last, maxSilence) }

// Appender stores entries, and returns once they are confirmed.
type Appender func(context.Context, ...format.Entry) error

// Consume starts a consumer at "first", "last" (the last chunk), "next", an offset or a time.
func Consume(s *link.Session, stream string, from any, prefetch int) (c *link.Consumer, err error) {
	err = s.Do(func(ch *link.Channel) (err error) {
		c, err = ch.StartConsumer(stream, "anymq-"+rand.Text(), prefetch, amqp.Table{format.HeaderOffset: from})
		return ch.Conn.NoteStreamRead(stream, err)
	})
	return c, err
}

// Subscribe is [Consume] for a busy stream; see [link.Channel.Subscribe].
func Subscribe(s *link.Session, stream, label string, from int64, prefetch int, deliver func(*amqp.Delivery)) (sub *link.Subscription, err error) {
	err = s.Do(func(ch *link.Channel) (err error) {
		sub, err = ch.Subscribe(stream, label, prefetch, amqp.Table{format.HeaderOffset: from}, deliver)
		return ch.Conn.NoteStreamRead(stream, err)
	})
	return sub, err
}

// First returns the oldest message that a stream, which is not empty, keeps.
func First(ctx context.Context, s *link.Session, stream string) (*amqp.Delivery, error) {
	c, err := Consume(s, stream, "first", 1)
	if err != nil {
		return nil, err
	}
	return c.Next(ctx)
}

// Stream reads one stream on a session.
type Stream struct {
	session *link.Session
	name    string
	append  Appender
}

// New returns a stream that writes its markers with appender.
func New(s *link.Session, name string, appender Appender) Stream { return Stream{s, name, appender} }

// Tail is the end of a stream.
type Tail struct {
	// End is the offset after the last one.
	End int64
	// Last is the last message that is no marker, or nil.
	Last *amqp.Delivery
}

func (t *Tail) see(d *amqp.Delivery) {
	t.End = format.OffsetOf(d) + 1
	if !format.IsMarker(d) {
		t.Last = d
	}
}

// NeedsRewrite reports whether a register's value should be written again. Retention
// counts markers too, and would in the end remove a value that many follow.
func (t *Tail) NeedsRewrite() bool {
	return t.Last != nil && t.End-format.OffsetOf(t.Last) > MaxMarkers
}

// Read returns the stream's end and its last record, as this node's replica has them.
func (s Stream) Read(ctx context.Context) (Tail, error) {
	t, err := s.LastChunk(ctx)
	if err != nil {
		return Tail{}, err
	}
	return s.lookBack(ctx, t)
}

// ReadExactly is Read for those who cannot afford a replica that lags: it reads up to
// a marker of its own. See [Tail.NeedsRewrite].
func (s Stream) ReadExactly(ctx context.Context) (Tail, error) {
	c, err := Consume(s.session, s.name, "last", math.MaxUint16)
	if err != nil {
		return Tail{}, err
	}
	marker := format.NewMarker(s.name)
	if err := s.append(ctx, marker); err != nil {
		return Tail{}, err
	}
	var t Tail
	for token := ""; token != marker.Msg.Headers[format.HeaderMarker]; {
		d, err := c.Next(ctx)
		if err != nil {
			return Tail{}, err
		}
		t.see(d)
		token, _ = d.Headers[format.HeaderMarker].(string)
	}
	if err := c.Cancel(t.see); err != nil {
		return Tail{}, err
	}
	return s.lookBack(ctx, t)
}

// LastChunk reads the stream's last chunk alone. It writes only if the stream is empty.
func (s Stream) LastChunk(ctx context.Context) (t Tail, err error) {
	c, err := Consume(s.session, s.name, "last", math.MaxUint16)
	if err != nil {
		return t, err
	}
	brief, cancel := context.WithTimeout(ctx, EmptyAfter)
	defer cancel()
	d, err := c.Next(brief)
	if brief.Err() != nil && d == nil {
		if err = s.append(ctx, format.NewMarker(s.name)); err == nil {
			d, err = c.Next(ctx)
		}
	}
	if err != nil {
		return t, err
	}
	t.see(d)
	// The broker sends a whole chunk before it answers the cancel.
	err = c.Cancel(t.see)
	return t, err
}

// lookBack finds the last record, if the tail held only markers.
func (s Stream) lookBack(ctx context.Context, t Tail) (Tail, error) {
	for back, from := int64(4), t.End; t.Last == nil && t.End > 1 && from > 0; back *= 16 {
		from = max(t.End-back, 0)
		err := s.Scan(ctx, from, t.End, func(d *amqp.Delivery) bool {
			if !format.IsMarker(d) {
				t.Last = d
			}
			return true
		})
		if err != nil {
			return Tail{}, err
		}
	}
	return t, nil
}

// Scan visits the messages in [from, end), markers included, while visit returns
// true. end must be an offset after one that exists.
func (s Stream) Scan(ctx context.Context, from, end int64, visit func(*amqp.Delivery) bool) error {
	c, err := Consume(s.session, s.name, from, ScanPrefetch)
	if err != nil {
		return err
	}
	for {
		d, err := c.Next(ctx)
		if err != nil {
			return err
		}
		if offset := format.OffsetOf(d); offset >= end || !visit(d) || offset == end-1 {
			return c.Cancel(func(*amqp.Delivery) {})
		}
		if err := d.Ack(false); err != nil {
			return c.Channel.Explain(err)
		}
	}
}

// ChunkAt returns the offset of the first chunk stored in or after a whole second, or
// the stream's end.
func (s Stream) ChunkAt(ctx context.Context, second time.Time) (int64, error) {
	offset, _, err := s.firstChunk(ctx, second)
	return offset, err
}

// ScanRecent visits the messages that were stored within an age, by the broker's clock.
func (s Stream) ScanRecent(ctx context.Context, age time.Duration, visit func(*amqp.Delivery)) error {
	from, end, err := s.firstChunk(ctx, fmt.Sprintf("%ds", age/time.Second))
	if err != nil || from >= end {
		return err
	}
	return s.Scan(ctx, from, end, func(d *amqp.Delivery) bool {
		visit(d)
		return true
	})
}

// firstChunk returns the offset at which a consumer would start, and the stream's end.
func (s Stream) firstChunk(ctx context.Context, from any) (offset, end int64, _ error) {
	c, err := Consume(s.session, s.name, from, 1)
	if err != nil {
		return 0, 0, err
	}
	// Once a later consumer of the channel has heard from the stream, so has this
	// one, if it ever will.
	t, err := s.LastChunk(ctx)
	if err != nil {
		return 0, 0, err
	}
	offset = t.End
	err = c.Cancel(func(d *amqp.Delivery) { offset = min(offset, format.OffsetOf(d)) })
	return offset, t.End, err
}
