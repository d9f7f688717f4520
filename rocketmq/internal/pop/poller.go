package pop

import (
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"github.com/anymq/anymq/api"
	"github.com/anymq/anymq/internal/kit"
	"github.com/anymq/anymq/rocketmq/internal/parallel"
	"github.com/anymq/anymq/rocketmq/internal/pause"
	"github.com/anymq/anymq/rocketmq/internal/transport"
)

// A new message wakes only one of the consumers that wait, which may be busy by then, or
// none if it arrives while the broker is registering the wait. The others find it when
// their waits end, so those are short, and shortest just after a message.
var idleWaits = [...]time.Duration{80 * time.Millisecond, 250 * time.Millisecond}

const (
	// maxPops bounds the POPs that a plain group's poller has in flight.
	maxPops = 4
	// After a message, a poller may make longPollsPerMessage long polls of longPollTime.
	longPollTime        = 200 * time.Millisecond
	longPollsPerMessage = 20
	// freeMisses is how many POPs in a row may find nothing, as when members
	// compete, before the poller backs off.
	freeMisses = 8
	maxBackoff = 400 * time.Millisecond
)

type pollerKey struct {
	broker transport.Broker
	from   transport.GroupTopic
}

// poller is the state of one subscription on one broker.
type poller struct {
	pollerKey
	// topic and id name the subscription. The retry topic's has no topic.
	topic, id string
	// recordReadAfter is a time on the broker's clock after which the group's record has
	// been read. To drop a message that was stored earlier, that reading is new enough.
	recordReadAfter atomic.Int64
	// dropped counts the messages in a row that were not for the application.
	dropped atomic.Int32
	listing listing

	// The rest is guarded by source.mu.
	queues int
	// available estimates the messages that no POP has asked for, or in an ordered
	// group the free queues that have some.
	available int
	// pops counts the POPs in flight, longPolls those of them that wait, and asked the
	// messages that they may bring.
	pops, longPolls, asked int
	longPollsLeft          int
	// waiting says that awaitMessage is running.
	waiting, backingOff bool
	// waits and misses count the waits and the empty POPs since the last message.
	waits, misses int
	// runs holds an ordered group's open runs, by queue.
	runs map[int]*run
	// turns has the free queues that are asked by name before the broker is left to choose.
	turns []*turn
}

func (p *poller) reading() pause.Activity { return pause.Reading(p.broker, p.from.Group, p.from.Topic) }

func (p *poller) queue(id int) transport.Queue { return transport.Queue{Topic: p.from.Topic, ID: id} }

// dispatch starts the POPs that the demands have room for, and has the pollers that
// seem empty wait for a message. The caller holds s.mu.
func (s *source) dispatch() {
	if s.err != nil || len(s.pollers) == 0 || s.tasks.Stopped() {
		return
	}
	wanted := false
	for _, d := range s.demands {
		wanted = wanted || d.Max > 0
		for idle := 0; idle < len(s.pollers) && d.room() > 0; {
			s.lastPoller = (s.lastPoller + 1) % len(s.pollers)
			if idle++; s.popIfAvailable(s.pollers[s.lastPoller], d) {
				idle = 0
			}
		}
	}
	for _, p := range s.pollers {
		holdsAll := s.ordered && len(p.runs) >= p.queues
		if !wanted || p.available > 0 || p.pops > p.longPolls || p.waiting || p.backingOff || holdsAll {
			continue
		}
		if s.longPoll(p); p.longPolls == 0 {
			p.waiting = s.tasks.Go(func() { s.awaitMessage(p) })
		}
	}
}

func (s *source) popIfAvailable(p *poller, d *demand) bool {
	limit := min(d.room(), transport.MaxPop)
	pops, cost := maxPops, limit
	if s.ordered {
		limit, pops, cost = min(limit, max(d.Run, 1)), min(p.queues, parallel.Limit), 1
	}
	if p.available <= 0 || p.pops >= pops || p.backingOff {
		return false
	}
	p.available -= cost
	s.startPop(p, d, limit, 0)
	return true
}

// longPoll lets POPs do the waiting while messages are flowing, which saves each message
// a round trip. Such a POP cannot be called off. So it is short, and is made only for a
// standing demand, in a group where releasing a message costs no attempt. Two overlap,
// since the broker misses a message that arrives while it registers one. Each takes a
// third of the demand's room, to leave some for the other pollers.
func (s *source) longPoll(p *poller) {
	d := s.standing
	if d == nil || !s.retrier.copies() || !slices.Contains(s.demands, d) {
		return
	}
	for p.longPollsLeft > 0 && p.longPolls < 2 && d.room() >= 3 {
		p.longPollsLeft, p.longPolls = p.longPollsLeft-1, p.longPolls+1
		s.startPop(p, d, min(d.room()/3, transport.MaxPop), longPollTime)
	}
}

func (s *source) startPop(p *poller, d *demand, limit int, wait time.Duration) {
	p.asked, p.pops, d.asked = p.asked+limit, p.pops+1, d.asked+limit
	req := transport.PopRequest{GroupTopic: p.from, Queue: transport.AnyQueue, Limit: limit, Invisible: withSlack(d.Hold) + wait, Wait: wait}
	t := p.nextTurn()
	s.work(func() { s.popFor(d, p, req, t) })
}

// popFor makes one POP, and gives its leases to the demand.
func (s *source) popFor(d *demand, p *poller, req transport.PopRequest, t *turn) {
	ls, result, err := s.pop(p, req, t)
	s.mu.Lock()
	defer s.mu.Unlock()
	p.asked, p.pops, d.asked = p.asked-req.Limit, p.pops-1, d.asked-req.Limit
	if req.Wait > 0 {
		p.longPolls--
	}
	switch {
	case err != nil:
		p.available = 0
	case !s.ordered:
		p.available = result.Rest - p.asked
	case t != nil && len(result.Messages) == 0:
		p.available = min(p.available+1, p.queues) // the other queues have not been asked
	case t == nil && len(result.Messages) > 0 && result.Rest > 0 && len(p.runs)+p.pops < p.queues:
		// The broker does not say which queues the rest is in, so each success allows two more tries.
		p.available = min(p.available+2, p.queues-len(p.runs)-p.pops)
	}
	if len(result.Messages) > 0 {
		p.misses, p.waits, p.longPollsLeft = 0, 0, longPollsPerMessage
	} else if req.Wait == 0 || err != nil {
		s.missed(p, err)
	}
	if s.ordered && d.Run > 1 && len(ls) > 0 && result.Rest > 0 {
		ls[0].run.takeTurn(t)
	}
	if d.cancelled {
		s.release(ls)
	} else {
		d.got = append(d.got, ls...)
	}
	s.dispatch()
	d.changed.Wake()
}

// awaitMessage waits until a POP would find a message. It takes none, so no attempt is
// spent if the Fetch has ended by then.
func (s *source) awaitMessage(p *poller) {
	s.mu.Lock()
	wait := idleWaits[min(p.waits, len(idleWaits)-1)]
	p.waits++
	s.mu.Unlock()
	found, err := p.broker.AwaitMessage(s.tasks.Context(), p.from, wait)
	s.cfg.Pauses.Observe(p.reading(), err)
	s.mu.Lock()
	defer s.mu.Unlock()
	if p.waiting = false; found {
		p.available = max(p.available, 1)
	} else if err != nil {
		s.missed(p, err)
	}
	s.dispatch()
}

// missed is told of a request that failed or found nothing, and makes a poller that
// keeps missing back off. The caller holds s.mu.
func (s *source) missed(p *poller, err error) {
	p.misses++
	backoff := min(time.Millisecond<<min(max(p.misses-freeMisses, 0), 10), maxBackoff/4)
	switch {
	case err == nil && p.misses <= freeMisses:
		return
	case err != nil:
		backoff = min(10*time.Millisecond<<min(p.misses, 10), maxBackoff)
	}
	if p.backingOff {
		return
	}
	p.backingOff = s.tasks.Go(func() {
		s.failIfFinal(p, err)
		kit.Sleep(s.tasks.Context(), backoff)
		s.mu.Lock()
		defer s.mu.Unlock()
		p.backingOff = false
		s.dispatch()
	})
}

// failIfFinal ends the source if a poller's error cannot heal.
func (s *source) failIfFinal(p *poller, err error) {
	s.cfg.Pauses.Observe(p.reading(), err)
	if err == nil || s.tasks.Stopped() || errors.Is(err, transport.ErrDown) || errors.Is(err, kit.ErrBusy) || errors.Is(err, transport.ErrPaused) {
		return
	}
	if !kit.IsFinal(err) {
		s.cfg.Logger.Warn("RocketMQ could not give messages", "group", s.joined.Name, "error", err)
		return
	}
	// A poller's topic or consumer group also goes missing when its subscription is removed.
	g, readErr := s.cfg.Topology.Reread(s.tasks.Context(), s.joined, 0)
	switch {
	case kit.IsFinal(readErr):
		s.fail(readErr)
	case readErr != nil:
	case errors.Is(err, api.ErrUnknownTopic) && p.topic != "":
		s.cfg.Topology.Layout(p.topic).Invalidate()
	default:
		if _, subscribed := g.Subscription(p.topic, p.id); subscribed {
			s.fail(err)
		}
	}
}
