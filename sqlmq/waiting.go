package sqlmq

import (
	"context"
	"fmt"
	"iter"
	"math"

	"github.com/anymq/anymq/api"
)

// Waiting lists the outbox's backlog, oldest first, and holds up no relay. An error ends
// the list. The loop's body may use the database.
func (s *Store) Waiting(ctx context.Context) iter.Seq2[*api.Message, error] {
	return func(yield func(*api.Message, error) bool) {
		for after := int64(math.MinInt64); ; {
			page, err := s.readWaiting(ctx, after)
			if err != nil {
				yield(nil, fmt.Errorf("sqlmq: list the outbox: %w", err))
				return
			}
			for i := range page {
				if after = page[i].id; !yield(&page[i].Message, nil) {
					return
				}
			}
			if len(page) < unsentPage {
				return
			}
		}
	}
}

func (s *Store) readWaiting(ctx context.Context, after int64) (page []record, _ error) {
	rows, err := s.db.QueryContext(ctx, s.sql.render("SELECT id, "+recordColumns+" FROM {outbox} WHERE id > ? ORDER BY id {limit}"), after, unsentPage)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	for records := newRecordScanner(rows); rows.Next(); {
		r, err := records.scan()
		if err != nil {
			return nil, err
		}
		page = append(page, r)
	}
	return page, rows.Err()
}
