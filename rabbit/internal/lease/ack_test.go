package lease

import (
	"context"
	"errors"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/anymq/anymq/api"
	"github.com/anymq/anymq/driver"
	"github.com/anymq/anymq/internal/testenv/testrabbit"
	"github.com/anymq/anymq/rabbit/internal/format"
	"github.com/anymq/anymq/rabbit/internal/link"
)

// heldMessages is a channel that holds messages of a real queue, whose receipts count from 1.
type heldMessages struct {
	*Channel
	t      *testing.T
	ctx    context.Context
	await  func(what string, happened func() bool)
	acking sync.WaitGroup
}

// holdMessages fills the consumer's prefetch.
func holdMessages(t *testing.T, consumer *Consumer) *heldMessages {
	t.Helper()
	r := testrabbit.Shared(t)
	r.DeclareGroups(api.Group{Name: "g"})
	r.Send(make([]api.Message, consumer.Prefetch)...)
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
	t.Cleanup(ch.Close)
	h := ch.holder
	held := &heldMessages{Channel: ch, t: t, ctx: r.Ctx, await: func(what string, happened func() bool) {
		r.Eventually(what, func() bool {
			h.Mu.Lock()
			defer h.Mu.Unlock()
			return happened()
		})
	}}
	require.NoError(t, ch.Consume(h.Names.Group("g"), consumer, nil, h.Register))
	held.await("the messages", consumer.Exhausted)
	return held
}

// ack starts one call for the receipts from first to last.
func (m *heldMessages) ack(ctx context.Context, first, last driver.Receipt, want error) {
	var outcomes []driver.Outcome
	for receipt := first; receipt <= last; receipt++ {
		outcomes = append(outcomes, driver.Outcome{Receipt: receipt, Verb: driver.Ack})
	}
	m.acking.Go(func() { assert.ErrorIs(m.t, errors.Join(m.holder.Apply(ctx, outcomes)...), want) })
}

func TestAcksThatWereHeldBackGoOutAsOne(t *testing.T) {
	const calls = 16
	consumer := &Consumer{Prefetch: calls + 1, HoldAcks: true}
	m := holdMessages(t, consumer)
	abandoned, abandon := context.WithCancel(m.ctx)
	m.ack(abandoned, calls+1, calls+1, api.ErrUnavailable)
	for i := range driver.Receipt(calls) {
		m.ack(m.ctx, calls-i, calls-i, nil)
	}
	m.await("the calls to wait", func() bool { return len(m.ackCalls) == calls+1 })
	abandon()
	m.await("one to give up", func() bool { return len(m.ackCalls) == calls })
	require.NoError(t, m.Cancel(consumer))
	m.acking.Wait()

	m.holder.Mu.Lock()
	defer m.holder.Mu.Unlock()
	assert.Equal(t, 1, m.unsynced, "ack frames")
	assert.Equal(t, 1, m.Unacked())
	assert.NotNil(t, m.holder.Leased(calls+1), "the call that gave up has acked nothing")
}

func TestAcksBehindAnUnfinishedMessage(t *testing.T) {
	const last = fewSingles + 2
	start := func(t *testing.T, patience time.Duration) *heldMessages {
		m := holdMessages(t, &Consumer{Prefetch: last})
		m.holder.Mu.Lock()
		m.holder.Window, m.ackPatience = last, patience
		m.holder.Mu.Unlock()
		t.Cleanup(func() {
			m.holder.Mu.Lock()
			defer m.holder.Mu.Unlock()
			m.holder.Window = 0
		})
		m.ack(m.ctx, 2, last, nil)
		return m
	}
	t.Run("GoOutAsOneWithItsAck", func(t *testing.T) {
		m := start(t, time.Hour)
		m.await("the call to wait", func() bool { return len(m.ackCalls) == 1 })
		m.ack(m.ctx, 1, 1, nil)
		m.acking.Wait()
		m.await("one frame", func() bool { return m.Unacked() == 0 && m.unsynced == 1 })
	})
	t.Run("DoNotWaitForItForLong", func(t *testing.T) {
		m := start(t, ackPatience)
		m.acking.Wait()
		m.await("only it to be left", func() bool { return m.Unacked() == 1 && m.holder.Leased(1) != nil })
	})
}
