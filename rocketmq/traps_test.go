package rocketmq

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/anymq/anymq/api"
	"github.com/anymq/anymq/driver"
	"github.com/anymq/anymq/internal/testenv/testbroker"
	"github.com/anymq/anymq/rocketmq/internal/format"
	"github.com/anymq/anymq/rocketmq/internal/parallel"
	"github.com/anymq/anymq/rocketmq/internal/transport"
)

// Each test here shows a behaviour of the broker that the backend is built
// around, and then that the backend is not caught by it.

// bareGroupTopic returns a group that has one message waiting, with no backend between.
func (f *fixture) bareGroupTopic() transport.GroupTopic {
	q := f.bareTopic("bare")
	require.Zero(f, f.rawSend(q, 0, "TAGS\x01a\x02", "x"))
	return transport.GroupTopic{Group: f.bareGroup("bare"), Topic: q.Topic}
}

func (f *fixture) barePop(from transport.GroupTopic, invisible time.Duration) (popped transport.Popped) {
	f.Helper()
	f.eventually("a message can be popped", func() bool {
		var err error
		popped, err = f.broker().Pop(f.ctx, transport.PopRequest{
			GroupTopic: from, Queue: transport.AnyQueue, Limit: 1, Invisible: invisible, AttemptID: format.NewID(),
		})
		require.NoError(f, err)
		return len(popped.Messages) > 0
	})
	return popped
}

func TestAnAckAfterRedeliveryLooksLikeSuccess(t *testing.T) {
	f := shared(t)
	f.subscribe(plain, "t")
	f.send(messages("m")...)
	s, from := f.consume("g"), f.bareGroupTopic()
	began := time.Now()
	stale, lease := f.barePop(from, time.Second), f.fetch(s, 1, time.Second)[0]

	again := f.barePop(from, patience)
	assert.GreaterOrEqual(t, time.Since(began), time.Second)
	assert.Equal(t, 1, again.Messages[0].Redeliveries)
	assert.NoError(t, f.broker().Ack(f.ctx, stale.Handles))

	revived := f.one(s)
	assert.Equal(t, 2, revived.Attempt)
	assert.True(t, revived.Orphaned)
	assert.ErrorIs(t, s.Settle(f.ctx, outcomes(ack, lease), nil)[0], api.ErrLeaseLost)

	// The revived message is in another topic, which the engines report differently.
	require.Nil(t, s.Extend(f.ctx, []driver.Receipt{revived.Receipt}, 2*patience))
	f.settle(s, release, revived)
	kept := f.fetch(s, 1, time.Second)[0]
	assert.Equal(t, 2, kept.Attempt)
	assert.True(t, kept.Orphaned, "a release keeps the mark")
	twice := f.fetch(s, 1, 2*time.Second)[0]
	assert.Equal(t, 3, twice.Attempt)
	f.settle(s, retry, twice)
	last := f.one(s)
	assert.Equal(t, 4, last.Attempt)
	assert.False(t, last.Orphaned, "a retry clears the mark")
	f.nothingFor(s, 2*time.Second+lateness)
}

func TestAChangeAfterAnAckBringsTheMessageBack(t *testing.T) {
	f := shared(t)
	from := f.bareGroupTopic()
	popped := f.barePop(from, patience)
	require.NoError(t, f.broker().Ack(f.ctx, popped.Handles))
	_, err := f.broker().ChangeInvisible(f.ctx, popped.Handles[0], 0, false)
	require.NoError(t, err)
	assert.Equal(t, "x", string(f.barePop(from, patience).Messages[0].Body))

	f.subscribe(plain, "t")
	f.send(messages(numbered("m", 64)...)...)
	s := f.consume("g")
	leases := f.fetch(s, 64, 3*time.Second)
	_ = parallel.Each(leases, func(_ int, l driver.Lease) error {
		return parallel.Each([]bool{true, false}, func(_ int, renews bool) error {
			if renews {
				s.Extend(f.ctx, []driver.Receipt{l.Receipt}, 4*time.Second)
			} else {
				assert.Nil(t, s.Settle(f.ctx, outcomes(ack, l), nil))
			}
			return nil
		})
	})
	assert.ErrorIs(t, s.Extend(f.ctx, []driver.Receipt{leases[0].Receipt}, time.Second)[0], api.ErrLeaseLost)
	f.nothingFor(s, 4*time.Second+lateness)
}

func TestAChangeToZeroCountsADeliveryUnlessSuspended(t *testing.T) {
	f := shared(t)
	from := f.bareGroupTopic()
	_, err := f.broker().ChangeInvisible(f.ctx, f.barePop(from, patience).Handles[0], 0, false)
	require.NoError(t, err)
	again := f.barePop(from, patience)
	assert.Equal(t, 1, again.Messages[0].Redeliveries)

	_, err = f.broker().ChangeInvisible(f.ctx, again.Handles[0], 0, true)
	require.NoError(t, err)
	want := 1
	if testbroker.RocketMQBefore("5.5") {
		want = 2
	}
	assert.Equal(t, want, f.barePop(from, patience).Messages[0].Redeliveries)
}

func TestAnOrderedMessageComesBackInPlace(t *testing.T) {
	f := shared(t)
	from := f.bareGroupTopic()
	from.Ordered = true
	require.Zero(t, f.rawSend(transport.Queue{Topic: from.Topic}, 0, "", "follower"))
	began := time.Now()
	f.barePop(from, time.Second)
	again := f.barePop(from, patience)
	assert.GreaterOrEqual(t, time.Since(began), time.Second)
	assert.Equal(t, "x", string(again.Messages[0].Body))
	assert.Equal(t, 1, again.Messages[0].Redeliveries)
	assert.Zero(t, again.Handles[0].Revived)
}

func TestTimersAreNeverEarly(t *testing.T) {
	f := shared(t)
	f.subscribe(plain, "t")
	s := f.consume("g")
	// The broker rounds a timer down to its second, so try every part of one.
	ms := messages(numbered("m", 20)...)
	for i := range ms {
		ms[i].DeliverAt = time.Now().Add(time.Second + time.Duration(i)*53*time.Millisecond).Truncate(time.Millisecond)
	}
	f.send(ms...)
	due := map[string]time.Time{}
	for range 2 * len(ms) {
		l := f.one(s)
		if l.Attempt == 2 {
			assert.False(t, time.Now().Before(due[l.Message.ID]), "the retry of %s", l.Message.ID)
			continue
		}
		assert.False(t, time.Now().Before(l.Message.DeliverAt), l.Message.ID)
		delay := time.Duration(len(due)+1) * 47 * time.Millisecond
		due[l.Message.ID] = time.Now().Add(delay)
		f.settle(s, driver.Outcome{Verb: driver.Retry, Delay: delay}, l)
	}
}

func TestAPopFilterSkipsForGood(t *testing.T) {
	f := shared(t)
	from := f.bareGroupTopic()
	require.Zero(t, f.rawSend(transport.Queue{Topic: from.Topic}, 0, "TAGS\x01b\x02", "y"))
	f.eventually("the filtered POP finds its message", func() bool {
		return f.raw(200050, map[string]string{
			"consumerGroup": from.Group, "topic": from.Topic, "queueId": "-1", "maxMsgNums": "32", "invisibleTime": "600000",
			"pollTime": "0", "bornTime": "0", "initMode": "0", "expType": "TAG", "exp": "b",
		}, "").Code == 0
	})
	found, err := f.broker().AwaitMessage(f.ctx, from, 0)
	require.NoError(t, err)
	assert.False(t, found, "the message with the other tag is gone")

	// The member's record is stale when each of these arrives.
	f.subscribe(plain, "t", "first")
	s, other := f.consume("g"), f.another()
	for _, tag := range numbered("tag", 5) {
		other.send(api.Message{ID: "too early", Topic: "t", Tag: tag})
		other.subscribe(plain, "t", tag)
		other.send(api.Message{ID: tag, Topic: "t", Tag: tag})
		assert.Equal(t, []string{tag}, f.drain(s, 1))
	}
	f.nothingFor(s, time.Second)
}

func TestReadingMovesNoPopGroup(t *testing.T) {
	// On the KV engine, a PULL under a POP group's name makes the group skip.
	f := shared(t)
	f.topic("t", 1)
	f.subscribe(plain, "t")
	f.send(messages("dead", "waiting")...)
	s := f.consume("g")
	f.settle(s, reject, f.one(s))
	require.Len(t, f.deadLetters("g", driver.Redrive), 1)
	state, err := f.Describe(f.ctx, driver.Ref{Group: "g", Stats: true})
	require.NoError(t, err)
	assert.EqualValues(t, 0, *state.Stats.DeadLetters)
	log, err := f.OpenLog(f.ctx, driver.LogSpec{Topics: []string{"t"}})
	require.NoError(t, err)
	page, err := log.Read(f.ctx, driver.Span{Queue: api.Queue{Topic: "t", ID: f.broker().Name() + ":0"}, Max: 10})
	require.NoError(t, err)
	assert.Len(t, page.Records, 2)
	assert.ElementsMatch(t, []string{"dead", "waiting"}, f.drain(s, 2))
}

func TestAnAbandonedWaitTakesNothing(t *testing.T) {
	f := shared(t)
	f.subscribe(plain, "t")
	idle := f.consume("g")
	f.nothingFor(idle, 500*time.Millisecond)
	f.send(messages("m")...)
	l := f.one(f.another().consume("g"))
	assert.Equal(t, 1, l.Attempt)
	assert.False(t, l.Orphaned)
}

func TestTheBrokerRefusesAnEmptyBody(t *testing.T) {
	f := shared(t)
	assert.NotZero(t, f.rawSend(f.bareTopic("bare"), 0, "", ""))

	f.subscribe(plain, "t")
	f.send(api.Message{ID: "empty", Topic: "t", DeliverAt: time.Now().Add(300 * time.Millisecond)})
	s := f.consume("g")
	assert.Nil(t, f.fetch(s, 1, time.Second)[0].Message.Body)
	revived := f.one(s)
	assert.Nil(t, revived.Message.Body)
	f.settle(s, reject, revived)
	assert.Nil(t, f.deadLetters("g", driver.Keep)[0].Body)
}

func TestTheLargestMessageFitsEverywhere(t *testing.T) {
	f := shared(t)
	q := f.bareTopic("bare")
	assert.NotZero(t, f.rawSend(q, 0, "", strings.Repeat("x", api.MaxBodyBytes+1)))
	assert.NotZero(t, f.rawSend(q, 0, "a\x01"+strings.Repeat("x", 33000)+"\x02", "x"))
	assert.NotZero(t, f.rawSend(q, 0, fmt.Sprintf("TIMER_DELAY_MS\x01%d\x02", (api.MaxDelay+time.Minute).Milliseconds()), "x"))
	assert.ErrorIs(t, f.broker().PutTopic(f.ctx, q.Topic+".x", transport.Placement{ReadQueues: 1}), api.ErrInvalid)

	f = f.another(func(cfg *driver.Config) {
		cfg.Namespace += strings.Repeat(".", api.MaxNamespaceBytes-len(cfg.Namespace))
	})
	defer func() { require.NoError(t, f.Remove(f.ctx, driver.Removal{Namespace: true})) }()
	name := strings.Repeat("n.", api.MaxNameBytes/2)
	m := api.Message{
		ID: strings.Repeat("\x01", api.MaxIDBytes), Topic: name, Tag: name, Key: strings.Repeat("k", api.MaxKeyBytes),
		Headers: map[string]string{}, Body: make([]byte, api.MaxBodyBytes),
	}
	for _, header := range numbered("h", api.MaxHeaders) {
		m.Headers[header] = strings.Repeat("\x02", api.MaxHeaderBytes/api.MaxHeaders-len(header))
	}
	f.subscribe(api.Group{Name: name}, name)
	f.send(m, api.Message{ID: "last moment", Topic: name, DeliverAt: time.Now().Add(api.MaxDelay)})
	s := f.consume(name)
	f.settle(s, driver.Outcome{Verb: driver.Retry, Delay: 1500 * time.Millisecond}, f.one(s))
	f.settle(s, retry, f.one(s))
	assert.Equal(t, 3, f.fetch(s, 1, time.Second)[0].Attempt) // runs out, and so passes through the longest topic name there is
	dead := reject
	dead.Cause = strings.Repeat("\x01", api.MaxCauseBytes)
	f.settle(s, dead, f.one(s))
	letter := f.deadLetters(name, driver.Redrive)[0]
	assert.Equal(t, dead.Cause, letter.Cause)
	back := f.one(s)
	assert.True(t, assert.ObjectsAreEqual(m, back.Message), "the message changed on its way")
	f.settle(s, driver.Outcome{Verb: driver.Retry, Delay: api.MaxDelay}, back)
}

// The broker confirms a delayed message of the largest size, and then drops it.
func TestADelayedMessageIsRefusedOrArrives(t *testing.T) {
	f := shared(t)
	name := strings.Repeat("t", api.MaxNameBytes)
	f.subscribe(plain, name)
	due := time.Now().Add(5 * time.Second)
	errs := f.publish(f.ctx,
		api.Message{ID: "too large", Topic: name, Body: make([]byte, api.MaxBodyBytes), DeliverAt: due},
		api.Message{ID: "fits", Topic: name, Body: make([]byte, format.MaxTimed-100), DeliverAt: due})
	assert.ErrorIs(t, errs[0], api.ErrTooLarge)
	require.NoError(t, errs[1])
	assert.Equal(t, []string{"fits"}, f.drain(f.consume("g"), 1))
}

// waitWatcher notes the longest wait that the real broker behind it is asked for.
type waitWatcher struct {
	transport.Broker
	mu      sync.Mutex
	longest time.Duration
}

func (w *waitWatcher) AwaitMessage(ctx context.Context, from transport.GroupTopic, wait time.Duration) (bool, error) {
	w.mu.Lock()
	w.longest = max(w.longest, wait)
	w.mu.Unlock()
	return w.Broker.AwaitMessage(ctx, from, wait)
}

func TestAMessageWakesOnlyOneWaiter(t *testing.T) {
	const wait = 1500 * time.Millisecond
	f := shared(t)
	f.eventually("a waiter sleeps on beside a message", func() bool {
		name := "bare" + format.NewID()
		q := f.bareTopic(name)
		from := transport.GroupTopic{Group: f.bareGroup(name), Topic: q.Topic}
		began, found := time.Now(), make(chan bool, 2)
		for range cap(found) {
			go func() {
				has, _ := f.broker().AwaitMessage(f.ctx, from, wait)
				found <- has
			}()
		}
		time.Sleep(wait / 4)
		require.Zero(t, f.rawSend(q, 0, "TAGS\x01a\x02", "x"))
		first, woken := <-found, time.Since(began)
		return <-found && first && woken < wait/2 && time.Since(began) > wait*3/4
	})

	// The one that it wakes may be busy, so an idle member must soon look again.
	f.subscribe(plain, "t")
	watcher := &waitWatcher{Broker: f.broker()}
	idle := f.through(watcher)
	s := idle.consume("g")
	idle.nothingFor(s, 2*time.Second)
	require.NoError(t, s.Close(f.ctx))
	assert.Positive(t, watcher.longest)
	assert.LessOrEqual(t, watcher.longest, 250*time.Millisecond)
}
