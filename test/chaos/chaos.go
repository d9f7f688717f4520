// Package chaos sends messages through a real broker while links break and processes are killed, and accounts for
// every one.
package chaos

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"time"

	"github.com/anymq/anymq"
	"github.com/anymq/anymq/conformance/faultlink"
	"github.com/anymq/anymq/internal/testenv/testbroker"
	"github.com/anymq/anymq/internal/testenv/testnet"
	"github.com/anymq/anymq/test/workload"
)

// minPerFault is the fewest messages that give every sequence some before and after each fault.
const minPerFault = 2000

// SQLite is the kind of a run with no server, whose processes share a file.
const SQLite testbroker.Kind = "SQLite"

// Config describes a run.
type Config struct {
	// Seed chooses the faults, their order, targets and timing.
	Seed             uint64
	Messages, Faults int
	// Stock keeps RabbitMQ's three minutes before it repeats dead-lettering that a crash cut short.
	Stock bool
	// Partitions runs three RabbitMQ nodes, and partitions their network too. It works only inside [testnet.Sandbox].
	Partitions bool
	// Progress gets a line for each fault.
	Progress io.Writer
}

// Check fails for a run that is too small to mean anything.
func (c Config) Check() error {
	if c.Faults < 1 || c.Messages/(c.Faults+1) < minPerFault {
		return fmt.Errorf("a run needs at least one fault, and %d messages for each and for the start", minPerFault)
	}
	return nil
}

// Report is the outcome of a run.
type Report struct {
	Broker string
	workload.Totals
	Faults int
	// Slowest is the longest time from the end of a fault until every sequence had caught up, and After names that fault.
	Slowest time.Duration
	After   string
	Took    time.Duration
	// Unfinished says that the run ended early, so that Lost includes what was still on its way.
	Unfinished bool
}

// String gives the report on one line.
func (r Report) String() string {
	line := fmt.Sprintf("%s: %s faults=%d slowest_recovery=%.1fs (after: %s) took=%.0fs",
		r.Broker, r.Totals, r.Faults, r.Slowest.Seconds(), cmp.Or(r.After, "nothing"), r.Took.Seconds())
	if r.Unfinished {
		line += " UNFINISHED: lost includes what was still on its way"
	}
	return line
}

// system is one producer and three consumer processes, each behind a link of its own. On SQLite it has no broker and no links.
type system struct {
	Config
	broker    *testbroker.Broker
	urls      [processes]string
	network   *testnet.Network
	mix       workload.Mix
	run       *workload.Run
	links     [processes]*faultlink.Link
	workers   [processes]*workload.Worker
	report    Report
	perPeriod int
}

const (
	producer  = 0
	processes = 4
	nodes     = 3
	// A shorter run is over before the JVM's optimising compiler pays off.
	frugalBelow = 100_000
)

// Run starts a private broker and makes one run on it, with the program from [workload.Build]. It fails if a message
// is lost or out of order, or if work does not go on after a fault. The report holds what it saw until then.
func Run(ctx context.Context, program string, kind testbroker.Kind, cfg Config) (_ Report, err error) {
	s := &system{Config: cfg, mix: workload.NewMix(true), report: Report{Broker: string(kind)}}
	if err := cfg.Check(); err != nil {
		return s.report, err
	}
	start := time.Now()
	opts := &testbroker.Options{Frugal: cfg.Messages < frugalBelow, QuickDeadLetterRetry: !cfg.Stock}
	if cfg.Partitions {
		if s.network, err = testnet.New(ctx, nodes); err != nil {
			return s.report, err
		}
		defer s.network.Close()
		opts.Cluster, opts.Hosts, s.report.Broker = true, s.network.Hosts, "RabbitMQ cluster"
	}
	var url string
	if kind == SQLite {
		dir, err := os.MkdirTemp("", "anymq-chaos-")
		if err != nil {
			return s.report, err
		}
		defer os.RemoveAll(dir)
		url = "sqlite:" + filepath.Join(dir, "chaos.db")
	} else {
		if s.broker, err = testbroker.Launch(ctx, kind, opts); err != nil {
			return s.report, err
		}
		defer func() { err = errors.Join(err, s.broker.Stop()) }()
		url = s.broker.URL()
		for i := range s.links {
			if s.links[i], err = faultlink.New(url); err != nil {
				return s.report, err
			}
			defer s.links[i].Close()
			s.urls[i] = s.links[i].URL()
		}
	}
	if s.run, err = workload.NewRun(program, url, s.mix.Shape); err != nil {
		return s.report, err
	}
	defer s.run.Close()
	if kind == testbroker.Rabbit {
		s.run.Lateness = 2 * opts.DeadLetterRetry() // a backoff passes through several delay queues, and may wait this long in two
	}

	if kind == testbroker.RocketMQProxy {
		if err := s.declareDirectly(ctx); err != nil {
			return s.report, err
		}
	}

	err = s.drive(ctx)
	s.report.Totals, s.report.Took, s.report.Unfinished = s.run.Totals(), time.Since(start), err != nil
	if err == nil && s.report.Lost+s.report.Reordered > 0 {
		err = fmt.Errorf("messages were lost or reordered: %s", s.run.Describe())
	}
	return s.report, err
}

// declareDirectly does an operator's part, since the proxy creates nothing.
func (s *system) declareDirectly(ctx context.Context) error {
	s.mix.ShareWithProxy()
	operator, err := anymq.Open(ctx, s.broker.DirectURL(), &anymq.Options{Namespace: s.run.Namespace})
	if err != nil {
		return err
	}
	return errors.Join(operator.Declare(ctx, s.mix.Topology), operator.Close(ctx))
}

func (s *system) proxied() bool { return s.broker != nil && len(s.broker.Proxies()) > 0 }

func (s *system) drive(ctx context.Context) error {
	if err := s.startAll(ctx); err != nil {
		return err
	}
	s.perPeriod = s.Messages / (s.Faults + 1)
	if _, err := s.run.Recovery(ctx, s.workers[producer], s.Messages-s.Faults*s.perPeriod); err != nil {
		return err
	}
	cycle := nodeCycle
	if s.Partitions {
		cycle = clusterCycle
	} else if s.proxied() {
		cycle = proxyCycle
	} else if s.broker == nil {
		cycle = fileCycle
	}
	for _, f := range schedule(cycle, s.Seed, s.Faults) {
		if err := s.injectAndRecover(ctx, f); err != nil {
			return fmt.Errorf("fault %d, %s: %w", s.report.Faults, f, err)
		}
	}
	if err := s.run.Settle(ctx, s.workers[producer], s.mix.Topology.Groups); err != nil {
		return err
	}
	for _, w := range s.workers {
		if err := w.Stop(ctx); err != nil {
			return err
		}
	}
	return nil
}

func (s *system) startAll(ctx context.Context) error {
	for i := range processes {
		if err := s.start(ctx, i); err != nil {
			return err
		}
	}
	return nil
}

func (s *system) start(ctx context.Context, process int) (err error) {
	plan := workload.Plan{URL: s.urls[process]}
	if plan.Produce = process == producer; !plan.Produce {
		plan.Consumers = s.mix.Members[process-1]
	}
	if plan.Produce || s.proxied() {
		plan.Declare = s.mix.Topology
	}
	if killed := s.workers[process]; killed != nil && plan.Produce {
		s.workers[process], err = s.run.Succeed(ctx, killed, plan)
	} else {
		s.workers[process], err = s.run.Start(ctx, plan)
	}
	return err
}

// injectAndRecover injects one fault while messages flow, and waits until they flow again.
func (s *system) injectAndRecover(ctx context.Context, f fault) error {
	s.report.Faults++
	afterwards := s.perPeriod / 4
	during := s.perPeriod - afterwards
	s.workers[producer].Send(during, int(float64(during)/flowTime.Seconds()))
	time.Sleep(f.after)
	if err := s.inject(ctx, f); err != nil {
		return err
	}
	took, err := s.run.Recovery(ctx, s.workers[producer], afterwards)
	if took > s.report.Slowest {
		s.report.Slowest, s.report.After = took, f.String()
	}
	if err == nil {
		fmt.Fprintf(s.Progress, "%s: fault %d of %d, %s: recovered in %.1fs\n", s.report.Broker, s.report.Faults, s.Faults, f, took.Seconds())
	}
	return err
}
