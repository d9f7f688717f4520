package main

import (
	"fmt"
	"io"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/anymq/anymq/internal/testenv/testbroker"
	"github.com/anymq/anymq/internal/testenv/testserver"
	"github.com/anymq/anymq/test/chaos"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// TestShortRun is `make chaos SHORT=1`, and leaves out the proxy unless the slow tests are asked for.
func TestShortRun(t *testing.T) {
	sizes := map[testbroker.Kind]chaos.Config{testbroker.Rabbit: short, testbroker.RocketMQ: short}
	if testserver.Slow() && testbroker.CanProxy("rocketmq://") {
		sizes[testbroker.RocketMQProxy] = shortProxied
	}
	for kind, size := range sizes {
		t.Run(string(kind), func(t *testing.T) {
			testserver.RequireStart(t, string(kind))
			t.Parallel()
			var report strings.Builder
			err := run(t.Context(), []string{"-short", "-broker", string(kind)}, &report, t.Output())
			t.Log(report.String())
			require.NoError(t, err)
			want := fmt.Sprintf(`^%s: confirmed=%d delivered=%[2]d lost=0 duplicated=\d+ reordered=0 faults=%d slowest_recovery=[\d.]+s .*\n$`,
				kind, size.Messages, size.Faults)
			assert.Regexp(t, want, report.String())
		})
	}
}

// Three faults are the fewest that kill PostgreSQL, and each kind of process on SQLite.
func TestTinyRunOnTheDatabases(t *testing.T) {
	for _, kind := range []testbroker.Kind{testbroker.Postgres, chaos.SQLite} {
		t.Run(string(kind), func(t *testing.T) {
			testserver.RequireStart(t, string(kind))
			t.Parallel()
			var report strings.Builder
			err := run(t.Context(), []string{"-broker", string(kind), "-messages", "8000", "-faults", "3"}, &report, t.Output())
			t.Log(report.String())
			require.NoError(t, err)
			assert.Regexp(t, `confirmed=8000 delivered=8000 lost=0 duplicated=\d+ reordered=0 faults=3 `, report.String())
		})
	}
}

func TestBadFlags(t *testing.T) {
	assert.ErrorContains(t, run(t.Context(), []string{"-broker", "kafka"}, io.Discard, io.Discard), "kafka")
	assert.ErrorContains(t, run(t.Context(), []string{"-messages", "100"}, io.Discard, io.Discard), "2000 messages")
	assert.ErrorContains(t, run(t.Context(), []string{"-faults", "-1"}, io.Discard, io.Discard), "one fault")
}
