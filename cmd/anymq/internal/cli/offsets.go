package cli

import (
	"context"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/anymq/anymq"
	"github.com/anymq/anymq/api"
	"github.com/anymq/anymq/cmd/anymq/internal/render"
)

type offsetsJSON struct {
	Group     string `json:"group"`
	Topic     string `json:"topic"`
	Queue     string `json:"queue"`
	First     int64  `json:"first"`
	End       int64  `json:"end"`
	Committed *int64 `json:"committed"`
	Lag       int64  `json:"lag"`
	// New is set by a reset, whose Committed and Lag are from before it.
	New *int64 `json:"new,omitempty"`
}

func (a *app) offsetsCommand() *cobra.Command {
	return parent("offsets", "Show or reset a Pull group's offsets", &cobra.Command{
		Use: "show GROUP", Short: "Show where a Pull group stands in each queue", Args: takes(1, "GROUP"),
		RunE: a.connected(func(ctx context.Context, args []string) error {
			if err := a.describeFromConfig(ctx, args[0]); err != nil {
				return err
			}
			offsets, err := a.client.Offsets(ctx, args[0])
			if err != nil {
				return err
			}
			return a.printOffsets(args[0], offsets, nil)
		}),
	}, a.resetCommand())
}

func (a *app) resetCommand() *cobra.Command {
	var to position
	cmd := &cobra.Command{Use: "reset GROUP --to POSITION", Short: "Move a Pull group's offsets", Args: takes(1, "GROUP")}
	cmd.Long = cmd.Short + ".\nStop the group's members first: it refuses while one is running."
	cmd.Example = `  anymq offsets reset analytics --to 1h --dry-run
  anymq offsets reset analytics --queue orders/2 --to 1500`
	cmd.Flags().Var(&to, "to", positionHelp)
	_ = cmd.MarkFlagRequired("to") // it fails only for a flag that does not exist
	names := cmd.Flags().StringSlice("queue", nil, "only these `queues`, each as topic/id, or a whole topic")
	dryRun := cmd.Flags().Bool("dry-run", false, "show the new offsets, and change nothing")
	a.yesFlag(cmd.Flags())
	cmd.RunE = a.connected(func(ctx context.Context, args []string) error {
		group := args[0]
		if err := a.describeFromConfig(ctx, group); err != nil {
			return err
		}
		before, queues, err := a.offsetsOf(ctx, group, *names)
		if err != nil {
			return err
		}
		if offset, literal := to.Offset(); literal {
			if i := slices.IndexFunc(before, func(o anymq.QueueOffsets) bool { return offset > o.End }); i >= 0 {
				return pastEnd("to", offset, before[i].Queue, before[i].End)
			}
		}
		var after api.Offsets
		if *dryRun {
			after, err = a.client.Locate(ctx, to.Position, queues...)
		} else if err = a.confirm(ctx, fmt.Sprintf("move group %s to %s in %s", group, to.text, render.Count(len(queues), "queue"))); err == nil {
			after, err = a.client.ResetOffsets(ctx, group, to.Position, queues...)
		}
		if err != nil {
			return err
		}
		if *dryRun {
			defer a.status.Note("a dry run: nothing was changed")
		} else {
			defer a.status.Note("moved group %s on %s", group, a.broker)
		}
		return a.printOffsets(group, before, after)
	})
	return cmd
}

// offsetsOf returns a group's offsets in the queues that names select.
func (a *app) offsetsOf(ctx context.Context, group string, names []string) ([]anymq.QueueOffsets, []api.Queue, error) {
	offsets, err := a.client.Offsets(ctx, group)
	if err != nil {
		return nil, nil, err
	}
	var all []api.Queue
	for _, o := range offsets {
		all = append(all, o.Queue)
	}
	queues, err := pickQueues(all, names)
	return slices.DeleteFunc(offsets, func(o anymq.QueueOffsets) bool { return !slices.Contains(queues, o.Queue) }), queues, err
}

func (a *app) printOffsets(group string, offsets []anymq.QueueOffsets, moved api.Offsets) error {
	header := []string{"QUEUE", "FIRST", "END", "COMMITTED", "LAG"}
	if moved != nil {
		header = []string{"QUEUE", "FIRST", "END", "OLD", "NEW"}
	}
	table := render.NewTable(a.out, header...)
	for _, o := range offsets {
		row := offsetsJSON{group, o.Queue.Topic, o.Queue.ID, o.First, o.End, o.Committed, o.Lag(), nil}
		last := &row.Lag
		if moved != nil {
			row.New = new(moved[o.Queue])
			last = row.New
		}
		if !a.json {
			table.Add(o.Queue.String(), number(&o.First), number(&o.End), number(o.Committed), number(last))
		} else if err := render.JSON(a.out, row); err != nil {
			return err
		}
	}
	return table.Flush()
}
