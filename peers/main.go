// Command peers measures anymq beside other clients, in one run on the same
// brokers. docs/performance.md gives the method. Run it with make bench.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"regexp"
	"syscall"

	_ "github.com/anymq/anymq/memory"
	_ "github.com/anymq/anymq/postgres"
	_ "github.com/anymq/anymq/rabbit"
	_ "github.com/anymq/anymq/rocketmq"
	_ "github.com/anymq/anymq/rocketmq/proxy"
	_ "github.com/anymq/anymq/sqlite"
)

var (
	asJSON    = flag.Bool("json", false, "print one JSON object for each result, and nothing else")
	only      = flag.String("run", "", "run only the trials whose backend/cases/size/contender matches this `regexp`")
	list      = flag.Bool("list", false, "print the names of the trials in the order that they would run, and measure nothing")
	extras    = flag.Bool("extras", false, "run the read-ahead, growth and idle trials instead of the comparison")
	minRounds = flag.Int("rounds", 3, "run each trial at least this often; the median counts")
	maxRounds = flag.Int("max-rounds", 21, "add rounds up to this number while a ratio that has a target is still uncertain")
	maxSpread = flag.Float64("spread", 0.04, "a ratio is certain enough when its spread is at most this `fraction` of it")
	budget    = flag.Duration("budget", 0, "share this much time among the cases, and start no round after it (default no limit)")
	scale     = flag.Float64("scale", 1, "multiply the message counts by this")
	chart     = flag.String("chart", "", "draw the results in this SVG `file`")
	from      = flag.String("from", "", "read the results from this `file` of -json output, and measure nothing")
	profiles  = flag.String("cpuprofile", "", "write a CPU profile of each measured part into this `folder`, as BACKEND-CASE-SIZE-CONTENDER-*.pprof")
)

func main() {
	log.SetFlags(0)
	flag.Parse()
	if err := run(); err != nil {
		log.Fatal("peers: ", err)
	}
}

func run() error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	out := &report{w: os.Stdout, asJSON: *asJSON}
	err := gather(ctx, out)
	if !*asJSON {
		printTargets(os.Stdout, out.results)
	}
	if *chart != "" && len(out.results) > 0 {
		err = errors.Join(err, os.WriteFile(*chart, drawChart(out.results), 0o600))
	}
	return err
}

func gather(ctx context.Context, out *report) error {
	if *from != "" {
		results, err := readJSON(*from)
		return errors.Join(err, out.add(results))
	}
	wanted, err := regexp.Compile(*only)
	if err != nil {
		return fmt.Errorf("-run: %w", err)
	}
	if *minRounds < 1 || *scale <= 0 {
		return errors.New("-rounds and -scale must be positive")
	}
	plan := comparison()
	if *extras {
		plan = selfComparison()
	}
	if plan = choose(plan, wanted); len(plan) == 0 {
		return errors.New("-run matches no trial; -list prints their names")
	}
	if *list {
		printPlan(os.Stdout, plan)
		return nil
	}
	if *profiles != "" {
		if err := os.MkdirAll(*profiles, 0o750); err != nil {
			return err
		}
	}
	return runPlan(ctx, plan, out)
}
