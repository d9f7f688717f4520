package cli

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"github.com/anymq/anymq/api"
	"github.com/anymq/anymq/cmd/anymq/internal/render"
)

// groupsAtOnce bounds the groups that are being counted at a time.
const groupsAtOnce = 8

// statsJSON has null for a count that the broker cannot give, or the group lacks.
type statsJSON struct {
	Time        time.Time `json:"time"`
	Group       string    `json:"group"`
	Kind        string    `json:"kind"`
	Backlog     *int64    `json:"backlog"`
	InFlight    *int64    `json:"in_flight"`
	Retrying    *int64    `json:"retrying"`
	DeadLetters *int64    `json:"dead_letters"`
	Lag         *int64    `json:"lag"`

	Subscriptions []subscriptionJSON `json:"subscriptions"`
}

type subscriptionJSON struct {
	Topic string   `json:"topic"`
	Tags  []string `json:"tags,omitempty"`
}

type groupStats struct {
	statsJSON
	topics string
	err    error
}

func (a *app) statsCommand() *cobra.Command {
	watch, interval := false, 2*time.Second
	cmd := &cobra.Command{Use: "stats [GROUP...]", Short: "Show groups' backlog, messages in flight, dead letters and lag"}
	cmd.Long = cmd.Short + ".\nWith no GROUP it shows those of --config. A dash is a count that the broker cannot give."
	cmd.Flags().BoolVarP(&watch, "watch", "w", false, "keep adding rows until interrupted")
	cmd.Flags().Var(duration(&interval), "interval", "the `duration` between rows; it implies --watch")
	cmd.RunE = a.action(func(ctx context.Context, names []string) error {
		watch = watch || cmd.Flags().Changed("interval")
		if len(names) == 0 {
			names = slices.Sorted(maps.Keys(a.cfg.Groups))
		}
		if len(names) == 0 {
			return usage("name a GROUP, or give --config with groups")
		}
		if err := a.connect(ctx); err != nil {
			return err
		}
		header := []string{"TIME", "GROUP", "KIND", "BACKLOG", "IN FLIGHT", "RETRYING", "DEAD", "LAG", "TOPICS"}
		table := render.NewTable(a.out, timed(watch, header)...)
		for tick := time.Tick(interval); ; {
			err := a.printStats(a.countAll(ctx, names), table, watch)
			if watch && ctx.Err() == nil && errors.Is(err, api.ErrUnavailable) {
				a.status.Note("%v", err)
			} else if err != nil || !watch {
				return err
			}
			select {
			case <-tick:
			case <-ctx.Done():
				return nil
			}
		}
	})
	return cmd
}

// timed leaves out a row's first cell, the time, unless the rows repeat.
func timed(watch bool, row []string) []string {
	if watch {
		return row
	}
	return row[1:]
}

func (a *app) countAll(ctx context.Context, names []string) []groupStats {
	defer a.status.Progress(func() string { return "counting" })()
	all := make([]groupStats, len(names))
	var counting errgroup.Group
	counting.SetLimit(groupsAtOnce)
	for i, name := range names {
		counting.Go(func() error {
			all[i] = a.count(ctx, name)
			return nil
		})
	}
	_ = counting.Wait() // each group keeps its own error
	return all
}

func (a *app) count(ctx context.Context, name string) groupStats {
	group, err := a.client.DescribeGroup(ctx, name)
	if err != nil {
		return groupStats{err: err}
	}
	stats, err := a.client.Stats(ctx, name)
	out := statsJSON{
		Time: time.Now().UTC().Truncate(time.Millisecond), Group: name, Kind: "plain", Subscriptions: []subscriptionJSON{},
		Backlog: stats.Backlog, InFlight: stats.InFlight, Retrying: stats.Retrying, DeadLetters: stats.DeadLetters,
	}
	if group.Ordered {
		out.Kind = "ordered"
	} else if group.Pull {
		out.Kind, out.Lag, out.Backlog = "pull", stats.Backlog, nil
	}
	for _, sub := range group.Subscriptions {
		out.Subscriptions = append(out.Subscriptions, subscriptionJSON{sub.Topic, sub.Tags})
	}
	return groupStats{out, describeSubscriptions(group.Subscriptions), err}
}

// printStats shows the groups that could be counted, and returns the others' errors.
func (a *app) printStats(all []groupStats, table *render.Table, watch bool) error {
	var errs []error
	for _, s := range all {
		switch {
		case s.err != nil:
			errs = append(errs, s.err)
		case a.json:
			if err := render.JSON(a.out, s.statsJSON); err != nil {
				return err
			}
		default:
			table.Add(timed(watch, []string{
				s.Time.Local().Format(time.TimeOnly), s.Group, s.Kind,
				number(s.Backlog), number(s.InFlight), number(s.Retrying), number(s.DeadLetters), number(s.Lag), s.topics,
			})...)
		}
	}
	if err := table.Flush(); err != nil {
		return err
	}
	return errors.Join(errs...)
}

func number(n *int64) string {
	if n == nil {
		return ""
	}
	return strconv.FormatInt(*n, 10)
}
