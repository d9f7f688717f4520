package api_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/anymq/anymq/api"
)

// A handler is unit-tested with a literal delivery and no broker.
func ExampleOutcomeOf() {
	handler := func(_ context.Context, d *api.Delivery) error {
		if len(d.Body) == 0 {
			return api.Reject(errors.New("empty order"))
		}
		return fmt.Errorf("charging: %w", api.RetryAfter(time.Minute, errors.New("rate limited")))
	}
	fmt.Println(api.OutcomeOf(handler(context.Background(), &api.Delivery{})))
	fmt.Println(api.OutcomeOf(handler(context.Background(), &api.Delivery{Message: api.Message{Body: []byte("1")}})))
	// Output:
	// {reject 0s}
	// {retry after 1m0s}
}

func TestOutermostOutcomeCountsAndKeepsItsCause(t *testing.T) {
	err := api.Reject(api.RetryAfter(time.Second, context.Canceled))
	assert.Equal(t, api.Outcome{Action: api.ActionReject}, api.OutcomeOf(err))
	require.ErrorIs(t, err, context.Canceled)
	require.EqualError(t, api.RetryAfter(-1, nil), "retry after 0s")
}

func TestBatchErrorMatchesEveryFailure(t *testing.T) {
	err := &api.BatchError{Failed: map[int]error{7: api.ErrTooLarge, 2: api.ErrUnknownTopic}}
	require.ErrorIs(t, err, api.ErrTooLarge)
	require.EqualError(t, err, "anymq: 2 of the batch failed, first at index 2: anymq: unknown topic")
}

func TestCredentialsPrintNoSecret(t *testing.T) {
	creds := api.Credentials{Username: "ann", Password: "secret", Token: "secret"}
	var out bytes.Buffer
	fmt.Fprintf(&out, "%v %+v %#v", creds, &creds, creds)
	slog.New(slog.NewJSONHandler(&out, nil)).Info("dial", "as", creds)
	assert.Contains(t, out.String(), "ann")
	assert.NotContains(t, out.String(), "secret")
}

func TestTxOfAPlainContextRefusesSends(t *testing.T) {
	_, err := api.TxOf(t.Context()).Send(t.Context(), api.Message{})
	require.ErrorContains(t, err, "PushOptions.Transacted")
}
