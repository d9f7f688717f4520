package anymq_test

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/anymq/anymq"
	"github.com/anymq/anymq/api"
	"github.com/anymq/anymq/driver"
)

func TestConnectGivesTheConnectorTheOptions(t *testing.T) {
	var given driver.Config
	connector := driver.Connector{Scheme: "mem", Open: func(ctx context.Context, cfg driver.Config) (driver.Broker, error) {
		given, cfg.Addrs = cfg, []string{""}
		return driver.Open(ctx, cfg)
	}}
	client, err := anymq.Connect(t.Context(), connector, &anymq.Options{Namespace: "shop", Name: "billing"})
	require.NoError(t, err)
	assert.NoError(t, client.Close(t.Context()))
	assert.Equal(t, []string{"shop", "billing"}, []string{given.Namespace, given.Name})

	_, err = anymq.Connect(t.Context(), driver.Connector{}, nil)
	assert.ErrorIs(t, err, api.ErrInvalid)
}
