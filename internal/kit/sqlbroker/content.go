package sqlbroker

import (
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/anymq/anymq/api"
	"github.com/anymq/anymq/driver"
	"github.com/anymq/anymq/internal/kit"
	"github.com/anymq/anymq/internal/kit/sqlbroker/sqldb"
)

// content lists the columns that hold a message, which every table of messages has.
const content = `message_id, topic, tag, message_key, sent_at, deliver_at, expires_at, headers, properties, body`

// A statement reads or writes at most about this many messages, and this many bytes of them.
const (
	pageRows  = 1024
	pageBytes = 8 << 20
)

var contentColumns = []sqldb.Column{
	{Name: "message_id", Type: sqldb.Blob}, {Name: "topic", Type: sqldb.Text}, {Name: "tag", Type: sqldb.Text},
	{Name: "message_key", Type: sqldb.Blob}, {Name: "sent_at"}, {Name: "deliver_at"}, {Name: "expires_at"},
	{Name: "headers", Type: sqldb.Blob}, {Name: "properties", Type: sqldb.Blob}, {Name: "body", Type: sqldb.Blob},
}

// withContent returns the columns of a {rows} that has content, and then the others.
func withContent(others ...sqldb.Column) []sqldb.Column { return slices.Concat(contentColumns, others) }

// encoded is a message as its columns hold it.
type encoded struct {
	*driver.Outgoing
	id, key, headers, properties []byte
	// queue is the label of the topic's queue that it goes to, once that is chosen.
	queue string
}

// encode cannot fail, since JSON takes any text.
func encode(m *driver.Outgoing) *encoded {
	e := &encoded{Outgoing: m, id: []byte(m.ID), key: []byte(m.Key)}
	if len(m.Headers) > 0 {
		e.headers, _ = json.Marshal(m.Headers)
	}
	if p := kit.PropertiesOf(&m.Message); p != (kit.Properties{}) {
		e.properties, _ = json.Marshal(p)
	}
	return e
}

func (e *encoded) size() int {
	return len(e.id) + len(e.Tag) + len(e.key) + len(e.headers) + len(e.properties) + len(e.Body)
}

// rows gathers the values of a {rows}, column by column.
type rows struct {
	columns []sqldb.Values
	next    int // the column of the next value
}

func (r *rows) column() *sqldb.Values {
	c := &r.columns[r.next]
	r.next = (r.next + 1) % len(r.columns)
	return c
}

func (r *rows) ints(ns ...int64) {
	for _, n := range ns {
		c := r.column()
		c.Ints = append(c.Ints, n)
	}
}

func (r *rows) texts(texts ...string) {
	for _, text := range texts {
		c := r.column()
		c.Texts = append(c.Texts, text)
	}
}

func (r *rows) blobs(blobs ...[]byte) {
	for _, blob := range blobs {
		c := r.column()
		c.Blobs = append(c.Blobs, notNull(blob))
	}
}

func notNull(blob []byte) []byte {
	if blob == nil {
		return []byte{}
	}
	return blob
}

// content starts a row of [withContent].
func (r *rows) content(e *encoded) {
	r.blobs(e.id)
	r.texts(e.Topic, e.Tag)
	r.blobs(e.key)
	r.ints(unixMilli(e.SentAt), unixMilli(e.DeliverAt), unixMilli(e.ExpiresAt))
	r.blobs(e.headers, e.properties, e.Body)
}

// unixMilli keeps 0 for no time.
func unixMilli(t time.Time) int64 {
	if t.IsZero() {
		return 0
	}
	return max(t.UnixMilli(), 1)
}

// contentReader reads rows whose first columns are content.
type contentReader struct {
	id, key, headers, properties, body []byte
	topic, tag                         string
	sentAt, deliverAt, expiresAt       int64
	dest                               []any
}

// eachMessage returns a function for the rows of a result. It scans the columns after
// content into others, and then calls use.
func eachMessage(use func(m driver.Outgoing), others ...any) func(sqldb.Row) error {
	r := new(contentReader)
	r.dest = append([]any{&r.id, &r.topic, &r.tag, &r.key, &r.sentAt, &r.deliverAt, &r.expiresAt, &r.headers, &r.properties, &r.body}, others...)
	return func(row sqldb.Row) error {
		if err := row.Scan(r.dest...); err != nil {
			return err
		}
		use(r.message())
		return nil
	}
}

// message gives a column that is not valid JSON, as after an edit by hand, as a header of
// its own. An error would stop the whole group at this message.
func (r *contentReader) message() driver.Outgoing {
	m := api.Message{
		ID: string(r.id), Topic: r.topic, Tag: r.tag, Key: string(r.key),
		DeliverAt: driver.StoredTime(r.deliverAt), ExpiresAt: driver.StoredTime(r.expiresAt),
	}
	if len(r.body) > 0 {
		m.Body = r.body
	}
	if len(r.headers) > 0 {
		var headers map[string]string
		if json.Unmarshal(r.headers, &headers) != nil {
			headers = map[string]string{"anymq-unreadable-headers": strconv.Quote(string(r.headers))}
		}
		m.Headers = headers
	}
	if len(r.properties) > 0 {
		var p kit.Properties
		if json.Unmarshal(r.properties, &p) != nil {
			if m.Headers == nil {
				m.Headers = map[string]string{}
			}
			m.Headers["anymq-unreadable-properties"] = strconv.Quote(string(r.properties))
		}
		p.CopyTo(&m)
	}
	return driver.Outgoing{Message: m, SentAt: driver.StoredTime(r.sentAt)}
}

// pageOf returns the end of a SELECT for the first rows of a table that meet a condition.
// It counts their bytes before it reads any body. order lists columns, and ends with id.
func pageOf(table, condition, order string) string {
	return fmt.Sprintf(` FROM %[1]s WHERE id {in SELECT id FROM (
		SELECT id, SUM(size) OVER (ORDER BY %[3]s) - size AS earlier FROM (
			SELECT %[3]s, length(body) + length(headers) AS size FROM %[1]s WHERE %[2]s ORDER BY %[3]s LIMIT %[4]d) AS firsts) AS summed
		WHERE earlier < %[5]d} ORDER BY %[3]s`, table, condition, order, pageRows, pageBytes)
}
