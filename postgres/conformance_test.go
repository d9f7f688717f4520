package postgres_test

import (
	"net/url"
	"os"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/anymq/anymq/api"
	"github.com/anymq/anymq/conformance"
	"github.com/anymq/anymq/internal/testenv/testbroker"
	"github.com/anymq/anymq/internal/testenv/testserver"
)

func harness(t *testing.T, at string) conformance.Harness {
	require.NoError(t, open(t, at, api.Topology{}).Close(t.Context())) // which makes the tables, however long that takes
	if !testserver.Slow() {
		at = with(at, "pool_max_conns=2") // the server starts a process for each connection, and the suite opens hundreds of clients
	}
	denied := changed(t, at, func(u *url.URL) { u.User = url.UserPassword(u.User.Username(), "not-the-password") })
	return conformance.Harness{URL: at, NewLink: conformance.FaultLinks(at), DeniedURL: denied, Parallel: 12}
}

func killing(h conformance.Harness, server *testbroker.Broker, url string) conformance.Harness {
	h.KillURL, h.Restart = url, server.Restart
	h.Kill = func() error {
		server.Kill()
		return nil
	}
	return h
}

// The runs of the suite take turns, since every notification wakes the session of each client of the database.
func TestConformance(t *testing.T) {
	h := harness(t, freshSchema(t))
	if os.Getenv(testserver.StartVariable) == "1" || os.Getenv("CI") != "" {
		private := testbroker.Start(t, testbroker.Postgres, nil)
		h = killing(h, private, private.URL())
	}
	conformance.Run(t, h)
}

// By default it runs the clauses that rely most on signals, locks and transactions.
func TestConformanceThroughPgBouncer(t *testing.T) {
	h := harness(t, throughPgBouncer(t, freshSchema(t)))
	if !testserver.Slow() {
		conformance.RunOnly(t, h, `^Rule(13|25|28)_|^Broadcast/|^Rule27.*/TheSameObjectsWorkAfterACut`)
		return
	}
	private := testbroker.Start(t, testbroker.Postgres, nil)
	conformance.Run(t, killing(h, private, throughPgBouncer(t, private.URL())))
}
