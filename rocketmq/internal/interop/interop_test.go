// Package interop_test shares topics and groups with rocketmq-client-go. It stands
// apart because that client leaves goroutines behind.
package interop_test

import (
	"context"
	"fmt"
	"net/url"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"
	"github.com/apache/rocketmq-client-go/v2/rlog"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/anymq/anymq"
	"github.com/anymq/anymq/api"
	"github.com/anymq/anymq/driver"
	"github.com/anymq/anymq/internal/testbroker"
	_ "github.com/anymq/anymq/rocketmq"
	"github.com/anymq/anymq/rocketmq/internal/format"
)

func TestMain(m *testing.M) {
	rlog.SetLogLevel("fatal")
	os.Exit(m.Run())
}

type fixture struct {
	*testing.T
	*anymq.Client
	ctx context.Context
	cfg driver.Config
}

// setUp declares topic t, and the group with a subscription to it.
func setUp(t *testing.T, group api.Group) *fixture {
	address := testbroker.URL(t, testbroker.RocketMQ)
	if u, err := url.Parse(address); err != nil || u.User != nil || u.Scheme != "rocketmq" {
		t.Skip("the other client is set up for a broker without TLS or ACL")
	}
	t.Parallel()
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	t.Cleanup(cancel)
	cfg, err := driver.ParseURL(address)
	require.NoError(t, err)
	cfg.Namespace = "t" + format.NewID()
	broker, err := driver.Open(ctx, cfg)
	require.NoError(t, err)
	client, err := anymq.New(broker, nil)
	require.NoError(t, err)
	t.Cleanup(func() {
		ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
		defer cancel()
		assert.NoError(t, broker.Remove(ctx, driver.Removal{Namespace: true}))
		assert.NoError(t, client.Close(ctx))
	})
	group.Subscriptions = []api.Subscription{{Topic: "t"}}
	require.NoError(t, client.Declare(ctx, api.Topology{Groups: []api.Group{group}}))
	return &fixture{t, client, ctx, cfg}
}

func (f *fixture) stored(name string) string { return f.cfg.Namespace + "%" + name }

// sendTheirs sends with the other client, which hashes the sharding key.
func (f *fixture) sendTheirs(ms ...*primitive.Message) (results []*primitive.SendResult) {
	p, err := producer.NewDefaultProducer(
		producer.WithNsResolver(primitive.NewPassthroughResolver(f.cfg.Addrs)), producer.WithInstanceName(format.NewID()),
		producer.WithGroupName(f.stored("senders")), producer.WithQueueSelector(producer.NewHashQueueSelector()),
		producer.WithSendMsgTimeout(30*time.Second))
	require.NoError(f, err)
	require.NoError(f, p.Start())
	defer func() { assert.NoError(f, p.Shutdown()) }()
	for _, m := range ms {
		m.Topic = f.stored("t")
		result, err := p.SendSync(f.ctx, m)
		for err != nil && strings.Contains(err.Error(), "flow control") {
			result, err = p.SendSync(f.ctx, m)
		}
		require.NoError(f, err)
		results = append(results, result)
	}
	return results
}

// consumeTheirs runs the other client's push consumer in group g.
func (f *fixture) consumeTheirs() (received <-chan *primitive.MessageExt, stop func()) {
	c, err := consumer.NewPushConsumer(
		consumer.WithNsResolver(primitive.NewPassthroughResolver(f.cfg.Addrs)), consumer.WithInstance(format.NewID()),
		consumer.WithGroupName(f.stored("g")), consumer.WithConsumeFromWhere(consumer.ConsumeFromFirstOffset))
	require.NoError(f, err)
	out := make(chan *primitive.MessageExt, 1000)
	require.NoError(f, c.Subscribe(f.stored("t"), consumer.MessageSelector{},
		func(_ context.Context, ms ...*primitive.MessageExt) (consumer.ConsumeResult, error) {
			for _, m := range ms {
				out <- m
			}
			return consumer.ConsumeSuccess, nil
		}))
	require.NoError(f, c.Start())
	stop = sync.OnceFunc(func() { assert.NoError(f, c.Shutdown()) })
	f.Cleanup(stop)
	return out, stop
}

func (f *fixture) next(received <-chan *primitive.MessageExt) *primitive.MessageExt {
	select {
	case m := <-received:
		return m
	case <-f.ctx.Done():
		require.FailNow(f, "the other client got no message")
		return nil
	}
}

func (f *fixture) poll(c api.PullConsumer, n int) (records []*api.Record) {
	for len(records) < n {
		got, err := c.Poll(f.ctx, n-len(records))
		require.NoError(f, err)
		records = append(records, got...)
	}
	return records
}

// sendRound sends twelve messages over all the queues, and returns their bodies.
func (f *fixture) sendRound(round string) (bodies []string) {
	for i := range 12 {
		bodies = append(bodies, fmt.Sprint(round, i))
		_, err := f.Send(f.ctx, api.Message{Topic: "t", Key: fmt.Sprint(i), Body: []byte(bodies[i])})
		require.NoError(f, err)
	}
	return bodies
}

func TestTheirMessagesSurviveRetryAndDeadLettering(t *testing.T) {
	f := setUp(t, api.Group{Name: "g"})
	body := []byte(strings.Repeat("compressed by the sender ", 1000))
	full := primitive.NewMessage("", body).WithTag("paid").WithShardingKey("key")
	full.WithProperty("lang", "go")
	full.WithProperty("ANYMQ_ATTEMPT", "junk")
	results := f.sendTheirs(full, primitive.NewMessage("", []byte("bare")))
	require.True(t, full.Compress)
	want := []api.Message{
		{ID: results[0].MsgID, Topic: "t", Tag: "paid", Key: "key", Headers: map[string]string{"lang": "go"}, Body: body},
		{ID: results[1].MsgID, Topic: "t", Body: []byte("bare")},
	}

	c, err := f.Simple(f.ctx, api.SimpleOptions{Group: "g"})
	require.NoError(t, err)
	for dead := 0; dead < len(want); {
		ds, err := c.Receive(f.ctx, 1, time.Minute)
		require.NoError(t, err)
		for _, d := range ds {
			require.Contains(t, want, d.Message)
			if d.Attempt == 1 {
				require.NoError(t, c.ChangeInvisibleDuration(f.ctx, d, 0))
			} else {
				require.NoError(t, c.Reject(f.ctx, d, nil))
				dead++
			}
		}
	}
	var letters []api.Message
	for letter, err := range f.DeadLetters(f.ctx, "g") {
		require.NoError(t, err)
		assert.Equal(t, 2, letter.Attempts)
		letters = append(letters, letter.Message)
	}
	assert.ElementsMatch(t, want, letters)
}

func TestOurMessagesUseTheirFieldsAndQueues(t *testing.T) {
	f := setUp(t, api.Group{Name: "g", Pull: true})
	var theirs []*primitive.Message
	for i := range 12 {
		theirs = append(theirs, primitive.NewMessage("", []byte("theirs")).WithShardingKey(fmt.Sprint("key", i)))
		_, err := f.Send(f.ctx, api.Message{
			ID: fmt.Sprint("id-key", i), Topic: "t", Tag: "paid", Key: fmt.Sprint("key", i), Headers: map[string]string{"lang": "go"}, Body: []byte("ours"),
		})
		require.NoError(t, err)
	}
	queueOf := map[string]primitive.MessageQueue{}
	for i, result := range f.sendTheirs(theirs...) {
		queueOf[theirs[i].GetShardingKey()] = *result.MessageQueue
	}
	received, _ := f.consumeTheirs()
	for range 2 * len(theirs) {
		m := f.next(received)
		key := m.GetShardingKey()
		assert.Equal(t, queueOf[key].QueueId, m.Queue.QueueId, key)
		if string(m.Body) != "theirs" {
			assert.Equal(t, []string{"ours", "id-" + key, "paid", key, "go"},
				[]string{string(m.Body), m.MsgId, m.GetTags(), m.GetKeys(), m.GetProperty("lang")})
		}
	}
}

func TestAGroupMovesBetweenTheClientsAndKeepsItsPlace(t *testing.T) {
	f := setUp(t, api.Group{Name: "g", Pull: true})
	readOurs := func(round string) {
		want := f.sendRound(round)
		c, err := f.Pull(f.ctx, api.PullOptions{Group: "g"})
		require.NoError(t, err)
		var got []string
		for _, r := range f.poll(c, len(want)) {
			got = append(got, string(r.Body))
		}
		require.ElementsMatch(t, want, got)
		require.NoError(t, c.Commit(f.ctx))
		require.NoError(t, c.Close(f.ctx))
	}
	readOurs("first")

	want := f.sendRound("second")
	received, stop := f.consumeTheirs()
	var got []string
	for range want {
		got = append(got, string(f.next(received).Body))
	}
	require.ElementsMatch(t, want, got)
	require.Eventually(t, func() bool {
		stats, err := f.Stats(f.ctx, "g")
		return err == nil && *stats.Backlog == 0
	}, time.Minute, 200*time.Millisecond, "the other client commits every few seconds")
	stop()

	readOurs("third")
}

func TestBothClientsCanBeMembersAtOnce(t *testing.T) {
	f := setUp(t, api.Group{Name: "g", Pull: true})
	c, err := f.Pull(f.ctx, api.PullOptions{Group: "g", Await: 100 * time.Millisecond})
	require.NoError(t, err)
	settleAt := func(queues int) {
		for len(c.Assigned()) != queues {
			_, err := c.Poll(f.ctx, 1)
			require.NoError(t, err)
		}
	}
	settleAt(api.DefaultQueues)
	received, _ := f.consumeTheirs()
	settleAt(api.DefaultQueues / 2)

	want := f.sendRound("m")
	var ours, theirs []string
	for len(ours)+len(theirs) < len(want) {
		records, err := c.Poll(f.ctx, len(want))
		require.NoError(t, err)
		for _, r := range records {
			ours = append(ours, string(r.Body))
		}
		for len(received) > 0 {
			theirs = append(theirs, string((<-received).Body))
		}
	}
	assert.NotEmpty(t, ours)
	assert.NotEmpty(t, theirs)
	assert.ElementsMatch(t, want, append(ours, theirs...))
}
