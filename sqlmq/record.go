package sqlmq

import (
	"cmp"
	"database/sql"
	"fmt"
	"hash/crc32"
	"time"

	"github.com/anymq/anymq/api"
)

// recordFormat is stored with each message. A relay sets aside what it cannot read.
const recordFormat = 1

// recordColumns are the columns that the outbox and the set-aside table share, after id.
const (
	recordColumns = "format, lane, message_id, topic, tag, message_key, headers, body, deliver_at, expires_at, mandatory"
	recordWidth   = 11
)

// An orderKey names the messages that keep their order among themselves.
type orderKey struct{ topic, key string }

// A record is a message as read from a table.
type record struct {
	id int64
	api.Message
	// unreadable says why Message is not what was stored.
	unreadable error
}

// appendRecord appends the values of recordColumns.
func appendRecord(args []any, m *api.Message, lanes int) []any {
	lane := crc32.ChecksumIEEE([]byte(cmp.Or(m.Key, m.ID))) % uint32(lanes)
	return append(args, recordFormat, int(lane), []byte(m.ID), m.Topic, m.Tag,
		orNull([]byte(m.Key)), orNull(encodeHeaders(m)), orNull(m.Body), millis(m.DeliverAt), millis(m.ExpiresAt), m.Mandatory)
}

// A recordScanner reads the rows of one query. They all share its destinations, which
// would otherwise be allocated for each.
type recordScanner struct {
	rows *sql.Rows
	dest []any

	record               record
	format, lane         int64
	key, headers         sql.RawBytes
	deliverAt, expiresAt sql.NullInt64
}

// newRecordScanner takes rows of id, recordColumns and then more.
func newRecordScanner(rows *sql.Rows, more ...any) *recordScanner {
	s := &recordScanner{rows: rows}
	r := &s.record
	s.dest = append([]any{
		&r.id, &s.format, &s.lane, &r.ID, &r.Topic, &r.Tag, &s.key, &s.headers, &r.Body, &s.deliverAt, &s.expiresAt, &r.Mandatory,
	}, more...)
	return s
}

// scan reads the current row.
func (s *recordScanner) scan() (record, error) {
	r := &s.record
	*r = record{}
	if err := s.rows.Scan(s.dest...); err != nil {
		return record{}, err
	}
	r.Key, r.DeliverAt, r.ExpiresAt = string(s.key), timeOf(s.deliverAt), timeOf(s.expiresAt)
	if s.format != recordFormat {
		r.unreadable = fmt.Errorf("%w: the row has format %d, and this release reads only %d", api.ErrInvalid, s.format, recordFormat)
	} else if len(s.headers) > 0 {
		if err := decodeHeaders(s.headers, &r.Message); err != nil {
			r.unreadable = fmt.Errorf("%w: the row's headers are damaged: %w", api.ErrInvalid, err)
		}
	}
	return *r, nil
}

// orNull stores no bytes as NULL, which drivers would not agree on by themselves.
func orNull(b []byte) any {
	if len(b) == 0 {
		return nil
	}
	return b
}

func millis(t time.Time) sql.NullInt64 {
	return sql.NullInt64{Int64: t.UnixMilli(), Valid: !t.IsZero()}
}

func timeOf(ms sql.NullInt64) time.Time {
	if !ms.Valid {
		return time.Time{}
	}
	return time.UnixMilli(ms.Int64)
}
