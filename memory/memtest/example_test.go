package memtest_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/anymq/anymq/api"
	"github.com/anymq/anymq/memory/memtest"
)

// These are the examples of docs/testing.md. They are tests because the kit needs a testing.T.

var shop = api.Topology{
	Topics: []api.Topic{{Name: "invoices"}},
	Groups: []api.Group{{Name: "billing", Subscriptions: []api.Subscription{{Topic: "orders"}}}},
}

// bill is the code under test.
func bill(out api.Producer) api.Handler {
	return func(ctx context.Context, d *api.Delivery) error {
		if len(d.Body) == 0 {
			return api.Reject(errors.New("empty order"))
		}
		_, err := out.Send(ctx, api.Message{ID: "invoice-" + d.ID, Topic: "invoices", Body: d.Body})
		return err
	}
}

func TestBilling(t *testing.T) {
	mq := memtest.New(t, shop, nil)
	mq.Start(mq.Push(api.PushOptions{Group: "billing"}, bill(mq)))

	_, err := mq.SendBatch(t.Context(), []api.Message{{Topic: "orders", Body: []byte("tea")}, {Topic: "orders"}})
	require.NoError(t, err)
	mq.WaitIdle()

	require.Len(t, mq.Sent("invoices"), 1)
	require.Equal(t, "empty order", mq.Dead("billing")[0].Cause)
}

func TestAnHourOfBackoff(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		mq := memtest.New(t, shop, nil)
		retry := api.Retry{MaxDeliveries: 4, Backoff: []time.Duration{20 * time.Minute}}
		mq.Start(mq.Push(api.PushOptions{Group: "billing", Retry: retry}, bill(mq)))
		mq.FailSends("invoices", 4, nil)

		start := time.Now()
		_, err := mq.Send(t.Context(), api.Message{Topic: "orders", Body: []byte("tea")})
		require.NoError(t, err)
		mq.WaitIdle()

		require.Equal(t, time.Hour, time.Since(start))
		require.Equal(t, 4, mq.Dead("billing")[0].Attempts)
	})
}

func TestAResentInvoiceKeepsItsID(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		mq := memtest.New(t, shop, nil)
		mq.Start(mq.Push(api.PushOptions{Group: "billing"}, bill(mq)))
		mq.LoseConfirms("invoices", 1)

		_, err := mq.Send(t.Context(), api.Message{Topic: "orders", Body: []byte("tea")})
		require.NoError(t, err)
		mq.WaitIdle()

		invoices := mq.Sent("invoices")
		require.Len(t, invoices, 2)
		require.Equal(t, invoices[0].ID, invoices[1].ID)
	})
}
