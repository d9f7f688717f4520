package testserver

import (
	"context"
	"os/exec"
	"runtime"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestACheckedPortIsFreeWhileProcessesStart(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("only Linux can stop a socket from listening")
	}
	block, err := ReservePorts()
	require.NoError(t, err)
	defer block.Release()
	starting, done := context.WithCancel(t.Context())
	var starter sync.WaitGroup
	defer starter.Wait()
	starter.Go(func() {
		defer done()
		for range 100 {
			_ = exec.Command("true").Run()
		}
	})
	for port := block.Take(1); starting.Err() == nil; {
		require.NoError(t, CheckFree(port))
	}
}
