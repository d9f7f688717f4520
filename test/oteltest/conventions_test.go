package oteltest_test

import (
	"context"
	"errors"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/sdk/resource"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/anymq/anymq"
	"github.com/anymq/anymq/api"
	"github.com/anymq/anymq/otelmq"
	_ "github.com/anymq/anymq/postgres"
	_ "github.com/anymq/anymq/rocketmq/proxy"
	_ "github.com/anymq/anymq/sqlite"
)

func TestARollbackIsNoSendAndNoFaultOfTheBroker(t *testing.T) {
	inBubble(t, func(t *testing.T, r *fixture) {
		declined := errors.New("declined")
		r.send(t.Context(), api.Message{Topic: "a"})
		told := make(chan error, 1)
		r.run(r.Push(api.PushOptions{Group: "g", Transacted: true}, func(ctx context.Context, _ *api.Delivery) error {
			assert.NoError(t, api.TxOf(ctx).SendAsync(ctx, api.Message{Topic: "out"}, func(_ string, err error) { told <- err }))
			return api.Reject(declined)
		}))
		err := <-told
		assert.ErrorIs(t, err, declined)
		assert.ErrorIs(t, err, api.ErrUnavailable, "it was certainly not sent")
		assert.ErrorContains(t, err, "rolled back")
		assert.NotContains(t, err.Error(), "unavailable")

		r.send(t.Context(), api.Message{Topic: "out"})
		consumer, err := r.Simple(t.Context(), api.SimpleOptions{Group: "h"})
		require.NoError(t, err)
		ds, err := consumer.Receive(t.Context(), 1, time.Second)
		require.NoError(t, err)
		assert.ErrorIs(t, r.Transact(t.Context(), func(tx api.Tx) error {
			_, err := tx.Send(t.Context(), api.Message{Topic: "b"})
			defer time.Sleep(time.Minute)
			return errors.Join(err, tx.Ack(t.Context(), ds...))
		}), api.ErrLeaseLost)

		for _, span := range []sdktrace.ReadOnlySpan{r.spans("send out", 2)[0], r.spans("send b", 1)[0]} {
			assert.Equal(t, codes.Unset, span.Status().Code)
			assert.NotContains(t, attributes(span.Attributes()), "error.type")
			assert.Equal(t, "rolled_back", attributes(span.Attributes())["messaging.anymq.outcome"])
		}
		assert.Equal(t, map[string]float64{"send a": 1, "send out": 1}, r.measured("messaging.client.sent.messages"))
		assert.Len(t, r.measured("messaging.client.operation.duration"), 2)
	})
}

func TestTheConventionsAreThoseOfTheSDK(t *testing.T) {
	inBubble(t, func(t *testing.T, r *fixture) {
		r.send(t.Context(), api.Message{Topic: "a"})
		assert.Equal(t, resource.Default().SchemaURL(), r.spans("send a", 1)[0].InstrumentationScope().SchemaURL)
	})
}

// The URL only describes the broker here; the messages go through memory.
func TestEachBrokersSpansHaveItsAttributes(t *testing.T) {
	const due = 946684801000 // a second after the bubble's clock starts
	for url, want := range map[string]map[string]map[string]any{
		"amqp://host": {
			"send a":  {"messaging.system.name": "rabbitmq", "rabbitmq.destination.routing_key": "paid", "messaging.message.body.size": int64(3)},
			"process": {"messaging.destination.name": "g"},
		},
		"postgres://host/shop": {"send a": {"messaging.system.name": "postgresql", "server.address": "host"}},
		"sqlite:queue.db":      {"send a": {"messaging.system.name": "sqlite"}},
		"rocketmq+grpc://host": {"send a": {"messaging.system.name": "rocketmq", "rocketmq.message.tag": "paid"}},
		"rocketmq://host?namespace=shop": {
			"send a": {
				"messaging.system.name": "rocketmq", "rocketmq.namespace": "shop", "rocketmq.message.tag": "paid",
				"rocketmq.message.type": "delay", "rocketmq.message.delivery_timestamp": int64(due),
			},
			"send b":  {"rocketmq.namespace": "shop", "rocketmq.message.type": "normal"},
			"process": {"rocketmq.namespace": "shop", "messaging.consumer.group.name": "g", "rocketmq.consumption_model": "clustering"},
		},
	} {
		synctest.Test(t, func(t *testing.T) {
			r := &fixture{t: t, recorder: tracetest.NewSpanRecorder()}
			tracers := sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(r.recorder))
			telemetry, err := otelmq.New(url, &otelmq.Options{TracerProvider: tracers, BodySize: true})
			require.NoError(t, err)
			r.tracer = tracers.Tracer("test")
			r.Client, err = anymq.Open(t.Context(), "mem://", telemetry.Instrument(nil))
			require.NoError(t, err)
			defer r.Close(t.Context())
			require.NoError(t, r.Declare(t.Context(), api.Topology{Groups: []api.Group{{Name: "g", Subscriptions: []api.Subscription{{Topic: "a"}, {Topic: "b"}}}}}))
			r.send(t.Context(), api.Message{Topic: "a", Tag: "paid", Body: []byte("abc"), DeliverAt: time.UnixMilli(due)})
			r.send(t.Context(), api.Message{Topic: "b"})
			time.Sleep(time.Minute)
			r.run(r.PushBatch(api.PushOptions{Group: "g", Batch: api.Batch{Size: 2}}, func(context.Context, []*api.Delivery) error { return nil }))
			for name, attrs := range want {
				assert.Subset(t, attributes(r.spans(name, 1)[0].Attributes()), attrs, "%s on %s", name, url)
			}
		})
	}
}

func TestAFailureIsCountedUnderItsOwnTopicAfterASort(t *testing.T) {
	inBubble(t, func(t *testing.T, r *fixture) {
		r.send(t.Context(), api.Message{Topic: "a"})
		r.send(t.Context(), api.Message{Topic: "b"})
		r.run(r.PushBatch(api.PushOptions{Group: "g", Batch: api.Batch{Size: 2}}, func(_ context.Context, ds []*api.Delivery) error {
			slices.Reverse(ds)
			return &api.BatchError{Failed: map[int]error{slices.IndexFunc(ds, func(d *api.Delivery) bool { return d.Topic == "b" }): api.Reject(nil)}}
		}))
		r.spans("process", 1)
		assert.Equal(t, map[string]float64{"process a g": 1, "process b g rejected": 1}, r.measured("messaging.client.consumed.messages"))
	})
}

func TestAMessageWithNoIDHasNoIDAttribute(t *testing.T) {
	inBubble(t, func(t *testing.T, r *fixture) {
		require.NoError(t, r.telemetry.Process(t.Context(), "g", api.Message{Topic: "a"}, func(context.Context) error { return nil }))
		assert.NotContains(t, attributes(r.spans("process a", 1)[0].Attributes()), "messaging.message.id")
	})
}
