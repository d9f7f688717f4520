package sqlite

import (
	"context"
	"errors"
	"fmt"

	"golang.org/x/sync/semaphore"

	"github.com/anymq/anymq/internal/kit/sqlbroker/sqldb"
)

const maxReaders = 4

// A reader meets a lock only while another process recovers the write-ahead log, or closes the file.
var readerOptions = fmt.Sprintf("mode=rw&_pragma=busy_timeout(%d)", lockTimeout.Milliseconds())

// readers holds the connections that only read, which are opened as they are needed.
type readers struct {
	id    *identity
	slots *semaphore.Weighted
	idle  chan *conn
}

func newReaders(id *identity) *readers {
	return &readers{id: id, slots: semaphore.NewWeighted(maxReaders), idle: make(chan *conn, maxReaders)}
}

var beginRead = sqldb.NewQuery("BEGIN")

// read runs the statements on one snapshot.
func (r *readers) read(ctx context.Context, statements ...sqldb.Statement) error {
	return r.use(ctx, func(c *conn) error {
		if len(statements) > 1 {
			if err := c.exec(beginRead); err != nil {
				return err
			}
			defer c.exec(rollback) //nolint:errcheck // it fails only if an error has ended the transaction already
		}
		return c.do(ctx, 0, statements...)
	})
}

func (r *readers) use(ctx context.Context, f func(*conn) error) (err error) {
	if err := r.slots.Acquire(ctx, 1); err != nil {
		return err
	}
	defer r.slots.Release(1)
	if err := r.id.check(); err != nil {
		return err
	}
	var c *conn
	select {
	case c = <-r.idle:
	default:
		if c, err = openConn(r.id.path, readerOptions); err != nil {
			return err
		}
	}
	defer func() { r.idle <- c }()
	return f(c)
}

func (r *readers) close() (err error) {
	close(r.idle)
	for c := range r.idle {
		err = errors.Join(err, c.close())
	}
	return err
}
