package postgres_test

import (
	"context"
	"errors"
	"net/url"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/anymq/anymq"
	"github.com/anymq/anymq/api"
	"github.com/anymq/anymq/postgres"
)

func TestClientsThatStartTogetherMakeTheTablesOnce(t *testing.T) {
	t.Parallel()
	url := freshSchema(t)
	var opening errgroup.Group
	for range 8 {
		opening.Go(func() error {
			client, err := anymq.Open(t.Context(), url, quiet())
			if errors.Is(err, context.DeadlineExceeded) { // the machine was busy; any other error counts
				client, err = anymq.Open(t.Context(), url, patient())
			}
			if err != nil {
				return err
			}
			return client.Close(t.Context())
		})
	}
	require.NoError(t, opening.Wait())
	assert.Equal(t, len(postgres.Migrations()), query[int](t, connect(t, url), "SELECT count(*) FROM anymq_broker_schema"))
}

func TestARoleThatCannotCreateWorksAfterTheMigrations(t *testing.T) {
	t.Parallel()
	owner, role := freshSchema(t), freshName()
	admin := connect(t, owner)
	schema := query[string](t, admin, "SELECT current_schema()")
	exec(t, admin, "CREATE ROLE "+role+" LOGIN PASSWORD 'secret'; GRANT USAGE ON SCHEMA "+schema+" TO "+role)
	t.Cleanup(func() { exec(t, admin, "DROP OWNED BY "+role+"; DROP ROLE "+role) })
	limited := changed(t, owner, func(u *url.URL) { u.User = url.UserPassword(role, "secret") })

	_, err := anymq.Open(t.Context(), limited, patient())
	require.ErrorIs(t, err, api.ErrDenied)
	require.ErrorContains(t, err, "anymq's tables")

	for _, migration := range postgres.Migrations() {
		exec(t, admin, migration)
	}
	exec(t, admin, "GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA "+schema+" TO "+role)
	useEverything(t, open(t, limited, everyKind))
}

func TestTablesOfALaterReleaseAreRefused(t *testing.T) {
	t.Parallel()
	url := freshSchema(t)
	open(t, url, plain)
	exec(t, connect(t, url), "INSERT INTO anymq_broker_schema VALUES (1000, '')")
	_, err := anymq.Open(t.Context(), url, quiet())
	require.ErrorIs(t, err, api.ErrInvalid)
	require.ErrorContains(t, err, "version 1000")
}
