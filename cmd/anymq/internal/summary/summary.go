// Package summary says how a group is doing, in the one form that the stats command, the
// web page and KEDA all get.
package summary

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/anymq/anymq/api"
	"github.com/anymq/anymq/cmd/anymq/internal/render"
)

// longWait is the age from which a waiting message is a problem.
const longWait = 5 * time.Minute

// Group has null for a figure that the broker cannot give, or that the group's kind lacks.
type Group struct {
	Time  time.Time `json:"time"`
	Group string    `json:"group"`
	Kind  string    `json:"kind"`

	Backlog          *int64   `json:"backlog"`
	InFlight         *int64   `json:"in_flight"`
	Retrying         *int64   `json:"retrying"`
	Delayed          *int64   `json:"delayed"`
	DeadLetters      *int64   `json:"dead_letters"`
	Lag              *int64   `json:"lag"`
	Members          *int64   `json:"members"`
	Blocked          *int64   `json:"blocked_queues"`
	OldestWaiting    *float64 `json:"oldest_waiting_seconds"`
	OldestDeadLetter *float64 `json:"oldest_dead_letter_seconds"`
	// Accuracy names the figures that are bounds, and Notes says why one is a bound or null.
	Accuracy map[string]api.Accuracy `json:"accuracy"`
	Notes    map[string]string       `json:"notes"`

	Subscriptions []Subscription `json:"subscriptions"`
	// Problems has the worst first.
	Problems []Problem `json:"problems"`
}

// Subscription is an [api.Subscription] in JSON.
type Subscription struct {
	Topic string   `json:"topic"`
	Tags  []string `json:"tags,omitempty"`
}

// Problem is something about a group that a person should look at.
type Problem struct {
	// Critical says that messages are not being handled.
	Critical bool   `json:"critical"`
	Text     string `json:"text"`
}

// Kind names a group's kind.
func Kind(g api.Group) string {
	switch {
	case g.Ordered:
		return "ordered"
	case g.Pull:
		return "pull"
	}
	return "plain"
}

// Subscriptions returns a group's, and never nil.
func Subscriptions(g api.Group) []Subscription {
	subs := []Subscription{}
	for _, sub := range g.Subscriptions {
		subs = append(subs, Subscription{sub.Topic, sub.Tags})
	}
	return subs
}

// Of sums up a reading that was made at the given time.
func Of(r api.GroupStats, at time.Time) Group {
	g := Group{
		Time: at.UTC().Truncate(time.Millisecond), Group: r.Group.Name, Kind: Kind(r.Group),
		Accuracy: map[string]api.Accuracy{}, Notes: map[string]string{}, Subscriptions: Subscriptions(r.Group), Problems: problems(r),
	}
	f := r.Stats.Figures
	if g.Kind == "plain" && len(r.Group.Subscriptions) == 0 && !f.Backlog.Known() {
		g.Kind = "unknown" // a broker that does not tell a group's topics does not tell its kind either
	}
	if r.Group.Pull {
		g.Lag = value(&g, "lag", f.Backlog)
	} else {
		g.Backlog = value(&g, "backlog", f.Backlog)
	}
	if r.Group.Ordered {
		g.Blocked = value(&g, "blocked_queues", f.Blocked)
	}
	g.InFlight, g.Retrying, g.Delayed = value(&g, "in_flight", f.InFlight), value(&g, "retrying", f.Retrying), value(&g, "delayed", f.Delayed)
	g.DeadLetters, g.Members = value(&g, "dead_letters", f.DeadLetters), value(&g, "members", f.Members)
	g.OldestWaiting = seconds(value(&g, "oldest_waiting_seconds", f.OldestWaiting))
	g.OldestDeadLetter = seconds(value(&g, "oldest_dead_letter_seconds", f.OldestDeadLetter))
	return g
}

// Behind is the backlog, or a Pull group's lag.
func (g *Group) Behind() *int64 { return cmp.Or(g.Backlog, g.Lag) }

func value[T int64 | time.Duration](g *Group, name string, f api.Figure[T]) *T {
	if f.Note != "" {
		g.Notes[name] = f.Note
	}
	if !f.Known() {
		return nil
	}
	if f.Accuracy != api.Exact {
		g.Accuracy[name] = f.Accuracy
	}
	return &f.Value
}

func seconds(d *time.Duration) *float64 {
	if d == nil {
		return nil
	}
	return new(d.Round(time.Millisecond).Seconds())
}

func problems(r api.GroupStats) []Problem {
	found := []Problem{}
	add := func(applies, critical bool, format string, args ...any) {
		if applies {
			found = append(found, Problem{critical, fmt.Sprintf(format, args...)})
		}
	}
	if r.Err != nil {
		add(true, true, "cannot be read: %s", strings.ReplaceAll(r.Err.Error(), "anymq: ", ""))
		return found
	}
	f := r.Stats.Figures
	unserved := f.Backlog.Value > 0 && f.Members.Known() && f.Members.Value == 0
	add(f.Blocked.Value > 0, true, "%s", render.Count(int(f.Blocked.Value), "blocked queue"))
	add(unserved && f.Members.Accuracy == api.Exact, true, "no member")
	add(unserved && f.Members.Accuracy != api.Exact, true, "no member seen")
	add(!f.Backlog.Known(), false, "backlog unknown")
	add(f.DeadLetters.Value > 0, false, "%s", render.Count(int(f.DeadLetters.Value), "dead letter"))
	add(f.Retrying.Value > 0 && f.Retrying.Accuracy != api.InNamespace && f.Blocked.Value == 0, false, "retrying")
	add(f.OldestWaiting.Value >= longWait && f.OldestWaiting.Accuracy != api.AtMost, false, "waiting for %s", render.Age(f.OldestWaiting.Value))
	return found
}
