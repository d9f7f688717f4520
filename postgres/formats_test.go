package postgres_test

import (
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/anymq/anymq/api"
	"github.com/anymq/anymq/postgres"
)

// stored is the first message of the fixture, which has every field.
var stored = api.Message{
	ID: "full", Topic: orders, Tag: "paid", Key: "key", Headers: map[string]string{"région": "nord\x00"}, Body: []byte("\x00\xff"),
	ContentType: "application/x-order", ContentEncoding: "identity", CorrelationID: "c-1", Type: "order.paid", AppID: "till", Priority: 3,
	ExpiresAt: time.UnixMilli(7_000_000_000_000),
}

// The fixture is what clients of version 1 left behind. Never edit it: add one for a new version.
func TestTablesOfVersion1OpenWhole(t *testing.T) {
	t.Parallel()
	fixture, err := os.ReadFile("testdata/version1.sql")
	require.NoError(t, err)
	assert.True(t, strings.HasPrefix(string(fixture), postgres.Migrations()[0]), "version 1 has changed; a change is a new version")
	url, ctx := freshSchema(t), t.Context()
	admin := connect(t, url)
	exec(t, admin, string(fixture))
	client := open(t, with(url, "namespace=shop"), api.Topology{})

	// What dead clients left is cleared up: a listener to a broadcast, and the rows of a deleted group.
	await(t, admin, `SELECT NOT EXISTS (TABLE anymq_removed) AND NOT EXISTS (TABLE anymq_members) AND (SELECT count(*) FROM anymq_groups) = 3`)
	assert.Equal(t, api.Topology{
		Topics: []api.Topic{{Name: orders, Queues: 1, Log: true, Retention: api.Retention{MaxBytes: 1 << 30}}},
		Groups: []api.Group{
			{Name: audit, Subscriptions: toOrders, Pull: true},
			{Name: billing, Subscriptions: []api.Subscription{{Topic: orders, Tags: []string{"paid"}}}},
			{Name: shipping, Subscriptions: toOrders, Ordered: true},
		},
	}, must(client.Topology(ctx)))

	attempts := map[string]int{}
	for _, d := range drain(t, simple(t, client, billing), 5) {
		if attempts[d.ID] = d.Attempt; d.ID == stored.ID {
			assert.True(t, stored.ExpiresAt.Equal(d.ExpiresAt))
			d.ExpiresAt = stored.ExpiresAt
			assert.Equal(t, stored, d.Message)
		}
	}
	assert.Equal(t, map[string]int{"full": 1, "held": 2, "retried": 2, "joined": 1, "due": 1}, attempts)

	var ids []string
	for _, d := range drain(t, simple(t, client, shipping), 6) {
		ids = append(ids, d.ID)
	}
	assert.Equal(t, []string{"dead", "retried", "held", "full", "joined", "due"}, ids)

	reader := must(client.Pull(ctx, api.PullOptions{Group: audit, Await: patience}))
	records := must(reader.Poll(ctx, 1))
	require.Len(t, records, 1)
	assert.Equal(t, []any{"held", int64(2)}, []any{records[0].ID, records[0].Offset})

	var letters []string
	for letter, err := range client.DeadLetters(ctx, billing) {
		require.NoError(t, err)
		letters = append(letters, letter.ID+": "+letter.Cause)
	}
	require.Len(t, letters, 1)
	assert.Regexp(t, "^dead: .*no such customer", letters[0])
	assert.Equal(t, int64(1), must(client.Stats(ctx, billing)).Figures.Delayed.Value)

	send(t, client, "new")
	assert.Equal(t, "new", drain(t, simple(t, client, shipping), 1)[0].ID)
}
