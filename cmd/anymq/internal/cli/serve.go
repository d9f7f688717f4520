package cli

import (
	"context"
	"errors"
	"net"
	"os"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/anymq/anymq"
	"github.com/anymq/anymq/api"
	"github.com/anymq/anymq/cmd/anymq/internal/web"
)

type servingJSON struct {
	URL    string `json:"url"`
	Broker string `json:"broker"`
}

func (a *app) serveCommand() *cobra.Command {
	opts := web.Options{Interval: 5 * time.Second, Note: a.status.Note}
	var outbox database
	cmd := &cobra.Command{Use: "serve [GROUP...]", Short: "Serve a web page, Prometheus metrics and JSON for KEDA"}
	cmd.Long = cmd.Short + `.

The page is at /, the metrics at /metrics, and a group's figures at /keda/GROUP. With no GROUP
it watches the whole namespace. Any address but loopback needs a token in ANYMQ_TOKEN.`
	cmd.Example = `  anymq serve --allow-changes
  ANYMQ_TOKEN=$(cat token) anymq serve --listen :8080 --allow-host anymq.internal`
	address := cmd.Flags().String("listen", "127.0.0.1:8080", "the `address` to listen on")
	cmd.Flags().BoolVar(&opts.AllowChanges, "allow-changes", false, "let the page redrive, discard and dead-letter")
	cmd.Flags().StringSliceVar(&opts.Hosts, "allow-host", nil, "the `names` by which it is reached, besides localhost and IP addresses")
	cmd.Flags().Var(duration(&opts.Interval), "interval", "the `duration` between two readings of the broker")
	outbox.flags(cmd.Flags())
	cmd.RunE = a.action(func(ctx context.Context, groups []string) error {
		opts.Token, opts.Groups = os.Getenv("ANYMQ_TOKEN"), slices.Compact(slices.Sorted(slices.Values(groups)))
		if err := opts.Check(*address); err != nil {
			return usage("%v", err)
		}
		if outbox.address() != "" {
			store, db, err := outbox.open()
			if err != nil {
				return err
			}
			defer db.Close()
			opts.Outbox = store
		}
		// An outage is just when the page and the metrics are wanted.
		if err := a.connect(ctx); err != nil && !errors.Is(err, api.ErrUnavailable) {
			return err
		}
		if a.client != nil {
			if err := a.requireListing(groups); err != nil {
				return err
			}
		}
		return a.serve(ctx, *address, opts)
	})
	return cmd
}

func (a *app) serve(ctx context.Context, address string, opts web.Options) error {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", address)
	if err != nil {
		return err
	}
	defer listener.Close()
	opts.Broker, opts.Namespace, opts.Hosts = a.broker, a.namespace, append(opts.Hosts, address)
	opts.Connect = func(ctx context.Context) (_ *anymq.Client, err error) {
		if a.client == nil {
			err = a.open(ctx)
		}
		if err == nil {
			a.describeToCount(ctx, opts.Groups)
		}
		return a.client, err
	}
	url := "http://" + listener.Addr().String()
	if err := a.report(servingJSON{url, a.broker}, "serving "+a.broker+" at "+url); err != nil {
		return err
	}
	return web.Serve(ctx, listener, opts)
}
