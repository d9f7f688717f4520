package chaos

import (
	"context"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/anymq/anymq/internal/faultlink"
)

type faultKind string

const (
	cut          faultKind = "cut"
	stall        faultKind = "stall"
	blackhole    faultKind = "black-hole"
	killConsumer faultKind = "kill consumer"
	killBroker   faultKind = "kill the broker"
)

// deck is dealt over and over. It starts with one fault of each kind, so that a short run has them all, and holds few
// of those that take long to notice or to mend.
var deck = []faultKind{
	cut, killConsumer, killBroker, stall, blackhole,
	cut, killConsumer, cut, stall, killConsumer, cut, stall, cut, killConsumer, cut, stall, killConsumer,
}

const (
	// flowTime is how long the messages that lead up to a fault are spread over. The fault strikes in its first half.
	flowTime = 2 * time.Second
	// allLinks is the target of a fault that hits every process.
	allLinks = -1
)

type fault struct {
	kind faultKind
	// target is a process, or allLinks.
	target       int
	after, lasts time.Duration
}

func (f fault) String() string {
	switch {
	case f.kind == killBroker:
		return string(f.kind)
	case f.kind == killConsumer:
		return fmt.Sprint(f.kind, " ", f.target)
	case f.target == allLinks:
		return fmt.Sprintf("%s every link for %v", f.kind, f.lasts)
	case f.target == producer:
		return fmt.Sprintf("%s the producer's link for %v", f.kind, f.lasts)
	}
	return fmt.Sprintf("%s consumer %d's link for %v", f.kind, f.target, f.lasts)
}

func schedule(seed uint64, count int) []fault {
	random := rand.New(rand.NewPCG(seed, 0))
	upTo := func(limit time.Duration) time.Duration {
		const step = 100 * time.Millisecond
		return step * time.Duration(1+random.Int64N(int64(limit/step)))
	}
	faults := make([]fault, count)
	for i := range faults {
		f := fault{kind: deck[i%len(deck)], target: 1 + random.IntN(processes-1), after: upTo(flowTime / 2), lasts: upTo(2 * time.Second)}
		if f.kind != killConsumer {
			f.target = []int{allLinks, producer, f.target}[random.IntN(3)]
		}
		faults[i] = f
	}
	random.Shuffle(count, func(i, j int) { faults[i], faults[j] = faults[j], faults[i] })
	return faults
}

// inject returns when the fault is over: the link is whole, or what was killed runs again.
func (s *system) inject(ctx context.Context, f fault) error {
	switch f.kind {
	case killBroker:
		return s.broker.Restart()
	case killConsumer:
		s.workers[f.target].Kill()
		return s.start(ctx, f.target)
	}
	links := s.links[:]
	if f.target != allLinks {
		links = links[f.target : f.target+1]
	}
	breakLink := map[faultKind]func(*faultlink.Link){
		cut: (*faultlink.Link).Cut, stall: (*faultlink.Link).Stall, blackhole: (*faultlink.Link).Blackhole,
	}[f.kind]
	for _, link := range links {
		breakLink(link)
		defer link.Heal()
	}
	time.Sleep(f.lasts)
	return nil
}
