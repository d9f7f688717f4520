// Chaos makes a seeded run of faults on a private RabbitMQ, RocketMQ and PostgreSQL, a SQLite file, a RocketMQ behind
// its proxy, and a RabbitMQ cluster whose network it partitions, and prints one line for each. It fails if a confirmed
// message is lost or out of order, or if work does not go on after a fault.
package main

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sync/errgroup"

	"github.com/anymq/anymq/internal/testenv/testbroker"
	"github.com/anymq/anymq/internal/testenv/testnet"
	"github.com/anymq/anymq/test/chaos"
	"github.com/anymq/anymq/test/workload"
)

// cluster is the value of -broker for three RabbitMQ nodes with network partitions.
const cluster = "cluster"

const proxy = string(testbroker.RocketMQProxy)

var (
	full        = chaos.Config{Messages: 1_000_000, Faults: 50, Stock: true}
	short       = chaos.Config{Messages: 60_000, Faults: 7}
	partitioned = chaos.Config{Messages: 100_000, Faults: 9, Stock: true, Partitions: true}
	// Through the proxy each message is a request of its own.
	proxied      = chaos.Config{Messages: 100_000, Faults: 14}
	shortProxied = chaos.Config{Messages: 16_000, Faults: 7}
)

func main() {
	log.SetFlags(0)
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	if err := run(ctx, os.Args[1:], os.Stdout, os.Stderr); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, args []string, reports, progress io.Writer) error {
	flags := flag.NewFlagSet("chaos", flag.ExitOnError)
	brief := flags.Bool("short", false, "make a small run, on two brokers at once, and none on the cluster")
	seed := flags.Uint64("seed", 1, "chooses the faults")
	only := flags.String("broker", "", "RabbitMQ, RocketMQ, PostgreSQL, SQLite, RocketMQ-proxy or cluster, in place of all")
	messages := flags.Int("messages", 0, "how many messages to send through each broker (default 1000000, and 100000 for the proxy and the cluster)")
	faults := flags.Int("faults", 0, "how many faults each broker suffers (default 50, 14 for the proxy and 9 for the cluster)")
	worker := flags.String("worker", "", "the workers' program; the cluster's run passes it to itself inside its sandbox")
	_ = flags.Parse(args) // it exits on an error

	targets := []string{string(testbroker.Rabbit), string(testbroker.RocketMQ), string(testbroker.Postgres), string(chaos.SQLite), proxy, cluster}
	size, proxySize, atOnce := full, proxied, 1
	if *brief {
		targets, size, proxySize, atOnce = targets[:len(targets)-1], short, shortProxied, 2
	}
	known := strings.Join(targets, ", ")
	targets = slices.DeleteFunc(targets, func(target string) bool { return *only != "" && !strings.EqualFold(*only, target) })
	if len(targets) == 0 {
		return fmt.Errorf("-broker is %q, not one of %s", *only, known)
	}
	switch targets[0] {
	case cluster:
		size = partitioned
	case proxy:
		size = proxySize
	}
	config := func(cfg chaos.Config) chaos.Config {
		cfg.Seed, cfg.Messages, cfg.Faults, cfg.Progress = *seed, cmp.Or(*messages, cfg.Messages), cmp.Or(*faults, cfg.Faults), progress
		return cfg
	}
	if err := config(size).Check(); err != nil {
		return err
	}
	if *worker != "" {
		return runOne(ctx, *worker, testbroker.Rabbit, config(partitioned), reports)
	}
	dir, err := os.MkdirTemp("", "anymq-chaos-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	program, err := workload.Build(ctx, dir)
	if err != nil {
		return err
	}

	errs := make([]error, len(targets))
	var runs errgroup.Group
	runs.SetLimit(atOnce)
	for i, target := range targets {
		runs.Go(func() error {
			switch target {
			case cluster:
				errs[i] = runInSandbox(ctx, append(args, "-worker", program), reports, progress)
			case proxy:
				errs[i] = runOne(ctx, program, testbroker.RocketMQProxy, config(proxySize), reports)
			default:
				errs[i] = runOne(ctx, program, testbroker.Kind(target), config(size), reports)
			}
			return nil // the other runs are still of use
		})
	}
	return errors.Join(runs.Wait(), errors.Join(errs...))
}

func runOne(ctx context.Context, program string, kind testbroker.Kind, cfg chaos.Config, reports io.Writer) error {
	report, err := chaos.Run(ctx, program, kind, cfg)
	if report.Took > 0 {
		fmt.Fprintln(reports, report)
	}
	if err != nil {
		return fmt.Errorf("%s, seed %d: %w", report.Broker, cfg.Seed, err)
	}
	return nil
}

// runInSandbox runs this program again. Nothing can be downloaded in there, so RabbitMQ is installed first.
func runInSandbox(ctx context.Context, args []string, reports, progress io.Writer) error {
	self, err := os.Executable()
	if err := errors.Join(err, testbroker.InstallRabbit(ctx)); err != nil {
		return err
	}
	cmd, err := testnet.Sandbox(ctx, self, args...)
	if err != nil {
		return err
	}
	cmd.Stdout, cmd.Stderr = reports, progress
	cmd.Cancel = func() error { return cmd.Process.Signal(os.Interrupt) }
	if err := cmd.Run(); err != nil {
		return fmt.Errorf("the cluster's run: %w", err)
	}
	return nil
}
