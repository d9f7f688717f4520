package testbroker

import (
	"net/url"
	"path/filepath"
	"testing"
)

// SQLiteURL names a new file, which is removed when the test ends. The test must import the backend.
func SQLiteURL(t testing.TB) string {
	file := url.URL{Scheme: "sqlite", Path: filepath.Join(t.TempDir(), "queue.db")}
	return file.String()
}
