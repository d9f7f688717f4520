// Package testbroker gives tests real brokers on loopback.
//
// Most tests share one broker of each kind and find it with [URL]. A test that kills its broker, or needs other
// settings, starts a private one with [Start]. Both skip the test unless the environment provides for them, so a
// plain "go test" installs nothing; where CI is set they fail instead, so that a green run has tested every backend.
package testbroker

import (
	"os"
	"testing"

	"github.com/anymq/anymq/internal/testenv/testserver"
)

// Kind names a broker product.
type Kind string

// The kinds of broker.
const (
	Rabbit   Kind = "RabbitMQ"
	RocketMQ Kind = "RocketMQ"
	// RocketMQProxy is RocketMQ behind its gRPC proxy. The shared one stands in front of the shared RocketMQ.
	RocketMQProxy Kind = "RocketMQ-proxy"
	Postgres      Kind = "PostgreSQL"
	// PgBouncer pools the connections to a running PostgreSQL, in transaction mode. There is no shared one.
	PgBouncer Kind = "PgBouncer"
)

// Kinds lists the kinds of broker in which a client can declare a topology, and whose backends are in the root module.
func Kinds() []Kind { return []Kind{Rabbit, RocketMQ} }

// Servers is [Kinds] with PostgreSQL, whose backend is a module of its own.
func Servers() []Kind { return append(Kinds(), Postgres) }

// URLVariable is the environment variable that holds the URL of the shared broker of this kind.
func (k Kind) URLVariable() string {
	switch k {
	case Rabbit:
		return "ANYMQ_TEST_RABBIT_URL"
	case Postgres:
		return "ANYMQ_TEST_POSTGRES_URL"
	case RocketMQProxy:
		return "ANYMQ_TEST_ROCKETMQ_PROXY_URL"
	}
	return "ANYMQ_TEST_ROCKETMQ_URL"
}

// URL returns the URL of the shared broker. Other tests use that broker at the same time, and it may be a user's
// own: keep to a fresh namespace.
func URL(t testing.TB, kind Kind) string {
	t.Helper()
	url := os.Getenv(kind.URLVariable())
	if direct := os.Getenv(RocketMQ.URLVariable()); url == "" && kind == RocketMQProxy && direct != "" && !CanProxy(direct) {
		t.Skip("the shared RocketMQ is not one that the proxy is tested with")
	}
	if url == "" {
		testserver.SkipOutsideCI(t, string(kind), kind.URLVariable()+" is not set")
	}
	return url
}

// Start starts a private broker on free ports, and stops it when the test ends. Nil options are the defaults.
func Start(t testing.TB, kind Kind, opts *Options) *Broker {
	t.Helper()
	testserver.RequireStart(t, string(kind))
	var private Options
	if opts != nil {
		private = *opts
	}
	private.Frugal = true
	b, err := Launch(t.Context(), kind, &private)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := b.Stop(); err != nil {
			t.Error(err)
		}
	})
	return b
}
