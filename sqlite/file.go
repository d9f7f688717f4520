package sqlite

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"sync"
	"time"

	"github.com/anymq/anymq/api"
	"github.com/anymq/anymq/internal/kit"
	"github.com/anymq/anymq/internal/kit/sqlbroker/sqldb"
)

// file is what the clients of one database file in this process share.
type file struct {
	identity
	tasks   *kit.Tasks
	writer  *writer
	readers *readers
	signals *signals
	clients int // guarded by openFiles
	// committer outlives the tasks, which may write.
	committer sync.WaitGroup
}

var openFiles = struct {
	sync.Mutex
	byPath map[string]*file
}{byPath: map[string]*file{}}

// acquireFile returns the file at an absolute path, and creates it if need be. The caller must release it.
func acquireFile(ctx context.Context, path string) (*file, error) {
	if f := shareFile(path, nil); f != nil {
		return f, nil
	}
	// Opening may wait for another process, so it is done without the lock.
	opened, err := openFile(ctx, path)
	if err != nil {
		return nil, explainOpen(ctx, path, err)
	}
	f := shareFile(path, opened)
	if f != opened {
		_ = opened.close() // it has written nothing
	}
	return f, nil
}

// shareFile counts one more client of the file that is open at the path, or else of opened, which may be nil.
func shareFile(path string, opened *file) *file {
	openFiles.Lock()
	defer openFiles.Unlock()
	f := openFiles.byPath[path]
	if f == nil || f.check() != nil {
		if f = opened; f == nil {
			return nil
		}
		openFiles.byPath[path] = f
	}
	f.clients++
	return f
}

func (f *file) release() error {
	openFiles.Lock()
	f.clients--
	last := f.clients == 0
	if last && openFiles.byPath[f.path] == f {
		delete(openFiles.byPath, f.path)
	}
	openFiles.Unlock()
	if !last {
		return nil
	}
	return f.close()
}

func openFile(ctx context.Context, path string) (*file, error) {
	c, err := openConn(path, "mode=rwc")
	if err != nil {
		return nil, err
	}
	f := &file{tasks: kit.NewTasks(context.Background())}
	if f.identity, err = prepareWriter(ctx, c, path); err != nil {
		return nil, errors.Join(err, c.close())
	}
	f.readers = newReaders(&f.identity)
	f.signals = newSignals(f.readers)
	f.writer = newWriter(c, &f.identity, f.signals)
	f.committer.Go(f.writer.commitLoop)
	f.tasks.Go(func() { f.keepWithoutStatistics(f.tasks.Context()) })
	f.tasks.Go(func() { f.signals.watch(f.tasks.Context()) })
	return f, nil
}

// close is called when no client's call is running.
func (f *file) close() error {
	f.tasks.Close()
	close(f.writer.begun)
	f.committer.Wait()
	// The last connection to close moves the write-ahead log into the file, which the writer does durably.
	return errors.Join(f.readers.close(), f.writer.conn.close())
}

var (
	useWAL         = sqldb.NewQuery("PRAGMA journal_mode = WAL")
	writerSettings = []sqldb.Statement{
		sqldb.NewQuery("PRAGMA synchronous = FULL").With(),
		sqldb.NewQuery("PRAGMA fullfsync = ON").With(), // a plain fsync does not reach the disk on macOS
		sqldb.NewQuery("PRAGMA temp_store = MEMORY").With(),
		sqldb.NewQuery("PRAGMA cache_size = -16384").With(),
		sqldb.NewQuery(fmt.Sprint("PRAGMA journal_size_limit = ", keptLogBytes)).With(),
		sqldb.NewQuery("SELECT count(*) FROM sqlite_schema").With(), // the first read creates the write-ahead log
	}
	findFile = sqldb.NewQuery("SELECT file FROM pragma_database_list WHERE name = 'main'")
)

func prepareWriter(ctx context.Context, c *conn, path string) (id identity, err error) {
	// SQLite opens a file that it cannot write for reading, and says nothing.
	if readOnly, err := c.raw.IsReadOnly("main"); err != nil {
		return id, err
	} else if readOnly {
		return id, errReadOnly(path)
	}
	var mode, resolved string
	err = whileLocked(ctx, time.Now().Add(openTimeout), func() error {
		if err := c.do(ctx, 0, useWAL.With().Into(&mode)); err != nil {
			return err
		}
		if err := c.do(ctx, 0, writerSettings...); err != nil {
			return err
		}
		return c.do(ctx, 0, findFile.With().Into(&resolved))
	})
	if err != nil {
		return id, err
	}
	if mode != "wal" {
		return id, fmt.Errorf("%w: %s cannot have a write-ahead log; put it on a local disk", api.ErrInvalid, path)
	}
	id = identity{path: path, logPath: resolved + "-wal"}
	if id.database, err = os.Stat(id.path); err == nil {
		id.log, err = os.Stat(id.logPath)
	}
	if err != nil {
		return id, fmt.Errorf("%w: %w", api.ErrUnavailable, err)
	}
	return id, nil
}

// identity tells whether the files that we have open are still those at their paths.
// SQLite would go on confirming writes to a deleted file, which nobody can open again.
//
// It never opens them: closing any descriptor of a file drops all the process's locks on it.
type identity struct {
	path, logPath string
	database, log fs.FileInfo
}

func (id *identity) check() error {
	_, err := id.logSize()
	return err
}

// logSize is check, and also returns the size of the write-ahead log.
func (id *identity) logSize() (int64, error) {
	if _, err := sizeOfSame(id.path, id.database); err != nil {
		return 0, err
	}
	return sizeOfSame(id.logPath, id.log)
}

var errGone = errors.New("was deleted, moved or replaced while in use; put it back, or open a new client")

func sizeOfSame(path string, opened fs.FileInfo) (int64, error) {
	now, err := os.Stat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist), err == nil && !os.SameFile(now, opened):
		return 0, fmt.Errorf("%w: %s %w", api.ErrUnavailable, path, errGone)
	case err != nil:
		return 0, fmt.Errorf("%w: %w", api.ErrUnavailable, err)
	}
	return now.Size(), nil
}
