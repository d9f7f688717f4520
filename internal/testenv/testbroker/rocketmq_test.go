package testbroker

import (
	"crypto/hmac"
	"crypto/sha1"
	"encoding/base64"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/anymq/anymq/internal/testenv/testserver"
)

const getBrokerConfig = 26

func TestRocketMQKeepsItsOptionsOverAKill(t *testing.T) {
	testserver.RequireSlow(t)
	t.Parallel()
	b := Start(t, RocketMQ, &Options{ClientCerts: true, ACL: true, Settings: map[string]string{"maxMessageSize": "4096"}})
	broker, config := b.Nodes()[0], b.TLSConfig()
	b.Kill()
	require.False(t, broker.accepts())
	require.NoError(t, b.Restart())

	routes, err := ask(b.NameServers()[0], config, getClusterInfo, nil)
	require.NoError(t, err)
	assert.Contains(t, routes, broker.Addr())
	settings, err := ask(broker, config, getBrokerConfig, signature(b.Credentials()))
	require.NoError(t, err)
	assert.Contains(t, settings, "maxMessageSize=4096\n")
	assert.Equal(t, os.Getenv(rocketMQEngineVariable) == "kv", strings.Contains(settings, "popConsumerKVServiceEnable=true"))

	_, err = ask(broker, config, getBrokerConfig, nil)
	assert.ErrorContains(t, err, map[bool]string{false: "code 16", true: "AclException"}[PlainACL()], "an unsigned request")
	_, err = ask(b.NameServers()[0], withoutCertificate(b), getClusterInfo, nil)
	assert.Error(t, err, "a client without a certificate")
}

func TestRocketMQClusterHealsAfterKills(t *testing.T) {
	testserver.RequireSlow(t)
	t.Parallel()
	b := Start(t, RocketMQ, &Options{Cluster: true, TLS: true})
	nameServers, brokers, config := b.NameServers(), b.Nodes(), withoutCertificate(b)
	require.Equal(t, "rocketmqs://"+strings.Join(addrs(nameServers), ","), b.URL())
	knowsBoth := func(nameServer *Node) bool {
		routes, err := ask(nameServer, config, getClusterInfo, nil)
		return err == nil && strings.Contains(routes, brokers[0].Addr()) && strings.Contains(routes, brokers[1].Addr())
	}
	require.True(t, knowsBoth(nameServers[0]))

	nameServers[0].Kill()
	require.NoError(t, brokers[0].Restart())
	require.True(t, knowsBoth(nameServers[1]))
	require.NoError(t, nameServers[0].Restart())
	require.True(t, knowsBoth(nameServers[0]))
}

// signature signs a request that has no other field.
func signature(user, password string) map[string]string {
	mac := hmac.New(sha1.New, []byte(password))
	mac.Write([]byte(user))
	return map[string]string{"AccessKey": user, "Signature": base64.StdEncoding.EncodeToString(mac.Sum(nil))}
}
