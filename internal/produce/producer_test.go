package produce_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/anymq/anymq"
	"github.com/anymq/anymq/api"
	"github.com/anymq/anymq/internal/testenv/testclient"
)

func TestEachSendGetsItsWholeTimeout(t *testing.T) {
	testclient.InBubble(t, &anymq.Options{SendTimeout: time.Minute}, func(t *testing.T, r *testclient.Rig) {
		r.SetHooks(testclient.SlowBroker(time.Hour))
		var took testclient.Journal[time.Duration]
		for range 20 {
			time.Sleep(300 * time.Millisecond)
			go func() {
				start := time.Now()
				id, err := r.Send(t.Context(), api.Message{Topic: "g"})
				assert.NotEmpty(t, id)
				assert.ErrorIs(t, err, api.ErrUnknownOutcome)
				took.Add(time.Since(start).Truncate(time.Second))
			}()
		}
		time.Sleep(2 * time.Minute)
		require.Len(t, took.All(), 20)
		for _, d := range took.All() {
			assert.Equal(t, time.Minute, d)
		}
	})
}

func TestCancellingOneSendSparesAnother(t *testing.T) {
	testclient.InBubble(t, nil, func(t *testing.T, r *testclient.Rig) {
		r.SetHooks(testclient.SlowBroker(time.Second))
		ctx, cancel := context.WithCancel(t.Context())
		go func() {
			_, err := r.Send(ctx, api.Message{Topic: "g"})
			assert.ErrorIs(t, err, context.Canceled)
		}()
		synctest.Wait()
		time.AfterFunc(time.Millisecond, cancel)
		r.Fill("g", 1, 0)
	})
}

func TestSendWindowBoundsCountAndBytes(t *testing.T) {
	for size, want := range map[int]time.Duration{0: 3 * time.Second, 64 << 10: 6 * time.Second, 1 << 20: 12 * time.Second} {
		testclient.InBubble(t, &anymq.Options{SendWindow: 4}, func(t *testing.T, r *testclient.Rig) {
			r.SetHooks(testclient.SlowBroker(time.Second))
			start := time.Now()
			sender := r.NewSender()
			for range 12 {
				require.NoError(t, sender.SendAsync(t.Context(), api.Message{Topic: "g", Body: make([]byte, size)}))
			}
			require.NoError(t, sender.Flush(t.Context()))
			assert.Equal(t, want, time.Since(start))
		})
	}
}

func TestFlushWaitsOnlyForEarlierSends(t *testing.T) {
	testclient.InBubble(t, &anymq.Options{SendWindow: 1}, func(t *testing.T, r *testclient.Rig) {
		r.SetHooks(testclient.SlowBroker(time.Second))
		var again func(string, error)
		again = func(string, error) { _ = r.SendAsync(t.Context(), api.Message{Topic: "g"}, again) }
		again("", nil)

		hurried, cancel := context.WithTimeout(t.Context(), time.Millisecond)
		defer cancel()
		start := time.Now()
		require.ErrorIs(t, r.Flush(hurried), context.DeadlineExceeded)
		require.NoError(t, r.Flush(t.Context()))
		assert.Equal(t, time.Second, time.Since(start))
	})
}

func TestASenderWaitsOnlyForItsOwnSends(t *testing.T) {
	testclient.InBubble(t, nil, func(t *testing.T, r *testclient.Rig) {
		slow, quick, start := r.NewSender(), r.NewSender(), time.Now()
		r.SetHooks(testclient.SlowBroker(10 * time.Second))
		require.NoError(t, slow.SendAsync(t.Context(), api.Message{Topic: "g"}))
		r.SetHooks(testclient.SlowBroker(time.Second))
		require.NoError(t, quick.SendAsync(t.Context(), api.Message{Topic: "g"}))
		require.NoError(t, quick.Flush(t.Context()))
		assert.Equal(t, time.Second, time.Since(start))
		require.NoError(t, r.Flush(t.Context()))
		assert.Equal(t, 10*time.Second, time.Since(start))
	})
}

func TestASenderNeverHidesAnUnknownOutcome(t *testing.T) {
	testclient.InBubble(t, nil, func(t *testing.T, r *testclient.Rig) {
		sender := r.NewSender()
		for _, result := range []error{api.ErrUnavailable, api.ErrUnknownOutcome} {
			r.SetHooks(testclient.Hooks{Results: []error{result}})
			require.NoError(t, sender.SendAsync(t.Context(), api.Message{Topic: "g"}))
		}
		err := sender.Flush(t.Context())
		require.ErrorIs(t, err, api.ErrUnknownOutcome)
		require.NotErrorIs(t, err, api.ErrUnavailable)
	})
}

func TestMiddlewareRunsInOrderOnACopy(t *testing.T) {
	var trace testclient.Journal[string]
	sender := func(name string) api.SendMiddleware {
		return func(_ context.Context, m *api.Message) (func(error), error) {
			if m.Tag == name {
				return nil, testclient.ErrBoom
			}
			m.Headers["via"] += name
			return func(err error) { trace.Add(fmt.Sprint(name, ":", err)) }, nil
		}
	}
	wrapper := func(name string) api.Middleware {
		return func(next api.Handler) api.Handler {
			return func(ctx context.Context, d *api.Delivery) error {
				d.Headers["via"] += name
				return next(ctx, d)
			}
		}
	}
	opts := &anymq.Options{
		SendMiddleware: []api.SendMiddleware{sender("a"), sender("b")},
		Middleware:     []api.Middleware{wrapper("c"), wrapper("d")},
	}
	testclient.InBubble(t, opts, func(t *testing.T, r *testclient.Rig) {
		headers := map[string]string{"via": ""}
		r.MustSend(api.Message{Topic: "g", Headers: headers})
		_, err := r.Send(t.Context(), api.Message{Topic: "g", Tag: "b", Headers: headers})
		require.ErrorIs(t, err, testclient.ErrBoom)
		r.Start(r.Push(api.PushOptions{Group: "g"}, func(_ context.Context, d *api.Delivery) error {
			trace.Add(d.Headers["via"])
			return nil
		}))
		assert.Equal(t, []string{"b:<nil>", "a:<nil>", "a:boom", "abcd"}, trace.All())
		assert.Empty(t, headers["via"])
	})
}

func TestLargeBatchTimesOutOnlyWhenTheBrokerStalls(t *testing.T) {
	for confirmAfter, want := range map[time.Duration]time.Duration{20 * time.Second: 100 * time.Second, time.Hour: 30 * time.Second} {
		testclient.InBubble(t, nil, func(t *testing.T, r *testclient.Rig) {
			r.SetHooks(testclient.SlowBroker(confirmAfter))
			start := time.Now()
			_, err := r.SendBatch(t.Context(), slices.Repeat([]api.Message{{Topic: "g"}}, 10_000))
			assert.Equal(t, want, time.Since(start).Truncate(time.Second))
			if batch, failed := errors.AsType[*api.BatchError](err); assert.Equal(t, confirmAfter == time.Hour, failed) && failed {
				require.ErrorIs(t, batch.Failed[0], api.ErrUnknownOutcome)
				require.ErrorIs(t, batch.Failed[9999], api.ErrUnavailable)
			}
		})
	}
}

func TestLargeBodiesGoOutInSmallerParts(t *testing.T) {
	testclient.InBubble(t, nil, func(t *testing.T, r *testclient.Rig) {
		r.SetHooks(testclient.SlowBroker(time.Second))
		start := time.Now()
		ids, err := r.SendBatch(t.Context(), slices.Repeat([]api.Message{{Topic: "g", Body: make([]byte, 1<<20)}}, 9))
		require.NoError(t, err)
		assert.NotContains(t, ids, "")
		assert.Equal(t, 3*time.Second, time.Since(start), "five parts, two at a time")
	})
}

func TestCallbacksThatSendAgainDoNotDeadlock(t *testing.T) {
	testclient.InBubble(t, &anymq.Options{SendWindow: 1}, func(t *testing.T, r *testclient.Rig) {
		var confirmed testclient.Journal[error]
		count := func(_ string, err error) { confirmed.Add(err) }
		require.NoError(t, r.SendAsync(t.Context(), api.Message{Topic: "g"}, func(string, error) {
			for range 3 {
				assert.NoError(t, r.SendAsync(t.Context(), api.Message{Topic: "g"}, count))
			}
		}))
		time.Sleep(time.Minute)
		assert.Equal(t, make([]error, 3), confirmed.All())
	})
}
