package anymq_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/anymq/anymq/api"
	"github.com/anymq/anymq/driver"
)

func TestWindowEndsExactly(t *testing.T) {
	inBubble(t, nil, func(t *testing.T, r *rig) {
		c := r.simple(api.SimpleOptions{Group: "g", Await: time.Hour, Retry: api.Retry{MaxDeliveries: 2}})
		r.fill("g", 1, 0)
		first := r.receive(c, 1)[0]
		time.Sleep(59 * time.Second)
		require.NoError(t, c.ChangeInvisibleDuration(t.Context(), first, 10*time.Minute))
		assert.Equal(t, time.Now().Add(10*time.Minute), first.Lease.Deadline())
		require.ErrorIs(t, c.ChangeInvisibleDuration(t.Context(), first, api.MaxLease), api.ErrInvalid)

		second := r.receive(c, 1)[0]
		assert.Equal(t, first.Lease.Deadline(), time.Now())
		assert.Equal(t, 2, second.Attempt)
		require.ErrorIs(t, c.Ack(t.Context(), first), api.ErrLeaseLost)

		time.Sleep(time.Minute)
		require.Len(t, r.dead("g"), 1)
		assert.Contains(t, r.dead("g")[0].Cause, "window ended")
	})
}

func TestFailedAckCanBeRepeated(t *testing.T) {
	inBubble(t, nil, func(t *testing.T, r *rig) {
		c := r.simple(api.SimpleOptions{Group: "g"})
		r.fill("g", 1, 0)
		d := r.receive(c, 1)[0]
		r.broker.set(hooks{settle: func(driver.Outcome) error { return api.ErrUnavailable }})
		require.ErrorIs(t, c.Ack(t.Context(), d), api.ErrUnavailable)
		r.broker.set(hooks{})
		require.NoError(t, c.Ack(t.Context(), d))
		assert.Empty(t, r.receive(c, 1))
	})
}

func TestAckNamesEachDeliveryThatItCannotSettle(t *testing.T) {
	inBubble(t, nil, func(t *testing.T, r *rig) {
		c, other := r.simple(api.SimpleOptions{Group: "g"}), r.simple(api.SimpleOptions{Group: "g"})
		r.fill("g", 2, 0)
		mine, theirs := r.receive(c, 1)[0], r.receive(other, 1)[0]
		copied := *mine
		batch, ok := errors.AsType[*api.BatchError](c.Ack(t.Context(), nil, &copied, mine, theirs, &api.Delivery{}))
		require.True(t, ok)
		require.Len(t, batch.Failed, 4)
		for i, want := range map[int]error{0: api.ErrInvalid, 2: api.ErrLeaseLost, 3: api.ErrInvalid, 4: api.ErrInvalid} {
			require.ErrorIs(t, batch.Failed[i], want)
		}
		assert.Equal(t, 1, r.held("g"))
	})
}

func TestCloseEndsWindowsAndReceives(t *testing.T) {
	inBubble(t, nil, func(t *testing.T, r *rig) {
		c := r.simple(api.SimpleOptions{Group: "g"})
		r.fill("g", 1, 0)
		d := r.receive(c, 1)[0]
		time.AfterFunc(time.Second, func() { assert.NoError(t, c.Close(t.Context())) })
		_, err := c.Receive(t.Context(), 1, time.Minute)
		require.ErrorIs(t, err, api.ErrClosed)
		require.ErrorIs(t, c.Ack(t.Context(), d), api.ErrClosed)
		assert.Equal(t, "g0#2", sightings(r.receive(r.simple(api.SimpleOptions{Group: "g"}), 1)))
	})
}

func TestTransactEndings(t *testing.T) {
	errTolerated := errors.New("tolerated")
	for name, tc := range map[string]struct {
		end                   func() error
		sent, waiting, letter int
	}{
		"commit":        {func() error { return nil }, 1, 0, 0},
		"commit anyway": {func() error { return fmt.Errorf("wrapped: %w", errTolerated) }, 1, 0, 0},
		"error":         {func() error { return errBoom }, 0, 1, 0},
		"panic":         {func() error { panic(errBoom) }, 0, 1, 0},
		"reject":        {func() error { return api.Reject(errBoom) }, 0, 0, 1},
		"window ended":  {func() error { time.Sleep(2 * time.Minute); return nil }, 0, 1, 0},
	} {
		for _, atomic := range []bool{false, true} {
			t.Run(fmt.Sprint(name, " atomic=", atomic), func(t *testing.T) {
				inBubble(t, nil, func(t *testing.T, r *rig) {
					r.declare(api.Group{Name: "out"})
					r.fill("g", 1, 0)
					d := r.receive(r.simple(api.SimpleOptions{Group: "g", Atomic: atomic}), 1)[0]
					var told journal[bool]
					var ended api.Tx
					func() {
						defer func() { assert.Equal(t, name == "panic", recover() != nil) }()
						err := r.Transact(t.Context(), func(tx api.Tx) error {
							ended = tx
							require.NoError(t, tx.Ack(t.Context(), d))
							require.NoError(t, tx.SendAsync(t.Context(), api.Message{Topic: "out"}, func(_ string, err error) { told.add(err == nil) }))
							_, err := tx.Send(t.Context(), api.Message{Topic: "missing"})
							require.ErrorIs(t, err, api.ErrUnknownTopic)
							return tc.end()
						}, errTolerated)
						assert.Equal(t, name == "commit", err == nil)
					}()
					time.Sleep(time.Minute)
					sent, _ := r.counts("out")
					waiting, _ := r.counts("g")
					assert.Equal(t, []int{tc.sent, tc.waiting, tc.letter}, []int{sent, waiting, len(r.dead("g"))})
					assert.Equal(t, []bool{tc.sent == 1}, told.all())
					require.ErrorIs(t, ended.Ack(t.Context(), d), api.ErrClosed)
				})
			})
		}
	}
}

func TestTransactedHandlerIsNotAckedUntilItsSendsAreConfirmed(t *testing.T) {
	inBubble(t, nil, func(t *testing.T, r *rig) {
		r.declare(api.Group{Name: "out"})
		r.fill("g", 1, 0)
		r.broker.set(hooks{publish: func(context.Context) error { return api.ErrUnavailable }})
		var seen journal[string]
		r.start(r.Push(api.PushOptions{Group: "g", Transacted: true}, func(ctx context.Context, d *api.Delivery) error {
			seen.add(sighting(d))
			_, err := api.TxOf(ctx).Send(ctx, api.Message{Topic: "out"})
			return err
		}))
		r.broker.set(hooks{})
		time.Sleep(time.Minute)
		assert.Equal(t, []string{"g0#1", "g0#2"}, seen.all())
		sent, _ := r.counts("out")
		assert.Equal(t, 1, sent)
	})
}

func TestCloseDoesNotWaitForABlockedCommit(t *testing.T) {
	inBubble(t, nil, func(t *testing.T, r *rig) {
		r.fill("g", 1, 0)
		c := r.simple(api.SimpleOptions{Group: "g"})
		d := r.receive(c, 1)[0]
		r.broker.set(slowBroker(time.Hour))
		ended := make(chan error)
		go func() {
			ended <- r.Transact(t.Context(), func(tx api.Tx) error {
				_, err := tx.Send(t.Context(), api.Message{Topic: "g"})
				return errors.Join(err, tx.Ack(t.Context(), d))
			})
		}()
		time.Sleep(time.Second)
		start := time.Now()
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		_ = c.Close(ctx)
		assert.Equal(t, time.Second, time.Since(start))
		require.ErrorIs(t, <-ended, api.ErrUnknownOutcome)
		backlog, _ := r.counts("g")
		assert.Equal(t, 1, backlog)
	})
}

func TestACommitWithAnUncertainSendIsUncertain(t *testing.T) {
	inBubble(t, nil, func(t *testing.T, r *rig) {
		r.broker.set(hooks{results: []error{api.ErrUnavailable, api.ErrUnknownOutcome}})
		err := r.Transact(t.Context(), func(tx api.Tx) error {
			_, err := tx.SendBatch(t.Context(), []api.Message{{Topic: "g"}, {Topic: "g"}})
			return err
		})
		require.ErrorIs(t, err, api.ErrUnknownOutcome)
		require.NotErrorIs(t, err, api.ErrUnavailable)
	})
}
