package rabbit

import (
	"context"
	"crypto/tls"
	"fmt"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/anymq/anymq/api"
	"github.com/anymq/anymq/driver"
	"github.com/anymq/anymq/internal/testenv/testbroker"
	"github.com/anymq/anymq/rabbit/internal/link"
	"github.com/anymq/anymq/rabbit/internal/publish"
	"github.com/anymq/anymq/rabbit/internal/stream"
)

const (
	channelLimit = 32
	odd          = "a@b/c#d?e%f:g é"
)

// private is a broker to reconfigure and alarm. It speaks only TLS, and wants a
// client certificate.
type private struct{ *testbroker.Broker }

func (p private) config(t *testing.T) driver.Config {
	cfg := configOf(t, p.URL())
	cfg.TLS = p.TLSConfig()
	return cfg
}

// eval runs Erlang in the broker. One call does what would take rabbitmqctl several.
func (p private) eval(t *testing.T, expressions ...string) string {
	out, err := p.Ctl("eval", strings.Join(expressions, ", ")+".")
	require.NoError(t, err, out)
	return out
}

// lookUpQ binds Q to a queue of the default virtual host.
func lookUpQ(queue string) string {
	return `{ok, Q} = rabbit_amqqueue:lookup(rabbit_misc:r(<<"/">>, queue, <<"` + queue + `">>))`
}

func addUser(name, password, vhost, configure, write string) string {
	return fmt.Sprintf(`ok = rabbit_auth_backend_internal:add_user(<<"%[1]s"/utf8>>, <<"%[2]s"/utf8>>, <<"test">>),
		ok = rabbit_auth_backend_internal:set_permissions(<<"%[1]s"/utf8>>, <<"%[3]s"/utf8>>, <<"%[4]s">>, <<"%[5]s">>, <<"%[5]s">>, <<"test">>)`,
		name, password, vhost, configure, write)
}

func as(cfg driver.Config, user, password string) driver.Config {
	cfg.Credentials = func(context.Context) (api.Credentials, error) {
		return api.Credentials{Username: user, Password: password}, nil
	}
	return cfg
}

func TestOnAPrivateBroker(t *testing.T) {
	t.Parallel()
	p := private{testbroker.Start(t, testbroker.Rabbit, &testbroker.Options{ClientCerts: true, Settings: map[string]string{
		"channel_max": fmt.Sprint(channelLimit), "max_message_size": "1000000",
	}})}
	p.eval(t, `rabbit_vhost:add(<<"`+odd+`"/utf8>>, <<"test">>)`,
		addUser(odd, odd, odd, ".*", ".*"),
		addUser("rotating", "first", "/", ".*", ".*"),
		addUser("attached", "pw", "/", "^$", ".*"),
		addUser("tenant", "pw", "/", "^anymq:tenant:", "^anymq:tenant:"))

	t.Run("together", func(t *testing.T) {
		for name, test := range map[string]func(*testing.T){
			"TLS": p.testTLS, "OddCharacters": p.testOddCharacters, "Permissions": p.testPermissions, "Rotation": p.testRotation,
			"ReadOnlyUser": p.testReadOnlyUser,
			"ChannelLimit": p.testChannelLimit, "BrokersSizeLimit": p.testSizeLimit, "RefusedWrites": p.testRefusedWrites,
			"VanishedLock": p.testVanishedLock, "BusyQueues": p.testBusyQueues, "LostConfirm": p.testLostConfirm,
			"AStreamsNewWriter": p.testStreamsNewWriter,
		} {
			t.Run(name, func(t *testing.T) {
				t.Parallel()
				test(t)
			})
		}
	})
	t.Run("ForgottenStreamConsumers", p.testForgottenStreamConsumers)
	t.Run("MemoryAlarm", p.testMemoryAlarm)
	t.Run("ConsumerTimeout", p.testConsumerTimeout)
}

func (p private) testTLS(t *testing.T) {
	certs := p.Certificates()
	options := url.Values{"tls_ca": {certs.CA}, "tls_cert": {certs.ClientCert}, "tls_key": {certs.ClientKey}}
	r := connect(t, configOf(t, "amqps://"+p.Addr()+"?"+options.Encode())) // as guest, in "/"
	require.NoError(t, r.Ping(r.ctx))

	for name, spoil := range map[string]func(*tls.Config){
		"unknown CA":     func(c *tls.Config) { c.RootCAs = nil },
		"wrong name":     func(c *tls.Config) { c.ServerName = "other.invalid" },
		"no certificate": func(c *tls.Config) { c.Certificates = nil },
	} {
		cfg := p.config(t)
		spoil(cfg.TLS)
		_, err := open(r.ctx, cfg)
		assert.ErrorIs(t, err, api.ErrDenied, name)
	}
	_, err := open(r.ctx, configOf(t, "amqp://"+p.Addr()))
	assert.ErrorIs(t, err, api.ErrUnavailable, "no TLS is no reason to doubt the password")
}

func (p private) testOddCharacters(t *testing.T) {
	byURL := configOf(t, "amqps://"+url.UserPassword(odd, odd).String()+"@"+p.Addr()+"/"+strings.ReplaceAll(url.QueryEscape(odd), "+", "%20"))
	byURL.TLS = p.TLSConfig()
	r := newRig(t, byURL)
	r.declare(api.Group{Name: "amq.g"})
	connect(t, as(r.cfg, odd, odd)).send(api.Message{ID: "a"})
	assert.Equal(t, []string{"a#1"}, describe(r.takeOne(r.consume("amq.g"))))

	elsewhere := byURL
	elsewhere.Path = "absent"
	for _, cfg := range []driver.Config{as(byURL, odd, "s3cret"), as(byURL, "guest", "guest"), elsewhere} {
		_, err := open(r.ctx, cfg)
		require.ErrorIs(t, err, api.ErrDenied)
		assert.NotContains(t, err.Error(), "s3cret")
	}
}

func (p private) testPermissions(t *testing.T) {
	admin := newRig(t, p.config(t))
	admin.declare(api.Group{Name: "g"})
	restricted := connect(t, as(admin.cfg, "attached", "pw"))
	restricted.attached("").useAttached(admin.existing(amqp.QueueTypeClassic))
	require.ErrorIs(t, restricted.Declare(admin.ctx, topologyOf(2)), api.ErrDenied)
	restricted.send(api.Message{ID: "a"}) // sending and plain consuming configure nothing
	source := restricted.consume("g")
	restricted.settle(source, bury, restricted.takeOne(source))

	cfg := as(admin.cfg, "tenant", "pw")
	trespasser := connect(t, cfg)
	require.ErrorIs(t, trespasser.publish(admin.ctx, api.Message{})[0], api.ErrDenied)
	_, err := trespasser.Consume(admin.ctx, driver.ConsumeSpec{Group: "g"})
	require.ErrorIs(t, err, api.ErrDenied)

	cfg.Namespace = "tenant"
	tenant := connect(t, cfg)
	tenant.declare(api.Group{Name: "g", Ordered: true})
	tenant.send(api.Message{DeliverAt: time.Now().Add(100 * time.Millisecond)})
	source = tenant.consume("g")
	tenant.settle(source, bury, tenant.takeOne(source))
	assert.Len(t, tenant.deadLetters("g", driver.Redrive), 1)
}

func (p private) testRotation(t *testing.T) {
	admin := newRig(t, p.config(t))
	admin.declare(api.Group{Name: "g"})
	var password atomic.Value
	password.Store("first")
	cfg := admin.cfg
	cfg.Name = "till-7"
	cfg.Credentials = func(context.Context) (api.Credentials, error) {
		return api.Credentials{Username: "rotating", Password: password.Load().(string)}, nil
	}
	events := listen(&cfg)
	r := connect(t, cfg)
	source, err := r.Consume(r.ctx, driver.ConsumeSpec{Group: "g", Name: "packer"})
	require.NoError(t, err)
	r.send(api.Message{})
	r.settle(source, ack, r.take(source, 1, 4)...)

	labels := p.eval(t,
		`Mine = [C || C <- rabbit_networking:connections(), (catch rabbit_networking:connection_info(C, [user])) == [{user, <<"rotating">>}]]`,
		`Names = [rabbit_misc:table_lookup(Ps, <<"connection_name">>) || C <- Mine, {_, Ps} <- rabbit_networking:connection_info(C, [client_properties])]`,
		`Tags = [proplists:get_value(consumer_tag, C) || C <- rabbit_amqqueue:consumers_all(<<"/">>)]`,
		`ok = rabbit_auth_backend_internal:change_password(<<"rotating">>, <<"second">>, <<"test">>)`,
		`[rabbit_networking:close_connection(C, "rotated") || C <- Mine]`, `{Names, Tags}`)
	for _, label := range []string{"till-7 control", "till-7 publisher", "till-7 consumer g packer", "packer-1"} {
		assert.Contains(t, labels, label)
	}
	r.expectEvent(events, api.Disconnected)
	_, err = source.Fetch(r.ctx, driver.Demand{Max: 1, Window: 4})
	require.ErrorIs(t, err, api.ErrDenied)
	require.ErrorIs(t, r.publish(r.ctx, api.Message{})[0], api.ErrDenied)
	require.ErrorIs(t, r.Ping(r.ctx), api.ErrDenied)

	password.Store("second")
	r.expectEvent(events, api.Connected)
	r.send(api.Message{ID: "b"})
	assert.Equal(t, []string{"b#1"}, describe(r.take(source, 1, 4)...))
}

func (p private) testChannelLimit(t *testing.T) {
	const senders, topics = 3000, 2 * channelLimit
	r := newRig(t, p.config(t))
	topology := api.Topology{Groups: []api.Group{{Name: "g"}}}
	for i := range topics {
		topology.Topics = append(topology.Topics, api.Topic{Name: fmt.Sprint("t", i)})
		topology.Groups[0].Subscriptions = append(topology.Groups[0].Subscriptions, api.Subscription{Topic: fmt.Sprint("t", i)})
	}
	require.NoError(t, r.Declare(r.ctx, topology))
	var sending sync.WaitGroup
	for i := range senders {
		sending.Go(func() { assert.NoError(t, r.publish(r.ctx, api.Message{Topic: fmt.Sprint("t", i%topics)})[0]) })
	}
	sending.Wait()
	assert.Equal(t, senders, r.backlog("g"))
}

func (p private) testSizeLimit(t *testing.T) {
	r := newRig(t, p.config(t))
	r.declare(api.Group{Name: "g"})
	errs := r.publish(r.ctx, api.Message{}, api.Message{Body: make([]byte, 1<<20)}, api.Message{})
	assert.NoError(t, errs[0])
	assert.ErrorIs(t, errs[1], api.ErrTooLarge)
	assert.NoError(t, errs[2])
}

func (p private) testRefusedWrites(t *testing.T) {
	r := newRig(t, p.config(t))
	r.declare(api.Group{Name: "g"})
	r.send(numbered(40)...)
	source := r.consume("g")
	leases := r.take(source, 40, 0)
	p.eval(t, fmt.Sprintf(`ok = rabbit_policy:set(<<"/">>, <<"full">>, <<"^%s(dead|delay)">>,
		[{<<"max-length">>, 0}, {<<"overflow">>, <<"reject-publish">>}], 0, <<"queues">>, <<"test">>)`, r.names.Of()))

	// A quorum queue takes a few messages past its limit.
	var refused []driver.Lease
	for _, outcome := range []driver.Outcome{bury, retryAfter(32 * time.Second)} {
		for errs := []error(nil); errs == nil; leases = leases[1:] {
			require.NotEmpty(t, leases, "nothing was refused")
			if errs = source.Settle(r.ctx, outcomes(outcome, leases[0]), nil); errs != nil {
				require.ErrorContains(t, errs[0], "refused")
				require.NotErrorIs(t, errs[0], api.ErrLeaseLost)
				refused = append(refused, leases[0])
			}
			time.Sleep(50 * time.Millisecond)
		}
	}
	r.settle(source, ack, leases...)
	require.NoError(t, source.Close(r.ctx))
	assert.ElementsMatch(t, []string{refused[0].Message.ID + "#2!", refused[1].Message.ID + "#2!"}, describe(r.take(r.consume("g"), 2, 0)...))
}

func (p private) testMemoryAlarm(t *testing.T) {
	cfg := p.config(t)
	events := listen(&cfg)
	r := newRig(t, cfg)
	r.declare(api.Group{Name: "g"})
	r.send(numbered(20)...)
	unheard := p.config(t) // its events are not r's
	unheard.Namespace = r.cfg.Namespace
	leaver := connect(t, unheard)
	p.eval(t, `ok = rabbit_alarm:set_alarm({{resource_limit, memory, node()}, []})`)
	clearAlarm := sync.OnceFunc(func() { p.eval(t, `rabbit_alarm:clear_alarm({resource_limit, memory, node()})`) })
	defer clearAlarm()

	// The broker blocks a connection at its first publish, and may still take that.
	first, patient := make(chan error, 1), make(chan error, 1)
	go func() { first <- r.publish(r.ctx, api.Message{ID: "first"})[0] }()
	r.expectEvent(events, api.Blocked)
	go func() { patient <- r.publish(r.ctx, api.Message{ID: "patient"})[0] }()

	flood := make([]api.Message, 64)
	for i := range flood {
		flood[i] = api.Message{Topic: "t", Tag: "flood", Body: make([]byte, 512<<10)}
	}
	brief, cancel := context.WithTimeout(r.ctx, time.Second)
	defer cancel()
	errs := leaver.publish(brief, flood...)
	require.ErrorIs(t, errs[1], context.DeadlineExceeded)
	require.ErrorIs(t, errs[len(errs)-1], api.ErrUnavailable, "what the socket has no room for is never written")
	require.NoError(t, leaver.Close(brief))

	// A service can start, and work off the backlog that caused the alarm.
	fresh := connect(t, unheard)
	fresh.declare(api.Group{Name: "g"})
	source := r.consume("g")
	for range 10 {
		r.settle(source, ack, r.take(source, 2, 2)...)
	}
	require.NoError(t, r.Ping(r.ctx))
	require.Empty(t, patient)

	clearAlarm()
	require.NoError(t, <-first)
	require.NoError(t, <-patient)
	r.expectEvent(events, api.Connected)
}

// Our own queues outlast the longest lease, so this takes someone else's.
func (p private) testConsumerTimeout(t *testing.T) {
	owner := newRig(t, p.config(t))
	name := owner.existing(amqp.QueueTypeQuorum)
	p.eval(t, `application:set_env(rabbit, consumer_timeout, 1000)`, `application:set_env(rabbit, channel_tick_interval, 200)`)
	r := owner.attached("")
	r.send(api.Message{ID: "a", Topic: name, Tag: "k"})
	source := r.consume(name)
	slow := r.take(source, 1, 4)

	assert.Equal(t, "a", r.take(source, 1, 4)[0].Message.ID)
	assert.ErrorIs(t, source.Extend(r.ctx, []driver.Receipt{slow[0].Receipt}, time.Second)[0], api.ErrLeaseLost)
	assert.ErrorIs(t, source.Settle(r.ctx, outcomes(ack, slow...), nil)[0], api.ErrLeaseLost)
}

// A consumer that starts while the stream coordinator has no leader is not told when its replica restarts.
func (p private) testForgottenStreamConsumers(t *testing.T) {
	skipBefore(t, "3.12", "a stream cannot be made to restart")
	r := newRig(t, p.config(t))
	r.declare(api.Group{Name: "g", Pull: true})
	r.send(api.Message{ID: "a"})
	log := r.openLog(driver.LogSpec{Topics: []string{"t"}})
	view, err := log.Watch(r.ctx, driver.View{})
	require.NoError(t, err)
	read := func(offset int64) api.Record {
		page, err := log.Read(r.ctx, driver.Span{Queue: firstQueue, Offset: offset, Max: 1})
		require.NoError(t, err)
		return page.Records[0]
	}
	first := read(0)
	conn, err := r.control.Dialer.Dial(r.ctx, "test")
	require.NoError(t, err)
	stalled, err := stream.Consume(&link.Session{Conn: conn}, r.names.Log(firstQueue), "next", 1)
	require.NoError(t, err)
	r.eventually("the catalog's follower", func() bool {
		return strings.Contains(p.eval(t, `[N || {{{resource, _, _, N}, _, _}, _, _, _, _, _, _} <- ets:tab2list(consumer_created)]`), r.names.Catalog())
	})

	forget := `[rabbit_stream_coordinator:process_command({down, Ch, normal}) || Ch <- rabbit_channel:list()]`
	restart := func(stream string) string {
		return `{ok, _} = rabbit_stream_coordinator:restart_stream(rabbit_misc:r(<<"/">>, queue, <<"` + stream + `">>))`
	}
	p.eval(t, forget, restart(r.names.Catalog()), restart(r.names.Log(firstQueue)))
	other := r.another()
	other.send(api.Message{ID: "b"})
	require.NoError(t, other.Declare(r.ctx, topologyOf(2)))

	_, err = stalled.Next(r.ctx)
	require.ErrorIs(t, err, link.ErrSilent)
	assert.Equal(t, "b", read(first.Offset+1).ID)
	view, err = log.Watch(r.ctx, view)
	require.NoError(t, err)
	assert.Len(t, view.Queues, 2)
}

// The broker counts zero for a quorum queue that is slow to answer.
func (p private) testBusyQueues(t *testing.T) {
	r := newRig(t, p.config(t))
	r.buried([]api.Message{{ID: "dead"}})
	r.send(api.Message{ID: "a"})
	r.eventually("one message to wait", func() bool { return r.backlog("g") == 1 })

	// The queue stands still until that long after it is next asked to count.
	hold := func(queue string, d time.Duration) {
		p.eval(t, lookUpQ(queue),
			`Pid = whereis(element(1, amqqueue:get_pid(Q)))`, `Self = self()`,
			fmt.Sprintf(`spawn(fun() -> erlang:suspend_process(Pid), Self ! held, (fun Wait() ->
				{messages, Ms} = process_info(Pid, messages),
				case string:find(io_lib:format("~w", [Ms]), "query_stat") of
					nomatch -> timer:sleep(5), Wait();
					_ -> timer:sleep(%d)
				end end)() end)`, d.Milliseconds()),
			`receive held -> ok end`)
	}
	hold(r.names.Group("g"), link.CountTimeout+50*time.Millisecond)
	assert.Equal(t, 1, r.backlog("g"))
	hold(r.names.Dead("g"), (link.CountTries+2)*link.CountTimeout)
	assert.Len(t, r.deadLetters("g", driver.Keep), 1)
}

func (p private) testLostConfirm(t *testing.T) {
	r := newRig(t, p.config(t))
	r.declare(api.Group{Name: "g"})
	r.send(api.Message{ID: "a"})
	// The queue monitors the channels that publish to it.
	p.eval(t, lookUpQ(r.names.Group("g")),
		`{monitors, Ms} = process_info(whereis(element(1, amqqueue:get_pid(Q))), monitors)`,
		`[Ch] = [Pid || {process, Pid} <- Ms, lists:member(Pid, rabbit_channel:list())]`, `Self = self()`,
		`spawn(fun() -> erlang:suspend_process(Ch), Self ! held, timer:sleep(120000) end)`,
		`receive held -> ok end`)

	brief, cancel := context.WithTimeout(r.ctx, time.Second)
	defer cancel()
	require.ErrorIs(t, r.publish(brief, api.Message{ID: "b"})[0], api.ErrUnknownOutcome)
	long, cancel := context.WithTimeout(r.ctx, 8*publish.OverdueCheckEvery)
	defer cancel()
	assert.NoError(t, r.publish(long, api.Message{ID: "c"})[0])
}
