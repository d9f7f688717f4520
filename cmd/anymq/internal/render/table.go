package render

import (
	"bytes"
	"cmp"
	"io"
	"strings"
	"unicode/utf8"
)

// widestColumn keeps one long cell from pushing every later row off the screen.
const widestColumn = 48

// Table aligns rows under a header. It can be flushed again and again, as rows
// arrive: its columns only ever widen.
type Table struct {
	w      io.Writer
	header []string
	widths []int
	rows   [][]string
}

// NewTable returns a table. The header, if any, is written before the first row.
func NewTable(w io.Writer, header ...string) *Table { return &Table{w: w, header: header} }

// Add keeps a row for the next Flush. Cells are escaped, and empty ones are dashes.
func (t *Table) Add(cells ...string) {
	if header := t.header; header != nil {
		t.header = nil
		t.Add(header...)
	}
	row := make([]string, len(cells))
	for i, cell := range cells {
		if i == len(t.widths) {
			t.widths = append(t.widths, 0)
		}
		row[i] = cmp.Or(Value(cell), "-")
		if cell == "-" {
			row[i] = `"-"`
		}
		t.widths[i] = max(t.widths[i], min(utf8.RuneCountInString(row[i]), widestColumn))
	}
	t.rows = append(t.rows, row)
}

// Flush writes the rows that were added, in one write.
func (t *Table) Flush() error {
	if len(t.rows) == 0 {
		return nil
	}
	var out bytes.Buffer
	for _, row := range t.rows {
		last := len(row) - 1
		for i, cell := range row[:last] {
			out.WriteString(cell + strings.Repeat(" ", 2+max(t.widths[i]-utf8.RuneCountInString(cell), 0)))
		}
		out.WriteString(row[last] + "\n")
	}
	t.rows = nil
	_, err := t.w.Write(out.Bytes())
	return err
}
