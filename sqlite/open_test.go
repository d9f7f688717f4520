package sqlite

import (
	"context"
	"database/sql"
	sqldriver "database/sql/driver"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/anymq/anymq"
	"github.com/anymq/anymq/api"
	"github.com/anymq/anymq/driver"
)

func TestURLsAsPeopleTypeThem(t *testing.T) {
	here, err := os.Getwd()
	require.NoError(t, err)
	home, err := os.UserHomeDir()
	require.NoError(t, err)
	for url, want := range map[string]string{
		"sqlite:q.db":                   here + "/q.db",
		"SQLite:./q.db?namespace=shop":  here + "/q.db",
		"sqlite://q.db":                 here + "/q.db",
		"sqlite://data/q.db":            here + "/data/q.db",
		"sqlite:///./q.db":              here + "/q.db",
		"sqlite:file:q.db":              here + "/q.db",
		"sqlite:../q.db":                filepath.Dir(here) + "/q.db",
		"sqlite:/var/q.db":              "/var/q.db",
		"sqlite:///var/q.db":            "/var/q.db",
		"sqlite:////var/q.db":           "/var/q.db",
		"sqlite:file:///var/q.db":       "/var/q.db",
		"sqlite:~/q.db":                 filepath.Join(home, "q.db"),
		"sqlite:///a b/me@c+d/%3F#é.db": "/a b/me@c+d/?#é.db",
	} {
		cfg, err := driver.ParseURL(url)
		require.NoError(t, err, url)
		assert.Equal(t, []string{want}, cfg.Addrs, url)
	}
	for url, cause := range map[string]string{
		"sqlite:":                      "names no file",
		"sqlite://":                    "names no file",
		"sqlite:///var/":               "names no file",
		"sqlite::memory:":              "mem://",
		"sqlite:///:memory:":           "mem://",
		"sqlite:q.db?mode=memory":      `unknown option "mode"`,
		"sqlite:q.db?_pragma=foo(off)": `unknown option "_pragma"`,
		"sqlite:100%.db":               "%25",
	} {
		_, err := driver.ParseURL(url)
		assert.ErrorIs(t, err, api.ErrInvalid, url)
		assert.ErrorContains(t, err, cause, url)
	}
}

func TestAClosedQueueIsOneFileWhateverItsName(t *testing.T) {
	t.Parallel()
	folder, name := t.TempDir(), "a b?c#d%20é.db"
	client := openBilling(t, filepath.Join(folder, name), anymq.Options{})
	send(t, client, "kept")
	require.NoError(t, client.Close(t.Context()))
	entries, err := os.ReadDir(folder)
	require.NoError(t, err)
	require.Len(t, entries, 1)
	assert.Equal(t, name, entries[0].Name())
	assert.Equal(t, []string{"kept"}, idsOf(drain(t, openBilling(t, filepath.Join(folder, name), anymq.Options{}), "billing")))
}

func TestOpenNamesWhatIsWrongAndChangesNothing(t *testing.T) {
	t.Parallel()
	folder := t.TempDir()
	notes, text := filepath.Join(folder, "notes.txt"), strings.Repeat("These are my notes.\n", 100)
	require.NoError(t, os.WriteFile(notes, []byte(text), 0o600))
	refuses := func(url string, sentinel error, cause string) {
		t.Helper()
		_, err := anymq.Open(limited(t, patience), url, nil)
		assert.ErrorIs(t, err, sentinel)
		assert.ErrorContains(t, err, cause)
	}
	refuses(urlOf(notes), api.ErrInvalid, notes+" is not a SQLite database")
	refuses(urlOf(folder), api.ErrInvalid, folder+" is a folder")
	refuses(urlOf(notes+"/q.db"), api.ErrInvalid, notes+" is not a folder")
	refuses(urlOf(folder+"/absent/q.db"), api.ErrUnavailable, "the folder "+folder+"/absent does not exist")
	refuses(urlOf(folder+"/q.db")+"?attach=true", api.ErrInvalid, "attach")

	entries, err := os.ReadDir(folder)
	require.NoError(t, err)
	assert.Len(t, entries, 1)
	after, err := os.ReadFile(notes)
	require.NoError(t, err)
	assert.Equal(t, text, string(after))
}

func TestFromDBSharesTheApplicationsFile(t *testing.T) {
	t.Parallel()
	ctx, path := limited(t, patience), newPath(t)
	db := openOwn(t, path)
	db.SetMaxOpenConns(1)
	_, err := db.Exec("CREATE TABLE accounts AS SELECT 7 AS balance")
	require.NoError(t, err)
	client, err := anymq.Connect(ctx, FromDB(db), &anymq.Options{Namespace: "shop"})
	require.NoError(t, err)
	defer client.Close(ctx)

	only, err := db.Conn(ctx)
	require.NoError(t, err)
	require.NoError(t, client.Declare(ctx, billing))
	send(t, client, "sent")
	require.NoError(t, only.Close())
	require.NoError(t, client.Close(ctx))

	var balance int
	require.NoError(t, db.QueryRow("SELECT balance FROM accounts").Scan(&balance))
	assert.Equal(t, 7, balance)
	assert.Equal(t, []string{"sent"}, idsOf(drain(t, openBilling(t, path, anymq.Options{Namespace: "shop"}), "billing")))
}

type otherDriver struct{ sqldriver.Connector }

func (d otherDriver) Driver() sqldriver.Driver { return d }

func (otherDriver) Open(string) (sqldriver.Conn, error) { return nil, sqldriver.ErrBadConn }

func TestFromDBRefusesWhatIsNoFileOfItsDriver(t *testing.T) {
	inMemory, err := sql.Open("sqlite", ":memory:")
	require.NoError(t, err)
	defer inMemory.Close()
	other := sql.OpenDB(otherDriver{})
	defer other.Close()
	for db, cause := range map[*sql.DB]string{nil: "is nil", inMemory: "use mem://", other: "otherDriver"} {
		_, err := anymq.Connect(context.Background(), FromDB(db), nil)
		assert.ErrorIs(t, err, api.ErrInvalid)
		assert.ErrorContains(t, err, cause)
	}
}

func TestMigrationsMakeWhatAClientWould(t *testing.T) {
	t.Parallel()
	byTool, byClient := newPath(t), newPath(t)
	for _, script := range Migrations() {
		_, err := openOwn(t, byTool).Exec(script)
		require.NoError(t, err)
	}
	want := schemaOf(t, byTool)
	for _, path := range []string{byTool, byClient} {
		send(t, openBilling(t, path, anymq.Options{}), "sent")
		assert.Equal(t, want, schemaOf(t, path))
	}
}

func schemaOf(t *testing.T, path string) []string {
	var schema string
	require.NoError(t, openOwn(t, path).QueryRow("SELECT group_concat(sql, ' ; ' ORDER BY name) FROM sqlite_schema").Scan(&schema))
	return strings.Fields(schema)
}
