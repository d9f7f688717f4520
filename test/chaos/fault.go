package chaos

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/anymq/anymq/conformance/faultlink"
	"github.com/anymq/anymq/internal/testenv/testnet"
)

type faultKind string

const (
	cut          faultKind = "cut"
	stall        faultKind = "stall"
	blackhole    faultKind = "black-hole"
	killConsumer faultKind = "kill consumer"
	killProducer faultKind = "kill the producer"
	killAll      faultKind = "kill every process"
	killBroker   faultKind = "kill the broker"
	killProxy    faultKind = "kill the proxy"
	// killBehindProxy leaves the proxy running, while killBroker ends both.
	killBehindProxy faultKind = "kill the broker behind the proxy"
	killNode        faultKind = "kill node"
	isolate         faultKind = "cut off node"
	// isolateLong outlasts the minute after which the other nodes take a silent one for dead.
	isolateLong faultKind = "long cut off node"
	// separate leaves the third node in touch with both of the others.
	separate faultKind = "cut between two nodes"
)

// A run repeats its cycle of faults. This one starts with one fault of each kind, so that a short run has them all, and
// holds few of those that take long to notice or to mend.
var nodeCycle = []faultKind{
	cut, killConsumer, killBroker, stall, blackhole,
	cut, killConsumer, cut, stall, killConsumer, cut, stall, cut, killConsumer, cut, stall, killConsumer,
}

var proxyCycle = []faultKind{cut, killConsumer, killBroker, killProxy, killBehindProxy, stall, blackhole}

// Each process that shares a file is a part of its broker.
var fileCycle = []faultKind{killAll, killProducer, killConsumer, killConsumer}

var clusterCycle = []faultKind{isolate, separate, isolateLong, killNode, killConsumer, isolate, cut, separate, isolate}

const (
	// flowTime is how long the producer sends for each fault. The fault begins in the first half of that time.
	flowTime = 2 * time.Second
	// allLinks is the target of a fault that hits every process.
	allLinks = -1
)

type fault struct {
	kind faultKind
	// target is a process, allLinks, or a node.
	target       int
	after, lasts time.Duration
}

func (f fault) String() string {
	switch {
	case f.kind == killBroker || f.kind == killProxy || f.kind == killBehindProxy || f.kind == killProducer || f.kind == killAll:
		return string(f.kind)
	case f.kind == killConsumer || f.kind == killNode:
		return fmt.Sprint(f.kind, " ", f.target)
	case f.kind == isolate || f.kind == isolateLong:
		return fmt.Sprintf("%s %d for %v", isolate, f.target, f.lasts)
	case f.kind == separate:
		return fmt.Sprintf("separate nodes %d and %d for %v", f.target, (f.target+1)%nodes, f.lasts)
	case f.target == allLinks:
		return fmt.Sprintf("%s every link for %v", f.kind, f.lasts)
	case f.target == producer:
		return fmt.Sprintf("%s the producer's link for %v", f.kind, f.lasts)
	}
	return fmt.Sprintf("%s consumer %d's link for %v", f.kind, f.target, f.lasts)
}

func schedule(cycle []faultKind, seed uint64, count int) []fault {
	random := rand.New(rand.NewPCG(seed, 0))
	upTo := func(limit time.Duration) time.Duration {
		const step = 100 * time.Millisecond
		return step * time.Duration(1+random.Int64N(int64(limit/step)))
	}
	faults := make([]fault, count)
	for i := range faults {
		f := fault{kind: cycle[i%len(cycle)], target: 1 + random.IntN(processes-1), after: upTo(flowTime / 2), lasts: upTo(2 * time.Second)}
		switch f.kind {
		case killConsumer:
		case killProducer:
			f.target = producer
		case killNode, isolate, separate:
			f.target, f.lasts = random.IntN(nodes), upTo(20*time.Second)
		case isolateLong:
			f.target, f.lasts = random.IntN(nodes), 80*time.Second
		default:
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
	case killProxy:
		return s.broker.Proxies()[0].Restart()
	case killBehindProxy:
		return s.broker.Nodes()[0].Restart()
	case killAll:
		for _, w := range s.workers {
			w.Kill()
		}
		return s.startAll(ctx)
	case killConsumer, killProducer:
		s.workers[f.target].Kill()
		return s.start(ctx, f.target)
	case killNode:
		return s.broker.Nodes()[f.target].Restart()
	case isolate, isolateLong, separate:
		return s.partition(ctx, f)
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

// partition keeps nodes from each other. The clients still reach them all, and so meet both sides.
func (s *system) partition(ctx context.Context, f fault) error {
	hosts := s.network.Hosts
	from := []*testnet.Host{hosts[(f.target+1)%nodes], hosts[(f.target+2)%nodes]}
	if f.kind == separate {
		from = from[:1]
	}
	err := s.network.Partition(ctx, hosts[f.target], from...)
	if err == nil {
		time.Sleep(f.lasts)
	}
	return errors.Join(err, s.network.Heal(ctx))
}
