package cli_test

import (
	"database/sql"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/anymq/anymq/api"
	"github.com/anymq/anymq/cmd/anymq/internal/cli"
	"github.com/anymq/anymq/internal/testenv/testbroker"
	"github.com/anymq/anymq/postgres"
)

func TestAConfigNamesAFileThatWasMadeFromThePrintedSchema(t *testing.T) {
	s, folder := inMemory(t), filepath.Join(t.TempDir(), "my data")
	assert.Contains(t, s.ok("schema postgres"), postgres.Migrations()[0])
	assert.Contains(t, s.column("version", "schema sqlite"), 1.0)
	s.fails(2, "postgres or sqlite", "schema amqp")

	require.NoError(t, os.Mkdir(folder, 0o700))
	db, err := sql.Open("sqlite", filepath.Join(folder, "queue.db"))
	require.NoError(t, err)
	defer db.Close()
	_, err = db.Exec(s.ok("schema sqlite"))
	require.NoError(t, err)

	t.Setenv("DATA", folder)
	config := filepath.Join(folder, "shop.yaml")
	require.NoError(t, os.WriteFile(config, []byte("url: sqlite://${DATA}/queue.db\ngroups: {g: {subscriptions: [{topic: t}]}}"), 0o600))
	for _, command := range []string{"check", "declare"} {
		var out screen
		require.Zero(t, cli.Run(t.Context(), []string{command, "--config", config}, cli.Streams{Out: &out, Err: &out}), out.String())
		assert.Contains(t, out.String(), " sqlite://"+folder+"/queue.db\n")
	}
	var group string
	require.NoError(t, db.QueryRow("SELECT name FROM anymq_groups").Scan(&group))
	assert.Equal(t, "g", group)
}

func TestAQueueGrowsFromMemoryThroughTheDatabasesToABroker(t *testing.T) {
	t.Parallel()
	from := inMemory(t)
	from.bury(api.Message{ID: "dead"}, "no good")
	from.ok("send t one two")
	for _, url := range []string{testbroker.SQLiteURL(t), testbroker.URL(t, testbroker.Postgres), testbroker.URL(t, testbroker.Rabbit)} {
		to := newShell(t, url)
		from.fails(2, "are the same", "move --yes --to", from.url)
		assert.Contains(t, from.ok("move --yes --to", to.url), "done: moved 5 messages and 1 dead letter")
		from = to
	}
	assert.ElementsMatch(t, []any{"one", "two"}, from.column("body", "consume g --count 2"))
	assert.Equal(t, []any{"no good"}, from.column("cause", "dlq list g"))
}

func TestTheOtherCommandsWorkOnTheDatabases(t *testing.T) {
	t.Parallel()
	for name, url := range map[string]string{"SQLite": testbroker.SQLiteURL(t), "PostgreSQL": testbroker.URL(t, testbroker.Postgres)} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newShell(t, url)
			r := s.run("doctor --hold 1s --backlog 50")
			require.Zero(t, r.code, r.out+r.notes)
			assert.Regexp(t, `(?m)^ok +version +`+name, r.out)
			assert.Empty(t, s.ok("topics")+s.ok("groups"))

			s.ok("declare group g --topic t --ordered")
			s.ok("send t one --id first")
			assert.Equal(t, []any{"first"}, s.column("id", "peek g"))
			assert.Empty(t, s.ok("heads list g --json"))
			s.ok("members g")
			file := filepath.Join(t.TempDir(), "shop.jsonl")
			s.ok("export --yes", file)
			assert.Empty(t, strings.TrimSpace(s.ok("peek g --json")))
			s.ok("import --yes", file)
			assert.Equal(t, []string{"one"}, s.bodies())
		})
	}
}
