package format

import (
	"cmp"
	"encoding/binary"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/google/uuid"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/anymq/anymq/api"
	"github.com/anymq/anymq/driver"
)

// The headers are a stored format. Times are Unix milliseconds, but for one.
const (
	headerPrefix = "anymq-"
	// escapePrefix goes before a user's header name that means something to us or
	// to the broker.
	escapePrefix = "anymq-h-"

	headerKey       = "anymq-key"
	HeaderSentAt    = "anymq-sent-at"
	HeaderDeliverAt = "anymq-deliver-at"
	HeaderExpiresAt = "anymq-expires-at"

	// These are on messages that did not come straight from their topic.
	HeaderTopic     = "anymq-topic"
	HeaderTag       = "anymq-tag"
	HeaderAttempt   = "anymq-attempt"
	HeaderOrphaned  = "anymq-orphaned"
	HeaderNotBefore = "anymq-not-before"
	HeaderDropped   = "anymq-dropped-headers"

	HeaderDeadAt       = "anymq-dead-at-us" // microseconds, which order the dead letters
	HeaderDeadAttempts = "anymq-dead-attempts"
	HeaderDeadReason   = "anymq-dead-reason"
	HeaderDeadCause    = "anymq-dead-cause"
	// HeaderDeadNumber orders the dead letters that are not ours, once a listing has stored them again.
	HeaderDeadNumber = "anymq-dead-number"

	// HeaderCopiedAt, in microseconds, tells a copy of a message from the original.
	HeaderCopiedAt = "anymq-copied-at-us"
	// HeaderUnproven keeps [driver.Lease.Unproven] on a message that is given back.
	HeaderUnproven = "anymq-unproven"

	// HeaderCopies and HeaderRoutes hold more routing keys. The broker strips the second.
	HeaderCopies        = "CC"
	HeaderRoutes        = "BCC"
	HeaderDeliveryCount = "x-delivery-count"
	HeaderAcquiredCount = "x-acquired-count"
	HeaderDeaths        = "x-death"
	HeaderOffset        = "x-stream-offset"
)

const (
	// MaxAttempt bounds what is believed of a count in a header.
	MaxAttempt = 1 << 30
	// frameMargin is the room in a frame for the properties other than headers,
	// and for the headers that the broker adds: an entry for each delay level.
	frameMargin = 12 << 10
)

// brokersOwn reports whether the broker sets a header or routes by it.
func brokersOwn(name string) bool {
	switch name {
	case HeaderCopies, HeaderRoutes, HeaderDeliveryCount, HeaderAcquiredCount, HeaderDeaths, HeaderOffset:
		return true
	}
	return strings.HasPrefix(name, "x-first-death-") || strings.HasPrefix(name, "x-last-death-")
}

// brokerReads reports whether a header means something to the broker when it stores a
// message in a stream, or passes it to another broker or protocol.
func brokerReads(name string) bool {
	rest, extension := strings.CutPrefix(name, "x-")
	if !extension {
		return false
	}
	switch rest {
	case "cc", "exchange", "routing-key", "received-from", "shovelled", "shovelled-timestamp":
		return true
	}
	return slices.ContainsFunc([]string{"basic-", "amqp-1.0-", "opt-", "mqtt-"}, func(p string) bool { return strings.HasPrefix(rest, p) })
}

func escapeHeader(name string) string {
	if strings.HasPrefix(name, headerPrefix) || brokersOwn(name) || brokerReads(name) {
		return escapePrefix + name
	}
	return name
}

// Encode puts a message in AMQP's own fields. Topic and tag are the exchange and
// routing key.
func Encode(m *driver.Outgoing) amqp.Publishing {
	headers := make(amqp.Table, len(m.Headers))
	for name, value := range m.Headers {
		headers[escapeHeader(name)] = value
	}
	if m.Key != "" {
		headers[headerKey] = m.Key
	}
	// A generated ID says it already, and most messages then need no header table at all.
	if !timeInID(m.ID).Equal(m.SentAt) {
		SetTime(headers, HeaderSentAt, m.SentAt)
	}
	SetTime(headers, HeaderDeliverAt, m.DeliverAt)
	SetTime(headers, HeaderExpiresAt, m.ExpiresAt)
	return amqp.Publishing{
		MessageId: m.ID, Timestamp: m.SentAt, DeliveryMode: amqp.Persistent, Headers: headers, Body: m.Body,
		ContentType: m.ContentType, ContentEncoding: m.ContentEncoding, CorrelationId: m.CorrelationID, ReplyTo: m.ReplyTo,
		Type: m.Type, AppId: m.AppID, Priority: m.Priority,
	}
}

// timeInID returns the time of a version 7 UUID, or else the zero time.
func timeInID(id string) time.Time {
	parsed, err := uuid.Parse(id)
	if err != nil || parsed.Version() != 7 {
		return time.Time{}
	}
	return time.UnixMilli(int64(binary.BigEndian.Uint64(parsed[:]) >> 16))
}

// ExactSentAt is the zero time if the sender gave no more than AMQP's whole seconds.
func ExactSentAt(d *amqp.Delivery) time.Time {
	if value, ok := d.Headers[HeaderSentAt]; ok {
		unix, isInteger := IntegerOf(value)
		if !isInteger {
			unix, _ = strconv.ParseInt(Text(value), 10, 64) // junk counts as none
		}
		return driver.SendTime(unix)
	}
	if at := timeInID(d.MessageId); at.Unix() == d.Timestamp.Unix() {
		return driver.SendTime(at.UnixMilli())
	}
	return time.Time{}
}

// SpellSentAt writes the time of sending as text, for consumers that refuse a message with a
// header of another type, as Watermill's do. No sender can choose to leave that header out.
func SpellSentAt(headers amqp.Table) {
	if millis, ok := headers[HeaderSentAt].(int64); ok {
		headers[HeaderSentAt] = strconv.FormatInt(millis, 10)
	}
}

// SetTime stores a time in a header, unless it is zero.
func SetTime(headers amqp.Table, name string, t time.Time) {
	if !t.IsZero() {
		headers[name] = t.UnixMilli()
	}
}

// Decode reads any delivery, ours or not. The ID is empty if the sender set none.
func (n Names) Decode(d *amqp.Delivery) driver.Lease {
	l := driver.Lease{
		Message: api.Message{ID: textOf(d.MessageId), Topic: textOf(d.Exchange), Tag: textOf(TagIn(d.Exchange, d.RoutingKey))},
		SentAt:  cmp.Or(ExactSentAt(d), driver.SendTime(d.Timestamp.Unix())),
		Attempt: 1,
	}
	m := &l.Message
	if len(d.Body) > 0 {
		m.Body = d.Body
	}
	decodeProperties(m, d)
	topic, firstHand := n.TopicOf(d.Exchange)
	if firstHand {
		m.Topic = textOf(topic)
	}
	if n.attached() && d.Headers[HeaderDeaths] != nil {
		firstHand = false
	}
	for name, value := range d.Headers {
		switch {
		case name == headerKey:
			m.Key = Text(value)
		case name == HeaderDeliverAt:
			m.DeliverAt = TimeOf(value)
		case name == HeaderExpiresAt:
			m.ExpiresAt = TimeOf(value)
		case name == headerPriority:
			m.Priority = uint8(min(countOf(value), math.MaxUint8))
		case name == headerType:
			m.Type = Text(value)
		case name == headerReplyTo:
			m.ReplyTo = Text(value)
		case strings.HasPrefix(name, escapePrefix):
			setHeader(m, name[len(escapePrefix):], value)
		case strings.HasPrefix(name, headerPrefix):
			// Someone who forwards a retried message to a topic starts it anew.
			if !firstHand {
				decodeHistory(&l, name, value)
			}
		case !brokersOwn(name):
			setHeader(m, name, value)
		}
	}
	if lost := lostLeases(d); lost > 0 {
		l.Attempt += lost
		l.Orphaned = true
	}
	return l
}

func decodeHistory(l *driver.Lease, name string, value any) {
	switch name {
	case HeaderTopic:
		l.Message.Topic = Text(value)
	case HeaderTag:
		l.Message.Tag = Text(value)
	case HeaderAttempt:
		l.Attempt = max(countOf(value), 1)
	case HeaderOrphaned:
		l.Orphaned, _ = value.(bool)
	}
}

func setHeader(m *api.Message, name string, value any) {
	if m.Headers == nil {
		m.Headers = map[string]string{}
	}
	m.Headers[textOf(name)] = Text(value)
}

// lostLeases counts the holders that never settled this copy of a message.
func lostLeases(d *amqp.Delivery) int {
	if !d.Redelivered {
		return 0 // any count is the sender's
	}
	count, counted := d.Headers[HeaderDeliveryCount]
	if _, acquired := d.Headers[HeaderAcquiredCount]; counted || acquired {
		return countOf(count) // from 4.3, returns that are nobody's fault leave it out
	}
	return 1 // a classic queue has only the flag
}

// HasCount reports whether a quorum queue has counted a return of the message.
func HasCount(d amqp.Delivery) bool {
	return d.Redelivered && countOf(d.Headers[HeaderDeliveryCount]) > 0
}

// PossibleCancels is how many of a message's lost leases may be cancels in truth. A
// classic queue counts none, and from 4.3 a quorum queue counts them apart.
func PossibleCancels(d *amqp.Delivery) int {
	if !d.Redelivered || d.Headers[HeaderAcquiredCount] != nil {
		return 0
	}
	return countOf(d.Headers[HeaderDeliveryCount])
}
