package rabbit

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/anymq/anymq/api"
	"github.com/anymq/anymq/driver"
	"github.com/anymq/anymq/rabbit/internal/link"
)

var (
	errRefused = errors.New("a queue refused the message; it may be full")
	// errTargetGone is the result for a parcel whose exchange does not exist.
	errTargetGone = fmt.Errorf("%w: the message's destination does not exist", api.ErrUnknownTopic)
)

// destination is what parcels share a channel by. The broker answers a bad
// publish by closing the channel, and the confirms that it owed are lost: so a
// channel carries one destination at a time, and no other suffers.
type destination struct {
	exchange string
	// queue keeps apart the queues behind one exchange, where the sender picks.
	queue   string
	delayed bool
}

// The states of a parcel.
const (
	parcelWaiting = iota
	parcelWritten
	parcelFinished
)

// parcel is one message on its way to the broker.
type parcel struct {
	to        destination
	key       string
	slot      []any
	due       time.Time
	levels    uint32
	mandatory bool
	msg       amqp.Publishing

	shipment *shipment
	index    int
	state    atomic.Int32

	// The rest belongs to the courier that has the parcel.
	confirm  *amqp.DeferredConfirmation
	returned bool
	// alone sends it with nothing else in flight, to see whether it is the one
	// that the broker closed a channel over.
	alone bool
}

// shipment is the parcels of one call.
type shipment struct {
	parcels []parcel
	done    func(i int, err error)
	left    atomic.Int32
	// watch, unless nil, waits for the end of the call's context.
	watch *watch
	place int
}

func (p *parcel) finished() bool { return p.state.Load() == parcelFinished }

func (p *parcel) finish(err error) {
	if p.state.Swap(parcelFinished) == parcelFinished {
		return
	}
	s := p.shipment
	s.done(p.index, err)
	if s.left.Add(-1) == 0 && s.watch != nil {
		s.watch.remove(s)
	}
}

// abandon finishes a parcel with an error that says whether it was written. If
// it was not, it never will be.
func (p *parcel) abandon(explain func(sentinel error) error) {
	switch p.state.Swap(parcelFinished) {
	case parcelWaiting:
		p.shipment.done(p.index, explain(api.ErrUnavailable))
	case parcelWritten:
		p.shipment.done(p.index, explain(api.ErrUnknownOutcome))
	}
}

// route is the parcels that wait for one destination, in order.
type route struct {
	to      destination
	waiting []*parcel
	// sweepAt is the length at which abandoned parcels are next cleared out.
	sweepAt int
	courier *courier
}

// maxCouriers bounds the publishing channels, however many destinations are busy.
const maxCouriers = 64

// publisher sends all of a client's messages on a connection of their own, which
// is the one that the broker blocks in an alarm.
type publisher struct {
	*broker
	vigil vigil

	mu     sync.Mutex
	link   *link.Link
	routes map[destination]*route
	// unserved holds the routes that wait for a courier, and idle the reverse.
	unserved []*route
	idle     []*courier
	couriers int
	limit    int
	closed   bool
}

func newPublisher(b *broker, channelMax int) *publisher {
	p := &publisher{broker: b, routes: map[destination]*route{}, limit: min(channelMax, maxCouriers)}
	p.vigil = vigil{giveUp: p.giveUp, watches: map[<-chan struct{}]*watch{}}
	return p
}

// Publish implements [driver.Broker].
func (b *broker) Publish(ctx context.Context, ms []driver.Outgoing, done func(i int, err error)) {
	parcels := make([]parcel, len(ms))
	for i := range ms {
		b.wrap(&parcels[i], &ms[i])
	}
	b.publisher.ship(ctx, parcels, done)
}

// wrap makes a parcel of an application's message.
func (b *broker) wrap(p *parcel, m *driver.Outgoing) {
	p.to.exchange, p.key, p.mandatory, p.msg = b.names.topic(m.Topic), m.Tag, m.Mandatory, encode(m)
	if b.names.attached() {
		p.due = m.DeliverAt // refused, unless it has passed
		return
	}
	p.slot = slotKeys[b.slots.slot(m.Key)]
	if !m.DeliverAt.IsZero() && time.Until(m.DeliverAt) > 0 {
		p.to.delayed, p.due = true, m.DeliverAt
		p.msg.Headers[headerTopic], p.msg.Headers[headerTag] = m.Topic, m.Tag
	} else if m.Tag == "" {
		p.key, p.slot = p.slot[0].(string), nil
	}
}

// ship takes over the parcels, and calls done once for each.
func (p *publisher) ship(ctx context.Context, parcels []parcel, done func(i int, err error)) {
	s := &shipment{parcels: parcels, done: done}
	s.left.Store(int32(len(parcels)))
	for i := range parcels {
		parcels[i].shipment, parcels[i].index = s, i
	}
	switch {
	case len(parcels) == 0:
	case p.crew.life.Err() != nil:
		s.abandon(closedError)
	case ctx.Err() != nil:
		p.giveUp(ctx, s)
	default:
		p.vigil.add(ctx, s)
		if !p.enqueue(s) {
			for i := range parcels {
				parcels[i].finish(api.ErrClosed)
			}
		}
	}
}

func (s *shipment) abandon(explain func(sentinel error) error) {
	for i := range s.parcels {
		s.parcels[i].abandon(explain)
	}
}

func (p *publisher) giveUp(ctx context.Context, s *shipment) {
	p.mu.Lock()
	l := p.link
	p.mu.Unlock()
	var trouble error
	if l != nil {
		trouble = l.Trouble()
	}
	s.abandon(func(sentinel error) error { return interrupted(ctx, sentinel, trouble) })
}

// send ships parcels and waits for them. It returns nil, or an error for each.
func (p *publisher) send(ctx context.Context, parcels []parcel) []error {
	var mu sync.Mutex
	var pending sync.WaitGroup
	results := failures{size: len(parcels)}
	pending.Add(len(parcels))
	p.ship(ctx, parcels, func(i int, err error) {
		defer pending.Done()
		mu.Lock()
		defer mu.Unlock()
		results.set(i, err)
	})
	pending.Wait()
	return results.errs
}

// appendEntry is the [appender] of those who hold no lock.
func (b *broker) appendEntry(ctx context.Context, e entry) error { return b.appendEntries(ctx, e) }

func (b *broker) appendEntries(ctx context.Context, entries ...entry) error {
	parcels := make([]parcel, len(entries))
	for i, e := range entries {
		p := &parcels[i]
		p.to, p.key, p.mandatory, p.msg = destination{exchange: b.names.router()}, e.stream, true, e.msg
	}
	for i, err := range b.publisher.send(ctx, parcels) {
		if errors.Is(err, api.ErrUnroutable) || errors.Is(err, api.ErrUnknownTopic) {
			return fmt.Errorf("writing to %s: %w", entries[i].stream, errNoStream)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (p *publisher) enqueue(s *shipment) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed {
		return false
	}
	if p.link == nil {
		p.link = p.dialer.Keep("publisher")
	}
	var r *route
	for i := range s.parcels {
		parcel := &s.parcels[i]
		if r == nil || r.to != parcel.to {
			r = p.route(parcel.to)
		}
		if len(r.waiting) >= r.sweepAt {
			r.waiting = slices.DeleteFunc(r.waiting, isFinished)
			r.sweepAt = 2*len(r.waiting) + 64
		}
		r.waiting = append(r.waiting, parcel)
	}
	return true
}

func isFinished(p *parcel) bool { return p.finished() }

// route finds a destination's route, and sees that a courier will look at it.
func (p *publisher) route(to destination) *route {
	r := p.routes[to]
	if r == nil {
		r = &route{to: to}
		p.routes[to] = r
		p.unserved = append(p.unserved, r)
		p.dispatch()
	}
	if r.courier != nil {
		r.courier.bell.ring()
	}
	return r
}

// dispatch gives couriers to the routes that have waited longest.
func (p *publisher) dispatch() {
	for len(p.unserved) > 0 {
		var c *courier
		switch {
		case len(p.idle) > 0:
			c, p.idle = p.idle[len(p.idle)-1], p.idle[:len(p.idle)-1]
		case p.couriers < p.limit:
			c = &courier{publisher: p, bell: newBell()}
			p.couriers++
			p.crew.spawn(c.run)
		default:
			return
		}
		r := p.unserved[0]
		p.unserved = slices.Delete(p.unserved, 0, 1)
		r.courier, c.route, c.served = c, r, false
		c.bell.ring()
	}
}

// close fails what no courier has. The couriers end with the client's life.
func (p *publisher) close(ctx context.Context) {
	p.mu.Lock()
	p.closed = true
	l, routes := p.link, p.routes
	p.routes, p.unserved = nil, nil
	var stranded []*parcel
	for _, r := range routes {
		stranded, r.waiting = append(stranded, r.waiting...), nil
	}
	p.mu.Unlock()
	for _, parcel := range stranded {
		parcel.abandon(closedError)
	}
	if l != nil {
		l.Close(ctx)
	}
}
