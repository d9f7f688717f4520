package testbroker

import (
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/anymq/anymq/internal/testenv/testserver"
)

func TestRabbitKeepsItsOptionsAndDataOverAKill(t *testing.T) {
	testserver.RequireSlow(t)
	t.Parallel()
	b := Start(t, Rabbit, &Options{ClientCerts: true, Settings: map[string]string{"channel_max": "32"}})
	_, err := b.Ctl("add_vhost", "kept")
	require.NoError(t, err)
	_, err = b.Ctl("set_permissions", "-p", "kept", "guest", ".*", ".*", ".*")
	require.NoError(t, err)

	b.Kill()
	require.False(t, b.Nodes()[0].accepts())
	require.NoError(t, b.Restart())

	conn, err := amqp.DialTLS(b.URL()+"kept", b.TLSConfig())
	require.NoError(t, err)
	defer conn.Close()
	assert.EqualValues(t, 32, conn.Config.ChannelMax)
	_, err = amqp.DialTLS(b.URL(), withoutCertificate(b))
	assert.Error(t, err, "a client without a certificate")
}

func TestRabbitClusterHealsAfterKills(t *testing.T) {
	testserver.RequireSlow(t)
	t.Parallel()
	b := Start(t, Rabbit, &Options{Cluster: true, TLS: true})
	nodes := b.Nodes()
	require.Equal(t, "amqps://guest:guest@"+strings.Join(addrs(nodes), ",")+"/", b.URL())
	requireRunning := func(asked *Node, want string) {
		t.Helper()
		count, err := asked.Ctl("eval", "length([node() | nodes()]).")
		require.NoError(t, err)
		require.Equal(t, want, strings.TrimSpace(count))
		conn, err := amqp.DialTLS("amqps://guest:guest@"+asked.Addr(), withoutCertificate(b))
		require.NoError(t, err)
		require.NoError(t, conn.Close())
	}
	requireRunning(nodes[2], "3")

	nodes[0].Kill()
	requireRunning(nodes[1], "2")
	require.NoError(t, nodes[0].Restart())
	requireRunning(nodes[0], "3")

	require.NoError(t, b.Restart())
	requireRunning(nodes[1], "3")
}
