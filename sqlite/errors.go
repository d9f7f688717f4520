package sqlite

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	modernc "modernc.org/sqlite"
	sqlite3 "modernc.org/sqlite/lib"

	"github.com/anymq/anymq/api"
	"github.com/anymq/anymq/internal/kit"
)

// callerError holds an error that goes back to the caller as it is.
type callerError struct{ error }

// codeOf returns SQLite's primary result code, or 0 for an error that is not SQLite's.
func codeOf(err error) int {
	if e, ok := errors.AsType[*modernc.Error](err); ok {
		return e.Code() & 0xff
	}
	return 0
}

// explain gives an error of a call that changed nothing its sentinel, and names the file.
func explain(ctx context.Context, path string, err error) error {
	if own, ok := errors.AsType[callerError](err); ok {
		return own.error
	}
	switch codeOf(err) {
	case 0, sqlite3.SQLITE_INTERRUPT:
		if err != nil && ctx.Err() != nil {
			return kit.Interrupted(ctx, api.ErrUnavailable, nil)
		}
		return err
	case sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED, sqlite3.SQLITE_PROTOCOL:
		return fmt.Errorf("%w: %w: another connection holds the lock on %s: %w", api.ErrUnavailable, kit.ErrBusy, path, err)
	case sqlite3.SQLITE_FULL:
		return fmt.Errorf("%w: %w: the disk has no room for %s to grow: %w", api.ErrUnavailable, kit.ErrBusy, path, err)
	case sqlite3.SQLITE_IOERR, sqlite3.SQLITE_NOMEM, sqlite3.SQLITE_CANTOPEN:
		return fmt.Errorf("%w: cannot read or write %s; its disk may be full or faulty, or the process at a limit: %w", api.ErrUnavailable, path, err)
	case sqlite3.SQLITE_READONLY, sqlite3.SQLITE_PERM:
		return errReadOnly(path)
	case sqlite3.SQLITE_NOTADB:
		return fmt.Errorf("%w: %s is not a SQLite database: %w", api.ErrInvalid, path, err)
	case sqlite3.SQLITE_CORRUPT:
		return kit.Final(fmt.Errorf("%w: %s is damaged: %w", api.ErrUnavailable, path, err))
	case sqlite3.SQLITE_TOOBIG:
		return fmt.Errorf("%w: %w", api.ErrTooLarge, err)
	}
	return fmt.Errorf("%s: %w", path, err)
}

func errReadOnly(path string) error {
	return fmt.Errorf("%w: %s is read-only; the process must be able to write the file, its -wal and -shm files, and its folder", api.ErrDenied, path)
}

// explainOpen is explain for the first connection. SQLite gives one code for every reason why a file does not open.
func explainOpen(ctx context.Context, path string, err error) error {
	if codeOf(err) != sqlite3.SQLITE_CANTOPEN {
		return explain(ctx, path, err)
	}
	folder, folderErr := os.Stat(filepath.Dir(path))
	switch info, statErr := os.Stat(path); {
	case errors.Is(folderErr, fs.ErrNotExist): // a volume may yet be mounted there
		return fmt.Errorf("%w: the folder %s does not exist", api.ErrUnavailable, filepath.Dir(path))
	case folderErr == nil && !folder.IsDir():
		return fmt.Errorf("%w: %s is not a folder", api.ErrInvalid, filepath.Dir(path))
	case statErr == nil && info.IsDir():
		return fmt.Errorf("%w: %s is a folder; name a file in it", api.ErrInvalid, path)
	case statErr != nil && !errors.Is(statErr, fs.ErrNotExist) && !errors.Is(statErr, fs.ErrPermission):
		return fmt.Errorf("%w: %w", api.ErrInvalid, statErr)
	}
	return fmt.Errorf("%w: cannot open %s; the process must be able to write the file and its folder: %w", api.ErrDenied, path, err)
}

func isGone(err error) bool { return errors.Is(err, errGone) }
