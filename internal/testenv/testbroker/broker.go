package testbroker

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"os"
	"slices"
	"strings"

	"github.com/anymq/anymq/internal/testenv/testnet"
	"github.com/anymq/anymq/internal/testenv/testserver"
)

// Options vary a broker. The zero value is one node with the product's default behaviour.
type Options struct {
	// Settings are added to each node's rabbitmq.conf, or to the like of another product, and win over ours.
	Settings map[string]string
	// Plugins are enabled on each RabbitMQ node.
	Plugins []string
	// Cluster starts three RabbitMQ nodes, or two RocketMQ name servers and two brokers that share no data.
	Cluster bool
	// Hosts puts each node of a RabbitMQ cluster on a host of its own, so that they can be partitioned.
	Hosts []*testnet.Host
	// Replicated starts one RocketMQ broker as two nodes that hold the same data, and a controller that makes one of
	// them the master; see [Broker.Master]. It excludes Cluster.
	Replicated bool
	// Proxies is how many proxies a [RocketMQProxy] has. The default is one.
	Proxies int
	// Behind is the URL of a running RocketMQ for a [RocketMQProxy] to serve; see [CanProxy]. By default it starts one.
	// A [PgBouncer] needs the URL of its PostgreSQL here.
	Behind string
	// TLS makes every client port speak TLS only, with a certificate from a private CA; see [Broker.Certificates].
	// Of a [RocketMQProxy] it concerns the proxies alone, which go on taking plain connections too. So does PostgreSQL.
	TLS bool
	// ClientCerts also refuses clients that have no certificate from that CA. It implies TLS.
	ClientCerts bool
	// ACL makes RocketMQ brokers refuse unsigned requests; see [Broker.Credentials]. RabbitMQ always asks.
	ACL bool
	// StandardPort puts the first address of the URL on 5672, 9876, 8080 or 5432, and not on a free port.
	StandardPort bool
	// QuickDeadLetterRetry has RabbitMQ repeat interrupted dead-lettering after 5 s, and not after 3 minutes. It is
	// for tests that kill the broker while messages wait out a delay; see [Options.DeadLetterRetry].
	QuickDeadLetterRetry bool
	// Frugal trades RocketMQ's peak speed for less processor time. [Start] sets it.
	Frugal bool
}

// A Broker is a running broker or cluster. Its methods are safe for concurrent use.
type Broker struct {
	dir   string
	ports *testserver.PortBlock
	certs Certificates

	scheme      string
	path        string
	user        *url.Userinfo
	nodes       []*Node
	nameServers []*Node
	proxies     []*Node
	// behind is the URL of the RocketMQ that the proxies serve.
	behind string
	// registries are what nodes announce themselves to, and so start first: the name servers, or Erlang's epmd.
	registries []*Node
	// entries are the nodes that the URL lists.
	entries []*Node
}

// Launch installs the product if need be, starts it, and returns when it is usable. The context governs only that.
// The caller must call [Broker.Stop]. Launch is for programs; tests use [Start].
func Launch(ctx context.Context, kind Kind, opts *Options) (*Broker, error) {
	if opts == nil {
		opts = &Options{}
	}
	b := &Broker{}
	if err := b.launch(ctx, kind, *opts); err != nil {
		return nil, fmt.Errorf("start %s: %w", kind, errors.Join(err, b.Stop()))
	}
	return b, nil
}

func (b *Broker) launch(ctx context.Context, kind Kind, opts Options) (err error) {
	if b.ports, err = testserver.ReservePorts(); err != nil {
		return err
	}
	if b.dir, err = makeDataDir(kind); err != nil {
		return err
	}
	if opts.TLS = opts.TLS || opts.ClientCerts; opts.TLS {
		if b.certs, err = writeCertificates(b.dir); err != nil {
			return err
		}
	}
	switch kind {
	case Rabbit:
		err = b.configureRabbit(ctx, opts)
	case RocketMQ:
		err = b.configureRocketMQ(ctx, opts)
	case RocketMQProxy:
		err = b.configureProxy(ctx, opts)
	case Postgres:
		err = b.configurePostgres(ctx, opts)
	case PgBouncer:
		err = b.configurePgBouncer(ctx, opts)
	default:
		err = errors.New("unknown kind of broker")
	}
	if err != nil {
		return err
	}
	if opts.TLS && kind != Postgres {
		name, protocol, _ := strings.Cut(b.scheme, "+")
		b.scheme = strings.TrimSuffix(name+"s+"+protocol, "+")
	}
	return b.start(ctx)
}

func (b *Broker) start(ctx context.Context) error {
	for _, stage := range [][]*Node{b.registries, b.nodes, b.proxies} {
		if err := startNodes(ctx, stage...); err != nil {
			return err
		}
	}
	return nil
}

// URL returns the broker's URL, with its credentials. A cluster's lists every address, separated by commas.
func (b *Broker) URL() string {
	u := url.URL{Scheme: b.scheme, User: b.user, Host: strings.Join(addrs(b.entries), ","), Path: b.path}
	return u.String()
}

// Addr returns the first host:port of the URL: that of a RabbitMQ node, a RocketMQ name server or a proxy.
func (b *Broker) Addr() string { return b.entries[0].Addr() }

// Nodes returns the processes that hold messages: RabbitMQ's nodes or RocketMQ's brokers.
func (b *Broker) Nodes() []*Node { return slices.Clone(b.nodes) }

// NameServers returns RocketMQ's name servers.
func (b *Broker) NameServers() []*Node { return slices.Clone(b.nameServers) }

// Credentials returns an administrator's name and password. They are empty for RocketMQ without [Options.ACL].
func (b *Broker) Credentials() (user, password string) {
	password, _ = b.user.Password()
	return b.user.Username(), password
}

// Certificates returns the PEM files of a broker with [Options.TLS].
func (b *Broker) Certificates() Certificates { return b.certs }

// TLSConfig returns a new client configuration that trusts the CA and has the client certificate, or nil without TLS.
func (b *Broker) TLSConfig() *tls.Config { return b.certs.client.Clone() }

// Ctl runs rabbitmqctl against the first node; see [Node.Ctl].
func (b *Broker) Ctl(args ...string) (string, error) { return b.nodes[0].Ctl(args...) }

// Kill ends every node, name server and proxy with SIGKILL, and returns when they are gone.
func (b *Broker) Kill() {
	for _, n := range slices.Concat(b.proxies, b.nodes, b.registries) {
		n.Kill()
	}
}

// Restart kills whatever still runs, starts everything on the same data and ports, and returns when it is usable.
func (b *Broker) Restart() error {
	b.Kill()
	return b.start(context.Background())
}

// Stop kills the broker for good and removes its data.
func (b *Broker) Stop() error {
	for _, n := range b.nodes {
		n.quit()
	}
	b.Kill()
	if b.ports != nil {
		b.ports.Release()
	}
	return os.RemoveAll(b.dir)
}

// formatSettings writes key = value lines, which both products read. Later layers win.
func formatSettings(layers ...map[string]string) string {
	merged := map[string]string{}
	for _, layer := range layers {
		maps.Copy(merged, layer)
	}
	var text strings.Builder
	for _, key := range slices.Sorted(maps.Keys(merged)) {
		fmt.Fprintf(&text, "%s = %s\n", key, merged[key])
	}
	return text.String()
}
