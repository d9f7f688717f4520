// Package render writes tables, JSON and progress. Whatever text it is given, it
// lets through no character that could control a terminal.
package render

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"time"
	"unicode/utf16"
	"unicode/utf8"

	"golang.org/x/term"
)

// IsTerminal reports whether a stream is a terminal.
func IsTerminal(stream any) bool {
	f, ok := stream.(*os.File)
	return ok && term.IsTerminal(int(f.Fd()))
}

// unsafe also holds for the invisible characters that reorder or hide text.
func unsafe(r rune) bool { return !strconv.IsGraphic(r) }

// Value returns s as it is if it can be shown, and otherwise as a Go string
// literal, from which it can be recovered exactly.
func Value(s string) string {
	if utf8.ValidString(s) && !strings.ContainsFunc(s, unsafe) && !strings.HasPrefix(s, `"`) {
		return s
	}
	return strconv.QuoteToGraphic(s)
}

// Prose escapes what cannot be shown in s, but for its line breaks.
func Prose(s string) string {
	var out strings.Builder
	for s != "" {
		r, size := utf8.DecodeRuneInString(s)
		if char := s[:size]; r != '\n' && unsafe(r) || r == utf8.RuneError && size == 1 {
			out.WriteString(strings.Trim(strconv.QuoteToGraphic(char), `"`))
		} else {
			out.WriteString(char)
		}
		s = s[size:]
	}
	return out.String()
}

// Summary returns the start of the first line of s, with an ellipsis if there is more.
func Summary(s string, limit int) string {
	line, _, cut := strings.Cut(s, "\n")
	if short := fmt.Sprintf("%.*s", limit, line); cut || short != line {
		return short + "…"
	}
	return line
}

// Time returns t in the local zone, to the second.
func Time(t time.Time) string {
	if t.IsZero() {
		return ""
	}
	return t.Local().Format(time.RFC3339)
}

// Count returns n with its noun, as in "1 message" and "2 messages".
func Count(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprint(n, " ", noun)
}

// JSON writes value as one line, in one write.
func JSON(w io.Writer, value any) error {
	var plain bytes.Buffer
	encoder := json.NewEncoder(&plain)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(value); err != nil {
		return err
	}
	// The encoder leaves DEL, the C1 controls and the format characters as they are.
	line := make([]byte, 0, plain.Len())
	for _, r := range plain.String() {
		if r == '\n' || !unsafe(r) {
			line = utf8.AppendRune(line, r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			line = fmt.Appendf(line, `\u%04x`, unit)
		}
	}
	_, err := w.Write(line)
	return err
}
