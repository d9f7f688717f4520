package cli_test

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/anymq/anymq/cmd/anymq/internal/cli"
	"github.com/anymq/anymq/conformance/faultlink"
	"github.com/anymq/anymq/internal/testenv/testbroker"
)

func TestANewUsersWalk(t *testing.T) {
	t.Parallel()
	t.Run("memory", func(t *testing.T) { walk(t, newShell(t, "mem://walk")) })
	t.Run("sqlite", func(t *testing.T) { walk(t, newShell(t, testbroker.SQLiteURL(t))) })
	for _, kind := range testbroker.Servers() {
		t.Run(string(kind), func(t *testing.T) {
			t.Parallel()
			walk(t, newShell(t, testbroker.URL(t, kind)))
		})
	}
}

func TestWatchRidesOutAnOutage(t *testing.T) {
	t.Parallel()
	link := faultlink.Start(t, testbroker.URL(t, testbroker.Rabbit))
	s := newShell(t, link.URL())
	s.ok("declare group g --topic t")
	var out, notes screen
	ctx, interrupt := context.WithCancel(t.Context())
	wait := s.start(ctx, cli.Streams{Out: &out, Err: &notes}, "stats g --json --interval 50ms")
	out.await(t, `"backlog":0`)
	link.Cut()
	notes.await(t, "waiting for the broker")
	link.Heal()
	s.ok("send t a")
	out.await(t, `"backlog":1`)
	interrupt()
	assert.Equal(t, 130, wait())
}

func walk(t *testing.T, s *shell) {
	const config = " --config ../../../../testdata/shop.yaml"
	// A broker's counts and listings may trail what it has confirmed.
	settles := func(field, command string, want ...any) {
		t.Helper()
		got := s.column(field, command)
		for end := time.Now().Add(patience); !assert.ObjectsAreEqual(want, got) && time.Now().Before(end); got = s.column(field, command) {
			time.Sleep(100 * time.Millisecond)
		}
		require.Equal(t, want, got, command)
	}
	assert.Equal(t, s.on("declared topic orders", "declared group analytics", "declared group archive", "declared group billing"), s.ok("declare"+config))
	assert.Equal(t, "o-1\n", s.ok("send orders --id o-1 --tag paid --key k -H from=test", `{"order": 1}`))
	assert.Equal(t, 0, s.feed(strings.NewReader("two\r\nthree\r\n"), "send orders --key k").code)
	settles("backlog", "stats archive", 3.0)
	settles("lag", "stats analytics", 3.0)
	assert.ElementsMatch(t, []any{`{"order": 1}`, "two", "three"}, s.column("body", "consume archive --count 3"))

	s.reject("billing", map[string]string{"o-1": "card declined"})
	settles("id", "dlq list billing --cause DECLINED", "o-1")
	assert.Regexp(t, `^ID +TOPIC +DEAD AT +REASON +ATTEMPTS +CAUSE\no-1 +orders +\S+ +rejected +1 +card declined\n$`, s.ok("dlq list billing"))
	assert.Regexp(t, `(?s)^ID +o-1\n.*\nCause +card declined\nHeader +from: test\n.*Body +\{"order": 1\}\n$`, s.ok("dlq show billing o-1"))
	assert.Equal(t, s.on("redrove 1 dead letter of group billing"), s.ok("dlq redrive billing o-1"))
	assert.Regexp(t, `\n\S+ +o-1 +orders +1 +paid +k +\{"order": 1\}\n$`, s.ok("consume billing --count 1"))
	assert.Empty(t, s.ok("dlq list billing"))

	assert.Equal(t, "{\"order\": 1}\ntwo\nthree\n", s.ok("tail orders --to-end --raw"))
	assert.Equal(t, []any{"o-1"}, s.column("id", "tail orders --to-end --from 1h --tag paid"))
	assert.Equal(t, make([]any, 8), s.column("committed", "offsets show analytics"), "tail moves no offset")
	assert.Equal(t, "{\"order\": 1}\ntwo\n", s.ok("consume analytics --count 2 --raw --idle 1ms"))
	assert.Contains(t, s.column("lag", "offsets show analytics"), 1.0)
	s.ok("offsets reset analytics --to first --yes")
	assert.Contains(t, s.column("lag", "offsets show analytics"), 3.0)

	var out, notes screen
	ctx, interrupt := context.WithCancel(t.Context())
	wait := s.start(ctx, cli.Streams{Out: &out, Err: &notes}, "tail orders --raw")
	notes.await(t, "waiting for new messages")
	s.ok("send orders four")
	out.await(t, "four\n")
	interrupt()
	assert.Equal(t, 130, wait())
	assert.Equal(t, "four\n", out.String())

	assert.Equal(t, s.on("purged group archive"), s.ok("purge archive --yes"))
	settles("backlog", "stats archive", 0.0)
	assert.Equal(t, []any{"deleted", "deleted", "deleted", "deleted"}, s.column("action", "delete --yes"+config))
	s.fails(3, "billing", "stats billing")
}
