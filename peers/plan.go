package main

import (
	"fmt"
	"io"
	"os"
	"regexp"
	"slices"
	"strings"
)

const (
	small = 256
	large = 16 << 10

	senders   = 64
	workers   = 16
	prefetch  = 256
	readAhead = 1024 // the most that anymq's Push reads ahead
	inFlight  = 1024
	perBatch  = 500
	perFetch  = 32
	queues    = 4
)

// A heat is a set of trials that take turns, so that they meet the same machine.
type heat []trial

// comparison is every case, with counts that make a trial last a second or two.
func comparison() []heat {
	var plan []heat
	for _, size := range []int{small, large} {
		count := func(n int) int { return n / map[int]int{small: 1, large: 6}[size] }
		plan = append(plan,
			heatOf("memory", size, count(200_000), sendToAck, anymqOf, channelOf, watermillOf, gocdkOf.slower(4)),
			heatOf("rabbit", size, count(24_000), sendThenPush, anymqOf, plainOf, expertOf, watermillOf.slower(2), gocdkOf.slower(6)).longer(),
			heatOf("rabbit", size, count(30_000), asyncThenSimple, anymqOf, plainOf).longer(),
			heatOf("rabbit", size, count(24_000), batchOnly, anymqOf, plainOf),
			heatOf("rabbit", size, count(48_000), pullOnly, anymqOf, plainOf),
			heatOf("rocketmq", size, count(60_000), sendThenPush, anymqOf, v2Of),
			heatOf("rocketmq", size, count(120_000), pullOnly, anymqOf, v2Of),
		)
	}
	return append(plan,
		heatOf("postgres", small, 16_000, sendOnly, anymqOf, riverOf.slower(8), watermillOf.slower(2)),
		heatOf("postgres", small, 30_000, pushOnly, anymqOf, bareOf, riverOf.slower(8), wideRiverOf, watermillOf),
		heatOf("postgres", small, 800, latency, anymqOf, riverOf),
		heatOf("sqlite", small, 12_000, sendOnly, anymqOf, riverOf.slower(20)),
		heatOf("sqlite", small, 20_000, pushOnly, anymqOf, riverOf.slower(16), wideRiverOf),
		heatOf("memory", small, 200_000, ordered, anymqOf, unorderedOf),
		heatOf("rabbit", small, 24_000, ordered, anymqOf, unorderedOf),
		heatOf("rocketmq", small, 60_000, ordered, anymqOf, unorderedOf, v2Of),
		heatOf("rabbit", small, 400, requests, anymqOf, plainOf),
		heatOf("rocketmq", small, 20_000, redrive, anymqOf, onRabbitOf).longer(),
		heatOf("rocketmq", small, 20_000, relay(1000), anymqOf, directOf),
		heatOf("rocketmq", small, 20_000, relay(100), anymqOf, directOf),
		heatOf("postgres", small, 30_000, burst, anymqOf, usualOf),
		heatOf("sqlite", small, 20_000, burst, anymqOf, usualOf),
		heatOf("postgres", small, 20_000, oldSnapshot, anymqOf, usualOf),
		heatOf("sqlite", small, 15_000, oldSnapshot, anymqOf, usualOf),
		backlogHeat("postgres", 30_000).longer(),
		backlogHeat("sqlite", 20_000).longer(),

		heatOf("sqlite", small, 400, latency, anymqOf, riverOf.slower(4)),
		heatOf("rabbit", small, 1000, latency, anymqOf, plainOf, watermillOf, gocdkOf.slower(20)),
		heatOf("rocketmq", small, 1000, latency, anymqOf, v2Of),
		heatOf("rabbit", small, 10_000, retryOnce, anymqOf, plainOf),
		heatOf("rocketmq", small, 10_000, retryOnce, anymqOf),
		heatOf("rocketmq", small, 400, requests, anymqOf),
		heatOf(proxyBackend, small, 10_000, sendThenSimple, anymqOf, javaOf),
	)
}

func heatOf(backend string, size, count int, s script, contenders ...contender) heat {
	var h heat
	for _, c := range contenders {
		scaled := int(float64(count) * *scale / float64(max(c.slowness, 1)))
		h = append(h, trial{backend: backend, size: size, count: max(scaled, 1), script: s, contender: c})
	}
	return h
}

// longer doubles a heat's share of the budget, because it is slow to set up or has several close targets.
func (h heat) longer() heat {
	for i := range h {
		h[i].longer = true
	}
	return h
}

// weight is the heat's claim on the budget. One with no target plays only the least number of rounds.
func (h heat) weight() float64 {
	switch {
	case !h.hasTarget():
		return 2
	case h[0].longer:
		return 6
	}
	return 3
}

func (h heat) hasTarget() bool { return slices.ContainsFunc(h, trial.hasTarget) }

// choose keeps the wanted trials. The heats with targets come first, so that a run which is cut short has them.
func choose(plan []heat, wanted *regexp.Regexp) []heat {
	var first, rest []heat
	for _, h := range plan {
		h = slices.DeleteFunc(h, func(t trial) bool { return !wanted.MatchString(t.label()) })
		if h.hasTarget() {
			first = append(first, h)
		} else if len(h) > 0 {
			rest = append(rest, h)
		}
	}
	return append(first, rest...)
}

func printPlan(w io.Writer, plan []heat) {
	for _, t := range slices.Concat(plan...) {
		fmt.Fprintln(w, t.label())
	}
}

func brokerURL(backend string) (string, error) {
	if backend == "memory" {
		return "mem://bench", nil
	}
	variable := "ANYMQ_TEST_" + strings.ToUpper(strings.ReplaceAll(backend, "-", "_")) + "_URL"
	if url := os.Getenv(variable); url != "" {
		return url, nil
	}
	return "", fmt.Errorf("%s is not set; make bench starts the brokers", variable)
}
