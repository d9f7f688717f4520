package render

import (
	"encoding/json"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestControlCharactersAreEscapedWithNothingLost(t *testing.T) {
	for _, control := range []string{"\x00", "\a", "\b", "\t", "\r", "\x1b", "\x7f", "\u0085", "\u009b", "\u202e", "\u2028", "\U000e0001", "\x9b"} {
		text := `é\` + control + "世"
		assert.NotContains(t, Prose(text), control)
		assert.NotContains(t, Value(text), control)
		back, err := strconv.Unquote(Value(text))
		require.NoError(t, err)
		assert.Equal(t, text, back)

		var line strings.Builder
		require.NoError(t, JSON(&line, text))
		assert.NotContains(t, line.String(), control)
		require.NoError(t, json.Unmarshal([]byte(line.String()), &back))
		assert.Equal(t, strings.ToValidUTF8(text, "\uFFFD"), back)
	}
	plain := `{"path": "C:\\é 世界"}`
	assert.Equal(t, plain, Value(plain))
	assert.Equal(t, plain+"\n", Prose(plain+"\n"))
	assert.Equal(t, `"\"a\\n\""`, Value(`"a\n"`), "text in quotes must not pass for an escaped one")
}

func TestTableAlignsAndOnlyWidens(t *testing.T) {
	var out strings.Builder
	table := NewTable(&out, "ID", "BODY")
	require.NoError(t, table.Flush())
	assert.Empty(t, out.String())
	table.Add("éééé", "")
	require.NoError(t, table.Flush())
	table.Add("-", "a\nb")
	require.NoError(t, table.Flush())
	assert.Equal(t, "ID    BODY\néééé  -\n\"-\"   \"a\\nb\"\n", out.String())
}

func TestSummaryMarksWhatItCuts(t *testing.T) {
	assert.Equal(t, []string{"abc", "éé…", "a…"}, []string{Summary("abc", 3), Summary("ééé", 2), Summary("a\nb", 9)})
}

func TestOnlyLongWorkShowsProgress(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for _, c := range []struct {
			terminal bool
			takes    time.Duration
			want     string
		}{
			{false, logPace - 1, "done\n"},
			{false, logPace + 1, "busy...\ndone\n"},
			{true, terminalPace + 1, "busy...\r         \r\rdone\n"},
		} {
			var out strings.Builder
			status := &Status{w: &out, terminal: c.terminal}
			stop := status.Progress(func() string { return "busy" })
			time.Sleep(c.takes)
			stop()
			status.Note("done")
			assert.Equal(t, c.want, out.String())
		}
	})
}
