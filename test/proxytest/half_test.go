package proxytest

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/anymq/anymq"
	"github.com/anymq/anymq/api"
	"github.com/anymq/anymq/internal/testenv/testserver"
)

func TestHalfMessagesNeedATopicOfTheirType(t *testing.T) {
	url := sharedProxy(t)
	t.Parallel()
	s := newSite(t, api.Topology{Topics: []api.Topic{{Name: orders, Queues: 1, Type: api.TopicNormal}}})
	_, err := s.service(url, anymq.Options{}).HalfProducer(s.ctx, api.HalfOptions{
		Name: "checkout", Topics: []string{orders}, Check: func(context.Context, *api.Message) (bool, error) { return true, nil },
	})
	assert.ErrorIs(t, err, api.ErrInvalid)
	assert.ErrorContains(t, err, `has type "normal"`)
	assert.ErrorContains(t, err, "of type transaction")
}

// The proxy asks any producer of the topic. One that answered for another service would not
// find the transaction in its own database, and so drop the message.
func TestAnotherServicesCheckBackIsLeftUnanswered(t *testing.T) {
	testserver.RequireSlow(t)
	url := sharedProxy(t)
	t.Parallel()
	s := newSite(t, billingOf(api.TopicTransaction, false))
	client := s.service(url, anymq.Options{})
	openHalf := func(name string, timeout time.Duration) api.HalfProducer {
		p, err := client.HalfProducer(s.ctx, api.HalfOptions{
			Name: name, Topics: []string{orders}, Timeout: timeout,
			Check: func(_ context.Context, m *api.Message) (bool, error) { return m.ID == name, nil },
		})
		require.NoError(t, err)
		return p
	}
	for _, name := range []string{"checkout", "returns"} {
		p := openHalf(name, api.MaxHalfTimeout)
		_, err := p.Send(s.ctx, api.Message{Topic: orders, ID: name})
		require.NoError(t, err)
		require.NoError(t, p.Close(s.ctx))
	}
	// The broker asks about the two in the order of their sends, so the second's answer shows that the first was passed on.
	consumer := s.simple(client)
	for _, name := range []string{"returns", "checkout"} {
		p := openHalf(name, time.Millisecond)
		assert.Equal(t, name, s.consume(consumer, 1)[0].ID)
		require.NoError(t, p.Close(s.ctx))
	}
}
