package sqlite

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/anymq/anymq"
	"github.com/anymq/anymq/internal/kit/sqlbroker/sqldb"
)

func TestAnalyzingANearlyEmptyQueueDoesNotMakeAcksScanIt(t *testing.T) {
	t.Parallel()
	const explainAck = "EXPLAIN QUERY PLAN DELETE FROM anymq_messages WHERE id IN (SELECT value FROM json_each('[]'))"
	ctx, path := limited(t, patience), newPath(t)
	client := openBilling(t, path, anymq.Options{})
	send(t, client, "only")
	own := openOwn(t, path)
	own.SetMaxOpenConns(1)
	_, err := own.Exec("CREATE TABLE accounts AS SELECT 7 AS balance; ANALYZE")
	require.NoError(t, err)
	_, err = client.Stats(ctx, "billing")
	require.NoError(t, err)

	require.EventuallyWithT(t, func(t *assert.CollectT) {
		var analyzed string
		require.NoError(t, own.QueryRow("SELECT group_concat(tbl) FROM sqlite_stat1").Scan(&analyzed))
		assert.NotContains(t, analyzed, "anymq_messages")
		assert.Contains(t, analyzed, "accounts")
	}, patience, 50*time.Millisecond)

	var n int64
	var plan string
	require.NoError(t, own.QueryRow(explainAck).Scan(&n, &n, &n, &plan))
	assert.Contains(t, plan, "PRIMARY KEY", "in the application's transaction")
	require.NoError(t, openAt(path).writer.transact(ctx, writes(sqldb.NewQuery(explainAck).With().Each(func(row sqldb.Row) error {
		defer func() { assert.NotContains(t, plan, "SCAN anymq_messages") }()
		return row.Scan(&n, &n, &n, &plan)
	}))))
}
