package sqlite

import (
	"time"

	"github.com/anymq/anymq/internal/kit/sqlbroker/sqldb"
)

// keptLogBytes is the size to which the write-ahead log is cut back. SQLite starts it anew at about 4 MB.
const keptLogBytes = 16 << 20

var restartLog = []*sqldb.Query{
	sqldb.NewQuery("PRAGMA busy_timeout = 100"),
	sqldb.NewQuery("PRAGMA wal_checkpoint(TRUNCATE)"),
	sqldb.NewQuery("PRAGMA busy_timeout = 0"),
}

// logTrimmer bounds the write-ahead log. SQLite starts it anew only at a moment when
// nobody reads it, and under a steady load of short reads that moment may never come.
type logTrimmer struct{ next time.Time }

// trim holds back writes until the running reads have ended, but only briefly: a long read is the application's own.
func (t *logTrimmer) trim(c *conn, size int64) {
	if size <= keptLogBytes || time.Now().Before(t.next) {
		return
	}
	for _, query := range restartLog {
		_ = c.exec(query) // a later commit tries again
	}
	t.next = time.Now().Add(time.Second)
}
