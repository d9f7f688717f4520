package sqlite

import (
	"database/sql"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/anymq/anymq"
	"github.com/anymq/anymq/api"
)

// churn sends and acks two megabytes.
func churn(t *testing.T, client *anymq.Client) {
	_, err := client.SendBatch(limited(t, patience), slices.Repeat([]api.Message{{Topic: "orders", Body: make([]byte, 64<<10)}}, 32))
	require.NoError(t, err)
	require.Len(t, drain(t, client, "billing"), 32)
}

func TestASteadyLoadKeepsASteadySize(t *testing.T) {
	t.Parallel()
	path := newPath(t)
	client := openBilling(t, path, anymq.Options{})
	for range 20 {
		churn(t, client)
	}
	assert.Less(t, sizeOf(t, path), int64(5<<20))
	assertLogShrinks(t, client, path)
}

func TestTheWriteAheadLogShrinksAfterALongRead(t *testing.T) {
	t.Parallel()
	path := newPath(t)
	client := openBilling(t, path, anymq.Options{})
	reading, err := openOwn(t, path).BeginTx(t.Context(), &sql.TxOptions{ReadOnly: true})
	require.NoError(t, err)
	require.NoError(t, reading.QueryRow("SELECT count(*) FROM anymq_messages").Scan(new(int)))
	for sizeOf(t, path+"-wal") <= keptLogBytes {
		churn(t, client)
	}
	require.NoError(t, reading.Rollback())
	assertLogShrinks(t, client, path)
}

func assertLogShrinks(t *testing.T, client *anymq.Client, path string) {
	for end := time.Now().Add(patience); sizeOf(t, path+"-wal") > keptLogBytes; time.Sleep(100 * time.Millisecond) {
		require.True(t, time.Now().Before(end), "the write-ahead log stays large")
		send(t, client, "small")
	}
}
