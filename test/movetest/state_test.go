package movetest

import (
	"bytes"
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/anymq/anymq"
	"github.com/anymq/anymq/api"
	"github.com/anymq/anymq/driver"
	"github.com/anymq/anymq/internal/jsonline"
	"github.com/anymq/anymq/internal/testenv/testbroker"
)

type file struct{ bytes.Buffer }

func (*file) Sync() error { return nil }

const topologyLine = `{"anymq_export":1,"topics":[{"name":"t","queues":2,"log":true}],"groups":[` +
	`{"name":"ordered","ordered":true,"subscriptions":[{"topic":"t"}]},{"name":"plain","subscriptions":[{"topic":"t","tags":["a"]}]},` +
	`{"name":"pull","pull":true,"subscriptions":[{"topic":"t"}]},{"name":"pull2","pull":true,"subscriptions":[{"topic":"t"}]}]}`

// export runs until nothing but delays can be left, and returns the lines of the messages.
func (b broker) export() (api.MoveReport, []string) {
	var out file
	for {
		report, err := b.Export(b.ctx, &out, nil)
		require.NoError(b.t, err)
		var backlog int64
		for _, g := range report.Groups {
			backlog += g.Left.Backlog.Value + g.Left.DeadLetters.Value
		}
		if backlog > 0 {
			continue
		}
		var lines []string
		for line := range strings.Lines(out.String()) {
			if line = strings.TrimSpace(line); line != topologyLine {
				lines = append(lines, line)
			}
		}
		return report, lines
	}
}

func TestAnExportGivesBackWhatWasImported(t *testing.T) {
	t.Parallel()
	const fields = `"topic":"t","tag":"a","key":"k","headers":{"x-h":"é"},"sent_at":"2026-01-01T00:00:00.001Z","expires_at":"2126-01-01T00:00:00Z",` +
		`"content_type":"image/png","content_encoding":"gzip","correlation_id":"c","reply_to":"r","type":"t","app_id":"a","priority":3`
	line := func(id, state string) string {
		return fmt.Sprintf(`{"id":%q,%s,%s,"body_base64":"/wA="}`, id, fields, state)
	}
	lines := []string{
		line("first", `"group":"ordered","attempt":1`),
		line("failed", `"group":"ordered","attempt":5`),
		line("behind", `"group":"ordered","attempt":1`),
		line("retried", `"group":"plain","attempt":3`),
		line("record", `"group":"pull","attempt":1`),
		line("other record", `"group":"pull2","attempt":1`),
		line("dead", `"group":"plain","attempts":16,"reason":"exhausted","cause":"no\ngood","dead_at":"2026-01-02T00:00:00.002Z"`),
		line("expired", `"group":"ordered","attempts":0,"reason":"expired","cause":"late","dead_at":"2026-01-02T00:00:00Z"`),
		`{"id":"","topic":"gone","group":"ordered","attempt":1,"body":""}`,
	}
	for _, kind := range append(testbroker.Servers(), sqlite) {
		t.Run(string(kind), func(t *testing.T) {
			t.Parallel()
			b := newBroker(t, kind, 5*time.Minute)
			_, err := b.Import(b.ctx, strings.NewReader(topologyLine+"\n"+strings.Join(lines, "\n")), nil)
			require.NoError(t, err)
			_, got := b.export()
			assert.ElementsMatch(t, lines, got)

			alias, err := anymq.Open(b.ctx, b.url+"&name=alias", nil)
			require.NoError(t, err)
			defer alias.Close(b.ctx)
			_, err = anymq.Move(b.ctx, b.Client, alias, nil)
			assert.ErrorContains(t, err, "are the same")
		})
	}
}

// failOnce makes a group's next message wait for an hour.
func (b broker) failOnce(group string) {
	source, err := b.backend.Consume(b.ctx, driver.ConsumeSpec{Group: group})
	require.NoError(b.t, err)
	leases, err := source.Fetch(b.ctx, driver.Demand{Max: 1, Run: 1, Hold: time.Minute})
	require.NoError(b.t, err)
	require.Nil(b.t, source.Settle(b.ctx, []driver.Outcome{{Receipt: leases[0].Receipt, Verb: driver.Retry, Delay: time.Hour}}, nil))
	require.NoError(b.t, source.Close(b.ctx))
}

func TestRabbitMQGivesUpLongDelaysAndBackoffsAtOnce(t *testing.T) {
	t.Parallel()
	b := newBroker(t, testbroker.Rabbit, 5*time.Minute)
	_, err := b.Import(b.ctx, strings.NewReader(topologyLine), nil)
	require.NoError(t, err)
	due := time.UnixMilli(time.Now().Add(2 * time.Hour).UnixMilli())
	_, err = b.SendBatch(b.ctx, []api.Message{{ID: "now", Topic: "t", Tag: "a"}, {ID: "later", Topic: "t", Tag: "b", Key: "k", DeliverAt: due}})
	require.NoError(t, err)
	before := time.Now()
	b.failOnce("plain")
	after := time.Now()
	b.failOnce("ordered")

	report, lines := b.export()
	assert.True(t, report.Done)
	byGroup := map[string]jsonline.Message{}
	for _, text := range lines {
		var line jsonline.Message
		require.NoError(t, json.Unmarshal([]byte(text), &line))
		byGroup[line.Group] = line
	}
	require.Len(t, lines, 5)
	assert.Equal(t, []string{"later", "t", "b", "k"}, []string{byGroup[""].ID, byGroup[""].Topic, byGroup[""].Tag, byGroup[""].Key})
	assert.True(t, due.Equal(byGroup[""].DeliverAt))
	assert.Equal(t, []int{2, 2}, []int{byGroup["plain"].Attempt, byGroup["ordered"].Attempt})
	assert.WithinRange(t, byGroup["plain"].RetryAt, before.Add(time.Hour-time.Second), after.Add(time.Hour+time.Second))
}

func TestRocketMQIsNotDoneWhileItHasATimer(t *testing.T) {
	t.Parallel()
	b := newBroker(t, testbroker.RocketMQ, 5*time.Minute)
	_, err := b.Import(b.ctx, strings.NewReader(topologyLine), nil)
	require.NoError(t, err)
	_, err = b.Send(b.ctx, api.Message{Topic: "t", DeliverAt: time.Now().Add(time.Hour)})
	require.NoError(t, err)
	report, lines := b.export()
	assert.False(t, report.Done)
	assert.EqualValues(t, 1, report.Groups[0].Left.Delayed.Value)
	assert.Empty(t, lines)
}
