package projecttest

import (
	"context"
	"crypto/rand"
	"fmt"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/anymq/anymq"
	"github.com/anymq/anymq/api"
	"github.com/anymq/anymq/internal/testenv/testbroker"
	_ "github.com/anymq/anymq/memory"
	_ "github.com/anymq/anymq/postgres"
	_ "github.com/anymq/anymq/rabbit"
	_ "github.com/anymq/anymq/rocketmq"
	_ "github.com/anymq/anymq/rocketmq/proxy"
	_ "github.com/anymq/anymq/sqlite"
)

const (
	proxyColumn = "RocketMQ's proxy"
	// firstPortOnly is the footnote of what the proxy lacks on its port for gRPC alone.
	firstPortOnly = "¹"
)

var (
	linkText   = regexp.MustCompile(`\[(.*)\]`)
	codeSpan   = regexp.MustCompile("`([^`]+)`")
	apiFeature = regexp.MustCompile(`\bFeature(\w+) +Feature = `)
)

// differences returns the rows of the table in docs/differences.md, the headings first. A row's cells are its subject,
// its names in Capabilities, and one for each backend.
func differences(t *testing.T) (rows [][]string) {
	for line := range strings.Lines(files(t, "differences.md")["docs/differences.md"]) {
		if inside, isRow := strings.CutPrefix(line, "| "); isRow {
			cells := strings.Split(strings.TrimSuffix(inside, "|\n"), "|")
			for i := range cells {
				cells[i] = strings.TrimSpace(cells[i])
			}
			rows = append(rows, cells)
		}
	}
	return rows
}

func urlOf(t *testing.T, backend string) string {
	switch backend {
	case "Memory":
		return "mem://"
	case "SQLite":
		return "sqlite:" + filepath.Join(t.TempDir(), "queue.db")
	}
	kind, known := map[string]testbroker.Kind{
		"PostgreSQL": testbroker.Postgres, "RabbitMQ": testbroker.Rabbit, "RocketMQ": testbroker.RocketMQ, proxyColumn: testbroker.RocketMQProxy,
	}[backend]
	require.True(t, known, "the table has a column for %s", backend)
	return testbroker.URL(t, kind)
}

func open(t *testing.T, url, namespace string) *anymq.Client {
	client, err := anymq.Open(t.Context(), url, &anymq.Options{Namespace: namespace})
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, client.Close(context.Background())) })
	return client
}

func yesOrNo(is bool) string {
	if is {
		return "yes"
	}
	return "no"
}

// cells returns what the table must say for each name in Capabilities.
func cells(t *testing.T, caps api.Capabilities) map[string]string {
	limits := caps.Limits()
	want := map[string]string{
		"Lateness":           fmt.Sprintf("%g s", caps.Lateness.Seconds()),
		"Limits().BodyBytes": fmt.Sprintf("%g KiB", float64(limits.BodyBytes)/1024),
		"Limits().Delay":     fmt.Sprintf("%g h", limits.Delay.Hours()),
		"Limits().Backoff":   fmt.Sprintf("%g h", limits.Backoff.Hours()),
	}
	assert.Equal(t, api.MaxHeaderBytes, limits.HeaderBytes, "the table has no row for this limit")
	for field, value := range reflect.ValueOf(caps).Fields() {
		// Only attach mode, which the table leaves to the backends' pages, has a default exchange.
		if value.Kind() == reflect.Bool && field.Name != "DefaultExchange" {
			want[field.Name] = yesOrNo(value.Bool())
		}
	}
	for name, text := range files(t, ".go") {
		if strings.HasPrefix(name, "api/") {
			for _, feature := range apiFeature.FindAllStringSubmatch(text, -1) {
				want["Feature"+feature[1]] = yesOrNo(caps.Has(api.Feature(feature[1])))
			}
		}
	}
	return want
}

// eachBackend runs test for each backend of the table, with the rows and the column that it has in them.
func eachBackend(t *testing.T, test func(t *testing.T, backend string, rows [][]string, column int)) {
	t.Parallel()
	rows := differences(t)
	for column := 2; column < len(rows[0]); column++ {
		backend := linkText.FindStringSubmatch(rows[0][column])[1]
		t.Run(backend, func(t *testing.T) {
			t.Parallel()
			test(t, backend, rows[1:], column)
		})
	}
}

func TestTheTableOfDifferencesMatchesCapabilities(t *testing.T) {
	eachBackend(t, func(t *testing.T, backend string, rows [][]string, column int) {
		url := urlOf(t, backend)
		want := cells(t, open(t, url, "").Capabilities())
		if backend == proxyColumn {
			for name, cell := range cells(t, open(t, testbroker.GRPCOnly(t, url), "").Capabilities()) {
				if cell != want[name] {
					want[name] += firstPortOnly
				}
			}
		}
		table := map[string]string{}
		for _, row := range rows {
			for _, name := range codeSpan.FindAllStringSubmatch(row[1], -1) {
				table[name[1]] = row[column]
			}
		}
		assert.Equal(t, want, table)
	})
}

func TestTheTableOfDifferencesSaysWhoReplaysHistory(t *testing.T) {
	eachBackend(t, func(t *testing.T, backend string, rows [][]string, column int) {
		ctx, cancel := context.WithTimeout(t.Context(), 3*time.Minute)
		defer cancel()
		namespace := "differences-" + rand.Text()[:8]
		client := open(t, urlOf(t, backend), namespace)
		owner, topic := client, api.Topic{Name: "orders", Queues: 1}
		group := api.Group{Name: "audit", Pull: true, Subscriptions: []api.Subscription{{Topic: "orders"}}}
		if backend == proxyColumn {
			owner, topic.Type, group.Shared = open(t, urlOf(t, "RocketMQ"), namespace), api.TopicFIFO, true
		}
		defer func() { assert.NoError(t, owner.DeleteNamespace(context.Background())) }()
		declareAndSend := func(topology api.Topology, body string) {
			require.NoError(t, owner.Declare(ctx, topology))
			require.NoError(t, client.Declare(ctx, topology))
			_, err := client.Send(ctx, api.Message{Topic: "orders", Key: "one", Body: []byte(body)})
			require.NoError(t, err)
		}
		declareAndSend(api.Topology{Topics: []api.Topic{topic}}, "before the group")
		declareAndSend(api.Topology{Topics: []api.Topic{topic}, Groups: []api.Group{group}}, "after the group")

		consumer, err := client.Pull(ctx, api.PullOptions{Group: "audit"})
		require.NoError(t, err)
		defer consumer.Close(ctx)
		var records []*api.Record
		for len(records) == 0 {
			records, err = consumer.Poll(ctx, 1)
			require.NoError(t, err)
		}
		row := slices.IndexFunc(rows, func(row []string) bool { return strings.HasPrefix(row[0], "A new Pull group replays") })
		require.NotEqual(t, -1, row)
		assert.Equal(t, yesOrNo(string(records[0].Body) == "before the group"), strings.TrimSuffix(rows[row][column], firstPortOnly))
	})
}
