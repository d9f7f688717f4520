package memory

import (
	"context"
	"os"
	"slices"
	"time"

	"github.com/anymq/anymq/api"
	"github.com/anymq/anymq/driver"
	"github.com/anymq/anymq/internal/kit"
)

// heldHeadPause is how often DeadLetterHead looks whether a consumer has let go of the head.
const heldHeadPause = 10 * time.Millisecond

var _ driver.Operator = (*broker)(nil)

// withGroup runs use under the store's lock.
func (b *broker) withGroup(ctx context.Context, name string, use func(*group) error) error {
	b.store.lock()
	defer b.store.unlock()
	if err := b.usable(ctx); err != nil {
		return err
	}
	g, err := b.store.group(name)
	if err != nil {
		return err
	}
	return use(g)
}

func (b *broker) Topology(ctx context.Context) (t api.Topology, err error) {
	b.store.lock()
	defer b.store.unlock()
	if err := b.usable(ctx); err != nil {
		return t, err
	}
	for _, topic := range b.store.topics {
		t.Topics = append(t.Topics, topic.spec.Topic)
	}
	for _, g := range b.store.groups {
		spec := g.spec
		spec.Subscriptions = kit.CloneSubscriptions(spec.Subscriptions)
		t.Groups = append(t.Groups, spec)
	}
	return t, nil
}

func (b *broker) Members(ctx context.Context, name string) (members []api.Member, err error) {
	host, _ := os.Hostname() // a member is listed without it
	add := func(name string, held int) {
		members = append(members, api.Member{Name: name, Host: host, PID: os.Getpid(), InFlight: driver.Exactly(held)})
	}
	err = b.withGroup(ctx, name, func(g *group) error {
		for _, src := range g.sources {
			add(src.name, len(src.leases.slots)-len(src.leases.free))
		}
		for _, l := range g.pull.members {
			add(l.name, 0)
		}
		return nil
	})
	return members, err
}

func (b *broker) Peek(ctx context.Context, name string, limit int) (waiting []*api.Delivery, err error) {
	err = b.withGroup(ctx, name, func(g *group) error {
		for _, line := range g.lines() {
			for i := 0; i < line.len && len(waiting) < limit; i++ {
				e := line.at(i)
				waiting = append(waiting, &api.Delivery{Message: e.message.Clone(), Attempt: int(e.spent) + 1, SentAt: e.message.SentAt})
			}
		}
		return nil
	})
	return waiting, err
}

// lines returns the lists of a group's waiting entries.
func (g *group) lines() []*deque[entry] {
	lines := []*deque[entry]{&g.returned, &g.fresh}
	for _, oq := range g.orderedQueues() {
		lines = append(lines, &oq.entries)
	}
	return lines
}

func (b *broker) Heads(ctx context.Context, name string) (heads []api.Head, err error) {
	err = b.withGroup(ctx, name, func(g *group) error {
		for _, oq := range g.ordered {
			if head, blocked := oq.head(); blocked {
				heads = append(heads, head)
			}
		}
		return nil
	})
	return heads, err
}

func (b *broker) DeadLetterHead(ctx context.Context, name string, meant api.Head) error {
	for {
		held := false
		err := b.withGroup(ctx, name, func(g *group) error {
			oq := g.ordered[meant.Queue]
			if oq == nil {
				return driver.NotHead(name, meant)
			}
			head, blocked := oq.head()
			if !blocked || !driver.IsHead(head, meant) {
				return driver.NotHead(name, meant)
			}
			if held = oq.open > 0; !held {
				g.addDeadLetter(oq.dropHead(), new(driver.RejectHead(head)))
			}
			return nil
		})
		if !held {
			return err
		}
		kit.Sleep(ctx, heldHeadPause)
	}
}

func (b *broker) Narrow(ctx context.Context, name string, to api.Subscription) error {
	return b.withGroup(ctx, name, func(g *group) error {
		if narrowed, changed := driver.Narrow(g.spec, to); changed {
			g.subscribe(narrowed.Subscriptions)
			b.store.watchers.wakeAll()
		}
		return nil
	})
}

// head returns the queue's first message, if that has used an attempt.
func (oq *orderedQueue) head() (head api.Head, blocked bool) {
	first := oq.leased
	if oq.open == 0 && oq.entries.len > 0 {
		first = *oq.entries.at(0)
	}
	if first.spent == 0 {
		return head, false
	}
	m := first.message
	head = api.Head{Queue: oq.id, ID: m.ID, Key: m.Key, Tag: m.Tag, SentAt: m.SentAt, Attempts: int(first.spent)}
	if f := first.failure; f != nil {
		head.Cause, head.RetryAt = driver.HeadCause(f.cause), f.retryAt
	}
	return head, true
}

// dropHead removes the first message of a queue that has no run out, and ends its backoff.
func (oq *orderedQueue) dropHead() *message {
	g := oq.group
	g.store.retries.removeFunc(func(r retry) bool { return r.queue == oq })
	for range g.ready.len {
		if other := g.ready.popFront(); other != oq {
			g.ready.pushBack(other)
		}
	}
	m := oq.entries.popFront().message
	oq.resumeAt = 0
	oq.resume()
	g.backlog--
	return m
}

func (g *group) orderedQueues() (queues []*orderedQueue) {
	for _, oq := range g.ordered {
		queues = append(queues, oq)
	}
	slices.SortFunc(queues, func(a, b *orderedQueue) int { return driver.CompareQueues(a.id, b.id) })
	return queues
}
