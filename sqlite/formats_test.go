package sqlite

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/anymq/anymq"
	"github.com/anymq/anymq/api"
)

// The fixture has a row of each kind that a client of version 1 stores. Never edit it: add one for a new version.
func TestAFileOfVersion1OpensWhole(t *testing.T) {
	t.Parallel()
	fixture, err := os.ReadFile("testdata/version1.sql")
	require.NoError(t, err)
	assert.True(t, strings.HasPrefix(string(fixture), Migrations()[0]), "version 1 has changed; a change is a new version")
	ctx, path := limited(t, patience), newPath(t)
	own := openOwn(t, path)
	_, err = own.Exec(string(fixture))
	require.NoError(t, err)
	client, err := anymq.Connect(ctx, FromDB(own), &anymq.Options{Namespace: "shop"})
	require.NoError(t, err)
	defer client.Close(ctx)

	// What dead clients left is cleared up, and the messages that are due are routed.
	require.EventuallyWithT(t, func(t *assert.CollectT) {
		var members, strays, waiting int
		require.NoError(t, own.QueryRow(`SELECT (SELECT count(*) FROM anymq_members),
			(SELECT count(*) FROM anymq_messages WHERE group_id IN (24, 25)), (SELECT count(*) FROM anymq_waiting)`).Scan(&members, &strays, &waiting))
		assert.Equal(t, []int{0, 0, 1}, []int{members, strays, waiting})
	}, patience, 20*time.Millisecond)

	topology, err := client.Topology(ctx)
	require.NoError(t, err)
	all := []api.Subscription{{Topic: "orders"}}
	assert.Equal(t, api.Topology{
		Topics: []api.Topic{{Name: "orders", Queues: 1, Log: true, Retention: api.Retention{MaxBytes: 1 << 30}}},
		Groups: []api.Group{
			{Name: "audit", Subscriptions: all, Pull: true},
			{Name: "billing", Subscriptions: []api.Subscription{{Topic: "orders", Tags: []string{"paid"}}}},
			{Name: "shipping", Subscriptions: all, Ordered: true},
		},
	}, topology)

	attempts := func(ds []*api.Delivery) (list []string) {
		for _, d := range ds {
			list = append(list, fmt.Sprint(d.ID, " ", d.Attempt))
		}
		return list
	}
	plain := drain(t, client, "billing")
	require.ElementsMatch(t, []string{"full 1", "held 2", "retried 3", "joined 1", "due 1"}, attempts(plain))
	assert.Equal(t, api.Message{
		ID: "full", Topic: "orders", Tag: "paid", Key: "key", Headers: map[string]string{"région": "nord\x00"}, Body: []byte("\x00\xff"),
		ContentType: "application/x-order", ContentEncoding: "identity", CorrelationID: "c-1", Type: "order.paid", AppID: "till", Priority: 3,
		ExpiresAt: time.UnixMilli(7_000_000_000_000).In(plain[0].ExpiresAt.Location()),
	}, plain[0].Message)
	assert.Equal(t, []string{"first 2", "second 1", "joined 1", "due 1"}, attempts(drain(t, client, "shipping")))

	reader, err := client.Pull(ctx, api.PullOptions{Group: "audit", Await: patience})
	require.NoError(t, err)
	records, err := reader.Poll(ctx, 1)
	require.NoError(t, err)
	require.Len(t, records, 1)
	assert.Equal(t, "unread 5", fmt.Sprint(records[0].ID, " ", records[0].Offset))

	var letters []string
	for letter, err := range client.DeadLetters(ctx, "billing") {
		require.NoError(t, err)
		letters = append(letters, fmt.Sprintf("%s, %d, %s, %s", letter.ID, letter.Attempts, letter.Reason, letter.Cause))
	}
	assert.Equal(t, []string{"dead, 16, exhausted, no such customer"}, letters)
	stats, err := client.Stats(ctx, "billing")
	require.NoError(t, err)
	assert.EqualValues(t, 1, stats.Figures.Delayed.Value)
}
