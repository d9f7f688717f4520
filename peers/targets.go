package main

import (
	"fmt"
	"io"
	"math"
	"slices"
	"strconv"
	"strings"
)

// A target bounds the ratio of one of anymq's figures to a peer's. Its key names the peer's result.
type target struct {
	key
	figure figure
	bound  float64
}

// A figure is what a target is about. A rate must reach its bound, and the others must stay within theirs.
type figure string

const (
	rate      figure = "rate"
	p50       figure = "p50"
	duration  figure = "time"
	clientCPU figure = "client CPU"
)

var targets = []target{
	{key{"rabbit", "send", small, "plain"}, rate, 1},
	{key{"rabbit", "send", large, "plain"}, rate, 1},
	{key{"rabbit", "async", small, "plain"}, rate, 1},
	{key{"rabbit", "async", large, "plain"}, rate, 1},
	{key{"rabbit", "batch", small, "plain"}, rate, 1},
	{key{"rabbit", "batch", large, "plain"}, rate, 1},
	{key{"rabbit", "push", small, "expert"}, rate, 1},
	{key{"rabbit", "push", large, "expert"}, rate, 1},
	{key{"rabbit", "simple", small, "plain"}, rate, 1.1},
	{key{"rabbit", "simple", large, "plain"}, rate, 1.1},
	{key{"rabbit", "pull", small, "plain"}, rate, 1},
	{key{"rabbit", "pull", small, "plain"}, clientCPU, 1},
	{key{"rabbit", "pull", large, "plain"}, rate, 1},
	{key{"rabbit", "pull", large, "plain"}, clientCPU, 1},
	{key{"rabbit", "ordered", small, "unordered"}, rate, 0.5},
	{key{"rabbit", "request", small, "plain"}, p50, 1.2},

	{key{"rocketmq", "send", small, "v2"}, rate, 5},
	{key{"rocketmq", "push", small, "v2"}, rate, 1.3},
	{key{"rocketmq", "push", large, "v2"}, rate, 1.3},
	{key{"rocketmq", "ordered", small, "unordered"}, rate, 0.5},
	{key{"rocketmq", "ordered", small, "v2"}, rate, 1},
	{key{"rocketmq", "redrive", small, "on-rabbit"}, duration, 1.5},
	{key{"rocketmq", "relay-1000", small, "direct"}, rate, 0.5},
	{key{"rocketmq", "relay-100", small, "direct"}, rate, 0.5},

	{key{"postgres", "send", small, "river"}, rate, 3},
	{key{"postgres", "send", small, "watermill"}, rate, 3},
	{key{"postgres", "push", small, "river"}, rate, 2},
	{key{"postgres", "push", small, "watermill"}, rate, 3},
	{key{"postgres", "push", small, "bare"}, rate, 0.7},
	{key{"postgres", "single", small, "river"}, p50, 1},
	{key{"postgres", "backlog", small, "usual"}, duration, 1.3},
	{key{"postgres", "burst", small, "usual"}, duration, 1.3},
	{key{"postgres", "snapshot", small, "usual"}, duration, 2},

	{key{"sqlite", "send", small, "river"}, rate, 2},
	{key{"sqlite", "push", small, "river"}, rate, 2},
	{key{"sqlite", "backlog", small, "usual"}, duration, 1.3},
	{key{"sqlite", "burst", small, "usual"}, duration, 1.3},
	{key{"sqlite", "snapshot", small, "usual"}, duration, 2},

	{key{"memory", "push", small, "watermill"}, rate, 6},
	{key{"memory", "push", large, "channel"}, rate, 0.8},
	{key{"memory", "ordered", small, "unordered"}, rate, 0.5},
}

func (t trial) measures(k key) bool {
	return k == t.key(k.Case) && slices.Contains(strings.Split(t.script.cases, ","), k.Case)
}

func (t trial) hasTarget() bool {
	return slices.ContainsFunc(targets, func(goal target) bool { return t.measures(goal.key) })
}

// judge returns the ratio that the target is about, and whether it is met.
func (t target) judge(r result) (ratio, spread float64, met bool) {
	switch t.figure {
	case rate:
		return r.Ratio, r.Spread, r.Ratio >= t.bound
	case duration:
		ratio, spread = 1/r.Ratio, r.Spread/r.Ratio/r.Ratio
	case clientCPU:
		ratio, spread = r.CPURatio, r.CPUSpread
	case p50:
		ratio, spread = r.Ratio, r.Spread
	}
	return ratio, spread, ratio <= t.bound
}

// inDoubt reports whether more rounds are worth their time: the spread is wide, and the bound is not far outside it.
// The spread of very few rounds is too rough to trust.
func (t target) inDoubt(r result) bool {
	const trustedRounds, far = 5, 4
	ratio, spread, _ := t.judge(r)
	if r.Rounds < trustedRounds {
		return max(ratio/t.bound, t.bound/ratio) < 2
	}
	return spread > *maxSpread*ratio && math.Abs(ratio-t.bound) < far*spread
}

var targetColumns = table{{"backend", 8}, {"case", 10}, {"bytes", 5}, {"target", 30}, {"measured", 14}, {"rounds", 0}, {"verdict", 29}}

// printTargets prints the targets that the results have a ratio for.
func printTargets(w io.Writer, results []result) {
	measured, hits := 0, 0
	for _, t := range targets {
		r, _ := find(results, t.key)
		if r.Ratio == 0 {
			continue
		}
		if measured++; measured == 1 {
			fmt.Fprintln(w)
			targetColumns.printHead(w)
		}
		ratio, spread, met := t.judge(r)
		sign, verdict := "≤", "**missed**"
		if t.figure == rate {
			sign = "≥"
		}
		if met {
			hits, verdict = hits+1, "met"
		}
		if ratio-spread < t.bound && t.bound < ratio+spread {
			verdict += ", within the spread"
		}
		targetColumns.printRow(w, t.Backend, t.Case, strconv.Itoa(t.Size), fmt.Sprintf("%s %s %g× %s", t.figure, sign, t.bound, t.Contender),
			times(ratio, spread), strconv.Itoa(r.Rounds), verdict)
	}
	if measured > 0 {
		fmt.Fprintf(w, "\nOf %d targets, %d are met, %d are missed and %d were not measured.\n", len(targets), hits, measured-hits, len(targets)-measured)
	}
}
