package movetest

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/anymq/anymq"
	"github.com/anymq/anymq/api"
	"github.com/anymq/anymq/driver"
	"github.com/anymq/anymq/internal/testenv/testbroker"
	"github.com/anymq/anymq/internal/testenv/testserver"
)

const (
	keys = 23
	// A delay, and a backoff, is long enough to be waiting when the move begins.
	delay = 12 * time.Second
)

var (
	onOrders = []api.Subscription{{Topic: "orders"}}
	// Each group has handled its own share of the messages when a move begins.
	groups = []struct {
		api.Group
		percent int
	}{
		{api.Group{Name: "flaky", Subscriptions: onOrders}, 30},
		{api.Group{Name: "quick", Subscriptions: onOrders}, 80},
		{api.Group{Name: "ordered", Ordered: true, Subscriptions: onOrders}, 20},
		{api.Group{Name: "pull-behind", Pull: true, Subscriptions: onOrders}, 10},
		{api.Group{Name: "pull-ahead", Pull: true, Subscriptions: onOrders}, 60},
	}
)

// What becomes of a message follows from its number.
func isDelayed(n int) bool                { return n%40 == 7 }
func isRetried(group string, n int) bool  { return group == "flaky" && n%20 == 3 }
func isRejected(group string, n int) bool { return group == "flaky" && n%50 == 1 }

// estate is an application that is moved from broker to broker, with a record of all that it did.
type estate struct {
	t     *testing.T
	kills int

	mu sync.Mutex
	// sent has the messages by number, and sentIn the stay at a broker in which each was sent.
	sent   []api.Message
	sentIn []int
	stay   int
	// lastOfKey has the number of each key's last message, and previous that of the one before each.
	lastOfKey  map[string]int
	previous   []int
	finishedIn map[string]map[int]int
	// latest has the number of the message that each group last got of each key.
	latest     map[[2]string]int
	retriedAt  map[int]time.Time
	duplicates int
	// movedAt is when the last move began.
	movedAt time.Time
}

func (e *estate) send(b broker, count int) error {
	var batch []api.Message
	e.mu.Lock()
	for range count {
		n := len(e.sent)
		m := api.Message{ID: strconv.Itoa(n), Topic: "orders", Tag: "paid", Headers: map[string]string{"x-n": strconv.Itoa(n)}, Body: fmt.Appendf(nil, "%0200d", n)}
		previous := -1
		if isDelayed(n) {
			m.DeliverAt = time.UnixMilli(time.Now().Add(delay).UnixMilli())
		} else {
			m.Key = fmt.Sprint("key", n%keys)
			if last, ok := e.lastOfKey[m.Key]; ok {
				previous = last
			}
			e.lastOfKey[m.Key] = n
		}
		e.sent, e.sentIn, e.previous, batch = append(e.sent, m), append(e.sentIn, e.stay), append(e.previous, previous), append(batch, m)
	}
	e.mu.Unlock()
	for part := range slices.Chunk(batch, 1000) {
		if _, err := b.SendBatch(b.ctx, part); err != nil {
			return err
		}
	}
	return nil
}

// handle checks one delivery or record, and returns its outcome. A record's attempt is 0.
func (e *estate) handle(g api.Group, m api.Message, attempt int) driver.Outcome {
	e.mu.Lock()
	defer e.mu.Unlock()
	n, _ := strconv.Atoi(m.ID)
	finished := e.finishedIn[g.Name]
	assert.Equal(e.t, e.sent[n], m)
	assert.False(e.t, time.Now().Before(m.DeliverAt), "%s got %d early", g.Name, n)
	if stay, again := finished[n]; again {
		// A killed mover leaves duplicates, of which a later move may carry one on.
		e.duplicates++
		assert.NotEqual(e.t, e.sentIn[n], stay, "%s got %d again, which it had finished before any move", g.Name, n)
	}
	if _, done := finished[e.previous[n]]; (g.Ordered || g.Pull) && e.previous[n] >= 0 {
		assert.True(e.t, done, "%s got %d before %d", g.Name, n, e.previous[n])
		// Duplicates may go back in a key's messages, but must then repeat all that followed.
		latest := e.latest[[2]string{g.Name, m.Key}]
		assert.LessOrEqual(e.t, e.previous[n], latest, "%s got %d right after %d", g.Name, n, latest)
	}
	e.latest[[2]string{g.Name, m.Key}] = n
	if isRetried(g.Name, n) {
		at, retried := e.retriedAt[n]
		if !retried {
			e.retriedAt[n] = time.Now()
			return driver.Outcome{Verb: driver.Retry, Delay: delay}
		}
		// After a kill, a message that first failed in the new broker may have a twin.
		if e.kills == 0 || e.stay == 1 && at.Before(e.movedAt) {
			assert.GreaterOrEqual(e.t, attempt, 2, "%d lost its attempt", n)
			assert.GreaterOrEqual(e.t, time.Since(at), delay, "%d lost its backoff", n)
		}
	}
	if _, again := finished[n]; !again {
		finished[n] = e.stay
	}
	if isRejected(g.Name, n) {
		return driver.Outcome{Verb: driver.DeadLetter, Attempts: attempt, Reason: api.ReasonRejected, Cause: fmt.Sprint("cause ", n)}
	}
	return driver.Outcome{Verb: driver.Ack}
}

func (e *estate) finished(group string) int {
	e.mu.Lock()
	defer e.mu.Unlock()
	return len(e.finishedIn[group])
}

// consume runs every group until it has finished its share of the messages, or all of them.
func (e *estate) consume(b broker, all bool) {
	var consuming errgroup.Group
	for _, g := range groups {
		goal := len(e.sent)
		if have := e.finished(g.Name); !all {
			goal = have + (goal-have)*g.percent/100
		}
		consuming.Go(func() error {
			run := e.settle
			if g.Pull {
				run = e.pull
			}
			if err := errors.Join(run(b, g.Group, goal), b.ctx.Err()); err != nil {
				return fmt.Errorf("%s has finished %d of %d: %w", g.Name, e.finished(g.Name), goal, err)
			}
			return nil
		})
	}
	require.NoError(e.t, consuming.Wait())
}

// settle consumes through the driver, which unlike a Push consumer that stops has no limit on
// the time for its last acks. So any duplicate is the move's.
func (e *estate) settle(b broker, g api.Group, goal int) error {
	source, err := b.backend.Consume(b.ctx, driver.ConsumeSpec{Group: g.Name})
	if err != nil {
		return err
	}
	for left := goal - e.finished(g.Name); left > 0 && err == nil; left = goal - e.finished(g.Name) {
		var leases []driver.Lease
		if leases, err = source.Fetch(b.ctx, driver.Demand{Max: min(left, 500), Run: 32, Hold: 5 * time.Minute}); err != nil {
			break
		}
		outcomes := make([]driver.Outcome, len(leases))
		for i, l := range leases {
			outcomes[i] = e.handle(g, l.Message, l.Attempt)
			outcomes[i].Receipt = l.Receipt
		}
		err = errors.Join(source.Settle(b.ctx, outcomes, nil)...)
	}
	return errors.Join(err, source.Close(b.ctx))
}

func (e *estate) pull(b broker, g api.Group, goal int) error {
	// Only the first consumer of a group chooses its start, and a move must have been that.
	opts := api.PullOptions{Group: g.Name}
	if e.stay > 0 {
		opts.Start = api.Last()
	}
	c, err := b.Pull(b.ctx, opts)
	if err != nil {
		return err
	}
	for left := goal - e.finished(g.Name); left > 0 && err == nil; left = goal - e.finished(g.Name) {
		var records []*api.Record
		records, err = c.Poll(b.ctx, min(left, 500))
		for _, r := range records {
			e.handle(g, r.Message, 0)
		}
	}
	return errors.Join(err, c.Commit(b.ctx), c.Close(b.ctx))
}

// cutOver follows the guide: the consumers have stopped, a producer goes on for a while,
// and only when the old broker is empty does anyone send to the new one.
func (e *estate) cutOver(from, to broker, backlog int) {
	e.movedAt = time.Now()
	quiet, underWay := make(chan struct{}), make(chan struct{})
	noteUnderWay := sync.OnceFunc(func() { close(underWay) })
	defer noteUnderWay()
	go func() {
		defer close(quiet)
		for lastSends := 30; lastSends > 0 && assert.NoError(e.t, e.send(from, max(backlog/1000, 1))); time.Sleep(100 * time.Millisecond) {
			select {
			case <-underWay:
				lastSends--
			default:
			}
		}
	}()
	for range e.kills {
		from.moveAndDie(to, backlog/e.kills/2)
	}
	from.follow(quiet, func(ctx context.Context, opts *api.MoveOptions) (api.MoveReport, error) {
		onProgress := opts.OnProgress
		opts.OnProgress = func(r api.MoveReport) {
			if onProgress(r); slices.ContainsFunc(r.Groups, func(g api.MovedGroup) bool { return g.Messages > 0 }) {
				noteUnderWay()
			}
		}
		return anymq.Move(ctx, from.Client, to.Client, opts)
	})
	e.stay++
	e.t.Logf("move %d took %s", e.stay, time.Since(e.movedAt).Round(time.Second))
}

func (e *estate) checkDeadLetters(b broker) {
	causes := map[string]string{}
	for letter, err := range b.DeadLetters(b.ctx, "flaky") {
		require.NoError(e.t, err)
		n, _ := strconv.Atoi(letter.ID)
		assert.Equal(e.t, e.sent[n], letter.Message)
		assert.Equal(e.t, api.ReasonRejected, letter.Reason)
		if _, again := causes[letter.ID]; again {
			e.duplicates++
		}
		causes[letter.ID] = letter.Cause
	}
	for n, m := range e.sent {
		if isRejected("flaky", n) {
			assert.Equal(e.t, fmt.Sprint("cause ", n), causes[m.ID])
			delete(causes, m.ID)
		}
	}
	assert.Empty(e.t, causes)
}

func thereAndBack(t *testing.T, from, to testbroker.Kind, messages, kills int, patience time.Duration) {
	home, away := newBroker(t, from, patience), newBroker(t, to, patience)
	e := &estate{t: t, kills: kills, lastOfKey: map[string]int{}, finishedIn: map[string]map[int]int{}, retriedAt: map[int]time.Time{}, latest: map[[2]string]int{}}
	var topology api.Topology
	for _, g := range groups {
		topology.Groups, e.finishedIn[g.Name] = append(topology.Groups, g.Group), map[int]int{}
	}
	require.NoError(t, home.Declare(home.ctx, topology))

	require.NoError(t, e.send(home, messages))
	e.consume(home, false)
	e.cutOver(home, away, messages)

	require.NoError(t, e.send(away, messages/4))
	e.consume(away, false)
	e.cutOver(away, home, messages)

	require.NoError(t, e.send(home, keys))
	e.consume(home, true)
	e.checkDeadLetters(home)
	t.Logf("%d messages for each of %d groups, %d kills, %d duplicates", len(e.sent), len(groups), 2*kills, e.duplicates)
	if kills == 0 {
		assert.Zero(t, e.duplicates)
		for _, g := range groups { // a duplicate could still be waiting
			assert.EventuallyWithT(t, func(t *assert.CollectT) {
				stats, err := home.Stats(home.ctx, g.Name)
				require.NoError(t, err)
				assert.Zero(t, stats.Figures.Backlog.Value)
			}, time.Minute, time.Second, g.Name)
		}
	}
}

func TestALiveSystemMovesThereAndBack(t *testing.T) {
	t.Parallel()
	thereAndBack(t, testbroker.Rabbit, testbroker.RocketMQ, 400, 0, 10*time.Minute)
}

func TestALiveSystemMovesThoughTheMoverIsKilled(t *testing.T) {
	t.Parallel()
	thereAndBack(t, testbroker.Rabbit, testbroker.RocketMQ, 400, 1, 10*time.Minute)
}

func TestALiveSystemMovesBetweenSQLiteAndPostgreSQL(t *testing.T) {
	t.Parallel()
	kills := 0
	if testserver.Slow() { // each means a wait for the mover's membership and leases to run out
		kills = 1
	}
	thereAndBack(t, sqlite, testbroker.Postgres, 400, kills, 10*time.Minute)
}

func TestAHundredThousandMessagesMoveThereAndBack(t *testing.T) {
	testserver.RequireSlow(t)
	for _, kills := range []int{3, 0} {
		t.Run(fmt.Sprint(kills, " kills each way"), func(t *testing.T) {
			thereAndBack(t, testbroker.Rabbit, testbroker.RocketMQ, 100_000, kills, 40*time.Minute)
		})
	}
}
