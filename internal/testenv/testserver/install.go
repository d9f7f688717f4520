package testserver

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"time"

	"github.com/gofrs/flock"
)

// InstallOnce returns the named folder of the user's cache, which it has filled first unless an earlier call did.
// Processes take turns, and what an interrupted one left is thrown away. The folder is filled in place, because
// a conda prefix cannot be moved.
func InstallOnce(ctx context.Context, name string, fill func(dir string) error) (string, error) {
	cache, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	return InstallOnceIn(ctx, cache, name, fill)
}

// InstallDatabase is [InstallOnce] for a server that runs under [DropRoot]. Root's own cache is closed to that user.
func InstallDatabase(ctx context.Context, name string, fill func(dir string) error) (string, error) {
	if os.Geteuid() == 0 {
		return InstallOnceIn(ctx, "/var/cache", name, fill)
	}
	return InstallOnce(ctx, name, fill)
}

// InstallOnceIn is [InstallOnce] with another cache.
func InstallOnceIn(ctx context.Context, cache, name string, fill func(dir string) error) (string, error) {
	dir := filepath.Join(cache, "anymq", name)
	if err := os.MkdirAll(filepath.Dir(dir), 0o755); err != nil {
		return "", err
	}
	lock := flock.New(dir + ".lock")
	if _, err := lock.TryLockContext(ctx, 100*time.Millisecond); err != nil {
		return "", fmt.Errorf("wait for another install of %s: %w", name, err)
	}
	defer lock.Close()

	marker := filepath.Join(dir, ".installed")
	if _, err := os.Stat(marker); err == nil {
		return dir, nil
	}
	if err := os.RemoveAll(dir); err != nil {
		return "", err
	}
	fmt.Fprintf(os.Stderr, "installing %s in %s\n", name, dir)
	if err := fill(dir); err != nil {
		return "", fmt.Errorf("install %s: %w", name, err)
	}
	return dir, os.WriteFile(marker, nil, 0o644)
}

// RunIn runs commands in dir, up to the first that fails.
func RunIn(ctx context.Context, dir string, commands ...[]string) error {
	for _, command := range commands {
		cmd := exec.CommandContext(ctx, command[0], command[1:]...)
		cmd.Dir = dir
		if _, err := Run(cmd); err != nil {
			return err
		}
	}
	return nil
}

// FromConda returns a fill that installs a package of conda-forge, such as postgresql=18.6.
func FromConda(ctx context.Context, spec string) func(dir string) error {
	return func(dir string) error {
		_, err := Run(exec.CommandContext(ctx, "micromamba", "create", "--yes", "--quiet", "--prefix", dir,
			"--override-channels", "--channel", "conda-forge", spec))
		return err
	}
}

// FromDebian returns a fill that unpacks Debian's packages. Installing them would need root, and start a server.
func FromDebian(ctx context.Context, packages ...string) func(dir string) error {
	return func(dir string) error {
		if err := os.Mkdir(dir, 0o755); err != nil {
			return err
		}
		return RunIn(ctx, dir, append([]string{"apt-get", "download"}, packages...),
			[]string{"sh", "-ec", `for deb in *.deb; do dpkg -x "$deb" .; rm "$deb"; done`})
	}
}

// DebianLibraries returns the environment in which a program finds the libraries that [FromDebian] put in dir.
func DebianLibraries(dir string) (env []string) {
	folders, _ := filepath.Glob(filepath.Join(dir, "usr/lib/*-linux-gnu")) // the pattern is valid
	for _, folder := range folders {
		env = append(env, "LD_LIBRARY_PATH="+folder)
	}
	return env
}

// OnPath reports whether the program is installed.
func OnPath(program string) bool {
	_, err := exec.LookPath(program)
	return err == nil
}
