package cli

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/anymq/anymq/api"
	"github.com/anymq/anymq/cmd/anymq/internal/render"
	"github.com/anymq/anymq/cmd/anymq/internal/summary"
	"github.com/anymq/anymq/internal/monitor"
)

// statsTable prints rows of figures, and says once why a column has a bound or a dash.
type statsTable struct {
	*app
	table *render.Table
	watch bool
	noted map[string]bool
}

func (a *app) statsCommand() *cobra.Command {
	watch, interval := false, 2*time.Second
	cmd := &cobra.Command{Use: "stats [GROUP...]", Short: "Show how far behind groups are, and what is wrong with them"}
	cmd.Long = cmd.Short + `.

With no GROUP it shows those of --config, or else the whole namespace. A dash is a figure that the
broker cannot give, >= and <= mark bounds, and * marks a count of the whole namespace.`
	cmd.Flags().BoolVarP(&watch, "watch", "w", false, "keep adding rows until interrupted")
	cmd.Flags().Var(duration(&interval), "interval", "the `duration` between rows; it implies --watch")
	cmd.RunE = a.connected(func(ctx context.Context, names []string) error {
		watch = watch || cmd.Flags().Changed("interval")
		if len(names) == 0 {
			names = slices.Sorted(maps.Keys(a.cfg.Groups))
		}
		if err := a.requireListing(names); err != nil {
			return err
		}
		a.describeToCount(ctx, names)
		t := statsTable{app: a, watch: watch, noted: map[string]bool{}}
		t.table = render.NewTable(a.out, t.timed("TIME", "GROUP", "KIND", "BACKLOG", "OLDEST", "IN FLIGHT", "RETRYING", "DELAYED",
			"DEAD", "OLDEST DEAD", "LAG", "MEMBERS", "PROBLEMS")...)
		for tick := time.Tick(interval); ; {
			err := t.print(ctx, names)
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

// requireListing fails if the whole namespace is meant, and the client cannot list it.
func (a *app) requireListing(groups []string) error {
	if len(groups) == 0 && !a.client.Capabilities().Has(api.FeatureListing) {
		return usage("this client cannot list its groups; name a GROUP")
	}
	return nil
}

// timed leaves out a row's first cell, the time, unless the rows repeat.
func (t statsTable) timed(row ...string) []string {
	if t.watch {
		return row
	}
	return row[1:]
}

// print shows the groups that could be counted, and returns the others' errors.
func (t statsTable) print(ctx context.Context, names []string) error {
	var all []api.GroupStats
	if err := t.slowly("counting", func() (err error) {
		all, err = monitor.Count(ctx, t.client, names)
		return err
	}); err != nil {
		return err
	}
	var errs []error
	var notes []string
	for _, s := range all {
		switch g := summary.Of(s, time.Now()); {
		case s.Err != nil:
			errs = append(errs, s.Err)
		case t.json:
			if err := render.JSON(t.out, g); err != nil {
				return err
			}
		default:
			t.table.Add(t.row(g)...)
			for name, note := range g.Notes {
				notes = append(notes, strings.ReplaceAll(strings.TrimSuffix(name, "_seconds"), "_", " ")+": "+note)
			}
		}
	}
	if err := t.table.Flush(); err != nil {
		return err
	}
	if len(all) == 0 {
		notes = append(notes, "there is no group on "+t.broker)
	}
	for _, note := range slices.Sorted(slices.Values(notes)) {
		if !t.noted[note] {
			t.noted[note] = true
			t.status.Note("%s", note)
		}
	}
	return errors.Join(errs...)
}

func (t statsTable) row(g summary.Group) []string {
	count := func(name string, n *int64) string { return marked(number(n), g.Accuracy[name]) }
	age := func(name string, seconds *float64) string {
		if seconds == nil {
			return ""
		}
		return marked(render.Age(time.Duration(*seconds)*time.Second), g.Accuracy[name])
	}
	var problems []string
	for _, p := range g.Problems {
		problems = append(problems, p.Text)
	}
	return t.timed(g.Time.Local().Format(time.TimeOnly), g.Group, g.Kind, count("backlog", g.Backlog), age("oldest_waiting_seconds", g.OldestWaiting),
		count("in_flight", g.InFlight), count("retrying", g.Retrying), count("delayed", g.Delayed), count("dead_letters", g.DeadLetters),
		age("oldest_dead_letter_seconds", g.OldestDeadLetter), count("lag", g.Lag), count("members", g.Members), strings.Join(problems, ", "))
}

// marked shows that a figure is a bound.
func marked(value string, accuracy api.Accuracy) string {
	switch accuracy {
	case api.AtLeast:
		return ">=" + value
	case api.AtMost:
		return "<=" + value
	case api.InNamespace:
		return "<=" + value + "*"
	}
	return value
}

func number(n *int64) string {
	if n == nil {
		return ""
	}
	return strconv.FormatInt(*n, 10)
}
