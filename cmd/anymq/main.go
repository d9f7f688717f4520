// Command anymq declares topics and groups, sends and reads messages, and looks
// after dead letters and offsets, on any of anymq's backends. Run anymq --help.
package main

import (
	"context"
	"os"
	"os/signal"
	"syscall"

	"github.com/anymq/anymq/cmd/anymq/internal/cli"
	_ "github.com/anymq/anymq/memory"
	_ "github.com/anymq/anymq/postgres"
	_ "github.com/anymq/anymq/rabbit"
	_ "github.com/anymq/anymq/rocketmq"
	_ "github.com/anymq/anymq/rocketmq/proxy"
	_ "github.com/anymq/anymq/sqlite"
)

func main() {
	// A closed pipe must be a failed write, so that what was not written is given back.
	signal.Ignore(syscall.SIGPIPE)

	ctx, cancel := context.WithCancelCause(context.Background())
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM)
	go func() {
		first := <-signals
		signal.Stop(signals) // a second one ends the process at once
		cancel(cli.Interrupt{Signal: first})
	}()
	os.Exit(cli.Run(ctx, os.Args[1:], cli.Streams{In: os.Stdin, Out: os.Stdout, Err: os.Stderr}))
}
