package main

import (
	"cmp"
	"fmt"
	"html"
	"slices"
)

// charted are the cases that compare rates with other libraries on most backends.
var charted = []string{"send", "push", "simple", "pull"}

// drawChart draws the rates for small bodies as bars, each case on its own scale.
func drawChart(results []result) []byte {
	const width, left, longest, row = 720, 230, 400, 18
	fastest := map[string]float64{}
	var shown []result
	for _, r := range results {
		if title := r.Backend + " " + r.Case; r.Size == small && slices.Contains(charted, r.Case) {
			shown, fastest[title] = append(shown, r), max(fastest[title], r.Rate)
		}
	}
	slices.SortStableFunc(shown, func(a, b result) int { return cmp.Compare(a.Backend, b.Backend) })
	var bars []byte
	y, previous := 30, ""
	for _, r := range shown {
		title := r.Backend + " " + r.Case
		if title != previous {
			y, previous = y+row/2, title
			bars = fmt.Appendf(bars, `<text x="10" y="%d" font-weight="bold">%s</text>`+"\n", y+12, html.EscapeString(title))
		}
		colour, length := "#b0b7c0", int(longest*r.Rate/fastest[title])
		if r.Contender == anymqOf.name {
			colour = "#1f6feb"
		}
		bars = fmt.Appendf(bars, `<text x="%d" y="%d" text-anchor="end">%s</text>`, left-8, y+12, html.EscapeString(r.Contender))
		bars = fmt.Appendf(bars, `<rect x="%d" y="%d" width="%d" height="%d" fill="%s"/>`, left, y, length, row-3, colour)
		bars = fmt.Appendf(bars, `<text x="%d" y="%d">%.0f</text>`+"\n", left+length+6, y+12, r.Rate)
		y += row
	}
	return fmt.Appendf(nil, `<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" font-family="sans-serif" font-size="13">
<rect width="100%%" height="100%%" fill="white"/>
<text x="10" y="20">Messages per second, %d-byte bodies; each case has its own scale</text>
%s</svg>
`, width, y+10, small, bars)
}
