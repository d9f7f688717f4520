package lease

import (
	"context"
	"errors"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/anymq/anymq/api"
	"github.com/anymq/anymq/driver"
	"github.com/anymq/anymq/internal/testenv/testrabbit"
	"github.com/anymq/anymq/rabbit/internal/format"
	"github.com/anymq/anymq/rabbit/internal/link"
)

func TestAcksThatWereHeldBackGoOutAsOne(t *testing.T) {
	const calls = 16
	r := testrabbit.Shared(t)
	r.DeclareGroups(api.Group{Name: "g"})
	r.Send(make([]api.Message, calls+1)...)
	source, err := r.Consume(r.Ctx, driver.ConsumeSpec{Group: "g"})
	require.NoError(t, err)
	holder := source.(interface {
		Conn(context.Context) (*link.Conn, error)
		OpenChannel(*link.Conn, format.Group) (*Channel, error)
	})
	conn, err := holder.Conn(r.Ctx)
	require.NoError(t, err)
	ch, err := holder.OpenChannel(conn, format.Group{Name: "g"})
	require.NoError(t, err)
	defer ch.Close()
	h, consumer := ch.holder, &Consumer{Prefetch: calls + 1, HoldAcks: true}
	await := func(what string, happened func() bool) {
		r.Eventually(what, func() bool {
			h.Mu.Lock()
			defer h.Mu.Unlock()
			return happened()
		})
	}
	require.NoError(t, ch.Consume(h.Names.Group("g"), consumer, nil, h.Register))
	await("the messages", consumer.Exhausted)

	var acking sync.WaitGroup
	ack := func(ctx context.Context, receipt driver.Receipt, want error) {
		acking.Go(func() {
			assert.ErrorIs(t, errors.Join(h.Apply(ctx, []driver.Outcome{{Receipt: receipt, Verb: driver.Ack}})...), want)
		})
	}
	abandoned, abandon := context.WithCancel(r.Ctx)
	ack(abandoned, calls+1, api.ErrUnavailable)
	for i := range calls {
		ack(r.Ctx, driver.Receipt(calls-i), nil)
	}
	await("the calls to wait", func() bool { return len(ch.ackCalls) == calls+1 })
	abandon()
	await("one to give up", func() bool { return len(ch.ackCalls) == calls })
	require.NoError(t, ch.Cancel(consumer))
	acking.Wait()

	h.Mu.Lock()
	defer h.Mu.Unlock()
	assert.Equal(t, 1, ch.unsynced, "ack frames")
	assert.Equal(t, 1, ch.Unacked())
	assert.NotNil(t, h.Leased(calls+1), "the call that gave up has acked nothing")
}
