package main

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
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
}

func (r *result) figures() []*float64 {
	return []*float64{&r.Rate, &r.CPU, &r.Broker, &r.Allocs, &r.P50, &r.P99, &r.Note}
}

func (r *result) setLatency(milliseconds []float64) {
	r.P50, r.P99 = quantile(milliseconds, 0.5), quantile(milliseconds, 0.99)
}

// ours returns anymq's result for the same case.
func ours(results []result, peer result) (result, bool) {
	peer.Contender = anymqOf.name
	if i := slices.IndexFunc(results, func(r result) bool { return r.key == peer.key }); i >= 0 {
		return results[i], true
	}
	return result{}, false
}

func printJSON(w io.Writer, results []result) error {
	encoder := json.NewEncoder(w)
	for _, r := range results {
		if err := encoder.Encode(r); err != nil {
			return err
		}
	}
	return nil
}

func readJSON(path string) (results []result, err error) {
	data, err := os.ReadFile(path)
	for line := range strings.Lines(string(data)) {
		results = append(results, result{})
		if err := json.Unmarshal([]byte(line), &results[len(results)-1]); err != nil {
			return nil, fmt.Errorf("%s, line %d: %w", path, len(results), err)
		}
	}
	return results, err
}

// printTable prints a table that is also Markdown.
func printTable(w io.Writer, results []result) error {
	columns := []string{"backend", "case", "bytes", "contender", "msgs/s", "client µs/msg", "broker µs/msg", "allocs/msg", "p50 ms", "p99 ms", "anymq's rate", "figure"}
	rows := [][]string{columns, slices.Repeat([]string{"---"}, len(columns))}
	for _, r := range results {
		ratio := ""
		if our, ok := ours(results, r); ok && our != r && r.P50 == 0 {
			ratio = number(our.Rate/r.Rate, 2) + "×"
		}
		rows = append(rows, []string{
			r.Backend, r.Case, strconv.Itoa(r.Size), r.Contender, number(r.Rate, 0), number(r.CPU, 1), number(r.Broker, 1),
			number(r.Allocs, 1), number(r.P50, 2), number(r.P99, 2), ratio, number(r.Note, 2),
		})
	}
	if !slices.ContainsFunc(results, func(r result) bool { return r.Note != 0 }) {
		columns = columns[:len(columns)-1]
	}
	table := tabwriter.NewWriter(w, 0, 0, 1, ' ', 0)
	for _, row := range rows {
		if _, err := fmt.Fprintf(table, "| %s\t|\n", strings.Join(row[:len(columns)], "\t| ")); err != nil {
			return err
		}
	}
	return table.Flush()
}

func number(value float64, decimals int) string {
	if value == 0 {
		return ""
	}
	return strconv.FormatFloat(value, 'f', decimals, 64)
}
