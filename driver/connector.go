package driver

import (
	"context"
	"log/slog"

	"github.com/anymq/anymq/api"
)

// Connector names a broker by other means than a URL. An application gets one from a
// backend, and gives it to anymq.Connect.
type Connector struct {
	// Scheme is that of the backend's URLs.
	Scheme string
	// Open is like [Backend.Open]. Its config holds the client's options, and no address.
	Open func(ctx context.Context, cfg Config) (Broker, error)
}

// NewConfig returns a config that names no broker yet, with every function and the logger set.
func NewConfig(scheme string) Config {
	return Config{
		Scheme:       scheme,
		OnConnection: func(api.ConnectionEvent) {},
		Logger:       slog.New(slog.DiscardHandler),
		Credentials:  func(context.Context) (api.Credentials, error) { return api.Credentials{}, nil },
	}
}
