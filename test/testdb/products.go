package testdb

import (
	"context"
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"

	"github.com/anymq/anymq/internal/testenv/testserver"
)

const mysqlVersion = "9.6.0"

// configureMariaDB uses the system's server, or else Debian's: conda-forge has none.
func (s *Server) configureMariaDB(ctx context.Context) error {
	server, err := exec.LookPath("mariadbd")
	if err != nil {
		if !testserver.OnPath("apt-get") {
			return fmt.Errorf("install MariaDB: %w", err)
		}
		dir, err := testserver.InstallDatabase(ctx, "mariadb-debian", func(dir string) error {
			// Releases differ in what they call the library for asynchronous I/O.
			aio := "libaio1"
			if exec.CommandContext(ctx, "apt-cache", "show", "libaio1t64").Run() == nil {
				aio = "libaio1t64"
			}
			return testserver.FromDebian(ctx, "mariadb-server-core", aio, "liburing2", "libnuma1")(dir)
		})
		if err != nil {
			return err
		}
		s.env = testserver.DebianLibraries(dir)
		server = filepath.Join(dir, "usr/sbin/mariadbd")
	}
	// Without accounts it needs no system tables. The character set is one that ignores case and trailing spaces,
	// as most installations' does.
	s.serveMySQL(server, "--datadir="+s.dir, "--skip-grant-tables", "--character-set-server=utf8mb4", "--innodb-log-file-size=32M")
	// Its files survive a kill only after a first clean stop.
	s.initialize = append(slices.Clone(s.serve), "--bootstrap")
	return nil
}

func (s *Server) configureMySQL(ctx context.Context) error {
	dir, err := testserver.InstallDatabase(ctx, "mysql-"+mysqlVersion, testserver.FromConda(ctx, "mysql-server="+mysqlVersion))
	server, data := filepath.Join(dir, "bin/mysqld"), "--datadir="+filepath.Join(s.dir, "data")
	s.initialize = []string{server, "--no-defaults", "--initialize-insecure", data}
	s.serveMySQL(server, data, "--mysqlx=OFF")
	return err
}

func (s *Server) serveMySQL(server string, flags ...string) {
	s.serve = append([]string{
		server, "--no-defaults", "--bind-address=127.0.0.1", "--port=" + strconv.Itoa(s.port),
		"--socket=" + filepath.Join(s.dir, "socket"), "--secure-file-priv=" + s.dir, "--max-connections=200",
	}, flags...)
	s.driver = "mysql"
	s.dsn = func(database string) string {
		return fmt.Sprintf("root@tcp(%s)/%s", testserver.Loopback(s.port), database)
	}
}
