package main

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

func roundsOf(peer key, rates ...[2]float64) (rs rounds) {
	own := peer
	own.Contender = anymqOf.name
	for _, pair := range rates {
		rs = append(rs, []result{{key: own, Rate: pair[0]}, {key: peer, Rate: pair[1]}})
	}
	return rs
}

func TestARatioIsTakenWithinEachRound(t *testing.T) {
	peer := key{"rabbit", "push", small, "expert"}
	steady := roundsOf(peer, [2]float64{20, 10}, [2]float64{200, 100}, [2]float64{60, 30}).fold()[1]
	assert.Equal(t, result{key: peer, Rate: 30, Rounds: 3, Ratio: 2}, steady)

	noisy := roundsOf(peer, [2]float64{1, 1}, [2]float64{2, 1}, [2]float64{3, 1}, [2]float64{4, 1}).fold()[1]
	assert.InDelta(t, 2.5, noisy.Ratio, 1e-9)
	assert.InDelta(t, 1.57*1.5/2, noisy.Spread, 1e-9)
}

func TestATargetForTimeTurnsTheRatioOver(t *testing.T) {
	var page strings.Builder
	printTargets(&page, []result{
		{key: key{"postgres", "burst", small, "usual"}, Ratio: 0.5},
		{key: key{"sqlite", "burst", small, "usual"}, Ratio: 0.8},
	})
	assert.Regexp(t, `postgres .* 2\.00× .*missed`, page.String())
	assert.Regexp(t, `sqlite .* 1\.25× .* met`, page.String())
}

func TestEveryTargetHasATrial(t *testing.T) {
	trials := slices.Concat(comparison()...)
	for _, goal := range targets {
		assert.True(t, slices.ContainsFunc(trials, func(tr trial) bool { return tr.measures(goal.key) }), "%v", goal.key)
	}
}
