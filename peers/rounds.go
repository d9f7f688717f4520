package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"slices"
	"time"
)

// runPlan reports each heat as soon as it ends. A heat that fails does not stop the others.
func runPlan(ctx context.Context, plan []heat, out *report) error {
	end := time.Now().Add(*budget)
	if *budget == 0 {
		end = end.AddDate(1, 0, 0)
	}
	var failures error
	for i, h := range plan {
		if ctx.Err() != nil || time.Now().After(end) {
			log.Printf("stopped before %s, with %d of %d cases left", h[0].label(), len(plan)-i, len(plan))
			break
		}
		var weights float64
		for _, left := range plan[i:] {
			weights += left.weight()
		}
		done, err := h.run(ctx, time.Duration(float64(time.Until(end))*h.weight()/weights), end)
		if err != nil && ctx.Err() == nil {
			log.Print(err)
			failures = errors.Join(failures, err)
		}
		if err := out.add(done.fold()); err != nil {
			return err
		}
	}
	return errors.Join(failures, ctx.Err())
}

// run plays the least number of rounds, unless the whole run's end comes first. For the rest of its share of the
// time it then plays on with the peers whose ratios are uncertain. It returns the complete rounds, even with an error.
func (h heat) run(ctx context.Context, share time.Duration, end time.Time) (done rounds, err error) {
	for _, t := range h {
		if t.afterHeat != nil {
			defer func() { err = errors.Join(err, t.afterHeat()) }()
		}
	}
	start := time.Now()
	for round := range h.warmUpRounds() {
		if _, err := h.play(ctx, round); err != nil {
			return nil, err
		}
	}
	for len(h) > 0 && time.Now().Before(end) {
		began := time.Now()
		results, err := h.play(ctx, len(done))
		if err != nil {
			return done, err
		}
		if done = append(done, results); len(done) < *minRounds {
			continue
		}
		if len(done) >= *maxRounds || time.Since(start)+time.Since(began)/2 > share {
			break
		}
		h = h.uncertain(done.fold())
	}
	return done, nil
}

// warmUpRounds is how many rounds of a comparison with peers do not count. Until Java has compiled the
// code that a case uses, RocketMQ takes several times the CPU time that it does in service.
func (h heat) warmUpRounds() int {
	if h[0].backend == "rocketmq" && !*extras {
		return 2
	}
	return 0
}

// play runs each trial once. Nobody always goes first.
func (h heat) play(ctx context.Context, round int) (results []result, _ error) {
	for i := range h {
		t := h[(i+round)%len(h)]
		if err := t.run(ctx); err != nil {
			return nil, fmt.Errorf("%s: %w", t.label(), err)
		}
		results = append(results, t.results...)
	}
	return results, nil
}

// uncertain returns the trials that need another round: anymq's, and those of the peers that leave a target in doubt.
// It returns none if there is no such peer.
func (h heat) uncertain(results []result) heat {
	wide := map[string]bool{}
	for _, t := range targets {
		if r, _ := find(results, t.key); r.Ratio != 0 && t.inDoubt(r) {
			wide[r.Contender], wide[anymqOf.name] = true, true
		}
	}
	return slices.DeleteFunc(slices.Clone(h), func(t trial) bool { return !wide[t.contender.name] })
}
