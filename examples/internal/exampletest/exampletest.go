// Package exampletest tests an example as its user meets it: as a process with flags, output and an exit code.
package exampletest

import (
	"context"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/anymq/anymq/internal/testenv/testbroker"
	"github.com/anymq/anymq/internal/testenv/testchild"
	"github.com/anymq/anymq/internal/testenv/testserver"
)

// mainVariable turns the test program into the example.
const mainVariable = "ANYMQ_TEST_EXAMPLE"

// Main is the TestMain of an example with the given main function.
func Main(m *testing.M, main func()) {
	if os.Getenv(mainVariable) == "" {
		goleak.VerifyTestMain(m)
	}
	watchBackends()
	main()
	os.Exit(0)
}

// EachURL runs test for memory, a SQLite file and each real server, side by side.
func EachURL(t *testing.T, test func(t *testing.T, url string)) {
	t.Parallel()
	t.Run("memory", func(t *testing.T) {
		t.Parallel()
		test(t, "mem://")
	})
	t.Run("sqlite", func(t *testing.T) {
		t.Parallel()
		test(t, testbroker.SQLiteURL(t))
	})
	for _, kind := range testbroker.Servers() {
		t.Run(string(kind), func(t *testing.T) {
			t.Parallel()
			test(t, testbroker.URL(t, kind))
		})
	}
}

// Start starts the example, and calls onLine with each line of its output.
func Start(t *testing.T, onLine func(string), args ...string) *testchild.Child {
	t.Helper()
	cmd := exec.Command(os.Args[0], args...)
	cmd.Env = append(os.Environ(), mainVariable+"=1", "GORACE=halt_on_error=1 atexit_sleep_ms=0")
	child, err := testchild.Start(cmd, onLine)
	require.NoError(t, err)
	t.Cleanup(child.Kill)
	return child
}

// Run runs the example, which must succeed, and returns the lines of its output.
func Run(t *testing.T, args ...string) []string {
	t.Helper()
	var lines []string
	child := Start(t, func(line string) { lines = append(lines, line) }, args...)
	require.NoError(t, wait(t, child, 3*time.Minute))
	return lines
}

// RunTwiceAtOnce runs two copies of the example on one broker, and returns the output of each. Both must succeed, and
// delete all that they declare.
func RunTwiceAtOnce(t *testing.T, url string) (outputs [2][]string) {
	t.Helper()
	var children [2]*testchild.Child
	for i := range children {
		children[i] = Start(t, func(line string) { outputs[i] = append(outputs[i], line) }, "-url", Watched(url))
	}
	for _, child := range children {
		require.NoError(t, wait(t, child, 3*time.Minute))
	}
	return outputs
}

// Fails runs the example, which must promptly fail with one line, and returns that line.
func Fails(t *testing.T, args ...string) string {
	t.Helper()
	child := Start(t, func(string) {}, args...)
	err := wait(t, child, 30*time.Second)
	require.Equal(t, 1, child.ExitCode(), "exit code; %v", err)
	line := strings.TrimSuffix(child.Stderr(), "\n")
	require.NotContains(t, line, "\n")
	return line
}

// RefusesBadURLs checks that each mistake in a URL gives one line that names it and holds no password.
func RefusesBadURLs(t *testing.T) {
	const password = "not-to-be-shown"
	t.Parallel()
	refuses := func(t *testing.T, url, cause string) {
		line := Fails(t, "-url", url)
		assert.Contains(t, line, cause)
		assert.NotContains(t, line, password)
	}
	ports, err := testserver.ReservePorts()
	require.NoError(t, err)
	defer ports.Release()
	silent := testserver.Loopback(ports.Take(1))

	refuses(t, silent, "scheme")
	refuses(t, "kafka://me:"+password+"@"+silent, "kafka")
	refuses(t, "mem://?prefech=1", "prefech")
	refuses(t, "sqlite::memory:", "mem://")
	refuses(t, "postgres://me:"+password+"@"+silent, silent)
	refuses(t, "amqp://me:"+password+"@"+silent, silent)
	refuses(t, "rocketmq://me:"+password+"@"+silent, silent)
	t.Run("wrong password", func(t *testing.T) {
		scheme, rest, _ := strings.Cut(testbroker.URL(t, testbroker.Rabbit), "://")
		refuses(t, scheme+"://guest:"+password+"@"+rest[strings.LastIndex(rest, "@")+1:], "access denied")
	})
}

func wait(t *testing.T, child *testchild.Child, patience time.Duration) error {
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	return child.Wait(ctx)
}
