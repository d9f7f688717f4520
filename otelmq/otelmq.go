// Package otelmq gives anymq spans and metrics by OpenTelemetry's messaging
// conventions. The trace context travels in a message's headers, so it lasts through
// retries, dead letters, redrives, transactions and the outbox.
package otelmq

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/propagation"
	semconv "go.opentelemetry.io/otel/semconv/v1.45.0"
	"go.opentelemetry.io/otel/semconv/v1.45.0/messagingconv"
	"go.opentelemetry.io/otel/trace"

	"github.com/anymq/anymq"
	"github.com/anymq/anymq/driver"
)

const scope = "github.com/anymq/anymq/otelmq"

// Options configure a [Telemetry]. The zero value works.
type Options struct {
	// TracerProvider and MeterProvider default to the global ones.
	TracerProvider trace.TracerProvider
	MeterProvider  metric.MeterProvider
	// Propagator writes and reads the headers. The default is the global one if
	// that is set when New is called, and otherwise W3C Trace Context and Baggage.
	Propagator propagation.TextMapPropagator
	// Attributes are added to every span and measurement. They replace those that
	// come from the URL.
	Attributes []attribute.KeyValue
	// Namespace is the clients', if it is not in the URL. RocketMQ's spans carry it.
	Namespace string
	// BodySize adds each message's size to its spans, which the conventions leave off
	// by default.
	BodySize bool
}

// Telemetry instruments the clients of one broker. It is safe for concurrent use.
type Telemetry struct {
	tracer     trace.Tracer
	propagator propagation.TextMapPropagator
	common     []attribute.KeyValue

	system, namespace string
	bodySize          bool

	meter                      metric.Meter
	sent, consumed             metric.Int64Counter
	operationTime, processTime metric.Float64Histogram
	protection                 protectionMetrics
}

// New returns the telemetry for the broker at url, from which it takes only the kind
// of broker, the first address and the namespace. url may be empty, as for a client
// made by [anymq.New], and opts may be nil.
func New(url string, opts *Options) (*Telemetry, error) {
	o := *cmp.Or(opts, &Options{})
	broker := driver.Config{Scheme: "anymq"}
	if url != "" {
		var err error
		if broker, err = driver.ParseURL(url); err != nil {
			return nil, err
		}
	}
	system := cmp.Or(systems[broker.Scheme], broker.Scheme)
	if o.TracerProvider == nil {
		o.TracerProvider = otel.GetTracerProvider()
	}
	if o.MeterProvider == nil {
		o.MeterProvider = otel.GetMeterProvider()
	}
	if o.Propagator == nil {
		if o.Propagator = otel.GetTextMapPropagator(); len(o.Propagator.Fields()) == 0 {
			o.Propagator = propagation.NewCompositeTextMapPropagator(propagation.TraceContext{}, propagation.Baggage{})
		}
	}
	t := &Telemetry{
		tracer:     o.TracerProvider.Tracer(scope, trace.WithSchemaURL(semconv.SchemaURL)),
		propagator: o.Propagator,
		common:     slices.Concat([]attribute.KeyValue{semconv.MessagingSystemNameKey.String(system)}, server(broker.Addrs), o.Attributes),
		system:     system, namespace: cmp.Or(o.Namespace, broker.Namespace), bodySize: o.BodySize,
	}
	if err := t.makeInstruments(o.MeterProvider.Meter(scope, metric.WithSchemaURL(semconv.SchemaURL))); err != nil {
		return nil, fmt.Errorf("otelmq: %w", err)
	}
	return t, nil
}

func (t *Telemetry) makeInstruments(meter metric.Meter) error {
	t.meter = meter
	// The conventions' advice; the SDK's default buckets suit milliseconds.
	seconds := metric.WithExplicitBucketBoundaries(0.005, 0.01, 0.025, 0.05, 0.075, 0.1, 0.25, 0.5, 0.75, 1, 2.5, 5, 7.5, 10)
	sent, sentErr := messagingconv.NewClientSentMessages(meter)
	consumed, consumedErr := messagingconv.NewClientConsumedMessages(meter)
	operation, operationErr := messagingconv.NewClientOperationDuration(meter, seconds)
	process, processErr := messagingconv.NewProcessDuration(meter, seconds)
	t.sent, t.consumed, t.operationTime, t.processTime = sent.Inst(), consumed.Inst(), operation.Inst(), process.Inst()
	return errors.Join(sentErr, consumedErr, operationErr, processErr, t.protection.make(meter))
}

var systems = map[string]string{
	"amqp": rabbitMQ, "amqps": rabbitMQ, "rocketmqs": rocketMQ, "rocketmq+grpc": rocketMQ, "rocketmqs+grpc": rocketMQ,
	"postgres": "postgresql", "mem": "memory",
}

// server describes the first address, unless the backend has a name in place of any.
func server(addrs []string) []attribute.KeyValue {
	host, digits, err := net.SplitHostPort(cmp.Or(addrs...))
	if err != nil {
		return nil
	}
	port, _ := strconv.Atoi(digits) // ParseURL has checked it
	return []attribute.KeyValue{semconv.ServerAddress(host), semconv.ServerPort(port)}
}

// Instrument returns a copy of opts, which may be nil, whose client reports every
// send, every call of a Push handler and every change of a breaker. Its middleware
// comes first, so the spans cover the application's own.
func (t *Telemetry) Instrument(opts *anymq.Options) *anymq.Options {
	o := *cmp.Or(opts, &anymq.Options{})
	own := *t
	own.namespace = cmp.Or(o.Namespace, t.namespace)
	o.SendMiddleware = slices.Insert(slices.Clone(o.SendMiddleware), 0, own.send)
	o.Middleware = slices.Insert(slices.Clone(o.Middleware), 0, own.handle)
	o.BatchMiddleware = slices.Insert(slices.Clone(o.BatchMiddleware), 0, own.handleBatch)
	o.OnBreaker = own.reportBreaker(o.OnBreaker)
	return &o
}
