package sqlite

import (
	"context"
	"fmt"

	"github.com/anymq/anymq/api"
	"github.com/anymq/anymq/driver"
	"github.com/anymq/anymq/internal/kit/sqlbroker/sqldb"
)

var selectSizes = sqldb.NewQuery(`SELECT sqlite_version(), page_count * page_size, freelist_count * page_size
	FROM pragma_page_count, pragma_page_size, pragma_freelist_count`)

// Examine is [driver.Examiner.Examine]. It reads no clock, since SQLite has the client's.
func (c *client) Examine(ctx context.Context, _ string) (seen driver.Examination) {
	add := func(check string, verdict api.Verdict, format string, args ...any) {
		seen.Findings = append(seen.Findings, api.Finding{Check: check, Verdict: verdict, Detail: fmt.Sprintf(format, args...)})
	}
	var version string
	var size, free int64
	logSize, err := c.file.logSize()
	if err == nil {
		err = c.Read(ctx, selectSizes.With().Into(&version, &size, &free))
	}
	if err != nil {
		add("file", api.VerdictFailed, "%v", err)
		return seen
	}
	const megabyte = 1e6
	add("version", api.VerdictOK, "SQLite %s", version)
	add("file", api.VerdictOK, "%s holds %.1f MB, of which %.1f MB are free for new messages", c.file.path, float64(size)/megabyte, float64(free)/megabyte)
	if logSize > 4*keptLogBytes {
		add("write-ahead log", api.VerdictWarning, "it has grown to %.1f MB; a read transaction that stays open keeps it from shrinking", float64(logSize)/megabyte)
	} else {
		add("write-ahead log", api.VerdictOK, "%.1f MB, flushed to the disk before each confirm", float64(logSize)/megabyte)
	}
	return seen
}
