package sqlite

import (
	"context"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/anymq/anymq"
	"github.com/anymq/anymq/conformance"
)

// A file has no server to kill and no network to cut. What it can suffer is that its
// folder goes away and comes back, as a volume does, and that calls wait for their turn.
// Killed processes and a lock that is held are tested in sharing_test.go.
func TestConformance(t *testing.T) {
	folder, volume := t.TempDir(), newRoute(t, t.TempDir())
	openBilling(t, volume.path, anymq.Options{}) // so that the clauses do not all make the tables while the machine is busiest
	// Each route competes for the file's lock as a process does, and dozens would leave the other clauses too little of it.
	routes := make(chan struct{}, 4)
	conformance.Run(t, conformance.Harness{
		URL:     urlOf(filepath.Join(folder, "queue.db")),
		KillURL: urlOf(volume.path), Kill: volume.unmount, Restart: volume.mount,
		Parallel: 16, Timeout: patience,
		NewLink: func(t *testing.T) conformance.Link {
			routes <- struct{}{}
			t.Cleanup(func() { <-routes })
			r := newRoute(t, folder)
			return conformance.Link{
				URL:   urlOf(r.path),
				Cut:   func() { assert.NoError(t, r.unmount()); r.resume(); r.awaitLoss() },
				Heal:  func() { assert.NoError(t, r.mount()); r.resume() },
				Stall: r.stall, Blackhole: r.stall,
				Connections: func() (made, open int) {
					if openAt(r.path) != nil {
						return 1, 1
					}
					return 1, 0
				},
			}
		},
	})
}

// route reaches a folder's queue.db through a symbolic link. Its clients have connections
// of their own, and meet the others only in the file, as those of another process would.
type route struct {
	folder, path string

	mu      sync.Mutex
	stalled *file
}

func newRoute(t *testing.T, folder string) *route {
	r := &route{folder: folder, path: filepath.Join(t.TempDir(), "volume", "queue.db")}
	require.NoError(t, r.mount())
	t.Cleanup(r.resume)
	return r
}

func (r *route) mount() error {
	if err := os.Symlink(r.folder, filepath.Dir(r.path)); !os.IsExist(err) {
		return err
	}
	return nil
}

func (r *route) unmount() error {
	if err := os.Remove(filepath.Dir(r.path)); !os.IsNotExist(err) {
		return err
	}
	return nil
}

// stall takes all the route's connections, between two transactions.
func (r *route) stall() {
	r.mu.Lock()
	defer r.mu.Unlock()
	f := openAt(r.path)
	if f == nil || r.stalled != nil {
		return
	}
	for _ = f.writer.turn.Acquire(context.Background(), 1); f.writer.open != nil; _ = f.writer.turn.Acquire(context.Background(), 1) {
		f.writer.turn.Release(1)
	}
	_ = f.readers.slots.Acquire(context.Background(), maxReaders)
	r.stalled = f
}

func (r *route) resume() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.stalled != nil {
		r.stalled.readers.slots.Release(maxReaders)
		r.stalled.writer.turn.Release(1)
		r.stalled = nil
	}
}

// awaitLoss returns when the route's clients know that their file is gone, as they would of a closed socket.
func (r *route) awaitLoss() {
	for f := openAt(r.path); f != nil && !f.signals.gone.Load(); f = openAt(r.path) {
		time.Sleep(shortestWatch)
	}
}

func openAt(path string) *file {
	openFiles.Lock()
	defer openFiles.Unlock()
	return openFiles.byPath[path]
}
