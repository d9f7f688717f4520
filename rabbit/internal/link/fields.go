package link

import (
	"bytes"
	"encoding/binary"
	"math"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

// fields decodes the payload of a frame, into the Go types that amqp091 uses. Its strings and
// values are copies. Past the end it gives zeros, so that malformed needs checking only once.
type fields struct {
	rest      []byte
	malformed bool
}

// next returns the next n bytes, or nil.
func (f *fields) next(n int) []byte {
	if n < 0 || n > len(f.rest) {
		f.rest, f.malformed = nil, true
		return nil
	}
	b := f.rest[:n]
	f.rest = f.rest[n:]
	return b
}

// number reads an unsigned integer of so many bytes.
func (f *fields) number(size int) uint64 {
	var padded [8]byte
	copy(padded[8-size:], f.next(size))
	return binary.BigEndian.Uint64(padded[:])
}

func (f *fields) uint8() uint8        { return uint8(f.number(1)) }
func (f *fields) uint16() uint16      { return uint16(f.number(2)) }
func (f *fields) uint32() uint32      { return uint32(f.number(4)) }
func (f *fields) uint64() uint64      { return f.number(8) }
func (f *fields) time() time.Time     { return time.Unix(int64(f.uint64()), 0) }
func (f *fields) shortBytes() []byte  { return f.next(int(f.uint8())) }
func (f *fields) longBytes() []byte   { return f.next(int(f.uint32())) }
func (f *fields) shortString() string { return string(f.shortBytes()) }

// contentHeader sets a delivery's properties, and returns the size of its body.
func (f *fields) contentHeader(d *amqp.Delivery) (bodySize uint64) {
	f.next(4) // the class and the weight
	bodySize = f.uint64()
	// Each property has a flag, from the highest bit down, and is left out unless that is set.
	flags := f.uint16()
	present := func() bool {
		set := flags&0x8000 != 0
		flags <<= 1
		return set
	}
	texts := func(properties ...*string) {
		for _, p := range properties {
			if present() {
				*p = f.shortString()
			}
		}
	}
	texts(&d.ContentType, &d.ContentEncoding)
	if present() {
		d.Headers = f.table(0)
	}
	if present() {
		d.DeliveryMode = f.uint8()
	}
	if present() {
		d.Priority = f.uint8()
	}
	texts(&d.CorrelationId, &d.ReplyTo, &d.Expiration, &d.MessageId)
	if present() {
		d.Timestamp = f.time()
	}
	texts(&d.Type, &d.UserId, &d.AppId)
	return bodySize
}

func (f *fields) table(depth int) amqp.Table {
	table, entries := amqp.Table{}, fields{rest: f.longBytes()}
	for len(entries.rest) > 0 {
		name := entries.shortString()
		table[name] = entries.value(depth)
	}
	f.malformed = f.malformed || entries.malformed
	return table
}

func (f *fields) array(depth int) (array []any) {
	entries := fields{rest: f.longBytes()}
	for len(entries.rest) > 0 {
		array = append(array, entries.value(depth))
	}
	f.malformed = f.malformed || entries.malformed
	return array
}

// value reads an entry of a table or array that is nested so deeply.
func (f *fields) value(depth int) any {
	switch kind := f.uint8(); {
	case kind == 'S':
		return string(f.longBytes())
	case kind == 'l':
		return int64(f.uint64())
	case kind == 'I':
		return int32(f.uint32())
	case kind == 'i':
		return f.uint32()
	case kind == 's':
		return int16(f.uint16())
	case kind == 'u':
		return f.uint16()
	case kind == 'b':
		return int8(f.uint8())
	case kind == 'B':
		return f.uint8()
	case kind == 't':
		return f.uint8() != 0
	case kind == 'f':
		return math.Float32frombits(f.uint32())
	case kind == 'd':
		return math.Float64frombits(f.uint64())
	case kind == 'D':
		return amqp.Decimal{Scale: f.uint8(), Value: int32(f.uint32())}
	case kind == 'T':
		return f.time()
	case kind == 'x':
		return bytes.Clone(f.longBytes())
	case kind == 'F' && depth < maxDepth:
		return f.table(depth + 1)
	case kind == 'A' && depth < maxDepth:
		return f.array(depth + 1)
	case kind != 'V':
		f.rest, f.malformed = nil, true
	}
	return nil
}
