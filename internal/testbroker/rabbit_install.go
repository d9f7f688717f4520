package testbroker

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
)

const (
	rabbitVersionVariable = "ANYMQ_TEST_RABBIT_VERSION"
	defaultRabbitVersion  = "4.2.5"
)

// A rabbitInstall says where RabbitMQ's programs are.
type rabbitInstall struct {
	scripts string // holds rabbitmq-server and rabbitmqctl themselves, not wrappers that change user or folder
	erlang  string // holds erl and epmd
}

func installRabbit(ctx context.Context) (rabbitInstall, error) {
	version := os.Getenv(rabbitVersionVariable)
	if _, err := exec.LookPath("micromamba"); version == "system" || (version == "" && err != nil) {
		return systemRabbit()
	}
	return condaRabbit(ctx, cmp.Or(version, defaultRabbitVersion))
}

func condaRabbit(ctx context.Context, version string) (rabbitInstall, error) {
	dir, err := installOnce(ctx, "rabbitmq-"+version, func(dir string) error {
		_, err := run(exec.CommandContext(ctx, "micromamba", "create", "--yes", "--quiet", "--prefix", dir,
			"--override-channels", "--channel", "conda-forge", "rabbitmq-server="+version))
		return err
	})
	return rabbitInstall{scripts: filepath.Join(dir, "lib/rabbitmq/sbin"), erlang: filepath.Join(dir, "bin")}, err
}

func systemRabbit() (rabbitInstall, error) {
	// Linux packages put a wrapper on the PATH, and the real script here.
	server, err := exec.LookPath("/usr/lib/rabbitmq/bin/rabbitmq-server")
	if err != nil {
		server, err = exec.LookPath("rabbitmq-server")
	}
	if err != nil {
		return rabbitInstall{}, fmt.Errorf("install micromamba or RabbitMQ, or set %s: %w", Rabbit.URLVariable(), err)
	}
	epmd, err := exec.LookPath("epmd")
	return rabbitInstall{scripts: filepath.Dir(server), erlang: filepath.Dir(epmd)}, err
}
