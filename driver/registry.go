package driver

import (
	"context"
	"crypto/tls"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/anymq/anymq/api"
)

// Backend describes a URL scheme.
type Backend struct {
	// Open connects, and makes one attempt at each address: it returns
	// [api.ErrUnavailable] if none answers and [api.ErrDenied] if the credentials
	// or certificate are refused. ctx governs only the call. Every function and
	// the logger in the config are set.
	Open func(ctx context.Context, cfg Config) (Broker, error)
	// Check finds what Open would refuse in cfg, and says what the backend could do
	// with it, without connecting. It may be nil.
	Check func(cfg Config) (api.Capabilities, error)
	// Parse is for a backend whose URLs have rules of their own, and need no // after
	// the colon. It fills in Addrs, Path, Options and Credentials from the URL, which it
	// is given with its scheme in lower case and without the common options. Its errors
	// quote nothing that may be a password. With Parse, the fields below are not used.
	Parse func(url string, cfg *Config) error
	// Host is the default host. If it is empty, a URL must give one.
	Host string
	// Port is the default port. Zero means that the URL's host is a plain name,
	// which may be empty, and not a list of addresses.
	Port int
	// TLS is true for a scheme that connects with TLS.
	TLS bool
	// Options lists the backend's own URL options. Any other is refused.
	Options []string
	// Lists names those of Options that may be repeated. Their values are joined
	// with commas.
	Lists []string
	// Aliases maps the names that the broker's own clients give to options, the
	// common ones included, to the names here.
	Aliases map[string]string
}

// Config is a parsed URL, with the client's options laid over it.
type Config struct {
	Scheme string
	// Addrs holds each host:port, or the one name of a backend with no Port.
	Addrs []string
	// Path is the URL's decoded path without its first slash.
	Path string
	// Options holds the backend's own URL options. They may include a password.
	Options map[string]string
	// Namespace prefixes every name. It may be empty.
	Namespace string
	// Name labels the client in the broker's tools. It may be empty.
	Name string
	// Attach declares nothing, and uses existing objects under their own names.
	Attach bool
	// TLS is set exactly when the scheme uses TLS.
	TLS *tls.Config
	// Credentials is asked whenever they are needed, since they may rotate. It
	// gives the zero value if there are none.
	Credentials func(ctx context.Context) (api.Credentials, error)
	// OnConnection is told each change of state after Open. It does not block.
	OnConnection func(api.ConnectionEvent)
	Logger       *slog.Logger
}

var registry = struct {
	sync.RWMutex
	backends map[string]Backend
}{backends: map[string]Backend{}}

// Register makes a scheme known. A backend calls it from init; it panics if the
// scheme is taken.
func Register(scheme string, b Backend) {
	registry.Lock()
	defer registry.Unlock()
	if _, taken := registry.backends[scheme]; taken {
		panic("anymq: scheme " + scheme + " is registered twice")
	}
	registry.backends[scheme] = b
}

// Open connects to the backend that a config from [ParseURL] names.
func Open(ctx context.Context, cfg Config) (Broker, error) {
	backend, err := lookup(cfg.Scheme)
	if err != nil {
		return nil, err
	}
	return backend.Open(ctx, cfg)
}

// Check finds what is wrong with a config from [ParseURL] without connecting, and
// returns the capabilities that its broker would have. A backend with no Check of its
// own is taken to have them all.
func Check(cfg Config) (api.Capabilities, error) {
	backend, err := lookup(cfg.Scheme)
	if err != nil {
		return api.Capabilities{}, err
	}
	if backend.Check == nil {
		return api.Capabilities{Durable: true, Unroutable: true, Atomic: true, Retention: true, Attached: cfg.Attach}, nil
	}
	return backend.Check(cfg)
}

// bundled lets an error name the import that a program forgot.
var bundled = map[string]string{
	"mem": "memory", "amqp": "rabbit", "amqps": "rabbit", "rocketmq": "rocketmq", "rocketmqs": "rocketmq",
	"rocketmq+grpc": "rocketmq/proxy", "rocketmqs+grpc": "rocketmq/proxy",
	"postgres": "postgres", "postgresql": "postgres", "sqlite": "sqlite",
}

func lookup(scheme string) (Backend, error) {
	registry.RLock()
	defer registry.RUnlock()
	if backend, ok := registry.backends[scheme]; ok {
		return backend, nil
	}
	if pkg, ok := bundled[scheme]; ok {
		return Backend{}, fmt.Errorf(`%w: URL scheme %q needs import _ "github.com/anymq/anymq/%s"`, api.ErrInvalid, scheme, pkg)
	}
	return Backend{}, fmt.Errorf("%w: unknown URL scheme %q (known: %s)",
		api.ErrInvalid, scheme, strings.Join(slices.Sorted(maps.Keys(registry.backends)), ", "))
}
