package sqltest_test

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/anymq/anymq/api"
	"github.com/anymq/anymq/internal/testenv/testserver"
	"github.com/anymq/anymq/test/testdb"
)

func TestWaitingListsTheBacklogInOrder(t *testing.T) {
	onEachDatabase(t, func(t *testing.T, f *fixture) {
		var want, got []api.Message
		for i := range 40 {
			want = append(want, api.Message{ID: fmt.Sprint(i), Topic: "out", Key: fmt.Sprint("k", i), Body: []byte("body")})
		}
		f.enqueue(want...)
		for m, err := range f.Waiting(t.Context()) {
			require.NoError(t, err)
			got = append(got, *m)
		}
		assert.Equal(t, want, got)
		assert.Equal(t, 40, f.count("anymq_outbox"))
	})
}

func TestTheCommandOpensEachDatabase(t *testing.T) {
	testserver.RequireSlow(t)
	command := filepath.Join(t.TempDir(), "anymq")
	_, err := testserver.Run(exec.CommandContext(t.Context(), "go", "build", "-o", command, "../../cmd/anymq"))
	require.NoError(t, err)
	onEachDatabase(t, func(t *testing.T, f *fixture) {
		url := f.db.DSN
		if file, _, _ := strings.Cut(url, "?"); f.db.Kind == testdb.SQLite {
			url = "sqlite:" + file
		} else if f.db.Kind != testdb.PostgreSQL {
			url = "mysql://" + strings.NewReplacer("tcp(", "", ")", "").Replace(url)
		}
		f.enqueue(api.Message{ID: "first", Topic: "out"})
		out, err := testserver.Run(exec.CommandContext(t.Context(), command, "outbox", "list", "--waiting", "--json", "--database", url))
		require.NoError(t, err)
		assert.Contains(t, out, `"id":"first"`)
	})
}
