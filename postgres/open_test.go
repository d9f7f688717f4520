package postgres_test

import (
	"database/sql"
	"fmt"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/jackc/pgx/v5/stdlib"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/anymq/anymq"
	"github.com/anymq/anymq/api"
	"github.com/anymq/anymq/conformance/faultlink"
	"github.com/anymq/anymq/driver"
	"github.com/anymq/anymq/internal/testenv/testbroker"
	"github.com/anymq/anymq/postgres"
)

func closedAddress(t *testing.T) string {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	require.NoError(t, l.Close())
	return l.Addr().String()
}

// It is not parallel, because it sets variables.
func TestURLsThatPsqlTakes(t *testing.T) {
	server := testbroker.Start(t, testbroker.Postgres, &testbroker.Options{TLS: true, Settings: map[string]string{"fsync": "off"}})
	_, password := server.Credentials()
	_, port, _ := net.SplitHostPort(server.Addr())
	user, admin := "postgres:"+password+"@", connect(t, server.URL())
	exec(t, admin, "CREATE SCHEMA by_path; CREATE SCHEMA by_options")
	passfile := filepath.Join(t.TempDir(), "pgpass")
	require.NoError(t, os.WriteFile(passfile, []byte("127.0.0.1:"+port+":*:postgres:"+password+"\n"), 0o600))

	for name, url := range map[string]string{
		"the long scheme":      "postgresql://" + user + server.Addr(),
		"several hosts":        "postgres://" + user + closedAddress(t) + "," + server.Addr() + "/postgres?target_session_attrs=read-write",
		"a socket as the host": "postgres://" + user + url.PathEscape(server.SocketDir()) + ":" + port + "/postgres",
		"only options":         "postgres:///postgres?host=" + server.SocketDir() + "&port=" + port + "&user=postgres&password=" + password,
		"a password file":      "postgres://postgres@" + server.Addr() + "?passfile=" + passfile,
		"verified TLS":         server.URL() + "?sslmode=verify-full&ssl_min_protocol_version=TLSv1.3&sslrootcert=" + server.Certificates().CA,
		"an address":           "postgres://" + user + "db.invalid:" + port + "?hostaddr=127.0.0.1",
		"libpq's own options":  server.URL() + "?keepalives=1&gssencmode=disable&client_encoding=UTF8&connect_timeout=60&fallback_application_name=x",
		"search_path":          server.URL() + "?search_path=by_path&namespace=shop",
		"options":              server.URL() + "?options=-c%20search_path%3Dby_options",
	} {
		t.Run(name, func(t *testing.T) { expectToWork(t, open(t, url, plain)) })
	}
	assert.Equal(t, "shop", query[string](t, admin, "SELECT name FROM by_path.anymq_namespaces"))
	assert.Equal(t, int64(1), query[int64](t, admin, "SELECT count(*) FROM by_options.anymq_groups"))

	t.Run("variables", func(t *testing.T) {
		for name, value := range map[string]string{"PGHOST": "127.0.0.1", "PGPORT": port, "PGUSER": "postgres", "PGPASSWORD": password} {
			t.Setenv(name, value)
		}
		expectToWork(t, open(t, "postgres://", plain))
	})
	t.Run("the client's options win", func(t *testing.T) {
		client, err := anymq.Open(t.Context(), "postgres://x:y@"+server.Addr()+"/postgres", &anymq.Options{Name: "till", Username: "postgres", Password: password})
		require.NoError(t, err)
		adopt(t, client, plain)
		assert.Positive(t, query[int64](t, admin, "SELECT count(*) FROM pg_stat_activity WHERE application_name = 'till'"))
	})
	t.Run("the doctor reads the settings", func(t *testing.T) {
		broker := must(driver.Open(t.Context(), must(driver.ParseURL(server.URL()))))
		defer broker.Close(t.Context())
		examiner, ok := driver.As[driver.Examiner](broker)
		require.True(t, ok)
		found, verdicts := examiner.Examine(t.Context(), ""), map[string]api.Verdict{}
		for _, finding := range found.Findings {
			verdicts[finding.Check] = finding.Verdict
		}
		assert.Subset(t, verdicts, map[string]api.Verdict{"fsync": api.VerdictFailed, "autovacuum": api.VerdictOK, "old snapshots": api.VerdictOK})
		require.Len(t, found.Clocks, 1)
		assert.WithinRange(t, found.Clocks[0].Time, found.Clocks[0].Asked.Add(-time.Millisecond), found.Clocks[0].Answered)
	})

	for url, want := range map[string]struct {
		kind error
		says string
	}{
		server.URL() + "?sslmode=verify-full":                            {api.ErrDenied, "certificate"},
		server.URL() + "?sslmode=verify-ca":                              {api.ErrDenied, "certificate"},
		server.URL() + "_missing":                                        {api.ErrInvalid, "does not exist"},
		server.URL() + "?search_path=missing":                            {api.ErrInvalid, "search_path"},
		server.URL() + "?options=-c%20nonesuch%3D1":                      {api.ErrInvalid, "nonesuch"},
		server.URL() + "?options=-cdefault_transaction_read_only%3Don":   {api.ErrUnavailable, "read only"},
		server.URL() + "?attach=true":                                    {api.ErrInvalid, "attach"},
		"postgres://" + user + closedAddress(t) + "," + closedAddress(t): {api.ErrUnavailable, "refused"},
	} {
		_, err := anymq.Open(t.Context(), url, quiet())
		require.ErrorIs(t, err, want.kind, url)
		assert.ErrorContains(t, err, want.says)
		assert.NotContains(t, err.Error(), password)
		assert.NotContains(t, err.Error(), "\n")
	}
}

func TestBadURLsNameTheCauseAndHideThePassword(t *testing.T) {
	for raw, cause := range map[string]string{
		"postgres:u:secret@h":                       "must have //",
		"postgres://u:a@secret@h/db":                "%40",
		"postgres://u:1/secret@h/db":                "%2F",
		"postgres://u:secret%@h/db":                 "%25",
		"postgres://u:1/x?secret@h/db":              "option=value",
		"postgres://h?user=me@a&password=secret":    "/ before",
		"postgres://h:1?password=my@secret":         "/ before",
		"postgres://h/db&password=secret":           "after a ?",
		"postgres://u@h;Password=secret":            "after a ?",
		"postgres://u:secret":                       "invalid port",
		"postgres://u:secret@h?sslmode=maybe":       "sslmode",
		"postgres://u:secret@h?namspace=shop":       `unknown option "namspace"`,
		"postgres://h?password=my&secret=x":         "%26",
		"postgres://u:secret@h?sslcrl=revoked.pem":  "cannot honour",
		"postgres://u:secret@h?gssencmode=require":  "cannot honour",
		"postgres://u:secret@/db?hostaddr=10.0.0.1": "give it as the host",
		"postgres://u:secret@h?pool_max_conns=0":    "pool_max_conns",
	} {
		_, err := driver.ParseURL(raw)
		require.ErrorIs(t, err, api.ErrInvalid, raw)
		assert.ErrorContains(t, err, cause)
		assert.NotContains(t, err.Error(), "secret")
	}
	for _, url := range []string{"postgres://u:secret@h/db", "postgres://h/db?password=secret", "postgres://h/db?p%61ssword=secret"} {
		assert.NotContains(t, fmt.Sprintf("%+v %+v", must(driver.ParseURL(url)), anymq.Config{URL: url}), "secret")
	}
}

func TestTheApplicationsOwnConnections(t *testing.T) {
	t.Parallel()
	// Each has one connection, so that the application gets the very one that the client has used.
	newPool := func(t *testing.T, url string) *pgxpool.Pool {
		pool := must(pgxpool.New(t.Context(), with(url, "pool_max_conns=1")))
		t.Cleanup(pool.Close)
		return pool
	}
	for name, lend := range map[string]func(t *testing.T, url string) (driver.Connector, *sql.DB){
		"pgxpool": func(t *testing.T, url string) (driver.Connector, *sql.DB) {
			pool := newPool(t, url)
			return postgres.FromPool(pool), stdlib.OpenDBFromPool(pool)
		},
		"database/sql": func(t *testing.T, url string) (driver.Connector, *sql.DB) {
			db := must(sql.Open("pgx", url))
			db.SetMaxOpenConns(1)
			return postgres.FromDB(db), db
		},
		"database/sql over pgxpool": func(t *testing.T, url string) (driver.Connector, *sql.DB) {
			db := stdlib.OpenDBFromPool(newPool(t, url))
			return postgres.FromDB(db), db
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			link := faultlink.Start(t, freshSchema(t))
			connector, db := lend(t, link.URL())
			defer db.Close()
			client, err := anymq.Connect(t.Context(), connector, patient())
			require.NoError(t, err)
			expectToWork(t, adopt(t, client, plain))

			_, err = db.ExecContext(t.Context(), "DEALLOCATE ALL")
			require.NoError(t, err)
			expectToWork(t, client)
			link.Cut()
			link.Heal()
			require.NoError(t, client.Declare(t.Context(), everyKind))
			require.NoError(t, client.Close(t.Context()))

			var left string
			require.NoError(t, db.QueryRowContext(t.Context(), `SELECT concat_ws(' ', current_setting('enable_seqscan'),
				current_setting('lock_timeout'), (SELECT count(*) FROM pg_listening_channels()))`).Scan(&left))
			assert.Equal(t, "on 0 0", left)
		})
	}
}
