package sqlmq

import (
	"context"
	"database/sql"
	"fmt"
	"iter"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/anymq/anymq/api"
)

// Unsent is a message that a relay has set aside. Later messages of its topic
// and key wait in the outbox until it is put back or discarded.
type Unsent struct {
	api.Message
	// Cause is the text of the send's error, cut to 2,000 characters.
	Cause      string
	SetAsideAt time.Time

	row int64
}

// unsentPage bounds how many messages a listing holds in memory.
const unsentPage = 16

// SetAside lists the messages that relays have set aside, in the outbox's order.
// An error ends the list. The loop's body may use the database.
func (s *Store) SetAside(ctx context.Context) iter.Seq2[*Unsent, error] {
	return func(yield func(*Unsent, error) bool) {
		for after := int64(math.MinInt64); ; {
			page, err := s.readUnsent(ctx, after)
			if err != nil {
				yield(nil, fmt.Errorf("sqlmq: list what is set aside: %w", err))
				return
			}
			for _, u := range page {
				if after = u.row; !yield(u, nil) {
					return
				}
			}
			if len(page) < unsentPage {
				return
			}
		}
	}
}

func (s *Store) readUnsent(ctx context.Context, after int64) ([]*Unsent, error) {
	query := "SELECT id, " + recordColumns + ", cause, set_aside_at FROM {set_aside} WHERE id > ? ORDER BY id {limit}"
	rows, err := s.db.QueryContext(ctx, s.sql.render(query), after, unsentPage)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	var page []*Unsent
	var cause string
	var at int64
	for records := newRecordScanner(rows, &cause, &at); rows.Next(); {
		r, err := records.scan()
		if err != nil {
			return nil, err
		}
		page = append(page, &Unsent{Message: r.Message, Cause: cause, SetAsideAt: time.UnixMilli(at), row: r.id})
	}
	return page, rows.Err()
}

// PutBack returns the set-aside messages that pick accepts to their place in the
// outbox, unchanged, and says how many. A nil pick accepts all.
func (s *Store) PutBack(ctx context.Context, pick func(*Unsent) bool) (int, error) {
	return s.takeUnsent(ctx, pick, func(tx *sql.Tx, row int64) error {
		const into, from = " INTO {outbox} (id, " + recordColumns + ") SELECT ", ", " + recordColumns + " FROM {set_aside} WHERE id = ?"
		added, err := s.exec(ctx, tx, "{insert new}"+into+"id"+from+" {or skip}", row)
		if err != nil || added > 0 {
			return err
		}
		first, err := s.idBeforeAll(ctx, tx)
		if err == nil {
			_, err = s.exec(ctx, tx, "INSERT"+into+strconv.FormatInt(first, 10)+from, row)
		}
		return err
	})
}

// Discard deletes the set-aside messages that pick accepts, and says how many. A
// nil pick accepts all.
func (s *Store) Discard(ctx context.Context, pick func(*Unsent) bool) (int, error) {
	return s.takeUnsent(ctx, pick, func(*sql.Tx, int64) error { return nil })
}

// takeUnsent deletes each picked row, in a transaction that first calls use.
func (s *Store) takeUnsent(ctx context.Context, pick func(*Unsent) bool, use func(tx *sql.Tx, row int64) error) (int, error) {
	taken := 0
	for u, err := range s.SetAside(ctx) {
		if err != nil {
			return taken, err
		}
		row, id := u.row, u.ID
		if pick != nil && !pick(u) {
			continue
		}
		var deleted int64
		err := s.atomically(ctx, sql.LevelDefault, func(tx *sql.Tx) (err error) {
			// Of two callers only one finds the row. A relay may also have given its id to another message.
			if found, err := s.lockRow(ctx, tx, "{set_aside}", row, id); !found {
				return err
			}
			if err = use(tx, row); err == nil {
				deleted, err = s.exec(ctx, tx, "DELETE FROM {set_aside} WHERE id = ?", row)
			}
			return err
		})
		if err != nil {
			return taken, fmt.Errorf("sqlmq: take message %q from those set aside: %w", u.ID, err)
		}
		taken += int(deleted)
	}
	return taken, nil
}

// setAside moves a row out of the outbox.
func (s *Store) setAside(ctx context.Context, r *record, cause error) error {
	text := strings.ToValidUTF8(fmt.Sprintf("%.2000s", cause), "\uFFFD")
	return s.atomically(ctx, sql.LevelDefault, func(tx *sql.Tx) error {
		if found, err := s.lockRow(ctx, tx, "{outbox}", r.id, r.ID); !found {
			return err
		}
		if err := s.freeID(ctx, tx, r.id); err != nil {
			return err
		}
		_, err := s.exec(ctx, tx, "INSERT INTO {set_aside} (id, "+recordColumns+", cause, set_aside_at) SELECT id, "+
			recordColumns+", ?, {now} FROM {outbox} WHERE id = ?", []byte(text), r.id)
		if err == nil {
			_, err = s.exec(ctx, tx, "DELETE FROM {outbox} WHERE id = ?", r.id)
		}
		return err
	})
}

// lockRow locks a row of the outbox or the set-aside table, and reports whether it holds the given message.
func (s *Store) lockRow(ctx context.Context, tx *sql.Tx, table string, row int64, messageID string) (bool, error) {
	if _, err := s.exec(ctx, tx, "UPDATE "+table+" SET format = format WHERE id = ?", row); err != nil {
		return false, err
	}
	ids, err := column[string](ctx, s, tx, "SELECT message_id FROM "+table+" WHERE id = ?", row)
	return err == nil && slices.Contains(ids, messageID), err
}

// freeID gives another id to the set-aside row that has this one, if there is such a row.
func (s *Store) freeID(ctx context.Context, tx *sql.Tx, row int64) error {
	taken, err := column[int64](ctx, s, tx, "SELECT id FROM {set_aside} WHERE id = ?", row)
	if err != nil || len(taken) == 0 {
		return err
	}
	first, err := s.idBeforeAll(ctx, tx)
	if err == nil {
		_, err = s.exec(ctx, tx, "UPDATE {set_aside} SET id = ? WHERE id = ?", first, row)
	}
	return err
}

// idBeforeAll returns an id for a set-aside row whose own the outbox has used again, as it
// does when rows were copied to a new database. The row is older than those of the outbox,
// so its id is below theirs. It is negative, because the outbox never generates those.
func (s *Store) idBeforeAll(ctx context.Context, tx *sql.Tx) (int64, error) {
	lowest, err := column[int64](ctx, s, tx,
		"SELECT COALESCE(min(id), 0) FROM {outbox} UNION ALL SELECT COALESCE(min(id), 0) FROM {set_aside}")
	return slices.Min(append(lowest, 0)) - 1, err
}
