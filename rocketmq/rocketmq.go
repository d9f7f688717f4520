// Package rocketmq is the backend for Apache RocketMQ 5. Importing it registers
// the URL schemes rocketmq and rocketmqs, whose hosts are name servers:
//
//	import _ "github.com/anymq/anymq/rocketmq"
//
//	client, err := anymq.Open(ctx, "rocketmq://key:secret@ns1:9876,ns2:9876", nil)
//
// The client must be able to reach the brokers themselves; package rocketmq/proxy goes through a proxy.
// docs/rocketmq.md lists the options, and docs/internals/rocketmq.md the packages.
package rocketmq

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/anymq/anymq/api"
	"github.com/anymq/anymq/driver"
	"github.com/anymq/anymq/internal/kit"
	"github.com/anymq/anymq/rocketmq/internal/format"
	"github.com/anymq/anymq/rocketmq/internal/remoting"
)

// lateness covers a lease's slack, the default POP engine's wait for late acks,
// and one poll of a broker that wakes none for the messages it revives.
const lateness = 6 * time.Second

func init() {
	for scheme, secure := range map[string]bool{"rocketmq": false, "rocketmqs": true} {
		driver.Register(scheme, driver.Backend{Open: open, Check: checkConfig, Port: 9876, TLS: secure, Options: []string{"cluster", "retired"}})
	}
}

func checkConfig(cfg driver.Config) (api.Capabilities, error) {
	if cfg.Path != "" {
		return api.Capabilities{}, fmt.Errorf("%w: a RocketMQ URL has no path; use ?namespace= to keep names apart", api.ErrInvalid)
	}
	return capabilities(cfg.Attach), nil
}

func capabilities(attached bool) api.Capabilities {
	c := api.Capabilities{Durable: true, HalfMessages: true, Sharing: true, Lateness: lateness, Attached: attached}
	if attached {
		const foreign = "in a group that anymq did not declare, "
		c.Missing = []api.Feature{api.FeaturePurge, api.FeatureListing, api.FeatureNarrow}
		c.Caveats = []string{
			"Declare only checks what exists; Delete, Unsubscribe and Purge are unsupported",
			foreign + "subscriptions and kind come from Declare in this process, or else from the broker",
			foreign + "a queue with no offset starts at its first message",
			foreign + "a message whose consumer crashed is not told from one that failed",
			foreign + "giving a message back spends an attempt on brokers before 5.5, where a crash on the last attempt allows three more",
			foreign + "Push and Simple consumers are not listed as members, and what they hold is not counted",
			foreign + "with the broker's KV engine, Backlog includes what was last received from each queue",
			foreign + "dead letters go to %DLQ%group, and can be listed but not redriven or discarded",
			foreign + "a dead letter has no cause if %DLQ%group does not exist yet or may not be written",
		}
	}
	return c
}

func open(ctx context.Context, cfg driver.Config) (driver.Broker, error) {
	if _, err := checkConfig(cfg); err != nil {
		return nil, err
	}
	events := new(kit.Events)
	connection := events.NewReporter()
	cluster, err := remoting.Dial(ctx, remoting.Config{
		NameServers: cfg.Addrs, Cluster: cfg.Options["cluster"], ClientID: format.NewClientID(cfg.Name),
		Retired: strings.FieldsFunc(cfg.Options["retired"], func(r rune) bool { return r == ',' }),
		TLS:     cfg.TLS, Credentials: cfg.Credentials, Logger: cfg.Logger,
		OnChange: func(err error) {
			if err != nil {
				connection.Report(api.Disconnected, err)
			} else {
				connection.Report(api.Connected, nil)
			}
		},
	})
	if err != nil {
		return nil, explainDial(cfg, err)
	}
	events.Listen(cfg.OnConnection)
	return newBackend(cfg, cluster, events), nil
}
