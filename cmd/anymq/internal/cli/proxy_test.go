package cli_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/anymq/anymq/internal/testenv/testbroker"
	_ "github.com/anymq/anymq/rocketmq/proxy"
)

func TestThroughTheProxyTheConfigDescribesTheGroups(t *testing.T) {
	t.Parallel()
	proxy := testbroker.URL(t, testbroker.RocketMQProxy)
	config := filepath.Join(t.TempDir(), "shop.yaml")
	require.NoError(t, os.WriteFile(config, []byte(`
topics: {orders: {type: fifo, queues: 1}}
groups:
  analytics: {shared: true, pull: true, subscriptions: [{topic: orders}]}
  billing: {shared: true, ordered: true, subscriptions: [{topic: orders}]}
`), 0o600))
	operator := newShell(t, testbroker.URL(t, testbroker.RocketMQ))
	operator.ok("declare --config", config)
	s := &shell{t: t, url: proxy + "?" + operator.url[strings.LastIndex(operator.url, "namespace="):]}
	s.ok("send orders lamp --key k")

	assert.Equal(t, []any{"unknown"}, s.column("kind", "stats analytics"))
	s.fails(2, "must Declare it first", "offsets show analytics")

	described := " --config " + config
	assert.Equal(t, []any{"pull", "ordered"}, s.column("kind", "stats"+described))
	assert.Equal(t, []any{1.0}, s.column("lag", "offsets show analytics"+described))
	assert.Equal(t, "lamp", s.ok("consume analytics --count 1 --raw"+described))
	s.fails(2, "after 17 deliveries", "consume billing --count 1"+described)
	assert.Equal(t, "lamp", s.ok("consume billing --count 1 --raw --max-deliveries 17"+described))
}
