package sqlmq

import (
	"context"
	"crypto/sha256"
	"database/sql"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"

	"github.com/anymq/anymq/api"
	"github.com/anymq/anymq/internal/check"
)

var errNoID = api.Reject(check.Invalid("the message has no ID, so the inbox cannot tell it from a copy"))

// MarkSeen is the inbox for code that runs its own transaction. It records the
// messages in tx, and returns, in order, those that their group has not seen:
// the ones to act on. A copy in another open transaction makes it wait for that
// one's end. A message with no ID gives [api.ErrInvalid], and nothing is recorded.
//
// Send through [Store.Outbox] in the same transaction: any other send is lost
// if the process dies after the commit.
func (s *Store) MarkSeen(ctx context.Context, tx *sql.Tx, ds ...*api.Delivery) ([]*api.Delivery, error) {
	groups := map[string][]string{}
	for _, d := range ds {
		if d.ID == "" {
			return nil, errNoID
		}
		groups[d.Group] = append(groups[d.Group], fitted(d.ID))
	}
	fresh := map[string]map[string]bool{}
	// Every transaction takes its locks in the same order.
	for _, group := range slices.Sorted(maps.Keys(groups)) {
		fresh[group] = map[string]bool{}
		slices.Sort(groups[group])
		for ids := range slices.Chunk(slices.Compact(groups[group]), s.sql.chunk/4) {
			added, err := s.addToInbox(ctx, tx, fitted(group), ids)
			if err != nil {
				return nil, fmt.Errorf("sqlmq: mark messages as seen: %w", err)
			}
			for _, id := range added {
				fresh[group][id] = true
			}
		}
	}
	var unseen []*api.Delivery
	for _, d := range ds {
		if id := fitted(d.ID); fresh[d.Group][id] {
			delete(fresh[d.Group], id)
			unseen = append(unseen, d)
		}
	}
	s.pruning.add(len(unseen))
	return unseen, nil
}

// addToInbox returns the IDs that were not there yet.
func (s *Store) addToInbox(ctx context.Context, tx *sql.Tx, group string, ids []string) ([]string, error) {
	// MySQL has no RETURNING. The mark tells this statement's rows from the others.
	mark := rand.Int64()
	groupBytes := []byte(group)
	insertArgs, selectArgs := make([]any, 0, 4*len(ids)), []any{groupBytes, mark}
	for _, id := range ids {
		insertArgs = append(insertArgs, groupBytes, []byte(id), mark, s.opts.InboxRetention.Milliseconds())
		selectArgs = append(selectArgs, []byte(id))
	}
	added, err := s.exec(ctx, tx, "{insert new} INTO {inbox} (group_name, message_id, mark, expires_at) VALUES "+
		repeat("(?, ?, ?, {now} + ?)", len(ids))+" {or skip}", insertArgs...)
	switch {
	case err != nil || added == 0:
		return nil, err
	case added == int64(len(ids)):
		return ids, nil
	}
	return column[string](ctx, s, tx,
		"SELECT message_id FROM {inbox} WHERE group_name = ? AND mark = ? AND message_id IN ("+repeat("?", len(ids))+")",
		selectArgs...)
}

// fitted bounds a name for the inbox: a foreign sender's ID may have any length.
// A shortened one is longer than any that is kept whole, so the two never meet.
func fitted(name string) string {
	const kept = 128
	if len(name) <= kept {
		return name
	}
	digest := sha256.Sum256([]byte(name))
	return name[:kept] + string(digest[:])
}

var errOutboxOnly = check.Invalid("a handler with the inbox must send through the outbox, or a crash could lose the message")

// outboxOnly stands in for the broker's transaction in a handler with the inbox.
type outboxOnly struct{}

func (outboxOnly) Send(context.Context, api.Message) (string, error) { return "", errOutboxOnly }
func (outboxOnly) Flush(context.Context) error                       { return errOutboxOnly }
func (outboxOnly) Ack(context.Context, ...*api.Delivery) error       { return errOutboxOnly }

func (outboxOnly) SendBatch(context.Context, []api.Message) ([]string, error) {
	return nil, errOutboxOnly
}

func (outboxOnly) SendAsync(context.Context, api.Message, func(string, error)) error {
	return errOutboxOnly
}
