package cli_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/anymq/anymq/api"
	"github.com/anymq/anymq/cmd/anymq/internal/cli"
	"github.com/anymq/anymq/internal/testenv/testbroker"
)

var (
	promptLine = regexp.MustCompile(`(?m)^\$ anymq (.*)$`)
	shellWord  = regexp.MustCompile(`'[^']*'|\S+`)
)

// incident follows one part of the runbook: it runs that part's commands, all and in order.
type incident struct {
	*shell
	commands []string
	config   string
}

func TestTheRunbookMendsEachIncident(t *testing.T) {
	t.Parallel()
	t.Run("memory", func(t *testing.T) { followRunbook(t, "mem://runbook") })
	t.Run("sqlite", func(t *testing.T) { followRunbook(t, testbroker.SQLiteURL(t)) })
	for _, kind := range testbroker.Servers() {
		t.Run(string(kind), func(t *testing.T) { followRunbook(t, testbroker.URL(t, kind)) })
	}
}

func followRunbook(t *testing.T, url string) {
	t.Parallel()
	page, err := os.ReadFile("../../../../docs/operations.md")
	require.NoError(t, err)
	config := filepath.Join(t.TempDir(), "shop.yaml")
	require.NoError(t, os.WriteFile(config, []byte("groups: {mailer: {subscriptions: [{topic: orders, tags: [paid]}]}}"), 0o600))
	s := newShell(t, url)
	var all api.Topology
	for group, topic := range map[string]string{"billing": "payments", "ledger": "entries", "shipping": "parcels", "mailer": "orders"} {
		all.Topics = append(all.Topics, api.Topic{Name: topic, Queues: 1})
		all.Groups = append(all.Groups, api.Group{Name: group, Ordered: group == "ledger", Subscriptions: []api.Subscription{{Topic: topic}}})
	}
	require.NoError(t, s.Declare(t.Context(), all))

	incidents := map[string]func(*incident){
		"A failing dependency": (*incident).failingDependency, "A poison message in an ordered group": (*incident).poisonMessage,
		"A dead consumer": (*incident).deadConsumer, "A growing backlog": (*incident).growingBacklog,
	}
	for part := range strings.SplitSeq(string(page), "\n## ") {
		title, _, _ := strings.Cut(part, "\n")
		var commands []string
		for _, line := range promptLine.FindAllStringSubmatch(part, -1) {
			commands = append(commands, line[1])
		}
		if play := incidents[title]; play != nil || len(commands) > 0 {
			require.NotNil(t, play, "no test follows %q", title)
			delete(incidents, title)
			t.Run(title, func(t *testing.T) {
				t.Parallel()
				in := &incident{&shell{s.Client, t, s.url}, commands, config}
				play(in)
				assert.Empty(t, in.commands)
			})
		}
	}
	assert.Empty(t, incidents)
}

// next returns the runbook's next command, which must start with the given words.
func (in *incident) next(start string) (words []string) {
	in.t.Helper()
	require.NotEmpty(in.t, in.commands)
	command := in.commands[0]
	require.True(in.t, strings.HasPrefix(command, start), "the runbook goes on with %q, and not %q", command, start)
	in.commands = in.commands[1:]
	for _, word := range shellWord.FindAllString(command, -1) {
		words = append(words, strings.Replace(strings.Trim(word, "'"), "shop.yaml", in.config, 1))
	}
	return words
}

// look repeats the next command until its output matches, as a broker's figures may trail.
func (in *incident) look(start, pattern string) {
	in.t.Helper()
	words, want := in.next(start), regexp.MustCompile(pattern)
	for end := time.Now().Add(patience); ; time.Sleep(500 * time.Millisecond) {
		if r := in.run(words[0], words[1:]...); r.code == 0 && want.MatchString(r.out+r.notes) || time.Now().After(end) {
			require.Regexp(in.t, want, r.out+r.notes)
			return
		}
	}
}

// change runs the next command, which must ask first, and answers yes.
func (in *incident) change(start string) {
	in.t.Helper()
	words := in.next(start)
	in.fails(2, "add --yes", words[0], words[1:]...)
	in.ok(words[0], append(words[1:], "--yes")...)
}

// row matches a group's row of stats from its backlog on. A dot is any cell, and a number may be a bound.
func row(group, cells string) string {
	pattern := `(?m)^(\S+ +)?` + group + ` +\w+`
	for cell := range strings.FieldsSeq(cells) {
		pattern += ` +([<>]=)?` + strings.ReplaceAll(cell, ".", `\S+`)
	}
	return pattern + `( |$)`
}

func (in *incident) send(m api.Message, prefix string, from, to int) {
	var ms []api.Message
	for i := from; i < to; i++ {
		m.ID = fmt.Sprint(prefix, i)
		ms = append(ms, m)
	}
	_, err := in.SendBatch(in.t.Context(), ms)
	require.NoError(in.t, err)
}

// consume runs a member until stop is called or the test ends, and returns the IDs that it has handled.
func (in *incident) consume(opts api.PushOptions, handler api.Handler) (handled func() []string, stop func()) {
	var mu sync.Mutex
	var ids []string
	ctx, cancel := context.WithCancel(in.t.Context())
	var running sync.WaitGroup
	running.Go(func() {
		assert.NoError(in.t, in.Push(opts, func(ctx context.Context, d *api.Delivery) error {
			err := handler(ctx, d)
			mu.Lock()
			defer mu.Unlock()
			if err == nil {
				ids = append(ids, d.ID)
			}
			return err
		}).Run(ctx))
	})
	stop = func() { cancel(); running.Wait() }
	in.t.Cleanup(stop)
	return func() []string {
		mu.Lock()
		defer mu.Unlock()
		return append([]string{}, ids...)
	}, stop
}

func (in *incident) awaitHandled(handled func() []string, n int) {
	in.t.Helper()
	require.Eventually(in.t, func() bool { return len(handled()) >= n }, patience, 10*time.Millisecond)
}

func succeed(context.Context, *api.Delivery) error { return nil }

func (in *incident) failingDependency() {
	var mended atomic.Bool
	refused := errors.New("gateway: connection refused")
	handled, _ := in.consume(api.PushOptions{Group: "billing", Retry: api.Retry{MaxDeliveries: 2, Backoff: []time.Duration{time.Millisecond}}},
		func(_ context.Context, d *api.Delivery) error {
			switch {
			case mended.Load():
				return nil
			case strings.HasPrefix(d.ID, "backing-off"):
				return api.RetryAfter(10*time.Minute, refused)
			}
			return refused
		})
	in.send(api.Message{Topic: "payments"}, "pay-", 0, 3)
	in.send(api.Message{Topic: "payments"}, "backing-off-", 0, 2)
	in.look("stats", row("billing", `0 . . 2\*? . 3`)+".*3 dead letters")
	in.look("dlq list", `(?s)(pay-\d[^\n]*exhausted +2 +gateway: connection refused.*){3}`)
	mended.Store(true)
	in.change("dlq redrive")
	in.awaitHandled(handled, 3)
	in.look("stats", row("billing", "0 . 0 . . 0"))
}

func (in *incident) poisonMessage() {
	handled, _ := in.consume(api.PushOptions{Group: "ledger"}, func(_ context.Context, d *api.Delivery) error {
		if strings.Contains(string(d.Body), "ten") {
			return api.RetryAfter(10*time.Minute, errors.New("the amount is not a number"))
		}
		return nil
	})
	in.send(api.Message{Topic: "entries", Key: "account-7", Body: []byte(`{"amount": "ten"}`)}, "entry-", 0, 1)
	in.send(api.Message{Topic: "entries", Key: "account-7", Body: []byte(`{"amount": 1}`)}, "entry-", 1, 4)
	in.look("stats", row("ledger", "3")+".*1 blocked queue")
	in.look("heads list", `entry-0 +account-7 +1 +\S+ +the amount is not a number`)
	in.look("peek", `(?s)entry-0.*"ten".*blocked by entry-0 after 1 attempt`)
	assert.Empty(in.t, handled())
	in.change("heads dead-letter")
	in.look("dlq show", `(?s)entry-0.*the amount is not a number.*"ten"`)
	in.look("stats", row("ledger", "0 . 0 . . 1")+`.* 1 dead letter$`)
	in.awaitHandled(handled, 3)
	assert.Equal(in.t, []string{"entry-1", "entry-2", "entry-3"}, handled())
}

func (in *incident) deadConsumer() {
	shipper := api.PushOptions{Group: "shipping", Name: "shipper"}
	handled, stop := in.consume(shipper, succeed)
	in.send(api.Message{Topic: "parcels"}, "parcel-", 0, 1)
	in.awaitHandled(handled, 1)
	stop()
	in.send(api.Message{Topic: "parcels"}, "parcel-", 1, 6)
	in.look("stats", row("shipping", "5")+".*no member")
	in.look("members", "no member of group shipping")
	handled, _ = in.consume(shipper, succeed)
	in.look("members", fmt.Sprintf(`shipper +\S+ +%d`, os.Getpid()))
	in.look("stats", row("shipping", "0 . 0 . . 0 . . 1 -"))
	in.awaitHandled(handled, 5)
}

func (in *incident) growingBacklog() {
	started, slow := make(chan struct{}, 100), make(chan struct{})
	handled, _ := in.consume(api.PushOptions{Group: "mailer", Name: "mailer", Concurrency: 1, Prefetch: 1}, func(context.Context, *api.Delivery) error {
		started <- struct{}{}
		select {
		case <-slow:
		case <-in.t.Context().Done():
		}
		return nil
	})
	viewed := api.Message{Topic: "orders", Tag: "viewed"}
	in.send(viewed, "view-", 0, 21)
	require.Eventually(in.t, func() bool { return len(started) > 0 }, patience, 10*time.Millisecond)

	var out screen
	ctx, interrupt := context.WithCancel(in.t.Context())
	defer interrupt()
	wait := in.start(ctx, cli.Streams{Out: &out, Err: &screen{}}, strings.Join(in.next("stats mailer --watch"), " "))
	shows := func(cells string) {
		require.EventuallyWithT(in.t, func(t *assert.CollectT) { assert.Regexp(t, row("mailer", cells), out.String()) }, patience, 50*time.Millisecond)
	}
	shows("20 . 1")
	in.send(viewed, "view-", 21, 41)
	shows("40 . 1")
	interrupt()
	wait()
	in.look("members", `mailer +\S+ +\d+ +(>=)?1\n`)
	in.look("peek", `(?s)(view-\d+ +orders +1 +viewed.*){3}`)

	in.look("plan", `^- .*mailer.*paid`)
	in.change("apply")
	in.look("groups", `mailer +plain +orders\[paid\]`)
	in.send(viewed, "unwanted-", 0, 5)
	in.send(api.Message{Topic: "orders", Tag: "paid"}, "paid-", 0, 1)
	close(slow)
	in.awaitHandled(handled, 42)
	in.look("stats", row("mailer", "0 . 0"))
	assert.Contains(in.t, handled(), "paid-0")
	assert.NotContains(in.t, strings.Join(handled(), " "), "unwanted")
}
