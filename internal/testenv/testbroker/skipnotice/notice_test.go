package skipnotice

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/anymq/anymq/internal/testenv/testbroker"
)

func TestSaysWhichBackendsAreSkipped(t *testing.T) {
	var skipped []string
	for _, kind := range testbroker.Servers() {
		if os.Getenv(kind.URLVariable()) == "" {
			skipped = append(skipped, fmt.Sprintf("%s (%s is not set)", kind, kind.URLVariable()))
		}
	}
	if len(skipped) == 0 {
		return
	}
	// A cached pass would say nothing. The cache notes the state of a folder that a test enters, and every go
	// command changes this one.
	t.Chdir(os.TempDir())

	notice := "skipping " + strings.Join(skipped, " and ") + "; `make test` runs everything"
	if testing.Verbose() || !tellUser(notice) {
		t.Log(notice)
	}
}

// tellUser writes round the go command, which drops the output of a passing package: to that command's own
// standard error where the system offers it, or else to the terminal.
func tellUser(line string) bool {
	paths := []string{"/dev/tty"}
	parent := fmt.Sprint("/proc/", os.Getppid())
	if name, err := os.ReadFile(parent + "/comm"); err == nil && string(name) == "go\n" {
		paths = []string{parent + "/fd/2", "/dev/tty"}
	}
	for _, path := range paths {
		// A file opened a second time has its own offset, so go would write over our line.
		if info, err := os.Stat(path); err != nil || info.Mode().IsRegular() {
			continue
		}
		if out, err := os.OpenFile(path, os.O_WRONLY, 0); err == nil {
			defer out.Close()
			_, err = fmt.Fprintln(out, line)
			return err == nil
		}
	}
	return false
}
