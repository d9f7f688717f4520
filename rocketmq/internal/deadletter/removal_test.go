package deadletter_test

import (
	"bytes"
	"context"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/anymq/anymq/api"
	"github.com/anymq/anymq/driver"
	"github.com/anymq/anymq/rocketmq/internal/topology/topologytest"
	"github.com/anymq/anymq/rocketmq/internal/transport"
	"github.com/anymq/anymq/rocketmq/internal/transport/fake"
)

// refuse makes the brokers refuse every request that holds the message with this ID.
func (f fixture) refuse(id string) {
	f.Fake.Intercept(fake.Send, func(_ context.Context, r fake.Request, serve func() error) error {
		if !slices.ContainsFunc(r.Messages, func(m transport.Outgoing) bool { return bytes.Contains(m.Properties, []byte(id)) }) {
			return serve()
		}
		return api.ErrInvalid
	})
}

func TestLettersAreRedrivenInBatches(t *testing.T) {
	ids := topologytest.Numbered("m", 600)
	run(t, api.Group{Name: "g"}, ids, func(t *testing.T, f fixture) {
		before := len(f.Fake.Requests(fake.Send))
		_, err := f.visit(driver.Redrive, ids...)
		require.NoError(t, err)
		assert.Less(t, len(f.Fake.Requests(fake.Send))-before, 20)
		f.expect()
		assert.Equal(t, len(ids), topologytest.Backlog(t, f.Cache, f.group))
	})
}

func TestOnlyTheRefusedLetterOfABatchStays(t *testing.T) {
	ids := []string{"first", "refused", "last"}
	run(t, api.Group{Name: "g"}, ids, func(t *testing.T, f fixture) {
		f.refuse("refused")
		_, err := f.visit(driver.Redrive, ids...)
		require.ErrorIs(t, err, api.ErrInvalid)
		f.expect("refused")
	})
}

func TestALetterIsNotRedrivenPastARefusedOneOfItsKey(t *testing.T) {
	ids := []string{"key/refused", "key/next"}
	run(t, api.Group{Name: "g", Ordered: true}, ids, func(t *testing.T, f fixture) {
		f.refuse("refused")
		_, err := f.visit(driver.Redrive, ids...)
		require.ErrorIs(t, err, api.ErrInvalid)
		f.expect(ids...)
	})
}
