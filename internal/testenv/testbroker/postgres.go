package testbroker

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/anymq/anymq/internal/testenv/testserver"
)

const (
	postgresVersion      = "18.6"
	postgresStandardPort = 5432
)

// postgresPrograms returns the folder of initdb and postgres: conda-forge's, or else the system's.
func postgresPrograms(ctx context.Context) (string, error) {
	if testserver.OnPath("micromamba") {
		dir, err := testserver.InstallDatabase(ctx, "postgresql-"+postgresVersion, testserver.FromConda(ctx, "postgresql="+postgresVersion))
		return filepath.Join(dir, "bin"), err
	}
	if debian, _ := filepath.Glob("/usr/lib/postgresql/*/bin/initdb"); len(debian) > 0 {
		return filepath.Dir(slices.Max(debian)), nil
	}
	initdb, err := exec.LookPath("initdb")
	if err != nil {
		return "", fmt.Errorf("install micromamba or PostgreSQL: %w", err)
	}
	return filepath.Dir(initdb), nil
}

// configurePostgres makes a new database cluster. What concerns durability and vacuum is left as PostgreSQL ships it.
func (b *Broker) configurePostgres(ctx context.Context, opts Options) error {
	bin, err := postgresPrograms(ctx)
	if err != nil {
		return err
	}
	n := b.addDatabaseNode("postgres", "ready to accept connections")
	if opts.StandardPort {
		n.port = postgresStandardPort
	}
	// After a kill, PostgreSQL refuses to start until the old server's children have noticed its death.
	n.timeoutLine = "pre-existing shared memory block"
	n.quits = true

	settings := map[string]string{
		"listen_addresses": "127.0.0.1", "port": strconv.Itoa(n.port), "unix_socket_directories": b.dir,
		"max_connections": "800", "dynamic_shared_memory_type": "mmap",
	}
	if opts.TLS {
		settings["ssl"], settings["ssl_cert_file"], settings["ssl_key_file"] = "on", b.certs.serverCert, b.certs.serverKey
		if err := os.Chmod(b.certs.serverKey, 0o600); err != nil { // it refuses a key that others can read
			return err
		}
	}
	n.command = []string{filepath.Join(bin, "postgres"), "-D", "data"}
	for line := range strings.Lines(formatSettings(settings, opts.Settings)) {
		n.command = append(n.command, "--"+strings.Replace(strings.TrimSpace(line), " = ", "=", 1))
	}

	password := rand.Text()
	b.user, b.path = url.UserPassword("postgres", password), "/postgres"
	if err := writeFiles(b.dir, map[string]string{"password": password}); err != nil {
		return err
	}
	initdb := exec.CommandContext(ctx, filepath.Join(bin, "initdb"), "--pgdata=data", "--username=postgres", "--pwfile=password",
		"--auth=scram-sha-256", "--encoding=UTF8", "--locale=C", "--no-sync")
	initdb.Dir, initdb.Env = n.dir, n.env
	if err := testserver.DropRoot(initdb); err != nil {
		return err
	}
	_, err = testserver.Run(initdb)
	return err
}

// configurePgBouncer uses the system's PgBouncer, or else Debian's: conda-forge has none.
func (b *Broker) configurePgBouncer(ctx context.Context, opts Options) error {
	behind, err := url.Parse(opts.Behind)
	if err != nil || behind.Port() == "" || behind.User == nil {
		return errors.New("set Options.Behind to a PostgreSQL URL with a user, a password and one host:port")
	}
	n := b.addDatabaseNode("pgbouncer", "process up")
	program, err := exec.LookPath("pgbouncer")
	if err != nil {
		if !testserver.OnPath("apt-get") {
			return fmt.Errorf("install PgBouncer: %w", err)
		}
		dir, err := testserver.InstallDatabase(ctx, "pgbouncer-debian", testserver.FromDebian(ctx, "pgbouncer", "libc-ares2", "libevent-2.1-7"))
		if err != nil {
			return err
		}
		program, n.env = filepath.Join(dir, "usr/sbin/pgbouncer"), append(n.env, testserver.DebianLibraries(dir)...)
	}
	n.command = []string{program, "pgbouncer.ini"}

	b.user, b.path = behind.User, behind.Path
	user, password := b.Credentials()
	return writeFiles(b.dir, map[string]string{
		"users.txt": fmt.Sprintf("%q %q\n", user, password),
		"pgbouncer.ini": fmt.Sprintf("[databases]\n* = host=%s port=%s\n[pgbouncer]\n", behind.Hostname(), behind.Port()) +
			formatSettings(map[string]string{
				"listen_addr": "127.0.0.1", "listen_port": strconv.Itoa(n.port), "unix_socket_dir": "", "pool_mode": "transaction",
				"auth_type": "plain", "auth_file": "users.txt", "max_client_conn": "800",
			}, opts.Settings),
	})
}

// addDatabaseNode gives the broker its one node, which lives in the broker's own folder.
func (b *Broker) addDatabaseNode(name, readyLine string) *Node {
	n := &Node{
		name: name, port: b.ports.Take(1), dir: b.dir, readyLine: readyLine, dropsRoot: true,
		env: []string{"PATH=/usr/bin:/bin", "HOME=" + b.dir},
	}
	b.scheme, b.nodes, b.entries = "postgres", []*Node{n}, []*Node{n}
	return n
}

// SocketDir returns the folder of PostgreSQL's Unix socket.
func (b *Broker) SocketDir() string { return b.dir }
