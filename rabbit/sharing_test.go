package rabbit

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/anymq/anymq"
	"github.com/anymq/anymq/api"
	"github.com/anymq/anymq/conformance/faultlink"
	"github.com/anymq/anymq/driver"
	"github.com/anymq/anymq/internal/testenv/testbroker"
	"github.com/anymq/anymq/internal/testenv/testserver"
	"github.com/anymq/anymq/rabbit/internal/consume"
	"github.com/anymq/anymq/rabbit/internal/link"
)

// pushOver runs one Push over the groups until stop is called.
func pushOver(t *testing.T, client *anymq.Client, groups []api.Group, handle api.Handler) (stop func()) {
	var options api.PushOptions
	for _, g := range groups {
		options.Groups = append(options.Groups, api.PushGroup{Name: g.Name})
	}
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { assert.NoError(t, client.Push(options, handle).Run(ctx)) })
	stop = func() {
		cancel()
		running.Wait()
	}
	t.Cleanup(stop)
	return stop
}

func (r *rig) applicationAt(url string) *anymq.Client {
	client, err := anymq.Open(r.ctx, url, &anymq.Options{Namespace: r.cfg.Namespace})
	require.NoError(r.t, err)
	r.t.Cleanup(func() { assert.NoError(r.t, client.Close(r.ctx)) })
	return client
}

func TestOnePushOverManyGroupsSharesConnections(t *testing.T) {
	groups := make([]api.Group, 8)
	if testserver.Slow() {
		groups = make([]api.Group, 200)
	}
	for i := range groups {
		groups[i] = api.Group{Name: fmt.Sprint("g", i), Ordered: i < 2}
	}
	r := shared(t)
	r.declare(groups...)
	route := faultlink.Start(t, testbroker.URL(t, testbroker.Rabbit))
	client := r.applicationAt(route.URL())
	open := func() int {
		_, open := route.Connections()
		return open
	}
	var handled, repeats atomic.Int64
	count := func(_ context.Context, d *api.Delivery) error {
		repeats.Add(int64(d.Attempt - 1))
		handled.Add(1)
		return nil
	}
	deliverToAll := func() {
		want := handled.Load() + int64(len(groups))
		r.send(api.Message{})
		r.eventually("every group to handle a message", func() bool { return handled.Load() >= want })
	}

	stop := pushOver(t, client, groups, count)
	deliverToAll()
	t.Logf("%d groups, %d connections", len(groups), open())
	require.LessOrEqual(t, open(), 4+len(groups)/64, "control, publisher, and those of the ordered and the plain groups")

	// Stopping one consumer leaves another's connections alone.
	pushOver(t, client, groups, count)
	stop()
	deliverToAll()
	made, _ := route.Connections()
	deliverToAll()
	again, _ := route.Connections()
	assert.Equal(t, made, again)
	r.eventually("the first one's connections to close", func() bool { return open() <= 4+len(groups)/64 })
	assert.EqualValues(t, 3*len(groups), handled.Load())
	assert.Zero(t, repeats.Load())
}

// The broker answers some requests, such as a get from a queue that is down, by
// closing the whole connection.
func TestOneGroupsConnectionErrorsDoNotKeepReachingAnother(t *testing.T) {
	r := shared(t)
	r.declare(api.Group{Name: "g"}, api.Group{Name: "broken"})
	open := func(group string) *consume.Source {
		source, err := r.Consume(r.ctx, driver.ConsumeSpec{Group: group, Consumer: "one"})
		require.NoError(t, err)
		return source.(*consume.Source)
	}
	healthy, broken := open("g"), open("broken")
	fail := func(ch *link.Channel) {
		var err error
		for err == nil {
			_, err = ch.Consume(r.names.Dead("broken"), "twice", false, false, false, false, nil)
		}
		<-ch.Conn.Life().Done()
	}
	conn, err := broken.Conn(r.ctx)
	require.NoError(t, err)
	first, err := conn.Channel()
	require.NoError(t, err)
	fail(first)
	r.send(api.Message{ID: "a"})
	leases := r.take(healthy, 1, 1)
	fail(channelOf(broken.Holder, r.take(broken, 1, 1)[0]).AMQP)
	r.settle(healthy, ack, leases...)
	assert.Equal(t, []string{"a#1"}, describe(leases...))
}
