// Package cli is the anymq command. Results go to standard output; notes, questions,
// progress and errors go to standard error. Both pass through package render.
package cli

import (
	"context"
	"io"
	"runtime/debug"

	"github.com/spf13/cobra"

	"github.com/anymq/anymq"
	"github.com/anymq/anymq/cmd/anymq/internal/render"
)

// Streams are a command's standard input, output and error.
type Streams struct {
	In       io.Reader
	Out, Err io.Writer
}

// app is the state of one command.
type app struct {
	in     io.Reader
	out    io.Writer
	status *render.Status

	url         string
	configFiles []string
	json, yes   bool

	started   bool // the arguments have parsed
	cfg       *anymq.Config
	broker    string // says where the client is connected, with no secret
	name      string // the client's, if the URL gives one
	namespace string
	client    *anymq.Client
}

// Run runs one command, and returns its exit code.
func Run(ctx context.Context, args []string, streams Streams) int {
	a := &app{in: streams.In, out: streams.Out, status: render.NewStatus(streams.Err)}
	root := a.root()
	root.SetArgs(append([]string{}, args...)) // nil would stand for the process's own
	root.SetOut(streams.Out)
	root.SetErr(a.status)
	root.InitDefaultHelpCmd()
	root.InitDefaultCompletionCmd()
	guard(root)
	root.SetFlagErrorFunc(flagError)
	cmd, err := root.ExecuteContextC(ctx)
	if err != nil && !a.started {
		err = usage("%v\nSee '%s --help'.", err, cmd.CommandPath())
	}
	return a.exit(ctx, err)
}

func (a *app) root() *cobra.Command {
	root := parent("anymq", "Work with topics, groups, messages and dead letters on RabbitMQ, RocketMQ, PostgreSQL and SQLite",
		a.checkCommand(), a.declareCommand(), a.deleteCommand(), a.purgeCommand(), a.sendCommand(), a.requestCommand(),
		a.consumeCommand(), a.tailCommand(), a.statsCommand(), a.dlqCommand(), a.offsetsCommand(),
		a.topicsCommand(), a.groupsCommand(), a.membersCommand(), a.peekCommand(), a.headsCommand(),
		a.planCommand(), a.applyCommand(), a.outboxCommand(), a.doctorCommand(), a.serveCommand(),
		a.moveCommand(), a.exportCommand(), a.importCommand(), a.schemaCommand())
	root.Long = root.Short + `.

The broker is the first of: --url, the url in --config, and ANYMQ_URL.

Exit codes: 0 done, 1 failed, 2 bad usage or input, 3 not found, 4 broker unavailable,
5 access denied, 6 outcome unknown, 130 interrupted, 141 output closed.`
	root.Example = `  export ANYMQ_URL=amqp://guest:guest@localhost
  anymq declare group billing --topic orders
  anymq send orders '{"id": 1}'
  anymq consume billing --count 1
  anymq dlq list billing`
	root.SilenceErrors, root.SilenceUsage = true, true
	if build, ok := debug.ReadBuildInfo(); ok {
		root.Version = build.Main.Version
	}
	flags := root.PersistentFlags()
	flags.StringVar(&a.url, "url", "", "the broker's `URL`: amqp://, amqps://, rocketmq://, rocketmqs://, rocketmq+grpc://, rocketmqs+grpc://, postgres://, sqlite:FILE or mem://")
	flags.StringArrayVarP(&a.configFiles, "config", "c", nil, "a YAML or JSON config `file`; repeat it to merge several")
	allowAnyText(flags, "url")
	flags.BoolVar(&a.json, "json", false, "print one JSON object a line")
	return root
}

// parent returns a command that only holds others.
func parent(use, short string, children ...*cobra.Command) *cobra.Command {
	cmd := &cobra.Command{Use: use, Short: short, Args: noSubcommand}
	cmd.RunE = func(cmd *cobra.Command, _ []string) error { return cmd.Help() }
	cmd.AddCommand(children...)
	return cmd
}

// action makes run a command's work, with the config loaded before it and the
// client, if it connected, closed after it.
func (a *app) action(run func(ctx context.Context, args []string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) (err error) {
		a.started, a.cfg = true, &anymq.Config{}
		if len(a.configFiles) > 0 {
			if a.cfg, err = anymq.Load(a.configFiles...); err != nil {
				return usage("%v", err)
			}
		}
		defer a.disconnect(cmd.Context())
		return run(cmd.Context(), args)
	}
}

// connected is action for work that needs nothing checked before it connects.
func (a *app) connected(run func(ctx context.Context, args []string) error) func(*cobra.Command, []string) error {
	return a.action(func(ctx context.Context, args []string) error {
		if err := a.connect(ctx); err != nil {
			return err
		}
		return run(ctx, args)
	})
}

// reportChange is report for a command that has changed something on the broker.
func (a *app) reportChange(value any, line string) error {
	return a.report(value, line+" on "+a.broker)
}

// report prints what a command did: value for scripts, or else a line for people.
func (a *app) report(value any, line string) error {
	if a.json {
		return render.JSON(a.out, value)
	}
	_, err := io.WriteString(a.out, render.Prose(line)+"\n")
	return err
}
