package rocketmq

import (
	"bytes"
	"compress/zlib"
	"context"
	"errors"
	"io"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/anymq/anymq/api"
	"github.com/anymq/anymq/driver"
	"github.com/anymq/anymq/internal/testenv/testbroker"
	"github.com/anymq/anymq/rocketmq/internal/transport"
)

// The broker's system flags for each codec.
const (
	flagOldZlib = 0x001
	flagLZ4     = 0x101
	flagZstd    = 0x201
	flagZlib    = 0x301
)

func compress(t *testing.T, flag int, body string) string {
	var out bytes.Buffer
	var w io.WriteCloser = zlib.NewWriter(&out)
	switch flag {
	case 0:
		return body
	case flagLZ4:
		w = lz4.NewWriter(&out)
	case flagZstd:
		w, _ = zstd.NewWriter(&out, zstd.WithEncoderConcurrency(1), zstd.WithWindowSize(1<<20))
	}
	_, err := io.WriteString(w, body)
	require.NoError(t, errors.Join(err, w.Close()))
	return out.String()
}

func TestForeignMessagesSurviveEveryPath(t *testing.T) {
	body := strings.Repeat("body ", 2000)
	long := strings.Repeat("v", 32000)
	for name, c := range map[string]struct {
		flag       int
		properties string
		want       api.Message
	}{
		"no properties": {},
		"old zlib":      {flag: flagOldZlib},
		"zlib":          {flag: flagZlib},
		"zstd":          {flag: flagZstd},
		"lz4":           {flag: flagLZ4},
		"junk":          {properties: "ANYMQ_ATTEMPT\x01many\x02ANYMQ_EXPIRES_AT\x01soon\x02ANYMQ_HEADERS\x01?\x02ANYMQ_EMPTY\x011\x02"},
		"forged":        {properties: "ANYMQ_ATTEMPT\x0199\x02ANYMQ_ORPHANED\x011\x02ANYMQ_TOPIC\x01other\x02POP_CK\x010 1 1 1 0 b 0 0\x02"},
		"native fields": {
			properties: "TAGS\x01tag\x02KEYS\x01a b\x02__SHARDINGKEY\x01key\x02__TypeId__\x01Order\x02",
			want:       api.Message{Tag: "tag", Key: "key", Headers: map[string]string{"KEYS": "a b", "__TypeId__": "Order"}},
		},
		"full properties": {properties: "h\x01" + long + "\x02", want: api.Message{Headers: map[string]string{"h": long}}},
	} {
		t.Run(name, func(t *testing.T) {
			f := shared(t)
			q := f.bareTopic("t")
			f.subscribe(plain, "t")
			require.Zero(t, f.rawSend(q, c.flag, c.properties, compress(t, c.flag, body)))
			s := f.consume("g")
			first := f.one(s)
			c.want.ID, c.want.Topic, c.want.Body = first.Message.ID, "t", []byte(body)
			require.NotEmpty(t, c.want.ID)
			require.Equal(t, driver.Lease{Message: c.want, SentAt: time.UnixMilli(1700000000000), Receipt: first.Receipt, Attempt: 1}, first)

			require.NoError(t, s.Close(f.ctx)) // the broker revives it
			s = f.consume("g")
			revived := f.one(s)
			require.Equal(t, c.want, revived.Message)
			f.settle(s, retry, revived)
			retried := f.one(s)
			require.Equal(t, 3, retried.Attempt)
			dead := reject
			dead.Cause = strings.Repeat("c", api.MaxCauseBytes)
			f.settle(s, dead, retried)
			letter := f.deadLetters("g", driver.Keep)[0]
			assert.Equal(t, c.want, letter.Message)
			assert.Equal(t, first.SentAt, letter.SentAt)
		})
	}
}

func TestAnUnreadableMessageDiesAlone(t *testing.T) {
	for name, g := range map[string]api.Group{"plain": plain, "ordered": ordered} {
		t.Run(name, func(t *testing.T) {
			f := shared(t)
			q := f.bareTopic("t")
			f.subscribe(g, "t")
			bomb := compress(t, flagZstd, strings.Repeat("0", api.MaxBodyBytes+1))
			require.Zero(t, f.rawSend(q, flagZstd, "", bomb))
			require.Zero(t, f.rawSend(q, flagZlib, "", "not zlib"))
			f.send(messages("healthy")...)
			assert.Equal(t, []string{"healthy"}, f.drain(f.consume("g"), 1))
			letters := f.deadLetters("g", driver.Keep)
			require.Len(t, letters, 2)
			assert.Contains(t, letters[0].Cause, "decompresses to more than")
			assert.Equal(t, bomb, string(letters[0].Body))

			log, err := f.OpenLog(f.ctx, driver.LogSpec{Topics: []string{"t"}})
			require.NoError(t, err)
			page, err := log.Read(f.ctx, driver.Span{Queue: api.Queue{Topic: "t", ID: f.broker().Name() + ":0"}, Offset: 1, Max: 1})
			require.NoError(t, err)
			assert.Contains(t, page.Records[0].Headers["anymq-unreadable"], "cannot be decompressed")
		})
	}
}

func TestAttachUsesAnotherClientsObjects(t *testing.T) {
	f := shared(t)
	f.bareTopic("t")
	f.bareGroup("g")
	before, a := f.objects(), f.another(attached)
	assert.NotEmpty(t, a.Capabilities().Caveats)
	_, err := a.Consume(f.ctx, driver.ConsumeSpec{Group: "g"})
	assert.ErrorIs(t, err, api.ErrInvalid, "nothing says what its topics are")
	assert.ErrorIs(t, a.Declare(f.ctx, api.Topology{Topics: []api.Topic{{Name: "missing"}}}), api.ErrUnknownTopic)
	assert.ErrorIs(t, a.Declare(f.ctx, api.Topology{Topics: []api.Topic{{Name: "t", Queues: 2}}}), api.ErrInvalid)
	assert.ErrorIs(t, a.Remove(f.ctx, driver.Removal{Topics: []string{"t"}}), errors.ErrUnsupported)
	assert.Empty(t, a.deadLetters("g", driver.Keep))

	a.subscribe(plain, "t")
	a.send(messages("first", "second")...)
	s := a.consume("g")
	leases := a.fetch(s, 2, patience)
	assert.Equal(t, before, f.objects())
	began := time.Now()
	a.settle(s, driver.Outcome{Verb: driver.Retry, Delay: time.Second}, leases[0])
	again := a.one(s)
	assert.GreaterOrEqual(t, time.Since(began), time.Second)
	assert.Equal(t, 2, again.Attempt)
	assert.False(t, again.Orphaned)

	// The first dead letter has the broker make the topic, which takes the second.
	a.settle(s, reject, again)
	a.settle(s, reject, leases[1])
	letters := a.deadLetters("g", driver.Keep)
	require.Len(t, letters, 2)
	assert.Equal(t, again.Message, letters[0].Message)
	assert.Equal(t, leases[1].Message, letters[1].Message)
	assert.Equal(t, reject.Cause, letters[1].Cause)
	assert.ErrorIs(t, a.DeadLetters(f.ctx, "g", func(*api.DeadLetter) driver.DeadAction { return driver.Redrive }), errors.ErrUnsupported)

	// Now that the group has offsets, a client need not be told its topics.
	a.send(messages("third")...)
	uninformed := f.another(attached)
	assert.Equal(t, []string{"third"}, uninformed.drain(uninformed.consume("g"), 1))
}

func TestGivingBackNeverCostsAForeignGroupsLastAttempt(t *testing.T) {
	f := shared(t)
	f.bareTopic("t")
	f.bareGroup("g")
	a := f.another(attached)
	a.subscribe(plain, "t")
	a.send(messages("m")...)
	s, err := a.Consume(f.ctx, driver.ConsumeSpec{Group: "g", MaxDeliveries: 1})
	require.NoError(t, err)
	a.settle(s, driver.Outcome{Verb: driver.Release}, a.one(s))
	again := a.one(s)
	assert.Equal(t, again.Attempt > 1, again.Unproven, "attempt %d", again.Attempt)
	assert.Equal(t, testbroker.RocketMQBefore("5.5"), again.Unproven)
}

func TestAttachLosesNoDeadLetterThatTheBrokerDrops(t *testing.T) {
	f := shared(t)
	f.bareTopic("t")
	require.Zero(t, f.raw(200, nil, `{"groupName":"`+f.names.Stored("g")+`","retryQueueNums":0}`).Code)
	a := f.another(attached)
	a.subscribe(plain, "t")
	a.send(messages("m")...)
	s := a.consume("g")
	errs := s.Settle(f.ctx, outcomes(reject, a.one(s)), nil)
	require.Len(t, errs, 1)
	assert.ErrorContains(t, errs[0], "retryQueueNums")
}

func TestAttachReadsAConfiguredSubscription(t *testing.T) {
	f := shared(t)
	q := f.bareTopic("team%t")
	require.NoError(t, f.broker().PutGroup(f.ctx, transport.Group{
		Name: f.names.Stored("g"), Ordered: true, Entries: []transport.Entry{{Topic: q.Topic, Type: "TAG", Expression: "b || a"}},
	}))
	state, err := f.another(attached).Describe(f.ctx, driver.Ref{Group: "g"})
	require.NoError(t, err)
	assert.Equal(t, api.Group{Name: "g", Ordered: true, Subscriptions: []api.Subscription{{Topic: "team%t", Tags: []string{"a", "b"}}}}, state.Group)
}

func TestAttachUsesADeclaredGroupInFull(t *testing.T) {
	f := shared(t)
	f.subscribe(plain, "t")
	a := f.another(attached)
	a.subscribe(plain, "t")
	assert.ErrorIs(t, a.Declare(f.ctx, api.Topology{Groups: []api.Group{ordered}}), api.ErrInvalid)
	a.send(messages("m")...)
	s := a.consume("g")
	a.settle(s, reject, a.one(s))
	require.Len(t, a.deadLetters("g", driver.Redrive), 1)
	assert.Equal(t, 1, a.one(s).Attempt)
}

func TestAForwardedMessageIsNotPassedOver(t *testing.T) {
	f := shared(t)
	f.topic("t", 1)
	f.subscribe(plain, "t")
	q := transport.Queue{Topic: f.names.Stored("t")}
	marked := func(id, mark, topic string) string {
		return "UNIQ_KEY\x01" + id + "\x02" + mark + "\x010123456789\x02ANYMQ_MARKED_IN\x01" + topic + "\x02"
	}
	// What rawSend sends was born long before the topic.
	require.Zero(t, f.rawSend(q, 0, marked("outlived", "ANYMQ_TOPIC_ID", q.Topic), "x"))
	require.Zero(t, f.rawSend(q, 0, marked("for another group", "ANYMQ_GROUP_ID", q.Topic), "x"))
	require.Zero(t, f.rawSend(q, 0, marked("delayed", "ANYMQ_TOPIC_ID", "other"), "x"))
	require.Zero(t, f.rawSend(q, 0, marked("redriven", "ANYMQ_GROUP_ID", "other"), "x"))
	require.NoError(t, f.tasks.Retry(f.ctx, func(ctx context.Context) error {
		return f.broker().Send(ctx, q, []transport.Outgoing{{Properties: []byte(marked("replicated", "ANYMQ_TOPIC_ID", q.Topic)), Body: []byte("x")}})
	}))
	f.send(messages("last")...)
	want := []string{"delayed", "redriven", "replicated", "last"}

	log, err := f.OpenLog(f.ctx, driver.LogSpec{Topics: []string{"t"}})
	require.NoError(t, err)
	var read []string
	for span := (driver.Span{Queue: api.Queue{Topic: "t", ID: f.broker().Name() + ":0"}, Max: 1}); !slices.Contains(read, "last"); {
		page, err := log.Read(f.ctx, span)
		require.NoError(t, err)
		read, span.Offset = append(read, page.Records[0].ID), page.Records[0].Offset+1
	}
	require.Equal(t, want, read)
	assert.Equal(t, want, f.drain(f.consume("g"), len(want)))
}

func TestDeclareTakesNothingFromARunningForeignConsumer(t *testing.T) {
	f := shared(t)
	require.NoError(t, f.broker().PutGroup(f.ctx, transport.Group{Name: f.names.Stored("g"), Entries: []transport.Entry{
		{Topic: f.bareTopic("t").Topic, Type: "TAG", Expression: "*"},
		{Topic: f.bareTopic("u").Topic, Type: "TAG", Expression: "*"},
	}}))
	a := f.another(attached)
	s := a.consume("g")
	a.subscribe(plain, "t", "x")
	a.send(api.Message{ID: "other tag", Topic: "t", Tag: "y"}, api.Message{ID: "other topic", Topic: "u"})
	assert.ElementsMatch(t, []string{"other tag", "other topic"}, a.drain(s, 2))
}
