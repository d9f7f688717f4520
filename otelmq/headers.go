package otelmq

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"

	"github.com/anymq/anymq/api"
	"github.com/anymq/anymq/internal/check"
)

// origin returns the context that the message was created in, which is not valid if
// it has none.
func (t *Telemetry) origin(m *api.Message) trace.SpanContext {
	return trace.SpanContextFromContext(t.extract(context.Background(), m))
}

func (t *Telemetry) extract(ctx context.Context, m *api.Message) context.Context {
	return t.propagator.Extract(ctx, propagation.MapCarrier(m.Headers))
}

// inject writes the context into the headers, as far as their limits leave room:
// telemetry never makes a send fail.
func (t *Telemetry) inject(ctx context.Context, m *api.Message) {
	fields := propagation.MapCarrier{}
	t.propagator.Inject(ctx, fields)
	if m.Headers == nil {
		m.Headers = make(map[string]string, len(fields))
	}
	size := check.Size(m) - len(m.Body)
	for _, name := range slices.SortedFunc(maps.Keys(fields), baggageLast) {
		old, replaces := m.Headers[name]
		growth := len(fields[name]) - len(old)
		if !replaces {
			growth += len(name)
		}
		if size+growth <= api.MaxHeaderBytes && (replaces || len(m.Headers) < api.MaxHeaders) {
			m.Headers[name], size = fields[name], size+growth
		}
	}
}

func baggageLast(a, b string) int {
	switch "baggage" {
	case a:
		return 1
	case b:
		return -1
	}
	return cmp.Compare(a, b)
}
