package main

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"net/http"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/anymq/anymq"
	"github.com/anymq/anymq/internal/testenv/testbroker"
	"github.com/anymq/anymq/internal/testenv/testchild"
)

// This file is no part of the tutorial. It checks that docs/tutorial.md shows the other files, and what they really print.

var (
	goBlock      = regexp.MustCompile("(?s)Save this as `([^`]+)`:\n\n```go\n(.*?)```")
	consoleBlock = regexp.MustCompile("(?s)```console\n(.*?)```")
	// varying matches what differs from one run to the next: times, ages, IDs and addresses.
	varying = regexp.MustCompile(`\d{4}.\d\d.\d\d.\d\d:\d\d:\d\dZ?| \d[\dhms]*[hms]\b|[0-9a-f-]{36}|(amqp|rocketmq|http)://\S+`)
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func readPage(t *testing.T) string {
	page, err := os.ReadFile("../../docs/tutorial.md")
	require.NoError(t, err)
	return string(page)
}

func TestThePageShowsEachFileWhole(t *testing.T) {
	var shown []string
	for _, block := range goBlock.FindAllStringSubmatch(readPage(t), -1) {
		code, err := os.ReadFile(block[1])
		require.NoError(t, err)
		assert.Equal(t, string(code), block[2])
		shown = append(shown, block[1])
	}
	assert.Equal(t, []string{"receipts.go", "receipts_test.go", "main.go"}, shown)
}

// A step is a command of the page, with the lines that the page shows under it.
type step struct {
	command string
	output  []string
}

func stepsOf(page string) (steps []step) {
	for _, block := range consoleBlock.FindAllStringSubmatch(page, -1) {
		for line := range strings.Lines(block[1]) {
			if command, typed := strings.CutPrefix(line, "$ "); typed {
				steps = append(steps, step{command: strings.TrimSpace(command)})
			} else {
				last := &steps[len(steps)-1]
				last.output = append(last.output, masked(line))
			}
		}
	}
	return steps
}

func masked(line string) string {
	return strings.Join(strings.Fields(varying.ReplaceAllString(line, " * ")), " ")
}

func TestThePagesCommandsPrintWhatItShows(t *testing.T) {
	page, programs := readPage(t), t.TempDir()
	const redrive = "anymq dlq redrive receipts --yes"
	require.Contains(t, page, "`"+redrive+"`")
	_, err := testchild.Build(t.Context(), programs, "github.com/anymq/anymq/cmd/anymq")
	require.NoError(t, err)
	shop, err := testchild.Build(t.Context(), programs, "github.com/anymq/anymq/examples/tutorial")
	require.NoError(t, err)

	for _, kind := range testbroker.Kinds() {
		t.Run(string(kind), func(t *testing.T) {
			t.Parallel()
			broker := testbroker.URL(t, kind)
			ctx, cancel := context.WithTimeout(t.Context(), 5*time.Minute)
			defer cancel()
			sh := shell{t: t, dir: t.TempDir(), env: []string{"PATH=" + programs + ":" + os.Getenv("PATH")}}
			require.NoError(t, os.Symlink(shop, sh.dir+"/shop"))

			for _, s := range stepsOf(page) {
				url, exports := strings.CutPrefix(s.command, "export ANYMQ_URL=")
				switch {
				case exports && strings.HasPrefix(url, "sqlite:"):
					sh.env = append(sh.env, "ANYMQ_URL="+url)
				case exports:
					sh.env = append(sh.env, "ANYMQ_URL="+scratchNamespace(t, broker))
				case s.command == "./shop":
					child, _ := sh.start(ctx, s)
					require.NoError(t, child.Stop(ctx))
				case strings.HasPrefix(s.command, "anymq serve"):
					s.command = strings.NewReplacer(":8090", ":0", " &", "").Replace(s.command)
					_, line := sh.start(ctx, s)
					awaitDeadLetter(t, line[strings.LastIndex(line, " ")+1:])
					sh.run(ctx, step{command: redrive})
				default:
					sh.run(ctx, s)
				}
			}
			assert.FileExists(t, sh.dir+"/out/2.txt")
		})
	}
}

// scratchNamespace returns the broker's URL with a fresh namespace, which is removed when the test ends.
func scratchNamespace(t *testing.T, broker string) string {
	separator := "?"
	if strings.Contains(broker, "?") {
		separator = "&"
	}
	url := broker + separator + "namespace=shop-" + rand.Text()[:8]
	client, err := anymq.Open(t.Context(), url, nil)
	require.NoError(t, err)
	t.Cleanup(func() {
		assert.NoError(t, client.DeleteNamespace(context.Background()))
		assert.NoError(t, client.Close(context.Background()))
	})
	return url
}

// awaitDeadLetter waits until the web page's server counts the dead letter that was moved.
func awaitDeadLetter(t *testing.T, server string) {
	defer http.DefaultClient.CloseIdleConnections()
	require.EventuallyWithT(t, func(c *assert.CollectT) {
		response, err := http.Get(server + "/keda/receipts")
		require.NoError(c, err)
		defer response.Body.Close()
		var stats struct {
			DeadLetters int `json:"dead_letters"`
		}
		require.NoError(c, json.NewDecoder(response.Body).Decode(&stats))
		assert.Equal(c, 1, stats.DeadLetters)
	}, 2*time.Minute, 200*time.Millisecond)
}

// shell is the reader's terminal.
type shell struct {
	t   *testing.T
	dir string
	env []string
}

// start runs a step's command until it has printed the step's output, and returns the last line of that. Other lines,
// such as those of progress, may come in between.
func (sh shell) start(ctx context.Context, s step) (child *testchild.Child, lastLine string) {
	cmd := exec.Command("sh", "-c", "exec "+s.command+" 2>&1")
	cmd.Dir, cmd.Env = sh.dir, append(os.Environ(), sh.env...)
	var printed []string
	missing, last := s.output, make(chan string, 1)
	child, err := testchild.Start(cmd, func(line string) {
		printed = append(printed, line)
		if len(missing) > 0 && masked(line) == missing[0] {
			if missing = missing[1:]; len(missing) == 0 {
				last <- line
			}
		}
	})
	require.NoError(sh.t, err)
	sh.t.Cleanup(child.Kill)
	select {
	case lastLine = <-last:
		return child, lastLine
	case <-child.Ended():
	case <-ctx.Done():
		child.Kill()
	}
	require.Empty(sh.t, missing, "%s printed:\n%s", s.command, strings.Join(printed, "\n"))
	return child, ""
}

func (sh shell) run(ctx context.Context, s step) {
	child, _ := sh.start(ctx, s)
	require.NoError(sh.t, child.Wait(ctx), s.command)
}
