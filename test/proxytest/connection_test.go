package proxytest

import (
	"context"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/anymq/anymq"
	"github.com/anymq/anymq/api"
	"github.com/anymq/anymq/conformance/faultlink"
	"github.com/anymq/anymq/internal/testenv/testbroker"
	"github.com/anymq/anymq/internal/testenv/testserver"
)

// The subtests share one private proxy in front of the shared broker, since a proxy is slow to start.
func TestAProxyWithTLSAndUsers(t *testing.T) {
	t.Parallel()
	sharedProxy(t)
	proxy := testbroker.Start(t, testbroker.RocketMQProxy, &testbroker.Options{Behind: testbroker.URL(t, testbroker.RocketMQ), TLS: true, ACL: true})
	user, password := proxy.Credentials()
	trusting := "?tls_ca=" + proxy.Certificates().CA

	t.Run("refusals", func(t *testing.T) {
		for what, url := range map[string]string{
			"an unknown authority": proxy.URL(),
			"a wrong secret":       strings.Replace(proxy.URL(), password, "not-the-secret", 1) + trusting,
			"an unknown user":      strings.Replace(proxy.URL(), user, "somebody", 1) + trusting,
			"no signature":         "rocketmqs+grpc://" + proxy.Addr() + trusting,
		} {
			_, err := anymq.Open(t.Context(), url, nil)
			require.ErrorIs(t, err, api.ErrDenied, what)
			assert.NotContains(t, err.Error(), "not-the-secret")
		}
	})

	t.Run("the port for gRPC alone", func(t *testing.T) {
		assert.False(t, open(t, testbroker.GRPCOnly(t, proxy.URL())+trusting, nil).Capabilities().Has(api.FeaturePull))
	})

	t.Run("a secret that has rotated is asked for again", func(t *testing.T) {
		var asked atomic.Int32
		client := open(t, "rocketmqs+grpc://"+proxy.Addr()+trusting, &anymq.Options{Credentials: func(context.Context) (api.Credentials, error) {
			if asked.Add(1) == 1 {
				return api.Credentials{Username: user, Password: "the secret before"}, nil
			}
			return api.Credentials{Username: user, Password: password}, nil
		}})
		assert.NoError(t, client.Ping(t.Context()))
	})

	t.Run("a restart forgets the settings", func(t *testing.T) {
		s := newSite(t, billingOf(api.TopicFIFO, true))
		client := s.service(proxy.URL()+trusting, anymq.Options{})
		assert.True(t, client.Capabilities().Has(api.FeaturePull))
		consumer := s.simple(client)
		s.send(client, api.Message{ID: "held", Key: "k"}, api.Message{ID: "waiting", Key: "k"})
		held := s.receiveOne(consumer)
		require.NoError(t, proxy.Restart())
		require.NoError(t, consumer.ChangeInvisibleDuration(s.ctx, held, 2*time.Hour))
		require.NoError(t, consumer.Ack(s.ctx, held))
		s.send(client, api.Message{ID: "new", Key: "k"})
		ms := s.consume(consumer, 2)
		assert.Equal(t, []string{"waiting", "new"}, []string{ms[0].ID, ms[1].ID})
	})
}

// The routes name the proxy's own port, which a client behind a link, as behind a load balancer, must not dial.
func TestAClientMovesToTheNextAddress(t *testing.T) {
	t.Parallel()
	s := newSite(t, billingOf(api.TopicNormal, false))
	first, second := faultlink.Start(t, sharedProxy(t)), faultlink.Start(t, sharedProxy(t))
	second.Cut()
	client := s.service(first.URL()+","+strings.TrimPrefix(second.URL(), "rocketmq+grpc://"), anymq.Options{})
	consumer := s.simple(client)
	s.send(client, api.Message{ID: "before"})
	held := s.receiveOne(consumer)

	first.Cut()
	second.Heal()
	require.NoError(t, consumer.Reject(s.ctx, held, assert.AnError))
	s.send(client, api.Message{ID: "after"})
	assert.Equal(t, "after", s.receiveOne(consumer).ID)
	assert.Equal(t, "before", s.deadLetters(client, billing, 1)[0].ID)
}

// The proxy hangs up on a client that pings, and drops the settings of one that sends no heartbeat for two minutes.
func TestAnIdleClientStaysConnected(t *testing.T) {
	testserver.RequireSlow(t)
	t.Parallel()
	s := newSite(t, billingOf(api.TopicNormal, false))
	link := faultlink.Start(t, sharedProxy(t))
	client := s.service(link.URL(), anymq.Options{})
	consumer := s.simple(client)
	before, _ := link.Connections()
	time.Sleep(150 * time.Second)
	s.send(client, api.Message{ID: "late"})
	assert.Equal(t, "late", s.receiveOne(consumer).ID)
	after, _ := link.Connections()
	assert.Equal(t, before, after, "connections made")
}
