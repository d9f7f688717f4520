package link

import (
	"bytes"
	"encoding/binary"
	"io"
	"slices"
	"sync/atomic"
)

// A frame is a type (1 byte), a channel (2), a size (4), a payload of that size, and an end mark (1).
const (
	frameHead     = 7
	frameOverhead = frameHead + 1
	methodFrame   = 1
	headerFrame   = 2
	bodyFrame     = 3
	frameEnd      = 0xCE

	// connection.tune and tune-ok have the same fields.
	tuneSize       = 20
	tuneFrameMaxAt = 13
	// minFrame is the least that AMQP allows, and maxFrame is for a broker that sets no limit.
	minFrame = 4 << 10
	maxFrame = 16 << 20
)

var (
	tuneStart   = []byte{methodFrame, 0, 0, 0, 0, 0, 12, 0, 10, 0, 30}
	tuneOkStart = []byte{methodFrame, 0, 0, 0, 0, 0, 12, 0, 10, 0, 31}
)

// lenientSocket lets amqp091 read every message that the broker delivers. The library
// ends the connection over one that it will not parse, and since that message comes
// again, nobody would get past it.
//
// A message's headers travel in one frame, and RabbitMQ adds to them with no regard for
// frame_max. So the library is told that frames have no limit, while the broker hears
// its own limit accepted. Headers of a shape that the library refuses are rewritten.
//
// The messages of a [Subscription] do not reach the library at all.
type lenientSocket struct {
	*socket
	// frameMax is the broker's limit, and 0 until it has named one.
	frameMax atomic.Int64
	// tuned belongs to the writer.
	tuned bool

	// The rest belongs to the reader. rewritten is what is left to read of a frame that
	// has been looked into, and unread of one that is passed on as it is.
	rewritten  bytes.Buffer
	unread     int64
	deliveries deliveryReader
}

func newLenientSocket(s *socket, subs *subscriptions) *lenientSocket {
	return &lenientSocket{socket: s, deliveries: deliveryReader{in: s.in, subscriptions: subs, channels: map[uint16]*incoming{}}}
}

// Read never goes past the end of a frame. So the library has acted on each frame, such as a
// cancel, before a subscription gets a later message, and after it has got the earlier ones.
func (s *lenientSocket) Read(p []byte) (int, error) {
	for s.unread == 0 && s.rewritten.Len() == 0 {
		if err := s.beginFrame(); err != nil {
			return 0, err
		}
	}
	if s.unread == 0 {
		return s.rewritten.Read(p)
	}
	n, err := s.socket.Read(p[:min(int64(len(p)), s.unread)])
	s.unread -= int64(n)
	return n, err
}

func (s *lenientSocket) beginFrame() error {
	head, err := s.in.Peek(frameHead)
	if err != nil {
		return err
	}
	kind, channel, size := head[0], binary.BigEndian.Uint16(head[1:]), int64(binary.BigEndian.Uint32(head[3:]))+frameOverhead
	if taken, err := s.deliveries.take(kind, channel, size); taken || err != nil {
		return err
	}
	mayBeTune := kind == methodFrame && size == tuneSize && s.frameMax.Load() == 0
	if !mayBeTune && (kind != headerFrame || size < smallestRefusedHeaders) {
		s.unread = size
		return nil
	}
	if _, err := io.CopyN(&s.rewritten, s.in, size); err != nil {
		s.rewritten.Reset()
		return err
	}
	switch frame := s.rewritten.Bytes(); {
	case kind == headerFrame:
		if longer := fitHeaders(frame); longer != nil {
			s.rewritten = *bytes.NewBuffer(longer)
		}
	case bytes.HasPrefix(frame, tuneStart):
		limit := int64(binary.BigEndian.Uint32(frame[tuneFrameMaxAt:]))
		if limit == 0 || limit > maxFrame {
			limit = maxFrame
		}
		s.frameMax.Store(max(limit, minFrame))
		binary.BigEndian.PutUint32(frame[tuneFrameMaxAt:], 0)
	}
	return nil
}

// Write relies on the library writing each method of the handshake by itself.
func (s *lenientSocket) Write(p []byte) (int, error) {
	if !s.tuned && len(p) == tuneSize && bytes.HasPrefix(p, tuneOkStart) {
		s.tuned, p = true, slices.Clone(p)
		binary.BigEndian.PutUint32(p[tuneFrameMaxAt:], uint32(s.frameMax.Load()))
	}
	return s.socket.Write(p)
}
