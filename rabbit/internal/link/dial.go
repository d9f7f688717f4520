package link

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"strings"
	"sync"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/anymq/anymq/api"
	"github.com/anymq/anymq/driver"
	"github.com/anymq/anymq/internal/kit"
)

const goodbyeTimeout = 2 * time.Second

// Dialer makes one client's connections, and reports on them as one.
type Dialer struct {
	cfg      driver.Config
	settings Settings
	watchers sync.WaitGroup
	// control and channelMax are set once, by Connect.
	control    *Link
	channelMax int
	replicas   replicas
	events     kit.Events

	mu sync.Mutex
	// next is the address that last answered. Staying with it lets each
	// connection see at once what another has declared.
	next   int
	conns  map[*Conn]struct{}
	closed bool
}

// ChannelMax is how many channels the broker allowed the first connection.
func (d *Dialer) ChannelMax() int { return d.channelMax }

// Mute stops the events, so that closing the links one by one reports nothing.
func (d *Dialer) Mute() { d.events.Listen(nil) }

// Dial tries each address once. The role is part of the connection's name.
func (d *Dialer) Dial(ctx context.Context, role string) (*Conn, error) {
	creds, err := d.cfg.Credentials(ctx)
	if err != nil {
		return nil, fmt.Errorf("%w: getting credentials: %w", api.ErrUnavailable, err)
	}
	if creds == (api.Credentials{}) {
		creds = api.Credentials{Username: "guest", Password: "guest"}
	}
	d.mu.Lock()
	first := d.next
	d.mu.Unlock()

	var failures error
	sentinel := api.ErrUnavailable
	for i := range d.cfg.Addrs {
		at := (first + i) % len(d.cfg.Addrs)
		conn, err := d.dialOne(ctx, d.cfg.Addrs[at], role, creds)
		if err == nil {
			return d.track(conn, at, secretOf(creds))
		}
		if err = fmt.Errorf("%s: %w", d.cfg.Addrs[at], err); failures != nil {
			err = fmt.Errorf("%w; %w", failures, err)
		}
		if failures = err; ctx.Err() != nil {
			failures = fmt.Errorf("%w (%w)", failures, ctx.Err())
			break
		}
		if refused(err) {
			sentinel = api.ErrDenied
		}
	}
	return nil, fmt.Errorf("%w: connecting to %w", sentinel, failures)
}

func (d *Dialer) dialOne(ctx context.Context, addr, role string, creds api.Credentials) (*Conn, error) {
	timeout := d.settings.Timeout
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	sock, err := d.openSocket(ctx, addr)
	if err != nil {
		return nil, err
	}
	stop := context.AfterFunc(ctx, func() { sock.fail(fmt.Errorf("no AMQP handshake within %s", timeout)) })

	properties := amqp.Table{"product": "anymq", "platform": "Go"}
	properties.SetClientConnectionName(strings.TrimSpace(d.cfg.Name + " " + role))
	vhost := d.cfg.Path
	if vhost == "" {
		vhost = "/"
	}
	var logins []amqp.Authentication
	for _, name := range d.settings.Mechanisms {
		logins = append(logins, login{mechanisms[name](creds.Username, secretOf(creds)), properties})
	}
	subs := new(subscriptions)
	lenient := newLenientSocket(sock, subs)
	conn, err := amqp.Open(lenient, amqp.Config{
		SASL: logins, ChannelMax: d.settings.ChannelMax,
		Vhost: vhost, Heartbeat: d.settings.Heartbeat, FrameSize: amqp.FrameSizeUnlimited, Properties: properties, Locale: "en_US",
	})
	if !stop() && err == nil {
		err = ctx.Err()
	}
	if err != nil {
		// The library blames the password or the vhost for any socket that closes.
		if failure := sock.failure(); failure != nil && Code(err) == 0 {
			err = fmt.Errorf("handshake: %w", failure)
		}
		sock.Close()
		<-sock.stopped
		return nil, err
	}
	// The library splits bodies by this, and limits what it reads by a copy of its own.
	conn.Config.FrameSize = int(lenient.frameMax.Load())
	sock.limitSilence(2 * conn.Config.Heartbeat)
	return &Conn{amqp: conn, socket: sock, subscriptions: subs, changed: kit.NewWakeOne()}, nil
}

func (d *Dialer) openSocket(ctx context.Context, addr string) (*socket, error) {
	tcp, err := new(net.Dialer).DialContext(ctx, "tcp", addr)
	if err != nil {
		return nil, err
	}
	if d.cfg.TLS == nil {
		return newSocket(tcp, tcp), nil
	}
	config := d.cfg.TLS.Clone()
	if config.ServerName == "" {
		config.ServerName, _, _ = net.SplitHostPort(addr)
	}
	conn := tls.Client(tcp, config)
	if err := conn.HandshakeContext(ctx); err != nil {
		tcp.Close()
		return nil, err
	}
	return newSocket(conn, tcp), nil
}

// track makes the dialer answerable for a connection's end.
func (d *Dialer) track(conn *Conn, addr int, secret string) (*Conn, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.closed {
		conn.Abort()
		return nil, api.ErrClosed
	}
	d.next = addr
	d.conns[conn] = struct{}{}
	life, end := context.WithCancelCause(context.Background())
	conn.life, conn.dialer, conn.addr = life, d, addr
	d.watchers.Go(func() { d.keepAuthorized(conn, secret) })
	d.watchers.Go(func() {
		conn.watch(end)
		d.mu.Lock()
		defer d.mu.Unlock()
		delete(d.conns, conn)
	})
	return conn, nil
}

// close aborts every connection that is still open.
func (d *Dialer) close() {
	d.mu.Lock()
	d.closed = true
	for conn := range d.conns {
		conn.Abort()
	}
	d.mu.Unlock()
	d.watchers.Wait()
}

var mechanisms = map[string]func(user, password string) amqp.Authentication{
	"PLAIN": func(user, password string) amqp.Authentication {
		return &amqp.PlainAuth{Username: user, Password: password}
	},
	"AMQPLAIN": func(user, password string) amqp.Authentication {
		return &amqp.AMQPlainAuth{Username: user, Password: password}
	},
	"EXTERNAL": func(string, string) amqp.Authentication { return &amqp.ExternalAuth{} },
}

// login is a SASL mechanism that also asks the broker to say when it refuses a
// password; otherwise the broker waits three seconds and hangs up, which looks
// like an outage. The library overwrites the capabilities just before it calls
// Response, so that is the one place where they can be added to.
type login struct {
	amqp.Authentication
	properties amqp.Table
}

func (l login) Response() string {
	if capabilities, ok := l.properties["capabilities"].(amqp.Table); ok {
		capabilities["authentication_failure_close"] = true
	}
	return l.Authentication.Response()
}

// refused reports whether a dial failed over who we are, or who the broker is.
func refused(err error) bool {
	if _, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return true
	}
	if op, ok := errors.AsType[*net.OpError](err); ok && op.Op == "remote error" {
		return true // a TLS alert
	}
	code := Code(err)
	return errors.Is(err, amqp.ErrSASL) || code == amqp.AccessRefused ||
		code == amqp.NotAllowed && !strings.Contains(err.Error(), "connection limit")
}
