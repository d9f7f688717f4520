package conformance

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/anymq/anymq"
	"github.com/anymq/anymq/api"
)

func receiveReturnsWithTheFirstMessage(f *fixture) {
	f.declareBilling()
	simple := f.simple(f.client, api.SimpleOptions{Await: long})
	var got []*api.Delivery
	receive := start(func() (err error) {
		got, err = simple.Receive(f.ctx, 32, long)
		return err
	})
	time.Sleep(f.tick)
	require.True(f, receive.running(), "Receive returned before its await duration, with no message")
	f.send("order")
	require.NoError(f, f.resultBy(time.Now(), receive, "Receive"))
	assert.Equal(f, []string{"order"}, idsOf(got))
}

func receiveIsEmptyAfterTheAwait(f *fixture) {
	f.declareBilling()
	simple := f.simple(f.client, api.SimpleOptions{Await: f.tick})
	due := time.Now().Add(f.tick)
	ds, err := simple.Receive(f.ctx, 1, long)
	require.NoError(f, err)
	assert.Empty(f, ds)
	f.assertDue(due, time.Now(), "the empty result")
}

func concurrentReceivesShareNoMessage(f *fixture) {
	f.declareBilling()
	simple := f.simple(f.client, api.SimpleOptions{})
	ctx, cancel := context.WithCancel(f.ctx)
	var receivers sync.WaitGroup
	defer receivers.Wait()
	defer cancel()
	j := f.journal()
	for limit := 1; limit <= 8; limit++ {
		receivers.Go(func() {
			for {
				ds, err := simple.Receive(ctx, limit, long)
				if ctx.Err() != nil || !assert.NoError(f, err) {
					return
				}
				assert.LessOrEqual(f, len(ds), limit, "Receive returned more than its limit")
				assert.NoError(f, simple.Ack(f.ctx, ds...))
				j.add(ds...)
			}
		})
	}
	j.expectExactly(f.send(numbered("order", 200)...)...)
	j.assertFirstAttempts()
}

func receiveTakesLargeLimits(f *fixture) {
	f.declareBilling()
	ids := f.send(numbered("order", 300)...)
	simple := f.simple(f.client, api.SimpleOptions{})
	var got []*api.Delivery
	for len(got) < len(ids) {
		ds, err := simple.Receive(f.ctx, api.MaxPrefetch, long)
		require.NoError(f, err)
		require.NotEmpty(f, ds, "only %d of %d messages came", len(got), len(ids))
		got = append(got, ds...)
	}
	f.assertExactly(ids, idsOf(got))
	f.ack(simple, got...)
}

func aMessageIsInvisibleUntilItsWindowEnds(f *fixture) {
	f.declareBilling()
	f.send("order")
	holder := f.simple(f.client, api.SimpleOptions{})
	rival := f.simple(f.open(anymq.Options{}), api.SimpleOptions{})
	window := 2 * f.tick
	asked := time.Now()
	first := f.receiveOne(holder, window)
	assert.WithinRange(f, first.Lease.Deadline(), asked.Add(window), time.Now().Add(window), "the lease's deadline")

	second := f.receiveOne(rival, long)
	f.assertDue(first.Lease.Deadline(), time.Now(), "the redelivery")
	assert.Equal(f, []int{1, 2}, []int{first.Attempt, second.Attempt}, "the attempts")
	f.assertMessage(first.Message, second.Message)
	f.expectNothing(billing, f.retryMoment())
}

func theWindowStartsWhenReceiveReturns(f *fixture) {
	f.declareBilling()
	simple := f.simple(f.client, api.SimpleOptions{})
	var sendBegan time.Time
	sending := start(func() error {
		time.Sleep(2 * f.tick)
		sendBegan = time.Now()
		_, err := f.client.Send(f.ctx, order("order"))
		return err
	})
	f.receiveOne(simple, f.tick)
	f.receiveOne(simple, long)
	came := time.Now()
	require.NoError(f, f.result(sending, "Send"))
	assert.GreaterOrEqual(f, came.Sub(sendBegan), f.tick, "the redelivery came early")
}

func eachMessageHasItsOwnWindow(f *fixture) {
	f.declareBilling()
	f.send("a", "b")
	simple := f.simple(f.client, api.SimpleOptions{})
	patient := f.receiveOne(simple, long)
	brief := f.receiveOne(simple, f.moment())
	assert.Equal(f, brief.ID, f.receiveOne(simple, long).ID)
	f.ack(simple, patient)
}

func aDeadHoldersMessageComesAgain(f *fixture) {
	f.declareBilling()
	f.send("order")
	client, crash := f.openCrashable()
	first := f.receiveOne(f.simple(client, api.SimpleOptions{}), 2*f.tick)
	crash()
	assert.Equal(f, first.Attempt+1, f.receiveOne(f.simple(f.client, api.SimpleOptions{}), long).Attempt)
}

func aLeaseLastsTwelveHoursAtMost(f *fixture) {
	f.declareBilling()
	f.send("order")
	simple := f.simple(f.client, api.SimpleOptions{})
	for _, window := range []time.Duration{-time.Second, api.MaxLease + time.Second} {
		_, err := simple.Receive(f.ctx, 1, window)
		assert.ErrorIs(f, err, api.ErrInvalid, "a window of %v", window)
	}
	d := f.receiveOne(simple, api.MaxLease)
	assert.Equal(f, 1, d.Attempt)
	time.Sleep(f.moment())
	assert.ErrorIs(f, simple.ChangeInvisibleDuration(f.ctx, d, api.MaxLease), api.ErrInvalid, "renewals count towards the limit")
	f.expectNothing(billing, f.moment())
	f.ack(simple, d)
}

func aWindowCanBeExtendedAgainAndAgain(f *fixture) {
	f.declareBilling()
	f.send("order")
	holder, window := f.simple(f.client, api.SimpleOptions{}), 2*f.tick
	d := f.receiveOne(holder, window)
	rival := f.push(f.open(anymq.Options{}), api.PushOptions{}, nil)
	var due time.Time
	for end := time.Now().Add(2*window + f.caps.Lateness); time.Now().Before(end); {
		time.Sleep(window / 4)
		deadline := d.Lease.Deadline()
		due = time.Now().Add(window)
		err := holder.ChangeInvisibleDuration(f.ctx, d, window)
		f.inTime(deadline, "extend within the window")
		require.NoError(f, err)
	}
	again := rival.awaitCount(1)[0]
	f.assertDue(due, again.at, "the redelivery")
	assert.Equal(f, 2, again.Attempt, "extending spends no attempt")
	time.Sleep(f.retryMoment())
	f.assertExactly([]string{"order"}, rival.ids())
}

func anAckHoldsAfterAChange(f *fixture) {
	f.declareBilling()
	f.send("order")
	simple, window := f.simple(f.client, api.SimpleOptions{}), 2*f.tick
	d := f.receiveOne(simple, window)
	deadline := d.Lease.Deadline()
	err := errors.Join(simple.ChangeInvisibleDuration(f.ctx, d, long), simple.ChangeInvisibleDuration(f.ctx, d, window), simple.Ack(f.ctx, d))
	f.inTime(deadline, "ack within the window")
	require.NoError(f, err)
	assert.ErrorIs(f, simple.ChangeInvisibleDuration(f.ctx, d, 0), api.ErrLeaseLost, "a change after the ack")
	require.NoError(f, simple.Close(f.ctx))
	f.expectNothing(billing, 2*window+f.retryMoment())
}

func aWindowCanBeShortened(f *fixture) {
	f.declareBilling()
	f.send("order")
	simple := f.simple(f.client, api.SimpleOptions{})
	d := f.receiveOne(simple, long)
	for i, window := range []time.Duration{f.tick, 0} {
		due := time.Now().Add(window)
		require.NoError(f, simple.ChangeInvisibleDuration(f.ctx, d, window))
		d = f.receiveOne(simple, long)
		f.assertDue(due, time.Now(), "the redelivery")
		assert.Equal(f, i+2, d.Attempt)
	}
}

func afterTheWindowTheLeaseIsLost(f *fixture) {
	f.declareBilling()
	f.send("order")
	simple := f.simple(f.client, api.SimpleOptions{})
	d := f.receiveOne(simple, f.moment())
	time.Sleep(time.Until(d.Lease.Deadline()) + clockGrain)
	assert.ErrorIs(f, simple.Ack(f.ctx, d), api.ErrLeaseLost)
	assert.ErrorIs(f, simple.ChangeInvisibleDuration(f.ctx, d, long), api.ErrLeaseLost)
	assert.ErrorIs(f, simple.Reject(f.ctx, d, errHandler), api.ErrLeaseLost)

	again := f.receiveOne(simple, long)
	assert.ErrorIs(f, simple.Ack(f.ctx, d), api.ErrLeaseLost, "the old delivery, while the message is held again")
	require.NoError(f, simple.ChangeInvisibleDuration(f.ctx, again, 0))
	assert.Equal(f, 3, f.receiveOne(simple, long).Attempt)
	f.expectDead(billing)
}

func settlingTwiceDisturbsNothing(f *fixture) {
	f.declareBilling()
	f.send(numbered("order", 4)...)
	simple := f.simple(f.client, api.SimpleOptions{})
	ds := f.receive(simple, 4, long)
	f.ack(simple, ds[1])
	assert.ErrorIs(f, simple.Ack(f.ctx, ds[1]), api.ErrLeaseLost)
	assert.ErrorIs(f, simple.Reject(f.ctx, ds[1], errHandler), api.ErrLeaseLost)
	f.assertFailures(simple.Ack(f.ctx, ds[0], ds[1], ds[2]), map[int]error{1: api.ErrLeaseLost})
	assert.Error(f, simple.Ack(f.ctx, &api.Delivery{Message: ds[3].Message}), "a delivery that was never received")

	f.expectNothing(billing, f.moment())
	require.NoError(f, simple.Close(f.ctx))
	f.expectGroup(billing, ds[3].ID)
	f.expectDead(billing)
}

// expectNothingKept checks that a member that has stopped calling Receive leaves all new messages to another.
func (f *fixture) expectNothingKept() {
	f.Helper()
	ids := f.send(numbered("later", 20)...)
	time.Sleep(f.moment())
	m := f.push(f.open(anymq.Options{}), api.PushOptions{}, nil)
	m.expectExactly(ids...)
	m.assertFirstAttempts()
}

func nothingIsTakenBeforeReceive(f *fixture) {
	f.declareBilling()
	f.simple(f.client, api.SimpleOptions{})
	f.expectNothingKept()
}

func nothingIsKeptAfterAShortResult(f *fixture) {
	f.declareBilling()
	f.send("first")
	simple := f.simple(f.client, api.SimpleOptions{})
	ds, err := simple.Receive(f.ctx, 16, long)
	require.NoError(f, err)
	require.Len(f, ds, 1)
	f.ack(simple, ds...)
	f.expectNothingKept()
}

func nothingIsKeptAfterAnEmptyOrCancelledWait(f *fixture) {
	f.declareBilling()
	_, err := f.simple(f.client, api.SimpleOptions{Await: f.moment()}).Receive(f.ctx, 16, long)
	require.NoError(f, err)
	_, err = f.simple(f.client, api.SimpleOptions{}).Receive(f.limited(f.moment()), 16, long)
	require.ErrorIs(f, err, context.DeadlineExceeded)
	f.expectNothingKept()
}

func nothingIsKeptBeyondTheLimit(f *fixture) {
	f.declareBilling()
	ids := f.send(numbered("order", 20)...)
	held := f.receive(f.simple(f.client, api.SimpleOptions{}), 3, long)
	f.expectGroup(billing, without(ids, idsOf(held))...).assertFirstAttempts()
}

func aReleaseSpendsNoAttempt(f *fixture) {
	f.declareBilling()
	f.send("a", "b")
	for range 3 {
		simple := f.simple(f.client, api.SimpleOptions{Retry: api.Retry{MaxDeliveries: 1}})
		ds := f.receive(simple, 2, long)
		if !f.countsGiveBacks() {
			assert.Equal(f, []int{1, 1}, []int{ds[0].Attempt, ds[1].Attempt}, "the attempts")
		}
		require.NoError(f, api.Release(f.ctx, simple, ds...))
		assert.ErrorIs(f, simple.Ack(f.ctx, ds[0]), api.ErrLeaseLost, "an ack after the release")
		require.NoError(f, simple.Close(f.ctx))
	}
	f.expectGroup(billing, "a", "b").assertFirstAttempts()
}

func aFailureBacksOffAndKeepsItsCause(f *fixture) {
	f.declareBilling()
	f.send("order")
	opts := api.SimpleOptions{Retry: retryEvery(2*f.tick, 2)}
	first := f.simple(f.client, opts)
	d := f.receiveOne(first, long)
	due := time.Now().Add(2 * f.tick)
	require.NoError(f, api.Fail(f.ctx, first, d, errHandler))
	require.NoError(f, first.Close(f.ctx))

	second := f.simple(f.client, opts)
	d = f.receiveOne(second, long)
	f.assertNotBefore(due, time.Now(), "the retry")
	assert.Equal(f, 2, d.Attempt)
	require.NoError(f, api.Fail(f.ctx, second, d, errHandler))
	letter := f.expectDead(billing, "order")[0]
	assert.Equal(f, api.ReasonExhausted, letter.Reason)
	assert.Equal(f, errHandler.Error(), letter.Cause)
}
