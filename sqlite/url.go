package sqlite

import (
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"strings"

	"github.com/anymq/anymq/driver"
)

var errInMemory = errors.New("the queue needs a file, and not a database in memory; use mem:// for that")

// parseURL puts the file's absolute path in cfg.Addrs.
func parseURL(raw string, cfg *driver.Config) error {
	place, query, _ := strings.Cut(strings.TrimPrefix(raw, scheme+":"), "?")
	if query != "" {
		option, _, _ := strings.Cut(query, "=")
		return fmt.Errorf("unknown option %q (known: namespace, name); the backend chooses SQLite's settings itself", option)
	}
	path, err := url.PathUnescape(strings.TrimPrefix(strings.TrimPrefix(place, "//"), "file:"))
	if err != nil || strings.ContainsRune(path, 0) {
		return errors.New("the path has a bad escape; write % as %25")
	}
	// sqlite:///./file.db is a relative path to SQLAlchemy, and sqlite:///C:/file.db has a drive.
	if rest, ok := strings.CutPrefix(path, "/"); ok {
		if first, _, _ := strings.Cut(rest, "/"); first == "." || first == ".." || first == ":memory:" || filepath.VolumeName(first) != "" {
			path = rest
		}
	}
	// A shell leaves a tilde alone in the middle of a word.
	if rest, ok := strings.CutPrefix(path, "~/"); ok {
		home, err := os.UserHomeDir()
		if err != nil {
			return err
		}
		path = home + "/" + rest
	}
	switch {
	case path == ":memory:":
		return errInMemory
	case path == "" || strings.HasSuffix(path, "/"):
		return errors.New("it names no file; write sqlite:queue.db or sqlite:///var/lib/app/queue.db")
	}
	path, err = filepath.Abs(path)
	cfg.Addrs = []string{path}
	return err
}

// fileURI is how SQLite takes a path that may hold any character, with options.
func fileURI(path, options string) string {
	uri := url.URL{Scheme: "file", Path: "/" + strings.TrimPrefix(filepath.ToSlash(path), "/"), RawQuery: options}
	return uri.String()
}
