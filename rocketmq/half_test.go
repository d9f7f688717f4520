package rocketmq

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/anymq/anymq/api"
	"github.com/anymq/anymq/driver"
	"github.com/anymq/anymq/internal/testenv/testserver"
	"github.com/anymq/anymq/rocketmq/internal/transport"
)

// sendSlowHalf sends a half message whose local transaction has already taken some seconds.
func (f *fixture) sendSlowHalf(s driver.HalfSession, id string) driver.EndHalf {
	end, err := s.Send(f.ctx, driver.Outgoing{Message: api.Message{Topic: "t", ID: id}, SentAt: time.Now().Add(-5 * time.Second)})
	require.NoError(f, err)
	return end
}

// askingBroker lets a test make the check-backs, and pretend that the broker has restarted.
type askingBroker struct {
	transport.Broker
	onCheck  atomic.Pointer[func(transport.Half, transport.Message)]
	restarts atomic.Int32
	// ask makes a check-back about the last half message.
	ask  func()
	ends chan bool
}

func (b *askingBroker) Reconnects() int { return int(b.restarts.Load()) }

func (b *askingBroker) ListenForChecks(ctx context.Context, group, clientID string, onCheck func(transport.Half, transport.Message)) (transport.Listener, error) {
	b.onCheck.Store(&onCheck)
	return b.Broker.ListenForChecks(ctx, group, clientID, func(transport.Half, transport.Message) {})
}

func (b *askingBroker) SendHalf(ctx context.Context, group string, q transport.Queue, m transport.Outgoing) (transport.Half, error) {
	h, err := b.Broker.SendHalf(ctx, group, q, m)
	b.ask = func() { (*b.onCheck.Load())(h, transport.Message{Properties: m.Properties, Body: m.Body}) }
	return h, err
}

func (b *askingBroker) EndHalf(ctx context.Context, h transport.Half, commit bool) error {
	b.ends <- commit
	return b.Broker.EndHalf(ctx, h, commit)
}

func TestACheckBackAboutACommittedMessageDropsItUnlessTheBrokerRestarted(t *testing.T) {
	f := shared(t)
	f.topic("t", 1)
	broker, asked := &askingBroker{Broker: f.broker(), ends: make(chan bool, 8)}, 0
	s, err := f.through(broker).OpenHalf(f.ctx, driver.HalfSpec{Name: "p", Topics: []string{"t"}, OnCheck: func(driver.Outgoing, driver.EndHalf) { asked++ }})
	require.NoError(t, err)
	end := f.sendSlowHalf(s, "slow")
	broker.ask()
	require.Equal(t, 1, asked, "it is still open")
	require.NoError(t, end(f.ctx, true))
	require.True(t, <-broker.ends)

	broker.ask()
	require.Equal(t, 1, asked, "Check would commit it again")
	assert.False(t, <-broker.ends)

	broker.restarts.Add(1)
	broker.ask()
	assert.Equal(t, 2, asked, "the broker may have lost the commit")
}

// The broker stores a half message anew at each check-back, and the sender's commit does not end that copy.
func TestACommitThatACheckBackCrossesDeliversOnce(t *testing.T) {
	testserver.RequireSlow(t)
	f := shared(t)
	f.topic("t", 1)
	ctx, cancel := context.WithTimeout(t.Context(), 5*time.Minute)
	defer cancel()
	f.ctx = ctx
	asked := make(chan string, 100)
	s, err := f.OpenHalf(ctx, driver.HalfSpec{Name: "p", Topics: []string{"t"}, OnCheck: func(m driver.Outgoing, _ driver.EndHalf) { asked <- m.ID }})
	require.NoError(t, err)
	next := func() string {
		select {
		case id := <-asked:
			return id
		case <-ctx.Done():
			return "no check-back"
		}
	}
	end := f.sendSlowHalf(s, "crossed")
	require.Equal(t, "crossed", next())
	require.NoError(t, end(ctx, true))
	f.sendSlowHalf(s, "open")
	for range 2 {
		require.Equal(t, "open", next())
	}
}
