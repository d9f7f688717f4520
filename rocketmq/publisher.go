package rocketmq

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/anymq/anymq/api"
	"github.com/anymq/anymq/rocketmq/internal/format"
	"github.com/anymq/anymq/rocketmq/internal/transport"
)

const (
	batchMessages = 512
	batchBytes    = 512 << 10
	// looseSenders is how many batches without keys are in flight. More would only
	// make each smaller, until they are full.
	looseSenders     = 2
	fullLooseSenders = 4
	// timedSenders is how many delayed messages are, as a batch cannot hold them.
	timedSenders = 16

	// idleLayoutAge is how old a layout may be before sends wait for a new one.
	idleLayoutAge = 15 * time.Second
	// blockedAfter is how long a broker must refuse sends to be called blocked.
	blockedAfter = time.Second
)

// publisher sends to one topic. Whatever waits when a request may start goes in
// that request, so batches form under load with no timer.
type publisher struct {
	backend *backend
	key     string
	reading func() *cached[layout]
	// turn picks the next queue for messages without a key.
	turn    atomic.Uint32
	failure atomic.Pointer[error]

	mu         sync.Mutex
	layout     *layout
	lines      map[lineKey]*line
	refreshing bool
	// unplaced wait for a layout, and so does all that comes after them.
	unplaced []*parcel
}

type lineKey struct {
	// queue is an index in the layout, or transport.AnyQueue.
	queue int
	timed bool
}

// line is a queue of parcels. One with keys has a single request in flight,
// which keeps their order whatever the broker answers.
type line struct {
	lineKey
	waiting []*parcel
	senders int
}

func newPublisher(b *backend, key string, reading func() *cached[layout]) *publisher {
	p := &publisher{backend: b, key: key, reading: reading, lines: map[lineKey]*line{}}
	p.turn.Store(uint32(time.Now().UnixMicro()))
	return p
}

func (p *publisher) lastFailure() error {
	if err := p.failure.Load(); err != nil {
		return *err
	}
	return nil
}

func (p *publisher) add(parcels []parcel) {
	reading := p.reading()
	l, recent := reading.last(ago(layoutAge))
	usable := recent
	if !recent {
		_, usable = reading.last(ago(idleLayoutAge))
	}
	for i := range parcels {
		if !parcels[i].due.IsZero() {
			// It will carry the topic's ID, which must be the present one.
			_, usable = reading.last(ago(trustAge))
			break
		}
	}
	p.mu.Lock()
	if usable = usable && len(p.unplaced) == 0 && len(l.write) > 0; usable {
		p.layout = l
	}
	for i := range parcels {
		if usable {
			p.place(&parcels[i])
		} else {
			p.unplaced = append(p.unplaced, &parcels[i])
		}
	}
	if (!usable || !recent) && !p.refreshing {
		p.refreshing = p.backend.tasks.start(p.refresh)
	}
	p.mu.Unlock()
	if p.backend.tasks.closed() {
		for i := range parcels {
			parcels[i].finish(api.ErrClosed)
		}
	}
}

// refresh reads the layout, and places what has waited for it.
func (p *publisher) refresh() {
	ctx := p.backend.tasks.ctx
	for pause := newPause(); ; sleep(ctx, pause.NextBackOff()) {
		l, err := p.reading().since(ctx, ago(trustAge/2))
		if ctx.Err() != nil {
			err = api.ErrClosed
		} else if err == nil && len(l.write) == 0 {
			err = fmt.Errorf("%w: the topic has no queue that takes writes", api.ErrDenied)
		}
		if errors.Is(err, api.ErrUnknownTopic) {
			p.backend.publishers.drop(p.key)
		}
		p.mu.Lock()
		waiting := slices.DeleteFunc(p.unplaced, isFinished)
		if passing(err) && len(waiting) > 0 {
			p.unplaced = waiting
			p.mu.Unlock()
			p.failure.Store(&err)
			continue
		}
		if p.unplaced, p.refreshing = nil, false; err == nil {
			p.layout = l
			for _, parcel := range waiting {
				p.place(parcel)
			}
		}
		p.mu.Unlock()
		if err != nil || p.backend.tasks.closed() {
			finishAll(waiting, cmp.Or(err, api.ErrClosed))
		}
		return
	}
}

func isFinished(p *parcel) bool { return p.state.Load() == finished }

func finishAll(parcels []*parcel, err error) {
	for _, p := range parcels {
		p.finish(err)
	}
}

// place puts a parcel in its line, and starts a sender if the line has room for one.
func (p *publisher) place(parcel *parcel) {
	key := lineKey{transport.AnyQueue, !parcel.due.IsZero()}
	if parcel.keyed {
		key.queue = int(parcel.hash % uint32(len(p.layout.write)))
	}
	l := p.lines[key]
	if l == nil {
		l = &line{lineKey: key}
		p.lines[key] = l
	}
	l.waiting = append(l.waiting, parcel)
	if l.senders < l.wantedSenders() && p.backend.tasks.start(func() { p.drain(l) }) {
		l.senders++
	}
}

func (l *line) wantedSenders() int {
	switch {
	case l.timed:
		return timedSenders
	case l.queue != transport.AnyQueue:
		return 1
	case len(l.waiting) > batchMessages:
		return fullLooseSenders
	}
	return looseSenders
}

// next moves a request's worth of parcels to batch.
func (l *line) next(batch []*parcel) []*parcel {
	n, size := 0, 0
	for ; n < len(l.waiting) && n < batchMessages; n++ {
		if size += len(l.waiting[n].Body) + len(l.waiting[n].Properties); n > 0 && (l.timed || size > batchBytes) {
			break
		}
	}
	batch = append(batch, l.waiting[:n]...)
	if clear(l.waiting[:n]); n == len(l.waiting) && cap(l.waiting) <= batchMessages {
		l.waiting = l.waiting[:0]
	} else {
		l.waiting = l.waiting[n:]
	}
	return batch
}

func (p *publisher) drain(l *line) {
	var (
		batch []*parcel
		out   []transport.Outgoing
	)
	for {
		p.mu.Lock()
		if batch = l.next(batch[:0]); len(batch) == 0 {
			l.senders--
			p.mu.Unlock()
			return
		}
		p.mu.Unlock()
		out = slices.Grow(out, len(batch))
		p.send(l, batch, out)
		// The callers that were just answered are about to send again.
		runtime.Gosched()
	}
}

// send stores a batch, however long that takes, or fails its parcels. It gives
// up when nobody waits any more.
func (p *publisher) send(l *line, batch []*parcel, out []transport.Outgoing) {
	ctx, pause, began, blocked := p.backend.tasks.ctx, newPause(), time.Now(), false
	for {
		p.mu.Lock()
		used := p.layout
		p.mu.Unlock()
		var err error
		if batch, err = p.attempt(ctx, l, used, batch, out); ctx.Err() != nil && err != nil {
			err = api.ErrClosed
		}
		switch {
		case err == nil:
			p.failure.Store(nil)
		case errors.Is(err, transport.ErrLagging) || errors.Is(err, api.ErrClosed):
		case errors.Is(err, api.ErrUnknownTopic) || errors.Is(err, api.ErrInvalid):
			p.reading().void()
			if p.relearn(ctx, used) {
				continue
			}
			fallthrough
		case errors.Is(err, api.ErrTooLarge) || errors.Is(err, transport.ErrFailed):
			if len(batch) > 1 && !errors.Is(err, api.ErrUnknownTopic) {
				// One bad message must fail alone.
				for i := range batch {
					p.send(l, batch[i:i+1], out)
				}
				return
			}
			fallthrough
		default:
			if !passing(err) || (errors.Is(err, transport.ErrFailed) && time.Since(began) > failurePatience) {
				break
			}
			if !blocked && errors.Is(err, transport.ErrBusy) && time.Since(began) > blockedAfter {
				blocked = true
				p.backend.events.block(err)
				defer p.backend.events.unblock()
			}
			p.setback(l, err)
			sleep(ctx, pause.NextBackOff())
			continue
		}
		finishAll(batch, err)
		return
	}
}

// attempt makes one request with those parcels that are still awaited, and
// returns them.
func (p *publisher) attempt(ctx context.Context, l *line, used *layout, batch []*parcel, out []transport.Outgoing) ([]*parcel, error) {
	if batch = slices.DeleteFunc(batch, isFinished); len(batch) == 0 {
		return nil, nil
	}
	q, err := p.pick(l, used)
	if err != nil {
		return batch, err
	}
	certain := true
	batch = slices.DeleteFunc(batch, func(parcel *parcel) bool {
		if !parcel.state.CompareAndSwap(unsent, doubtful) {
			if certain = false; isFinished(parcel) {
				return true
			}
		}
		m := parcel.Outgoing
		if l.timed {
			m = format.Delayed(m, time.Until(parcel.due), used.id())
		}
		out = append(out, m)
		return false
	})
	if len(batch) == 0 {
		return nil, nil
	}
	if err = q.broker.Send(ctx, q.Queue, out); err != nil && certain && !errors.Is(err, api.ErrUnknownOutcome) {
		for _, parcel := range batch {
			parcel.state.CompareAndSwap(doubtful, unsent)
		}
	}
	return batch, err
}

// pick chooses a queue. Only messages without a key have a choice.
func (p *publisher) pick(l *line, used *layout) (queue, error) {
	qs := used.write
	if !slices.ContainsFunc(qs, func(q queue) bool { return q.writable }) {
		return queue{}, fmt.Errorf("%w: topic %s takes no writes", api.ErrDenied, qs[0].Topic)
	}
	if l.queue != transport.AnyQueue {
		q := qs[l.queue%len(qs)]
		if !q.writable {
			return q, fmt.Errorf("%w: %w: the key's queue %s takes no writes", api.ErrUnavailable, transport.ErrBusy, q.id())
		}
		return q, nil
	}
	var chosen queue
	for range qs {
		if q := qs[p.turn.Add(1)%uint32(len(qs))]; q.writable {
			if chosen = q; q.broker.Up() {
				break
			}
		}
	}
	if chosen.broker == nil {
		// Other senders took the turns of the writable queues.
		chosen = qs[slices.IndexFunc(qs, func(q queue) bool { return q.writable })]
	}
	return chosen, nil
}

// relearn reads the layout after a broker refused a queue, and reports whether
// it has changed.
func (p *publisher) relearn(ctx context.Context, used *layout) bool {
	l, err := p.reading().since(ctx, ago(layoutAge))
	if err != nil || len(l.write) == 0 || slices.Equal(l.write, used.write) {
		return false
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.layout = l
	return true
}

// setback notes a passing failure. It drops what nobody waits for, so that an
// outage takes no memory, and looks whether the topic has moved.
func (p *publisher) setback(l *line, err error) {
	p.failure.Store(&err)
	_, recent := p.reading().last(ago(layoutAge))
	p.mu.Lock()
	defer p.mu.Unlock()
	l.waiting = slices.DeleteFunc(l.waiting, isFinished)
	if !recent && !p.refreshing {
		p.refreshing = p.backend.tasks.start(p.refresh)
	}
}
