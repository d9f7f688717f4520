package main

import (
	"math"
	"slices"
)

type key struct {
	Backend   string `json:"backend"`
	Case      string `json:"case"`
	Size      int    `json:"size"`
	Contender string `json:"contender"`
}

type result struct {
	key
	Rate   float64 `json:"msgs_per_s"`
	CPU    float64 `json:"cpu_us_per_msg"`
	Broker float64 `json:"broker_us_per_msg,omitempty"`
	Allocs float64 `json:"allocs_per_msg"`
	P50    float64 `json:"p50_ms,omitempty"`
	P99    float64 `json:"p99_ms,omitempty"`
	Note   float64 `json:"figure,omitempty"` // the unit is in the case's name

	Rounds int `json:"rounds,omitempty"`
	// A peer's result has the ratios of anymq's figures to its own. Ratio is that of the rates or, in a case that
	// measures latency, of the p50s.
	Ratio     float64 `json:"ratio,omitempty"`
	Spread    float64 `json:"spread,omitempty"`
	CPURatio  float64 `json:"cpu_ratio,omitempty"`
	CPUSpread float64 `json:"cpu_spread,omitempty"`
}

func (r *result) figures() []*float64 {
	return []*float64{&r.Rate, &r.CPU, &r.Broker, &r.Allocs, &r.P50, &r.P99, &r.Note}
}

func (r *result) setLatency(milliseconds []float64) {
	r.P50, r.P99 = quantile(milliseconds, 0.5), quantile(milliseconds, 0.99)
}

// headline is the figure that contenders are compared by.
func (r result) headline() float64 {
	if r.P50 != 0 {
		return r.P50
	}
	return r.Rate
}

func find(results []result, k key) (result, bool) {
	if i := slices.IndexFunc(results, func(r result) bool { return r.key == k }); i >= 0 {
		return results[i], true
	}
	return result{}, false
}

// rounds holds the results of each round of one heat. The first round has them all.
type rounds [][]result

// fold gives the median of each figure over the rounds, case by case.
func (rs rounds) fold() []result {
	if len(rs) == 0 {
		return nil
	}
	var folded []result
	for _, first := range rs[0] {
		r := result{key: first.key}
		for i, figure := range r.figures() {
			var values []float64
			for _, round := range rs {
				if sample, ok := find(round, r.key); ok {
					values = append(values, *sample.figures()[i])
				}
			}
			*figure, r.Rounds = quantile(values, 0.5), len(values)
		}
		if r.Contender != anymqOf.name {
			r.Ratio, r.Spread = rs.ratio(r.key, result.headline)
			r.CPURatio, r.CPUSpread = rs.ratio(r.key, func(r result) float64 { return r.CPU })
		}
		folded = append(folded, r)
	}
	place := func(r result) int {
		return slices.IndexFunc(rs[0], func(other result) bool { return other.Case == r.Case })
	}
	slices.SortStableFunc(folded, func(a, b result) int { return place(a) - place(b) })
	return folded
}

// ratio divides anymq's figure by the peer's within each round, so that a machine which changes speed affects both.
// It returns the median, and half the width of its 95% confidence interval, estimated as for the notch of a box plot.
// Fewer than three rounds give no spread.
func (rs rounds) ratio(peer key, figure func(result) float64) (median, spread float64) {
	own := peer
	own.Contender = anymqOf.name
	var ratios []float64
	for _, round := range rs {
		ours, _ := find(round, own)
		theirs, _ := find(round, peer)
		if figure(ours) > 0 && figure(theirs) > 0 {
			ratios = append(ratios, figure(ours)/figure(theirs))
		}
	}
	if len(ratios) >= 3 {
		spread = 1.57 * (quantile(ratios, 0.75) - quantile(ratios, 0.25)) / math.Sqrt(float64(len(ratios)))
	}
	return quantile(ratios, 0.5), spread
}

// quantile sorts values, and interpolates between the two that are nearest to q. It is zero if there are none.
func quantile(values []float64, q float64) float64 {
	if len(values) == 0 {
		return 0
	}
	slices.Sort(values)
	whole, part := math.Modf(q * float64(len(values)-1))
	below, above := values[int(whole)], values[min(int(whole)+1, len(values)-1)]
	return below + part*(above-below)
}
