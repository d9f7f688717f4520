// Package jsonline is a message as one line of JSON: what the command line prints and
// reads, and what an export stores.
package jsonline

import (
	"bytes"
	"encoding/json"
	"errors"
	"time"
	"unicode/utf8"

	"github.com/anymq/anymq/api"
	"github.com/anymq/anymq/internal/kit"
)

// MaxBytes bounds a line. JSON may spend six bytes on each byte of a message.
const MaxBytes = 6*api.MaxBodyBytes + 1<<20

// ExportMark starts an export's first line, and each later one that holds a topology.
const ExportMark = `{"anymq_export"`

// Message is a message, delivery, record or dead letter.
type Message struct {
	ID        string            `json:"id"`
	Topic     string            `json:"topic"`
	Tag       string            `json:"tag,omitempty"`
	Key       string            `json:"key,omitempty"`
	Headers   map[string]string `json:"headers,omitempty"`
	SentAt    time.Time         `json:"sent_at,omitzero"`
	DeliverAt time.Time         `json:"deliver_at,omitzero"`
	ExpiresAt time.Time         `json:"expires_at,omitzero"`

	kit.Properties

	Group    string     `json:"group,omitempty"`
	Attempt  int        `json:"attempt,omitempty"`
	RetryAt  time.Time  `json:"retry_at,omitzero"`
	Queue    string     `json:"queue,omitempty"`
	Offset   *int64     `json:"offset,omitempty"`
	Attempts *int       `json:"attempts,omitempty"`
	Reason   api.Reason `json:"reason,omitempty"`
	Cause    string     `json:"cause,omitempty"`
	DeadAt   time.Time  `json:"dead_at,omitzero"`

	// Body is set if it is UTF-8, and otherwise BodyBase64.
	Body       *string `json:"body,omitempty"`
	BodyBase64 []byte  `json:"body_base64,omitempty"`
}

// From returns the line of a message.
func From(m *api.Message, sentAt time.Time) Message {
	line := Message{
		ID: m.ID, Topic: m.Topic, Tag: m.Tag, Key: m.Key, Headers: m.Headers,
		SentAt: sentAt.UTC(), DeliverAt: m.DeliverAt.UTC(), ExpiresAt: m.ExpiresAt.UTC(),
		Properties: kit.PropertiesOf(m),
	}
	if utf8.Valid(m.Body) {
		line.Body = new(string(m.Body))
	} else {
		line.BodyBase64 = m.Body
	}
	return line
}

// Message undoes [From].
func (l *Message) Message() (api.Message, error) {
	if (l.Body == nil) == (l.BodyBase64 == nil) {
		return api.Message{}, errors.New(`it must have either "body" or "body_base64"`)
	}
	m := api.Message{
		ID: l.ID, Topic: l.Topic, Tag: l.Tag, Key: l.Key, Headers: l.Headers, Body: l.BodyBase64,
		DeliverAt: Stored(l.DeliverAt), ExpiresAt: Stored(l.ExpiresAt),
	}
	l.CopyTo(&m)
	if l.Body != nil && *l.Body != "" {
		m.Body = []byte(*l.Body)
	}
	return m, nil
}

// Stored returns a line's time as a broker keeps it: in whole milliseconds.
func Stored(t time.Time) time.Time {
	if t.IsZero() {
		return time.Time{}
	}
	return time.UnixMilli(t.UnixMilli())
}

// Decode reads a line that holds one object. It refuses a field that T lacks, which
// would be lost.
func Decode[T any](line []byte) (value T, err error) {
	if !utf8.Valid(line) {
		return value, errors.New("it is not UTF-8")
	}
	decoder := json.NewDecoder(bytes.NewReader(line))
	decoder.DisallowUnknownFields()
	if err = decoder.Decode(&value); err == nil && len(bytes.TrimSpace(line[decoder.InputOffset():])) > 0 {
		err = errors.New("text follows its object")
	}
	return value, err
}
