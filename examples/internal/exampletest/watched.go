package exampletest

import (
	"context"
	"errors"
	"strings"
	"sync/atomic"

	"github.com/anymq/anymq/api"
	"github.com/anymq/anymq/driver"
)

const watchedPrefix = "watched:"

// Watched returns a URL of the same broker, whose client fails to close if it has declared something and left it there.
func Watched(url string) string { return watchedPrefix + url }

func watchBackends() {
	parse := func(url string, cfg *driver.Config) error {
		cfg.Addrs = []string{strings.TrimPrefix(url, watchedPrefix)}
		return nil
	}
	open := func(ctx context.Context, outer driver.Config) (driver.Broker, error) {
		cfg, err := driver.ParseURL(outer.Addrs[0])
		if err != nil {
			return nil, err
		}
		cfg.Namespace, cfg.Name, cfg.Logger, cfg.OnConnection = outer.Namespace, outer.Name, outer.Logger, outer.OnConnection
		broker, err := driver.Open(ctx, cfg)
		if err != nil {
			return nil, err
		}
		return &watched{Broker: broker}, nil
	}
	driver.Register(strings.TrimSuffix(watchedPrefix, ":"), driver.Backend{Open: open, Parse: parse})
}

type watched struct {
	driver.Broker
	littered atomic.Bool
}

func (w *watched) Declare(ctx context.Context, t api.Topology) error {
	w.littered.Store(true)
	return w.Broker.Declare(ctx, t)
}

// Remove counts only the namespace's removal, since a backend may keep objects of its own there.
func (w *watched) Remove(ctx context.Context, r driver.Removal) error {
	err := w.Broker.Remove(ctx, r)
	if err == nil && r.Namespace {
		w.littered.Store(false)
	}
	return err
}

func (w *watched) Close(ctx context.Context) error {
	err := w.Broker.Close(ctx)
	if w.littered.Load() {
		return errors.Join(errors.New("the namespace was left in the broker"), err)
	}
	return err
}
