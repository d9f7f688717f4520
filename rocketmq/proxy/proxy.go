// Package proxy is the backend for the gRPC proxy of Apache RocketMQ 5, which RocketMQ's own
// 5.x clients and its managed services use. Importing it registers the URL schemes
// rocketmq+grpc and rocketmqs+grpc, whose hosts are proxies:
//
//	import _ "github.com/anymq/anymq/rocketmq/proxy"
//
//	client, err := anymq.Open(ctx, "rocketmq+grpc://key:secret@proxy1:8080,proxy2:8080", nil)
//
// The proxy creates nothing, so the client is always attached. docs/rocketmq-proxy.md says
// what an operator must prepare, and docs/internals/rocketmq-proxy.md lists the packages.
package proxy

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/url"
	"strings"
	"time"

	"github.com/anymq/anymq/api"
	"github.com/anymq/anymq/driver"
	"github.com/anymq/anymq/internal/kit"
	"github.com/anymq/anymq/rocketmq/internal/format"
	"github.com/anymq/anymq/rocketmq/internal/remoting"
	"github.com/anymq/anymq/rocketmq/internal/transport"
	"github.com/anymq/anymq/rocketmq/proxy/internal/rpc"
)

// lateness covers the broker's wait for late acks, and then a poll that its consumer had left:
// that takes the message and gives it back, which costs the same wait again.
const lateness = 10 * time.Second

func init() {
	for scheme, secure := range map[string]bool{"rocketmq+grpc": false, "rocketmqs+grpc": true} {
		driver.Register(scheme, driver.Backend{Open: open, Check: checkConfig, Port: 8080, TLS: secure})
	}
}

// checkConfig cannot know whether the address serves the remoting protocol, and assumes so.
func checkConfig(cfg driver.Config) (api.Capabilities, error) {
	if cfg.Path != "" {
		return api.Capabilities{}, fmt.Errorf("%w: a RocketMQ URL has no path; use ?namespace= to keep names apart", api.ErrInvalid)
	}
	return capabilities(true), nil
}

func capabilities(withRemoting bool) api.Capabilities {
	c := api.Capabilities{
		Durable: true, HalfMessages: true, Attached: true, Lateness: lateness,
		Missing: []api.Feature{api.FeatureRedrive, api.FeaturePurge},
		Tighter: api.Limits{BodyBytes: format.MaxProxiedBody, Delay: 24 * time.Hour, Backoff: api.MaxLease},
		Caveats: []string{
			"Declare only checks what exists; Delete, Unsubscribe and Purge are unsupported",
			"a group's subscriptions come from Declare in this process",
			"a topic's type decides whether it takes messages with a Key or a DeliverAt",
			"MaxDeliveries cannot exceed the group's retryMaxTimes plus one, which is 17 by default",
			"a message whose consumer crashed is not told from one that failed",
			"giving a message back spends an attempt in an ordered group, and in any before RocketMQ 5.5",
			"an ordered group hands out one message of a queue at a time, also in batches",
			"dead letters go to %DLQ%group, and have no cause if that topic does not exist yet or may not be written",
			"with the broker's KV engine, Backlog includes what was last received from each queue",
			"closing a consumer waits up to 5 s for its polls to end",
		},
	}
	if !withRemoting {
		c.Missing = append(c.Missing, api.FeaturePull, api.FeatureBroadcast, api.FeatureDeadLetters)
		c.Caveats = append(c.Caveats,
			"this address serves gRPC alone, so Stats has no figures, and Declare cannot tell a missing group from one that the broker creates")
	}
	return c
}

func open(ctx context.Context, cfg driver.Config) (driver.Broker, error) {
	if _, err := checkConfig(cfg); err != nil {
		return nil, err
	}
	events := new(kit.Events)
	client, err := rpc.Dial(ctx, rpc.Config{
		Addrs: cfg.Addrs, ClientID: newClientID(cfg.Name), TLS: cfg.TLS, Credentials: cfg.Credentials,
		Logger: cfg.Logger, OnChange: reportTo(events),
	})
	if errors.Is(err, rpc.ErrNotGRPC) && isNameServer(ctx, cfg) {
		return nil, fmt.Errorf("%w: %s is a RocketMQ name server, and not a proxy; use the scheme %s://",
			api.ErrInvalid, strings.Join(cfg.Addrs, ","), strings.TrimSuffix(cfg.Scheme, "+grpc"))
	}
	if err != nil {
		return nil, err
	}
	cluster, err := dialRemoting(ctx, cfg, client, events)
	if err != nil {
		client.Close()
		return nil, err
	}
	events.Listen(cfg.OnConnection)
	return newBackend(cfg, client, cluster, events), nil
}

// dialRemoting returns nil if the addresses serve gRPC alone.
func dialRemoting(ctx context.Context, cfg driver.Config, client *rpc.Client, events *kit.Events) (transport.Cluster, error) {
	cluster, err := remoting.DialProxy(ctx, remotingConfig(cfg, cfg.Logger, reportTo(events)))
	if errors.Is(err, remoting.ErrNotRemoting) {
		return nil, client.Ping(ctx) // a proxy that went down just then must not pass for such a one
	}
	return cluster, err
}

func isNameServer(ctx context.Context, cfg driver.Config) bool {
	cluster, err := remoting.Dial(ctx, remotingConfig(cfg, slog.New(slog.DiscardHandler), func(error) {}))
	if err == nil {
		cluster.Close()
	}
	return err == nil || errors.Is(err, api.ErrDenied)
}

func remotingConfig(cfg driver.Config, logger *slog.Logger, onChange func(error)) remoting.Config {
	return remoting.Config{
		NameServers: cfg.Addrs, ClientID: format.NewClientID(cfg.Name), TLS: cfg.TLS, Credentials: cfg.Credentials, Logger: logger, OnChange: onChange,
	}
}

// reportTo returns the OnChange of a connection.
func reportTo(events *kit.Events) func(error) {
	reporter := events.NewReporter()
	return func(err error) {
		if err != nil {
			reporter.Report(api.Disconnected, err)
		} else {
			reporter.Report(api.Connected, nil)
		}
	}
}

// newClientID escapes the name, since gRPC's metadata is ASCII.
func newClientID(name string) string { return format.NewClientID(url.PathEscape(name)) }
