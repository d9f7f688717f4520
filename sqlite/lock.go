package sqlite

import (
	"context"
	"math/rand/v2"
	"time"

	sqlite3 "modernc.org/sqlite/lib"

	"github.com/anymq/anymq/internal/kit"
)

const (
	// lockTimeout bounds one attempt's wait for a lock that another connection holds.
	lockTimeout = 5 * time.Second
	// openTimeout is longer, because nothing repeats an Open that meets another process making the file.
	openTimeout = 30 * time.Second
	// longestLockPause keeps many waiting processes from taking the processor that the lock's holder needs.
	longestLockPause = 25 * time.Millisecond
)

// whileLocked repeats try for as long as it meets a lock. SQLite's own wait soon slows to ten
// tries a second, and so seldom finds the gaps between another process's transactions.
func whileLocked(ctx context.Context, until time.Time, try func() error) error {
	for pause := time.Millisecond; ; pause = min(pause+pause/2, longestLockPause) {
		err := try()
		if codeOf(err) != sqlite3.SQLITE_BUSY || time.Now().After(until) || !kit.Sleep(ctx, pause/2+rand.N(pause/2)) {
			return err
		}
	}
}

// writeLock takes the file's write lock, and leaves it free for a part of the time.
// SQLite keeps no line of those who wait: they try now and then, and a writer that began
// each transaction as the last one ended would starve them.
type writeLock struct {
	takenAt, releasedAt time.Time
	// owed is how long the lock must yet be left free.
	owed time.Duration
	// version is the file's as we left it. Another one shows that somebody else has written.
	version     uint32
	sawOthersAt time.Time
}

func (l *writeLock) take(ctx context.Context, c *conn, arrived time.Time) error {
	if rest := l.owed - time.Since(l.releasedAt); rest > time.Millisecond && !kit.Sleep(ctx, rest) {
		return ctx.Err()
	}
	if err := whileLocked(ctx, arrived.Add(lockTimeout), func() error { return c.exec(begin) }); err != nil {
		return err
	}
	l.takenAt = time.Now()
	l.owed = max(l.owed-l.takenAt.Sub(l.releasedAt), 0)
	if !l.releasedAt.IsZero() && dataVersion(c) != l.version {
		l.sawOthersAt = l.takenAt
	}
	return nil
}

// released adds a tenth of the time that the lock was held to the rest that is owed, or half if others write too.
func (l *writeLock) released(c *conn) {
	l.releasedAt, l.version = time.Now(), dataVersion(c)
	rest := l.releasedAt.Sub(l.takenAt) / 10
	if l.releasedAt.Sub(l.sawOthersAt) < lockTimeout {
		rest *= 5
	}
	l.owed = min(l.owed+rest, time.Second)
}

func dataVersion(c *conn) uint32 {
	version, _ := c.raw.FileControlDataVersion("main") // it fails only for an unknown name
	return version
}
