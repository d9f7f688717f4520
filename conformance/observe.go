package conformance

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/anymq/anymq"
	"github.com/anymq/anymq/api"
)

const (
	// lookEvery is the pause between looks, which cost a broker more than most calls.
	lookEvery = 300 * time.Millisecond
	// roundDelay outlasts a clause. It is nearly a power of two, which is cheap for a backend
	// that makes a queue for each binary digit of a delay.
	roundDelay = (1<<19 - 16) * time.Millisecond
)

// truth is how a group really stands.
type truth struct{ backlog, inFlight, retrying, delayed, dead, members, blocked int64 }

// untrue says how a figure contradicts a truth that lies between least and most.
func untrue[T int64 | time.Duration](name string, got api.Figure[T], least, most T) error {
	switch {
	case !got.Known() && got.Value == 0:
	case got.Value < least && got.Accuracy != api.AtLeast, got.Value > most && (got.Accuracy == api.Exact || got.Accuracy == api.AtLeast):
		return fmt.Errorf("%s is %v, where the truth is %v", name, got, most)
	}
	return nil
}

// awaitFigures waits until each figure is right, absent or a true bound, and those that
// shown names have their true values too. Otherwise a bound of nothing would always pass.
func (f *fixture) awaitFigures(group string, want truth, shown ...string) (got api.Figures) {
	f.Helper()
	f.eventuallyEvery(lookEvery, func() (wrong error) {
		stats, err := f.client.Stats(f.ctx, group)
		require.NoError(f, err, "Stats")
		got = stats.Figures
		check := func(name string, figure api.Figure[int64], want int64) {
			if wrong = errors.Join(wrong, untrue(name, figure, want, want)); slices.Contains(shown, name) && (!figure.Known() || figure.Value != want) {
				wrong = errors.Join(wrong, fmt.Errorf("%s is %v, and should show %d: %s", name, figure, want, figure.Note))
			}
		}
		check("Backlog", got.Backlog, want.backlog)
		check("InFlight", got.InFlight, want.inFlight)
		check("Retrying", got.Retrying, want.retrying)
		check("Delayed", got.Delayed, want.delayed)
		check("DeadLetters", got.DeadLetters, want.dead)
		check("Members", got.Members, want.members)
		check("Blocked", got.Blocked, want.blocked)
		check("Waiting", got.Waiting(), want.backlog+want.retrying+want.delayed)
		return wrong
	})
	return got
}

// ifItHas returns the names of figures that a backend with a feature must show.
func (f *fixture) ifItHas(feature api.Feature, figures ...string) []string {
	if !f.has(feature) {
		return nil
	}
	return figures
}

// assertAge checks the age of something that began between two times.
func (f *fixture) assertAge(name string, age func(api.Figures) api.Figure[time.Duration], group string, earliest, latest time.Time) {
	f.Helper()
	least := time.Since(latest) - clockGrain
	stats, err := f.client.Stats(f.ctx, group)
	require.NoError(f, err, "Stats")
	assert.NoError(f, untrue(name, age(stats.Figures), least, time.Since(earliest)+clockGrain))
}

func noOutageLooksLikeAnIdleGroup(f *fixture) {
	f.declareBilling()
	// A backend that can list its groups is taken to count what waits in them too.
	f.awaitFigures(billing, truth{}, f.ifItHas(api.FeatureListing, "Backlog", "Waiting")...)

	m := f.push(f.client, api.PushOptions{Retry: retryEvery(roundDelay, 0)}, failing)
	want, ids := truth{members: 1}, numbered("retrying", 50)
	for _, ids := range [][]string{ids[:1], ids[1:]} { // the first has the backend set up its delays
		m.await(f.send(ids...)...)
		want.retrying += int64(len(ids))
		f.awaitFigures(billing, want, f.ifItHas(api.FeatureListing, "Retrying", "Waiting")...)
	}
	m.stop()

	f.send(numbered("held", 20)...)
	f.receive(f.simple(f.open(anymq.Options{}), api.SimpleOptions{}), 20, long)
	want.inFlight = 20
	f.awaitFigures(billing, want, f.ifItHas(api.FeatureMembers, "InFlight", "Members")...)
}

func delaysAndAgesAreCounted(f *fixture) {
	f.declareBilling()
	beforeDeath := time.Now()
	f.sendAndReject("dead")
	want := truth{backlog: 1, dead: 1}
	f.awaitFigures(billing, truth{dead: 1})
	beforeSend := time.Now()
	f.send("waiting")
	afterSend := time.Now()
	if f.has(api.FeatureDelay) {
		later := order("later")
		later.DeliverAt, want.delayed = time.Now().Add(roundDelay), 1
		f.sendMessages(later)
	}
	time.Sleep(f.moment())
	f.awaitFigures(billing, want, f.ifItHas(api.FeatureListing, "Backlog", "Delayed", "Waiting")...)
	f.assertAge("OldestWaiting", func(s api.Figures) api.Figure[time.Duration] { return s.OldestWaiting }, billing, beforeSend, afterSend)
	f.assertAge("OldestDeadLetter", func(s api.Figures) api.Figure[time.Duration] { return s.OldestDeadLetter }, billing, beforeDeath, beforeSend)
}

func otherTagsAreNoBacklog(f *fixture) {
	f.declare(tagged(billing, orders, "paid"), pulled(tagged(audit, orders, "paid")))
	var ms []api.Message
	for _, id := range numbered("other", 100) {
		ms = append(ms, withTag(id, "other"))
	}
	f.sendMessages(append(ms, withTag("wanted", "paid"))...)
	for _, group := range append([]string{billing}, f.ifItHas(api.FeaturePull, audit)...) {
		if group == billing {
			f.awaitFigures(group, truth{backlog: 1}, f.ifItHas(api.FeaturePeek, "Backlog")...)
		} else {
			f.awaitFigures(group, truth{backlog: 1})
		}
		if f.has(api.FeaturePeek) {
			assert.Equal(f, []string{"wanted"}, idsOf(f.peek(group, 10)), group)
		}
	}
}

func (f *fixture) peek(group string, limit int) []*api.Delivery {
	f.Helper()
	waiting, err := f.client.Peek(f.ctx, group, limit)
	require.NoError(f, err, "Peek")
	return waiting
}

func lookingChangesNothing(f *fixture) {
	f.declare(subscribed(billing, orders), ordered(subscribed(shipping, orders)), pulled(subscribed(audit, orders)))
	ids := f.sendTenKeyed("waiting", "")
	for _, group := range append([]string{billing, shipping}, f.ifItHas(api.FeaturePull, audit)...) {
		f.awaitFigures(group, truth{backlog: 10})
		all := f.peek(group, api.MaxPeek)
		assert.ElementsMatch(f, ids, idsOf(all), "a peek at %s", group)
		for _, d := range all {
			assert.Equal(f, []any{orders, "customer", d.ID, group, 1}, []any{d.Topic, d.Key, string(d.Body), d.Group, d.Attempt})
		}
		if few := idsOf(f.peek(group, 3)); group == shipping && f.has(api.FeatureOrdered) {
			assert.Equal(f, ids[:3], few)
		} else {
			assert.Len(f, few, 3)
		}
		f.awaitFigures(group, truth{backlog: 10}, "Backlog")
	}
	f.expectGroup(billing, ids...).assertFirstAttempts()
	seen := f.expectGroup(shipping, ids...)
	if seen.assertFirstAttempts(); f.has(api.FeatureOrdered) {
		assert.Equal(f, ids, seen.ids())
	}
}

// blockQueue has a member fail for good at the first of four messages of one key.
func (f *fixture) blockQueue() (m *member, behind []string, head api.Head) {
	f.Helper()
	f.declare(ordered(subscribed(billing, orders)))
	ids := f.sendMessages(keyed("k", 0), keyed("k", 1), keyed("k", 2), keyed("k", 3))
	retry := api.Retry{Backoff: []time.Duration{16 * time.Millisecond, f.longDelay()}}
	m = f.push(f.open(anymq.Options{}), api.PushOptions{Retry: retry}, only(ids[0], failing))
	f.awaitFigures(billing, truth{backlog: 3, retrying: 1, members: 1, blocked: 1}, "Backlog", "Retrying", "Blocked")
	f.eventuallyEvery(lookEvery, func() error {
		heads, err := f.client.Heads(f.ctx, billing)
		require.NoError(f, err, "Heads")
		if len(heads) != 1 || heads[0].Attempts != 2 {
			return fmt.Errorf("the heads are %+v", heads)
		}
		head = heads[0]
		return nil
	})
	assert.Equal(f, []string{orders, ids[0], "k", errHandler.Error()}, []string{head.Queue.Topic, head.ID, head.Key, head.Cause})
	assert.WithinDuration(f, time.Now().Add(f.longDelay()), head.RetryAt, f.longDelay()/2)
	return m, ids[1:], head
}

// deadLetterHead peeks at a blocked queue, and frees it.
func (f *fixture) deadLetterHead(m *member, head api.Head, behind []string) {
	f.Helper()
	if f.has(api.FeaturePeek) {
		waiting := f.peek(billing, 10)
		require.Equal(f, append([]string{head.ID}, behind...), idsOf(waiting))
		assert.Equal(f, []int{3, 1}, []int{waiting[0].Attempt, waiting[1].Attempt}, "the attempts to come")
	}
	assert.ErrorIs(f, f.client.DeadLetterHead(f.ctx, billing, api.Head{Queue: head.Queue, ID: behind[0]}), api.ErrInvalid, "a message that is not the head")
	require.NoError(f, f.client.DeadLetterHead(f.ctx, billing, head))
	assert.ErrorIs(f, f.client.DeadLetterHead(f.ctx, billing, head), api.ErrInvalid, "a head that has gone")
	if f.has(api.FeatureDeadLetters) {
		letter := f.awaitDead(billing, head.ID)[0]
		// A member that is running may get one more attempt in before the call takes the head.
		assert.Equal(f, []any{len(m.attemptsOf(head.ID)), api.ReasonRejected, "k"}, []any{letter.Attempts, letter.Reason, letter.Key})
		assert.Contains(f, letter.Cause, errHandler.Error())
	}
}

func aBlockedQueueShowsItsHeadAndCanBeFreed(f *fixture) {
	m, behind, head := f.blockQueue()
	f.deadLetterHead(m, head, behind)
	m.await(behind...)
	assert.Equal(f, behind, without(m.ids(), []string{head.ID}))
	assert.Equal(f, []int{1}, m.attemptsOf(behind[0]))
	f.awaitFigures(billing, truth{dead: 1, members: 1}, "Backlog", "Blocked")
}

func aBlockedQueueWithNoMemberCanBeFreed(f *fixture) {
	m, behind, head := f.blockQueue()
	m.stop()
	f.awaitFigures(billing, truth{backlog: 3, retrying: 1, blocked: 1}, "Backlog", "Retrying", "Blocked")
	f.deadLetterHead(m, head, behind)
	f.awaitFigures(billing, truth{backlog: 3, dead: 1}, "Backlog", "Blocked")
	seen := f.expectGroup(billing, behind...)
	assert.Equal(f, behind, seen.ids())
	seen.assertFirstAttempts()
}

func (f *fixture) awaitMembers(group string, names ...string) {
	f.Helper()
	host, _ := os.Hostname()
	f.eventuallyEvery(lookEvery, func() error {
		members, err := f.client.Members(f.ctx, group)
		require.NoError(f, err, "Members")
		if !slices.EqualFunc(members, names, func(m api.Member, name string) bool { return m.Name == name && m.Host == host && m.PID == os.Getpid() }) {
			return fmt.Errorf("the members of %s are %+v, not %v", group, members, names)
		}
		return nil
	})
}

func membersAreListedUntilTheyGo(f *fixture) {
	f.declare(subscribed(billing, orders), ordered(subscribed(shipping, orders)), pulled(subscribed(audit, orders)))
	doomed, crash := f.openCrashable()
	f.push(doomed, api.PushOptions{Name: "a"}, nil)
	stopping := f.push(f.client, api.PushOptions{Name: "b"}, nil)
	f.push(f.client, api.PushOptions{Group: shipping, Name: "c"}, nil)
	if f.has(api.FeaturePull) {
		f.pull(f.client, api.PullOptions{Name: "d"})
		f.awaitMembers(audit, "d")
	}
	f.awaitMembers(shipping, "c")
	f.awaitMembers(billing, "a", "b")
	stopping.stop()
	f.awaitMembers(billing, "a")
	crash()
	f.awaitMembers(billing)
}

func theListingHasAllThatWasDeclared(f *fixture) {
	listed, err := f.client.Topology(f.ctx)
	require.NoError(f, err)
	assert.Empty(f, listed, "a new namespace")
	want := f.supported(api.Topology{
		Topics: []api.Topic{{Name: "a.b", Queues: 1, Log: true}, {Name: orders, Queues: 2}},
		Groups: []api.Group{pulled(subscribed(audit, "a.b")), tagged(billing, orders, "eu", "us"), ordered(subscribed(shipping, "a.b"))},
	})
	if f.caps.Retention && f.has(api.FeaturePull) {
		want.Topics[0].Retention = api.Retention{MaxAge: time.Hour, MaxBytes: 1 << 30}
	}
	f.declareAll(want)
	other := f.open(anymq.Options{})
	listed, err = other.Topology(f.ctx)
	require.NoError(f, err)
	assert.Equal(f, want, listed)

	f.sendMessages(withTag("waiting", "eu"))
	all, err := other.AllStats(f.ctx)
	require.NoError(f, err)
	require.Len(f, all, len(want.Groups))
	for i, s := range all {
		assert.Equal(f, want.Groups[i], s.Group)
		assert.NoError(f, s.Err)
		assert.Equal(f, s.Group.Name == billing, s.Stats.Figures.Backlog.Value == 1, "%s has a backlog of %v", s.Group.Name, s.Stats.Figures.Backlog)
	}
}

func applyNarrowsAGroupAndKeepsItsBacklog(f *fixture) {
	f.declare(subscribed(billing, orders), ordered(subscribed(shipping, orders)))
	waiting := slices.Concat(f.sendTenKeyed("old", "other"), f.sendTenKeyed("old paid", "paid"))
	want := f.supported(api.Topology{Groups: []api.Group{tagged(billing, orders, "paid"), ordered(tagged(shipping, orders, "paid"))}})
	f.declareAll(want)
	assert.Contains(f, strings.Join(f.warnings.all(), "\n"), "anymq apply", "Declare must warn that it changed nothing")

	plan, err := f.client.Plan(f.ctx, want)
	require.NoError(f, err)
	require.True(f, plan.Destructive())
	// Messages of the tag that stays must not be missed while the subscription changes.
	applying := start(func() error { return f.client.Apply(f.ctx, plan) })
	for i := 0; applying.running() && i < 200; i++ {
		m := withTag(fmt.Sprint("meanwhile-", i), "paid")
		m.Key = "customer"
		waiting = append(waiting, f.sendMessages(m)...)
		time.Sleep(clockGrain)
	}
	require.NoError(f, f.result(applying, "Apply"))
	plan, err = f.client.Plan(f.ctx, want)
	require.NoError(f, err)
	assert.False(f, plan.Pending(), "still to do: %+v", plan.Changes)

	f.sendTenKeyed("no longer wanted", "other")
	waiting = append(waiting, f.sendTenKeyed("new paid", "paid")...)
	f.expectGroup(billing, waiting...)
	f.expectInOrder(shipping, waiting...)
}
