package conformance

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/anymq/anymq"
	"github.com/anymq/anymq/api"
)

// openConnected returns a linked client that has sent a message to billing, so that its connections are made.
func (f *fixture) openConnected(opts anymq.Options) (*anymq.Client, Link, *sendResults) {
	f.Helper()
	client, link := f.openLinked(opts)
	results := f.sendResults()
	f.eventually(func() error {
		id, err := client.Send(f.ctx, api.Message{Topic: orders})
		results.note(id, err)
		return err
	})
	return client, link, results
}

func anUnconfirmedSendReturnsItsID(f *fixture) {
	f.declareBilling()
	client, link, results := f.openConnected(anymq.Options{})
	link.Stall()
	id, err := client.Send(f.limited(2*f.tick), api.Message{Topic: orders})
	require.Error(f, err, "a send was confirmed that the broker has not read")
	if !errors.Is(err, api.ErrUnavailable) {
		assert.ErrorIs(f, err, api.ErrUnknownOutcome)
		assert.NotEmpty(f, id)
	}
	results.note(id, err)
	link.Heal()
	results.note(client.Send(f.ctx, order("afterwards")))
	results.assertDelivered(f.push(f.client, api.PushOptions{}, nil).journal)
}

// fillSockets stalls the link, and sends more than the sockets can buffer, so that the client's writes block.
func (f *fixture) fillSockets(client *anymq.Client, link Link) *call {
	link.Stall()
	size := min(1<<20, f.caps.Limits().BodyBytes)
	ms := slices.Repeat([]api.Message{{Topic: orders, Body: noise(size)}}, 12<<20/size)
	sending := start(func() error { _, err := client.SendBatch(f.ctx, ms); return err })
	time.Sleep(f.tick)
	return sending
}

func callsReturnWhenTheBrokerStopsReading(f *fixture) {
	f.declareEveryKind()
	client, link := f.openLinked(anymq.Options{})
	c := f.openEveryKind(client, "first")
	f.send("a", "b", "c")
	held := f.receive(c.simple, 3, long)
	var queue api.Queue
	if c.pull != nil {
		queue = f.queues(c.pull)[0]
	}
	require.NoError(f, client.SendAsync(f.ctx, order("confirmed or not"), func(string, error) {}))
	blocked := f.fillSockets(client, link)

	ctx, deadline := f.limited(f.tick), time.Now().Add(f.tick)
	mustFail := groupCalls(ctx, client, billing)
	maps.Copy(mustFail, map[string]func() error{
		"Send":    func() error { _, err := client.Send(ctx, order("late")); return err },
		"Ping":    func() error { return client.Ping(ctx) },
		"Declare": func() error { return client.Declare(ctx, api.Topology{Topics: []api.Topic{{Name: replies}}}) },
		"Delete":  func() error { return client.Delete(ctx, api.Topology{Topics: []api.Topic{{Name: "other"}}}) },
		"Reject":  func() error { return c.simple.Reject(ctx, held[0], errHandler) },
		"Commit":  func() error { return c.pull.CommitOffsets(ctx, api.Offsets{queue: 1}) },
		"Transact": func() error {
			return client.Transact(ctx, func(tx api.Tx) error { _, err := tx.Send(ctx, order("late")); return err })
		},
	})
	// These may need no answer from the broker.
	calls := map[string]func() error{
		"Ack":                     func() error { return c.simple.Ack(ctx, held[1]) },
		"ChangeInvisibleDuration": func() error { return c.simple.ChangeInvisibleDuration(ctx, held[2], long) },
		"Receive":                 func() error { _, err := c.simple.Receive(ctx, 1, long); return err },
		"Poll":                    func() error { _, err := c.pull.Poll(ctx, 100); return err },
		"Flush":                   func() error { return client.Flush(ctx) },
		"Simple":                  mustFail["Simple"],
	}
	delete(mustFail, "Simple")
	maps.Copy(calls, mustFail)
	if c.pull == nil {
		delete(calls, "Poll")
		delete(calls, "Commit")
	}
	for name, call := range startAll(calls) {
		if err := f.resultBy(deadline, call, name); mustFail[name] != nil {
			assert.Error(f, err, "%s succeeded without the broker", name)
		}
	}

	ctx, deadline = f.limited(f.tick), time.Now().Add(f.tick)
	_ = f.resultBy(deadline, start(func() error { return client.Close(ctx) }), "Close")
	assert.Error(f, f.resultBy(deadline, blocked, "the blocked send"))
	link.Cut() // otherwise the broker would be sent all that the sockets still hold
}

func aSendWaitsThroughAReconnect(f *fixture) {
	f.declareBilling()
	client, link, results := f.openConnected(anymq.Options{})
	link.Cut()
	sending := start(func() error { _, err := client.Send(f.ctx, order("patient")); return err })
	time.Sleep(2 * f.tick)
	require.True(f, sending.running(), "Send gave up with the link down")
	link.Heal()
	require.NoError(f, f.result(sending, "Send"))
	results.note("patient", nil)
	results.assertDelivered(f.push(f.client, api.PushOptions{}, nil).journal)
}

func aSendGivesUpAtTheSendTimeout(f *fixture) {
	f.declareBilling()
	timeout := 2 * f.tick
	client, link, results := f.openConnected(anymq.Options{SendTimeout: timeout})
	link.Cut()
	due := time.Now().Add(timeout)
	require.NoError(f, client.SendAsync(f.ctx, order("async"), results.note))
	_, err := client.Send(f.ctx, order("sync"))
	f.assertDue(due, time.Now(), "the timeout")
	require.Error(f, err)
	results.note("sync", err)
	require.NoError(f, f.promptly("Flush", func() error { return client.Flush(f.ctx) }))

	// What was reported as not done must not be sent once the link is back.
	link.Heal()
	f.eventually(func() error {
		id, err := client.Send(f.ctx, api.Message{Topic: orders})
		results.note(id, err)
		return err
	})
	results.assertDelivered(f.push(f.client, api.PushOptions{}, nil).journal)
}

func aFullWindowBlocksSendAsync(f *fixture) {
	f.declareBilling()
	client, link, results := f.openConnected(anymq.Options{SendWindow: 4})
	link.Stall()
	for _, id := range numbered("admitted", 4) {
		require.NoError(f, client.SendAsync(f.ctx, order(id), results.note))
	}
	err := client.SendAsync(f.limited(f.moment()), order("refused"), func(string, error) { f.Error("done ran for a refused message") })
	assert.ErrorIs(f, err, context.DeadlineExceeded)
	link.Heal()
	require.NoError(f, client.Flush(f.ctx))
	assert.Subset(f, results.confirmed.all(), numbered("admitted", 4))
	results.assertDelivered(f.push(f.client, api.PushOptions{}, nil).journal)
}

// expectNoLoss sends and consumes through a link while it suffers a fault, with confirms and acks outstanding.
func (f *fixture) expectNoLoss(fault func(Link)) {
	f.Helper()
	f.declare(subscribed(billing, orders), ordered(subscribed(shipping, orders)))
	client, link := f.openLinked(anymq.Options{})
	opts := api.PushOptions{Lease: f.shortLease(), Retry: quickRetry(api.Unlimited)}
	plain := f.push(client, opts, nil)
	opts.Group = shipping
	inOrder := f.push(client, opts, nil)
	load := f.startLoad(client)
	load.awaitMore()
	fault(link)
	link.Heal()
	load.awaitMore()
	load.stop()

	assert.Empty(f, slices.Concat(load.refused.all(), load.unknown.all()), "sends must wait through a reconnect")
	load.assertDelivered(plain.journal)
	load.assertDelivered(inOrder.journal)
	if f.has(api.FeatureOrdered) {
		inOrder.assertNoOvertaking()
	}
}

func aCutLinkLosesNothing(f *fixture) {
	f.expectNoLoss(func(link Link) {
		for _, stall := range []time.Duration{f.moment(), 0, f.moment()} {
			link.Stall()
			time.Sleep(stall)
			link.Cut()
			time.Sleep(f.moment() / 2)
			link.Heal()
			time.Sleep(f.tick)
		}
	})
}

func aStalledLinkLosesNothing(f *fixture) {
	f.expectNoLoss(func(link Link) {
		link.Stall()
		time.Sleep(f.shortLease() + f.retryMoment())
	})
}

func aSilentlyDeadLinkLosesNothing(f *fixture) {
	f.expectNoLoss(func(link Link) {
		link.Blackhole()
		time.Sleep(f.tick)
	})
}

func aRemovedSubscriptionSurvivesAReconnect(f *fixture) {
	client, link := f.openLinked(anymq.Options{})
	require.NoError(f, client.Declare(f.ctx, api.Topology{Groups: []api.Group{subscribed(billing, orders, replies)}}))
	m := f.push(client, api.PushOptions{Lease: f.shortLease()}, nil)
	m.await(f.send("before")...)
	link.Cut()
	require.NoError(f, f.client.Unsubscribe(f.ctx, billing, api.Subscription{Topic: replies}))
	link.Heal()
	m.await(f.send("reconnected")...)
	f.sendMessages(reply("unwanted"), order("after"))
	m.await("after")
	time.Sleep(f.moment())
	assert.NotContains(f, m.ids(), "unwanted")
}

func aLostLeaseCancelsItsHandler(f *fixture) {
	f.declareBilling()
	client, link := f.openLinked(anymq.Options{})
	handler, cancelled := f.untilCancelled()
	f.push(client, api.PushOptions{Lease: f.shortLease()}, handler).await(f.send("order")...)
	link.Cut()
	f.await(cancelled, "the handler's context to be cancelled")
	assert.Equal(f, 2, f.receiveOne(f.simple(f.client, api.SimpleOptions{}), long).Attempt)
}

func aFailedLookUpIsNotAMissingOffset(f *fixture) {
	f.declareLog(1)
	ids := f.sendKeyed(1, 10)
	first, queues := f.pullAll(f.client, api.PullOptions{})
	f.poll(first, 4)
	require.NoError(f, first.Commit(f.ctx))

	client, link := f.openLinked(anymq.Options{})
	second := f.pull(client, api.PullOptions{Manual: true, Start: api.Last()})
	link.Cut()
	_, err := second.Committed(f.limited(f.tick), queues...)
	require.Error(f, err, "Committed answered without the broker")
	assigning := start(func() error { return second.Assign(f.ctx, queues...) })
	time.Sleep(f.tick)
	link.Heal()
	require.NoError(f, f.result(assigning, "Assign"))
	f.expectRecords(second, ids[4:]...)
}

func aCutOffMemberLosesItsQueues(f *fixture) {
	f.declareLog(2)
	client, link := f.openLinked(anymq.Options{})
	j := f.journal()
	cutOff, successor := j.read(client), j.read(f.client)
	f.awaitShares(2, cutOff, successor)
	link.Cut()
	f.awaitShares(2, successor)
	cutOff.lost.await(f, 1, "calls of OnLost")
	j.await(f.sendKeyed(20, 1)...)
	link.Heal()
	f.awaitShares(2, cutOff, successor)
}

func aTransactionDoesNotOutliveItsConnection(f *fixture) {
	f.declareTwoGroups()
	client, link := f.openLinked(anymq.Options{})
	f.send("order")
	simple := f.simple(client, api.SimpleOptions{Atomic: f.caps.Atomic, Retry: quickRetry(0)})
	d := f.receiveOne(simple, long)
	err := client.Transact(f.ctx, func(tx api.Tx) error {
		require.NoError(f, f.answer(tx, d, "before the cut"))
		f.reconnect(client, link)
		_, err := tx.Send(f.ctx, reply("after the cut"))
		return err
	})
	require.NoError(f, simple.Close(f.ctx))
	if f.caps.Atomic {
		require.Error(f, err, "the transaction went on over a new connection")
		f.expectNothing(shipping, f.moment())
	}
	// Where leases outlive connections, the commit can succeed; then it is whole.
	if err == nil {
		f.expectGroup(shipping, "before the cut", "after the cut")
		f.expectNothing(billing, f.retryMoment())
	} else {
		f.expectGroup(billing, "order")
	}
}

// reconnect cuts the link for a moment, and returns when the client reaches the broker again.
func (f *fixture) reconnect(client *anymq.Client, link Link) {
	f.Helper()
	link.Cut()
	time.Sleep(f.moment())
	link.Heal()
	f.eventuallyEvery(200*time.Millisecond, func() error { return client.Ping(f.ctx) })
}

func (f *fixture) awaitState(events *list[api.ConnectionEvent], want api.ConnectionState) {
	f.Helper()
	f.eventually(func() error {
		if all := events.all(); len(all) == 0 || all[len(all)-1].State != want {
			return fmt.Errorf("OnConnection was not told %q, but %v", want, all)
		}
		return nil
	})
}

func theSameObjectsWorkAfterACut(f *fixture) {
	f.declareEveryKind()
	var events list[api.ConnectionEvent]
	client, link := f.openLinked(anymq.Options{OnConnection: func(e api.ConnectionEvent) { events.add(e) }})
	c := f.openEveryKind(client, "before")
	for round := range 2 {
		link.Cut()
		f.awaitState(&events, api.Disconnected)
		assert.Error(f, f.promptly("Ping", func() error { return client.Ping(f.ctx) }))
		link.Heal()
		f.expectToWork(client, c, fmt.Sprint("after cut ", round))
		f.awaitState(&events, api.Connected)
	}
}

func theSameObjectsWorkAfterSilence(f *fixture) {
	f.declareEveryKind()
	client, link := f.openLinked(anymq.Options{})
	c := f.openEveryKind(client, "before")
	link.Blackhole()
	link.Heal()
	f.expectToWork(client, c, "after")
}

func anOldReceiptSettlesNoOtherMessage(f *fixture) {
	f.declareBilling()
	client, link := f.openLinked(anymq.Options{})
	simple := f.simple(client, api.SimpleOptions{})
	f.send("old-1", "old-2", "old-3")
	old := f.receive(simple, 3, long)
	f.reconnect(client, link)

	// If the broker numbers deliveries anew on each connection, these messages get the numbers of the old ones.
	ids := f.send("new-1", "new-2", "new-3")
	var held []string
	for len(without(ids, held)) > 0 {
		held = append(held, f.receiveOne(simple, long).ID)
	}
	for _, d := range old {
		if err := simple.Ack(f.ctx, d); err != nil {
			assert.ErrorIs(f, err, api.ErrLeaseLost)
			ids = append(ids, d.ID)
		}
	}
	require.NoError(f, simple.Close(f.ctx))
	f.expectGroup(billing, ids...)
}

func redialsBackOff(f *fixture) {
	f.declareBilling()
	client, link, _ := f.openConnected(anymq.Options{})
	m := f.push(client, api.PushOptions{Lease: f.shortLease()}, nil)
	m.awaitCount(1)
	before, _ := link.Connections()
	link.Cut()
	sending := start(func() error { _, err := client.Send(f.ctx, order("after")); return err })
	began := time.Now()
	time.Sleep(10 * time.Second)
	after, _ := link.Connections()
	f.Logf("redials=%d in %v", after-before, time.Since(began).Round(time.Second))
	// A client with two connections that each redialled every 200 ms would exceed this bound.
	assert.Less(f, float64(after-before), 8*time.Since(began).Seconds(), "redials")
	link.Heal()
	require.NoError(f, f.result(sending, "Send"))
	m.await("after")
}

func anUnreachableBrokerFailsOpenUnlessAwaited(f *fixture) {
	link := f.suite.NewLink(f.T)
	opening := func(ctx context.Context, wait bool) *call {
		return start(func() error {
			client, err := anymq.Open(ctx, link.URL, &anymq.Options{WaitForBroker: wait})
			if err != nil {
				return err
			}
			return client.Close(f.ctx)
		})
	}
	f.expectNoGoroutinesAfter(func() {
		link.Cut()
		assert.ErrorIs(f, f.resultBy(time.Now(), opening(f.ctx, false), "Open"), api.ErrUnavailable)
		link.Blackhole()
		assert.Error(f, f.resultBy(time.Now().Add(f.tick), opening(f.limited(f.tick), false), "Open"))

		link.Cut()
		patient := opening(f.ctx, true)
		time.Sleep(f.tick)
		link.Heal()
		assert.NoError(f, f.result(patient, "Open"))
	})
}

// expectBoundedClose closes a busy client whose link has a fault, and checks that nothing is left of it.
func (f *fixture) expectBoundedClose(fault func(*anymq.Client, Link)) {
	f.Helper()
	f.declareEveryKind()
	link := f.suite.NewLink(f.T)
	f.expectNoGoroutinesAfter(func() {
		client := f.openAt(link.URL, anymq.Options{})
		f.openEveryKind(client, "first")
		fault(client, link)
		ctx := f.limited(f.tick)
		_ = f.resultBy(time.Now().Add(f.tick), start(func() error { return client.Close(ctx) }), "Close")
	})
	// A stalled link notices a close only when it reads again.
	link.Blackhole()
	f.eventually(func() error {
		if _, open := link.Connections(); open > 0 {
			return fmt.Errorf("%d sockets are left open", open)
		}
		return nil
	})
}

func closeLeavesNoSocket(f *fixture) {
	f.expectBoundedClose(func(*anymq.Client, Link) {})
}

func closeIsBoundedWhenTheBrokerStopsReading(f *fixture) {
	f.expectBoundedClose(func(client *anymq.Client, link Link) { f.fillSockets(client, link) })
}

func closeIsBoundedWhileRedialling(f *fixture) {
	f.expectBoundedClose(func(_ *anymq.Client, link Link) {
		link.Cut()
		time.Sleep(f.moment())
		link.Blackhole()
		time.Sleep(f.tick)
	})
}
