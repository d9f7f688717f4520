package anymq_test

import (
	"database/sql"
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/anymq/anymq/api"
	"github.com/anymq/anymq/memory/memtest"
	"github.com/anymq/anymq/sqlmq"
)

// The backends that can join are tested in test/jointest, which has their databases.
func TestABackendOutsideTheDatabaseCannotJoin(t *testing.T) {
	c := memtest.New(t, api.Topology{Topics: []api.Topic{{Name: "orders"}}}, nil)
	require.False(t, c.Capabilities().Join)

	ctx, mq, m := t.Context(), c.Join(new(sql.Tx)), api.Message{Topic: "orders"}
	_, sendErr := mq.Send(ctx, m)
	_, batchErr := mq.SendBatch(ctx, []api.Message{m})
	store, err := sqlmq.New(new(sql.DB), sqlmq.SQLite, nil)
	require.NoError(t, err)
	_, joinErr := store.Join(c)
	for _, err := range []error{sendErr, batchErr, joinErr, mq.SendAsync(ctx, m, func(string, error) {}), mq.Flush(ctx), mq.Ack(ctx)} {
		assert.ErrorIs(t, err, errors.ErrUnsupported)
		assert.ErrorContains(t, err, "outbox")
	}
	assert.Empty(t, c.Sent(""))
}
