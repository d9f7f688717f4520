//go:build unix

package sqlite

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/anymq/anymq"
	"github.com/anymq/anymq/api"
)

func init() { children["stranger"], children["filler"] = openAsStranger, fillTheDisk }

func linesOf(t *testing.T, role, path string) (lines []string) {
	require.NoError(t, startChild(t, role, path, func(line string) { lines = append(lines, line) }).Wait(limited(t, patience)))
	return lines
}

// openAsStranger prints why the file does not open. Permissions do not bind root.
func openAsStranger(ctx context.Context, path string) error {
	if os.Getuid() == 0 {
		if err := syscall.Setuid(65534); err != nil {
			return err
		}
	}
	_, err := anymq.Open(ctx, urlOf(path), &anymq.Options{WaitForBroker: true})
	fmt.Println(errors.Is(err, api.ErrDenied), err)
	return nil
}

func TestAReadOnlyFileOrFolderIsDenied(t *testing.T) {
	t.Parallel()
	folder, err := os.MkdirTemp("", "anymq-sqlite") // a stranger may not enter the test's own
	require.NoError(t, err)
	defer os.RemoveAll(folder)
	path := filepath.Join(folder, "queue.db")
	client := openBilling(t, path, anymq.Options{})
	send(t, client, "kept")
	require.NoError(t, client.Close(t.Context()))

	for _, c := range []struct {
		file, folder os.FileMode
		open         string
	}{{0o444, 0o777, path}, {0o666, 0o555, path}, {0o666, 0o555, path + ".new"}} {
		require.NoError(t, errors.Join(os.Chmod(path, c.file), os.Chmod(folder, c.folder)))
		assert.Regexp(t, `^true .*queue\.db.*must be able to write`, linesOf(t, "stranger", c.open)[0])
	}
	require.NoError(t, os.Chmod(folder, 0o700))
	assert.Equal(t, []string{"kept"}, idsOf(drain(t, openBilling(t, path, anymq.Options{}), "billing")))
}

// fillTheDisk sends until the system lets its files grow no more, and then makes room.
// It prints the ID of each confirmed send, and between them the error.
func fillTheDisk(ctx context.Context, path string) error {
	sending, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	client, err := connect(ctx, path, anymq.Options{OnConnection: func(e api.ConnectionEvent) { stop(fmt.Errorf("%s %w", e.State, e.Err)) }})
	if err != nil {
		return err
	}
	var roomy syscall.Rlimit
	if err := syscall.Getrlimit(syscall.RLIMIT_FSIZE, &roomy); err != nil {
		return err
	}
	if err := syscall.Setrlimit(syscall.RLIMIT_FSIZE, &syscall.Rlimit{Cur: 1 << 20, Max: roomy.Max}); err != nil {
		return err
	}
	for i := 0; err == nil; i++ {
		if _, err = client.Send(sending, api.Message{ID: strconv.Itoa(i), Topic: "orders", Body: make([]byte, 100<<10)}); err == nil {
			fmt.Println(i)
		}
	}
	fmt.Println(context.Cause(sending))
	if err := syscall.Setrlimit(syscall.RLIMIT_FSIZE, &roomy); err != nil {
		return err
	}
	id, err := client.Send(ctx, order("afterwards"))
	fmt.Println(id)
	return err
}

func TestAFullDiskIsReportedAndLosesNothing(t *testing.T) {
	t.Parallel()
	path := newPath(t)
	lines := linesOf(t, "filler", path)
	require.Greater(t, len(lines), 3)
	last := len(lines) - 1
	assert.Regexp(t, `^blocked .*queue\.db; its disk may be full`, lines[last-1])
	assert.Subset(t, idsOf(drain(t, openBilling(t, path, anymq.Options{}), "billing")), append(lines[:last-1], lines[last]))
	assertIntact(t, path)
}

func TestNothingIsConfirmedIntoAFileThatIsGone(t *testing.T) {
	t.Parallel()
	for _, suffix := range []string{"", "-wal"} {
		t.Run("queue.db"+suffix, func(t *testing.T) {
			t.Parallel()
			path, events := newPath(t), make(chan api.ConnectionEvent, 100)
			client := openBilling(t, path, anymq.Options{OnConnection: func(e api.ConnectionEvent) { events <- e }})
			send(t, client, "before")
			require.NoError(t, os.Rename(path+suffix, path+".away"))
			event := await(t, events)
			assert.Equal(t, api.Disconnected, event.State)
			assert.ErrorContains(t, event.Err, "queue.db"+suffix+" was deleted, moved or replaced")
			assert.ErrorIs(t, client.Ping(t.Context()), api.ErrUnavailable)
			_, err := client.Send(limited(t, 200*time.Millisecond), order("meanwhile"))
			assert.Error(t, err)

			require.NoError(t, os.Rename(path+".away", path+suffix))
			assert.Equal(t, api.Connected, await(t, events).State)
			send(t, client, "after")
			assert.Subset(t, idsOf(drain(t, client, "billing")), []string{"before", "after"})
		})
	}
}

func TestANewFileOutlivesTheClientOfADeletedOne(t *testing.T) {
	t.Parallel()
	path := newPath(t)
	old := openBilling(t, path, anymq.Options{})
	send(t, old, "deleted")
	require.NoError(t, os.Remove(path))
	client := openBilling(t, path, anymq.Options{})
	send(t, client, "first")
	assert.ErrorContains(t, old.Ping(t.Context()), "replaced")
	require.NoError(t, old.Close(t.Context()))
	send(t, client, "second")
	assert.Equal(t, []string{"first", "second"}, idsOf(drain(t, client, "billing")))
}
