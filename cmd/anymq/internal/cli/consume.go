package cli

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/spf13/cobra"

	"github.com/anymq/anymq"
	"github.com/anymq/anymq/api"
	"github.com/anymq/anymq/cmd/anymq/internal/render"
)

// reader is the state of the consume and tail commands.
type reader struct {
	printer
	limit   int
	idle    idleTimer
	written atomic.Int64
}

func (r *reader) flags(cmd *cobra.Command) {
	cmd.Flags().VarP(count(&r.limit), "count", "n", "stop after this `number` of messages")
	cmd.Flags().Var(duration(&r.idle.limit), "idle", "stop when no message has come for this `duration`, and none is waiting")
	r.rawFlag(cmd.Flags(), "print only the bodies, each with a line break, or with --count 1 exactly")
	cmd.PreRun = func(*cobra.Command, []string) { r.alone, r.idle.status = r.limit == 1, r.status }
}

func (r *reader) full() bool { return r.limit > 0 && r.written.Load() >= int64(r.limit) }

// track shows progress while the messages go to a file, and the total at the end.
func (r *reader) track(verb string) (stop func()) {
	tally := func() string { return verb + " " + render.Count(int(r.written.Load()), "message") }
	stopProgress := func() {}
	if isFile(r.out) {
		stopProgress = r.status.Progress(tally)
	}
	return func() {
		stopProgress()
		r.status.Note("%s from %s", tally(), r.broker)
	}
}

func (a *app) consumeCommand() *cobra.Command {
	r := &reader{printer: printer{app: a}}
	var maxDeliveries int
	cmd := &cobra.Command{Use: "consume GROUP", Short: "Print a group's messages, and take them from it", Args: takes(1, "GROUP")}
	cmd.Long = cmd.Short + `.

It joins the group as a member. A message is acked, or its offset committed, only once
it is written out. A pipe accepts more than its reader may want, so to take a few
messages use --count, not head. To look without taking, use tail.`
	cmd.Example = `  anymq consume billing --count 10
  anymq consume billing --idle 5s --json > backlog.jsonl`
	r.flags(cmd)
	cmd.Flags().Var(count(&maxDeliveries), "max-deliveries",
		"dead-letter a message that has had this `number` of deliveries; RocketMQ's proxy needs a limit, usually 17")
	cmd.RunE = a.connected(func(ctx context.Context, args []string) error {
		if err := a.describeFromConfig(ctx, args[0]); err != nil {
			return err
		}
		group, err := a.client.DescribeGroup(ctx, args[0])
		if err := cmp.Or(r.checkFormat(), err); err != nil {
			return err
		}
		defer r.track("consumed")()
		if group.Pull {
			return r.consumeLog(ctx, args[0])
		}
		return r.consumeLeases(ctx, args[0], maxDeliveries)
	})
	return cmd
}

// errEnough ends a consumer that has done what was asked.
var errEnough = errors.New("enough")

// consumeLeases uses a Push consumer, whose leases last through a blocked write, and
// whose stop gives back what it has read ahead with no attempt spent.
func (r *reader) consumeLeases(ctx context.Context, group string, maxDeliveries int) error {
	running, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	r.idle.unread = func(ctx context.Context) (bool, error) {
		stats, err := r.client.Stats(ctx, group)
		return stats.Backlog != nil && *stats.Backlog > 0, err
	}
	idleErr := make(chan error, 1)
	go func() {
		idleErr <- r.idle.wait(running)
		stop(errEnough)
	}()

	var consumer api.PushConsumer
	var mu sync.Mutex // a handler that Run has given up on may still be writing
	var writeErr error
	consumer = r.client.Push(api.PushOptions{
		Group: group, Name: clientName, Concurrency: 1, Prefetch: min(r.limit, pollMessages),
		Retry:        api.Retry{MaxDeliveries: cmp.Or(maxDeliveries, api.Unlimited)}, // by default the group's own consumers decide that
		DrainTimeout: 100 * time.Millisecond,
		OnListening:  func(context.Context) { r.idle.restart() },
	}, func(ctx context.Context, d *api.Delivery) error {
		r.idle.stop()
		if err := r.delivery(d); err != nil {
			mu.Lock()
			writeErr = err
			mu.Unlock()
			consumer.Pause()
			stop(errEnough)
			<-ctx.Done() // a handler that the stop cuts short has not failed
			return err
		}
		if r.written.Add(1); r.full() {
			consumer.Pause()
			stop(errEnough)
		}
		r.idle.restart()
		return nil
	})
	err := consumer.Run(running)
	stop(nil)
	away := <-idleErr
	mu.Lock()
	defer mu.Unlock()
	return cmp.Or(err, writeErr, away)
}

func (r *reader) consumeLog(ctx context.Context, group string) error {
	consumer, err := r.client.Pull(ctx, api.PullOptions{Group: group, Name: clientName, Await: pollAwait})
	if err != nil {
		return err
	}
	r.idle.unread = func(ctx context.Context) (bool, error) {
		offsets, err := r.client.Offsets(ctx, group)
		positions := consumer.Positions()
		return slices.ContainsFunc(offsets, func(o anymq.QueueOffsets) bool { return o.Lag() > 0 && positions[o.Queue] < o.End }), err
	}
	return r.follow(ctx, consumer, nil, func(written api.Offsets) error {
		ctx, cancel := outlive(ctx)
		defer cancel()
		err := consumer.CommitOffsets(ctx, written)
		if errors.Is(err, api.ErrLeaseLost) {
			r.status.Note("a queue went to another member, which may get some messages again")
			return nil
		}
		return err
	})
}
