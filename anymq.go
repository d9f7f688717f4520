// Package anymq is one API for sending and consuming messages, with the same
// behaviour on RabbitMQ, RocketMQ, PostgreSQL, SQLite and in memory. Changing
// the broker means changing a URL.
//
// Import each backend that the program may use, as with database/sql:
//
//	import (
//		_ "github.com/anymq/anymq/memory"         // mem://
//		_ "github.com/anymq/anymq/postgres"       // postgres:// postgresql://
//		_ "github.com/anymq/anymq/rabbit"         // amqp:// amqps://
//		_ "github.com/anymq/anymq/rocketmq"       // rocketmq:// rocketmqs://
//		_ "github.com/anymq/anymq/rocketmq/proxy" // rocketmq+grpc:// rocketmqs+grpc://
//		_ "github.com/anymq/anymq/sqlite"         // sqlite:
//	)
//
// The backends postgres, sqlite and rocketmq/proxy are modules of their own.
//
// Messages, options, errors and the consumers' interfaces are in package
// [github.com/anymq/anymq/api].
package anymq

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/cenkalti/backoff/v5"

	"github.com/anymq/anymq/api"
	"github.com/anymq/anymq/driver"
	"github.com/anymq/anymq/internal/check"
)

// dialTimeout bounds one attempt to connect, for a context with no deadline.
const dialTimeout = 15 * time.Second

// Open connects to the broker at url. ctx governs only the call, and opts may be
// nil. Once open, the client reconnects by itself.
//
// The URL is scheme://user:password@host:port,host:port/path?option=value.
// Its options are namespace, name and attach; with TLS also tls_ca, tls_cert,
// tls_key and tls_server_name. PostgreSQL and SQLite have URLs of their own
// form, and of these options take only namespace and name.
func Open(ctx context.Context, url string, opts *Options) (*Client, error) {
	cfg, err := driver.ParseURL(url)
	if err != nil {
		return nil, err
	}
	return openClient(ctx, driver.Open, cfg, opts)
}

// Connect is [Open] for a broker that is named by other means than a URL, such as the
// application's own database: see FromDB in the backends postgres and sqlite.
func Connect(ctx context.Context, connector driver.Connector, opts *Options) (*Client, error) {
	if connector.Open == nil {
		return nil, check.Invalid("the connector is empty")
	}
	return openClient(ctx, connector.Open, driver.NewConfig(connector.Scheme), opts)
}

type opener = func(context.Context, driver.Config) (driver.Broker, error)

func openClient(ctx context.Context, dial opener, cfg driver.Config, opts *Options) (*Client, error) {
	o, err := withDefaults(opts)
	if err != nil {
		return nil, err
	}
	if err := o.overlay(&cfg); err != nil {
		return nil, err
	}
	o.Namespace = cfg.Namespace
	events := new(lastEvent)
	cfg.OnConnection = events.before(cfg.OnConnection)
	broker, err := connect(ctx, dial, cfg, o.WaitForBroker)
	if err != nil {
		return nil, err
	}
	client := newClient(broker, o)
	client.events = events
	return client, nil
}

// New returns a client over a backend that is already open, and closes it with
// the client. The options that say how to connect must be unset; opts may be nil.
func New(broker driver.Broker, opts *Options) (*Client, error) {
	o, err := withDefaults(opts)
	if err != nil {
		return nil, err
	}
	if broker == nil {
		return nil, check.Invalid("the broker is nil")
	}
	if option := o.connectionOption(); option != "" {
		return nil, check.Invalid("Options.%s is for Open; the broker given to New is already connected", option)
	}
	return newClient(broker, o), nil
}

func connect(ctx context.Context, dial opener, cfg driver.Config, wait bool) (driver.Broker, error) {
	attempt := func() (driver.Broker, error) {
		ctx, cancel := context.WithTimeout(ctx, dialTimeout)
		defer cancel()
		return dial(ctx, cfg)
	}
	if !wait {
		return attempt()
	}
	var last error
	pace := backoff.NewExponentialBackOff()
	pace.InitialInterval, pace.MaxInterval = 100*time.Millisecond, 3*time.Second
	broker, err := backoff.Retry(ctx, func() (broker driver.Broker, _ error) {
		if broker, last = attempt(); last != nil && !errors.Is(last, api.ErrUnavailable) {
			return nil, backoff.Permanent(last)
		}
		return broker, last
	}, backoff.WithBackOff(pace), backoff.WithMaxElapsedTime(0), backoff.WithNotify(func(err error, next time.Duration) {
		cfg.Logger.Warn("waiting for the broker", "error", err, "next", next)
	}))
	if err != nil && !errors.Is(err, last) {
		return nil, fmt.Errorf("%w (gave up waiting: %w)", last, cmp.Or(ctx.Err(), err))
	}
	return broker, err
}
