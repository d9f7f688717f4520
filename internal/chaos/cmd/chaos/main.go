// Chaos makes a seeded run of faults on a private RabbitMQ and a private RocketMQ, and prints one line for each. It
// fails if a confirmed message is lost or out of order, or if work does not go on after a fault.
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

	"github.com/anymq/anymq/internal/chaos"
	"github.com/anymq/anymq/internal/testbroker"
	"github.com/anymq/anymq/internal/workload"
)

var (
	full  = chaos.Config{Messages: 1_000_000, Faults: 50}
	short = chaos.Config{Messages: 60_000, Faults: 7}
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
	brief := flags.Bool("short", false, "make a small run, on both brokers at once")
	seed := flags.Uint64("seed", 1, "chooses the faults")
	only := flags.String("broker", "", "RabbitMQ or RocketMQ, in place of both")
	messages := flags.Int("messages", 0, "how many messages to send through each broker (default 1000000)")
	faults := flags.Int("faults", 0, "how many faults each broker suffers (default 50)")
	_ = flags.Parse(args) // it exits on an error

	kinds := slices.DeleteFunc(testbroker.Kinds(), func(kind testbroker.Kind) bool {
		return *only != "" && !strings.EqualFold(*only, string(kind))
	})
	if len(kinds) == 0 {
		return fmt.Errorf("-broker is %q, not RabbitMQ or RocketMQ", *only)
	}
	size, atOnce := full, 1
	if *brief {
		size, atOnce = short, len(kinds)
	}
	cfg := chaos.Config{Seed: *seed, Messages: cmp.Or(*messages, size.Messages), Faults: cmp.Or(*faults, size.Faults), Progress: progress}
	if err := cfg.Check(); err != nil {
		return err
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

	errs := make([]error, len(kinds))
	var runs errgroup.Group
	runs.SetLimit(atOnce)
	for i, kind := range kinds {
		runs.Go(func() error {
			report, err := chaos.Run(ctx, program, kind, cfg)
			if err != nil {
				errs[i] = fmt.Errorf("%s, seed %d: %w", kind, *seed, err)
			}
			if report.Took > 0 {
				fmt.Fprintln(reports, report)
			}
			return nil // the other broker's run is still of use
		})
	}
	return errors.Join(runs.Wait(), errors.Join(errs...))
}
