// Brokers runs RabbitMQ, RocketMQ, its proxy and PostgreSQL on loopback, and installs them first if need be.
//
//	brokers               keeps them on their standard ports until interrupted, and prints their URLs
//	brokers -- command…   runs the command with them on free ports, and exits with its code
//
// The command finds them in ANYMQ_TEST_RABBIT_URL, ANYMQ_TEST_ROCKETMQ_URL, ANYMQ_TEST_ROCKETMQ_PROXY_URL and
// ANYMQ_TEST_POSTGRES_URL. Where one of those is set already, that broker is not started.
// With -frugal, RocketMQ leaves more of the processors to tests, and is slower at its peak.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/anymq/anymq/internal/testenv/testbroker"
)

var frugal = flag.Bool("frugal", false, "")

func main() {
	flag.Usage = func() { fmt.Fprintln(os.Stderr, "usage: brokers [-frugal] [-- command [argument…]]") }
	flag.Parse()
	code, err := run(flag.Args())
	if err != nil {
		fmt.Fprintln(os.Stderr, "brokers:", err)
		code = max(code, 1)
	}
	os.Exit(code)
}

func run(command []string) (code int, err error) {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()

	foreground := len(command) == 0
	kinds := slices.DeleteFunc(testbroker.Servers(), func(kind testbroker.Kind) bool {
		return !foreground && os.Getenv(kind.URLVariable()) != ""
	})
	brokers, err := launch(ctx, kinds, foreground)
	if err != nil {
		return 1, err
	}
	defer func() { err = errors.Join(err, stopAll(brokers)) }()

	behind := os.Getenv(testbroker.RocketMQ.URLVariable())
	if i := slices.Index(kinds, testbroker.RocketMQ); i >= 0 {
		behind = brokers[i].URL()
	}
	if kind := testbroker.RocketMQProxy; testbroker.CanProxy(behind) && (foreground || os.Getenv(kind.URLVariable()) == "") {
		proxy, err := testbroker.Launch(ctx, kind, &testbroker.Options{Behind: behind, StandardPort: foreground, Frugal: *frugal})
		if err != nil {
			return 1, err
		}
		kinds, brokers = append(kinds, kind), append(brokers, proxy)
	}

	if foreground {
		for _, b := range brokers {
			fmt.Println(b.URL())
		}
		<-ctx.Done()
		return 0, nil
	}
	env := os.Environ()
	for i, b := range brokers {
		env = append(env, kinds[i].URLVariable()+"="+b.URL())
	}
	return runCommand(ctx, command, env)
}

// launch starts all the brokers, side by side, or none.
func launch(ctx context.Context, kinds []testbroker.Kind, standardPort bool) ([]*testbroker.Broker, error) {
	brokers := make([]*testbroker.Broker, len(kinds))
	group, ctx := errgroup.WithContext(ctx)
	for i, kind := range kinds {
		opts := &testbroker.Options{StandardPort: standardPort, Frugal: *frugal}
		if *frugal && kind == testbroker.RocketMQ {
			// Each flush scans the whole timer wheel. It matters only after a kill, which this broker never gets.
			opts.Settings = map[string]string{"timerFlushIntervalMs": "30000"}
		}
		group.Go(func() (err error) {
			brokers[i], err = testbroker.Launch(ctx, kind, opts)
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return nil, errors.Join(err, stopAll(brokers))
	}
	return brokers, nil
}

func stopAll(brokers []*testbroker.Broker) (err error) {
	for _, b := range brokers {
		if b != nil {
			err = errors.Join(err, b.Stop())
		}
	}
	return err
}

func runCommand(ctx context.Context, command, env []string) (int, error) {
	cmd := exec.CommandContext(ctx, command[0], command[1:]...)
	cmd.Env, cmd.Stdin, cmd.Stdout, cmd.Stderr = env, os.Stdin, os.Stdout, os.Stderr
	cmd.Cancel = func() error { return cmd.Process.Signal(os.Interrupt) }
	cmd.WaitDelay = 10 * time.Second
	err := cmd.Run()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok && exit.Exited() {
		return exit.ExitCode(), nil
	}
	return 0, err
}
