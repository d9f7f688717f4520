package jointest_test

import (
	"context"
	"database/sql"
	"encoding/json"
	"log"
	"math/rand/v2"
	"os"
	"os/exec"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/anymq/anymq"
	"github.com/anymq/anymq/api"
	"github.com/anymq/anymq/internal/testenv/testchild"
	"github.com/anymq/anymq/internal/testenv/testserver"
	"github.com/anymq/anymq/sqlmq"
)

const (
	childVariable = "ANYMQ_TEST_JOIN_CHILD"
	// callsPerLife is how many handler calls a child completes before it is killed.
	callsPerLife = 8
)

var survivingKills = api.PushOptions{Group: "in", Concurrency: 4, Lease: time.Second, Retry: api.Retry{MaxDeliveries: api.Unlimited, Backoff: quickly.Backoff}}

// childMain is killed just after one handler's commit, before its consumer has settled the
// message. The other handlers are then at any point of their transactions.
func childMain(encoded string) {
	var p place
	if err := json.Unmarshal([]byte(encoded), &p); err != nil {
		log.Fatal(err)
	}
	ctx := context.Background()
	client := must(anymq.Open(ctx, p.URL, nil))
	handle := must(must(sqlmq.New(must(sql.Open(p.Driver, p.DSN)), p.Dialect, nil)).Join(client)).
		Handle(func(ctx context.Context, tx *sql.Tx, d *api.Delivery) error {
			defer time.Sleep(rand.N(2 * time.Millisecond))
			return applyInHandler(ctx, tx, d)
		})
	var calls atomic.Int64
	log.Fatal(client.Push(survivingKills, func(ctx context.Context, d *api.Delivery) error {
		err := handle(ctx, d)
		if calls.Add(1) == callsPerLife {
			testchild.KillSelf()
		}
		return err
	}).Run(ctx))
}

func TestEffectsHappenExactlyOnceThroughKills(t *testing.T) {
	onBoth(t, func(t *testing.T, f *fixture) {
		kills := 2
		if testserver.Slow() {
			kills = 40
		}
		ids := numbers(3 * callsPerLife * kills)
		var ms []api.Message
		for _, id := range ids {
			ms = append(ms, api.Message{Topic: "in", ID: id})
		}
		must(f.SendBatch(f.ctx, ms))
		for range kills {
			cmd := exec.Command(must(os.Executable()))
			cmd.Env = append(os.Environ(), childVariable+"="+string(must(json.Marshal(f.place))))
			child := must(testchild.Start(cmd, func(string) {}))
			require.Error(t, child.Wait(f.ctx))
			require.Equal(t, -1, child.ExitCode(), child.Stderr())
		}
		f.start(f.Push(survivingKills, f.joined.Handle(applyInHandler)))
		assert.Zero(t, f.awaitEmpty("in"))
		f.assertApplied(ids...)
	})
}
