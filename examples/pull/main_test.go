package main

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/anymq/anymq/examples/internal/exampletest"
)

const exactTotal = "10000 sales in 20 shops add up to exactly 49741579 cents"

func TestMain(m *testing.M) { exampletest.Main(m, main) }

func TestBadURLs(t *testing.T) { exampletest.RefusesBadURLs(t) }

func TestResumesAfterItsOwnCrash(t *testing.T) {
	exampletest.EachURL(t, func(t *testing.T, url string) {
		for _, lines := range exampletest.RunTwiceAtOnce(t, url) {
			assert.Regexp(t, `\ncrash at 6666\nstart at 6\d{3}\n`, strings.Join(lines, "\n"))
			assert.Equal(t, exactTotal, lines[len(lines)-1])
		}
	})
}

func TestResumesAfterSIGKILL(t *testing.T) {
	exampletest.EachURL(t, func(t *testing.T, url string) {
		path := filepath.Join(t.TempDir(), "totals.json")
		killAfterCheckpoint(t, url, path)
		state := killAfterCheckpoint(t, url, path)
		require.GreaterOrEqual(t, state.Count, 2*checkpointEvery)

		lines := exampletest.Run(t, "-url", url, "-state", path)
		assert.Equal(t, fmt.Sprint("start at ", state.Count), lines[0])
		assert.Equal(t, exactTotal, lines[len(lines)-1])
		assert.NoFileExists(t, path)
	})
}

func TestFailsIfTheTotalIsWrong(t *testing.T) {
	t.Parallel()
	path := filepath.Join(t.TempDir(), "totals.json")
	state := killAfterCheckpoint(t, "mem://", path)
	state.Totals["shop-1"]++
	require.NoError(t, state.save())
	assert.Contains(t, exampletest.Fails(t, "-state", path), "should be")
}

func TestLeavesOtherFilesAlone(t *testing.T) {
	path := filepath.Join(t.TempDir(), "settings.json")
	require.NoError(t, os.WriteFile(path, []byte("{}"), 0o600))
	assert.Contains(t, exampletest.Fails(t, "-state", path), "not a checkpoint")
	assert.FileExists(t, path)
}

// killAfterCheckpoint kills the job when it has counted sales that its checkpoint lacks.
func killAfterCheckpoint(t *testing.T, url, path string) *checkpoint {
	const delay = 50 * time.Millisecond
	saved := make(chan struct{}, sales/checkpointEvery)
	job := exampletest.Start(t, func(line string) {
		if strings.HasPrefix(line, "checkpoint") {
			saved <- struct{}{}
		}
	}, "-url", url, "-state", path, "-delay", delay.String())
	select {
	case <-saved:
	case <-job.Ended():
	}
	time.Sleep(3 * delay)
	job.Kill()
	require.Equal(t, -1, job.ExitCode(), "the job ended by itself: %s", job.Stderr())
	state, err := loadCheckpoint(path)
	require.NoError(t, err)
	return state
}
