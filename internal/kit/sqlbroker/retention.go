package sqlbroker

import (
	"cmp"
	"context"
	"math"

	"github.com/anymq/anymq/internal/kit/sqlbroker/sqldb"
)

// isPastRetention holds for a record r of the queue q that is older than $2 milliseconds,
// or has at least $3 bytes of records after it.
const isPastRetention = `r.topic_id = q.owner_id AND r.queue = q.queue AND (r.stored_at < {now} - $2 OR q.bytes - r.bytes_after >= $3)`

var (
	// It looks further only in the queues whose first record is past retention, and there
	// at no more than $4 records.
	selectPastRetention = sqldb.NewQuery(`SELECT queue, first_place,
			COALESCE((SELECT MAX(r.place) + 1 FROM anymq_records r WHERE ` + isPastRetention + ` AND r.place >= q.first_place AND r.place < q.first_place + $4), 0)
		FROM anymq_queues q WHERE owner_id = $1 AND (SELECT 1 FROM anymq_records r WHERE ` + isPastRetention + ` AND r.place = q.first_place) = 1`)
	deleteRecords = sqldb.NewQuery(`DELETE FROM anymq_records WHERE ` + inQueue + ` AND place >= $3 AND place < $4`)
	raiseFirst    = sqldb.NewQuery(`UPDATE anymq_queues SET first_place = $3 WHERE owner_id = $1 AND queue = $2 AND first_place < $3`)
)

func (b *broker) applyRetention(ctx context.Context, t *topic) error {
	const unbounded = math.MaxInt64 / 2
	maxAge, maxBytes := cmp.Or(millis(t.Retention.MaxAge), unbounded), cmp.Or(t.Retention.MaxBytes, unbounded)
	for more := true; more; {
		past, err := b.readBounds(ctx, selectPastRetention.With(t.id, maxAge, maxBytes, int64(sweepRows)))
		if err != nil {
			return err
		}
		more = false
		for label, in := range past {
			if err := b.dropRecords(ctx, queueKey{t.id, label}, in); err != nil {
				return err
			}
			more = more || in.end-in.first == sweepRows
		}
	}
	return nil
}

// readBounds runs a statement whose rows are a queue and two offsets.
func (b *broker) readBounds(ctx context.Context, s sqldb.Statement) (map[string]bounds, error) {
	found := map[string]bounds{}
	return found, b.db.Read(ctx, s.Each(func(row sqldb.Row) error {
		var label string
		var in bounds
		err := row.Scan(&label, &in.first, &in.end)
		found[label] = in
		return err
	}))
}

// dropRecords deletes the first records of a queue. It locks the queue's row last, since senders wait for that.
func (b *broker) dropRecords(ctx context.Context, k queueKey, drop bounds) error {
	for from := drop.first; from < drop.end; from += sweepRows {
		end := min(from+sweepRows, drop.end)
		if err := b.db.Write(ctx, deleteRecords.With(k.owner, k.label, from, end), raiseFirst.With(k.owner, k.label, end)); err != nil {
			return err
		}
	}
	return nil
}
