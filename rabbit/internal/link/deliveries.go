package link

import (
	"bufio"
	"bytes"
	"io"
	"slices"

	amqp "github.com/rabbitmq/amqp091-go"
)

// maxDeliverFrame holds a basic.deliver: its class and method, three short strings, a tag and a flag.
const maxDeliverFrame = frameOverhead + 4 + 3*256 + 8 + 1

var basicDeliver = []byte{0, 60, 0, 60}

// deliveryReader takes the messages of subscriptions out of a connection's frames. A message is
// a basic.deliver, a content header, and as many body frames as its size takes. Frames of other
// channels may come between them.
type deliveryReader struct {
	in            *bufio.Reader
	subscriptions *subscriptions
	// channels has an entry for each channel number that a subscription has used.
	channels map[uint16]*incoming
}

// incoming is the message that a channel is in the middle of, if to is set.
type incoming struct {
	to        *Subscription
	delivery  amqp.Delivery
	hasHeader bool
	// missing counts the bytes of the body that have yet to come.
	missing uint64
	// exchange is that of the last message, and most often that of the next.
	exchange string
}

// take reads the next frame if it belongs to a subscription, and reports whether it did.
// size is that of the whole frame.
func (r *deliveryReader) take(kind byte, channel uint16, size int64) (taken bool, err error) {
	m := r.channels[channel]
	switch {
	case kind == methodFrame:
		if m != nil && m.to != nil {
			*m = incoming{} // a method, such as channel.close, cuts a message short
		}
		return r.takeMethod(channel, size)
	case m == nil || m.to == nil || kind != headerFrame && kind != bodyFrame:
		return false, nil
	case kind == headerFrame && !m.hasHeader:
		err = r.readHeader(m, size)
	case kind == bodyFrame && m.hasHeader:
		err = r.readBody(m, size)
	default:
		err = amqp.ErrUnexpectedFrame
	}
	if err == nil && m.missing == 0 {
		m.to.deliver(&m.delivery)
		*m = incoming{exchange: m.exchange}
	}
	return true, err
}

func (r *deliveryReader) takeMethod(channel uint16, size int64) (taken bool, err error) {
	if size > maxDeliverFrame {
		return false, nil
	}
	frame, err := r.in.Peek(int(size))
	if err != nil {
		return false, err
	}
	f := fields{rest: frame[frameHead : size-1]}
	if !bytes.Equal(f.next(len(basicDeliver)), basicDeliver) {
		return false, nil
	}
	to := r.subscriptions.find(f.shortBytes())
	if to == nil {
		return false, nil
	}
	m := r.channels[channel]
	if m == nil {
		m = new(incoming)
		r.channels[channel] = m
	}
	d := &m.delivery
	m.to, d.Acknowledger, d.ConsumerTag = to, to.channel.Channel, to.Tag
	d.DeliveryTag, d.Redelivered = f.uint64(), f.uint8()&1 == 1
	if exchange := f.shortBytes(); string(exchange) != m.exchange {
		m.exchange = string(exchange)
	}
	d.Exchange, d.RoutingKey = m.exchange, f.shortString()
	if f.malformed {
		return true, amqp.ErrSyntax
	}
	_, _ = r.in.Discard(int(size - 1)) // it has been peeked at
	return true, r.readEnd()
}

func (r *deliveryReader) readHeader(m *incoming, size int64) error {
	frame, err := r.readFrame(size)
	if err != nil {
		return err
	}
	if frame[size-1] != frameEnd {
		return amqp.ErrFrame
	}
	// Headers get the same shape as those of a message that amqp091 reads.
	if size >= smallestRefusedHeaders {
		if longer := fitHeaders(frame); longer != nil {
			frame = longer
		}
	}
	f := fields{rest: frame[frameHead : len(frame)-1]}
	if m.hasHeader, m.missing = true, f.contentHeader(&m.delivery); f.malformed {
		return amqp.ErrSyntax
	}
	return nil
}

// readFrame returns a whole frame, which is valid until the next read.
func (r *deliveryReader) readFrame(size int64) ([]byte, error) {
	if size > int64(r.in.Size()) {
		var frame bytes.Buffer
		_, err := io.CopyN(&frame, r.in, size)
		return frame.Bytes(), err
	}
	frame, err := r.in.Peek(int(size))
	_, _ = r.in.Discard(len(frame))
	return frame, err
}

func (r *deliveryReader) readBody(m *incoming, size int64) error {
	n := size - frameOverhead
	if uint64(n) > m.missing || size > maxFrame {
		return amqp.ErrFrame
	}
	body := m.delivery.Body
	if int64(cap(body)-len(body)) < n {
		body = slices.Grow(body, int(min(m.missing, maxFrame))) // the header's size is believed only so far
	}
	m.delivery.Body, m.missing = body[:len(body)+int(n)], m.missing-uint64(n)
	_, _ = r.in.Discard(frameHead) // it has been peeked at
	if _, err := io.ReadFull(r.in, m.delivery.Body[len(body):]); err != nil {
		return err
	}
	return r.readEnd()
}

func (r *deliveryReader) readEnd() error {
	end, err := r.in.ReadByte()
	if err == nil && end != frameEnd {
		return amqp.ErrFrame
	}
	return err
}
