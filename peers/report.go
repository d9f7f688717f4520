package main

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
)

// report prints results as they come, as JSON or as a table that is also Markdown.
type report struct {
	w       io.Writer
	asJSON  bool
	results []result
}

var figureColumns = table{
	{"backend", 8}, {"case", 10}, {"bytes", 5}, {"contender", 10}, {"msgs/s", 7}, {"client µs/msg", 0}, {"broker µs/msg", 0},
	{"allocs/msg", 0}, {"p50 ms", 0}, {"p99 ms", 0}, {"anymq's ratio", 14}, {"rounds", 0},
}

func (o *report) add(results []result) error {
	for _, r := range results {
		o.results = append(o.results, r)
		if o.asJSON {
			if err := json.NewEncoder(o.w).Encode(r); err != nil {
				return err
			}
			continue
		}
		columns := figureColumns
		if *extras {
			columns = append(columns, column{"figure", 0})
		}
		if len(o.results) == 1 {
			columns.printHead(o.w)
		}
		columns.printRow(o.w, r.Backend, r.Case, strconv.Itoa(r.Size), r.Contender, number(r.Rate, 0), number(r.CPU, 1),
			number(r.Broker, 1), number(r.Allocs, 1), number(r.P50, 2), number(r.P99, 2), times(r.Ratio, r.Spread),
			strconv.Itoa(r.Rounds), number(r.Note, 2))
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

// A table has fixed widths, so that it can print a row before it has seen the next.
type table []column

type column struct {
	name  string
	width int // if it is more than the name's
}

func (t table) printHead(w io.Writer) {
	var names, rules []string
	for _, c := range t {
		names, rules = append(names, c.name), append(rules, "---")
	}
	t.printRow(w, names...)
	t.printRow(w, rules...)
}

func (t table) printRow(w io.Writer, cells ...string) {
	for i, c := range t {
		fmt.Fprintf(w, "| %-*s ", max(c.width, len([]rune(c.name))), cells[i])
	}
	fmt.Fprintln(w, "|")
}

func number(value float64, decimals int) string {
	if value == 0 {
		return ""
	}
	return strconv.FormatFloat(value, 'f', decimals, 64)
}

func times(ratio, spread float64) string {
	switch {
	case ratio == 0:
		return ""
	case spread == 0:
		return fmt.Sprintf("%.2f×", ratio)
	}
	return fmt.Sprintf("%.2f× ± %.2f", ratio, spread)
}
