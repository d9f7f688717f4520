package testdb

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/anymq/anymq/internal/testenv/testbroker"
	"github.com/anymq/anymq/internal/testenv/testserver"
)

// patience bounds a start. It takes seconds, but many more on a loaded machine.
const patience = 3 * time.Minute

// A Server is a running database server. One goroutine at a time may kill or restart it.
type Server struct {
	kind    Kind
	dir     string
	ports   *testserver.PortBlock
	port    int
	process *testserver.Process // nil while the server is down
	// postgres stands in for the fields above: PostgreSQL is also a broker, so package testbroker runs it.
	postgres *testbroker.Broker

	// A product's configure function sets these.
	initialize, serve, env []string
	driver                 string
	dsn                    func(database string) string
}

func launch(ctx context.Context, kind Kind) (*Server, error) {
	if kind == PostgreSQL {
		b, err := testbroker.Launch(ctx, testbroker.Postgres, nil)
		if err != nil {
			return nil, err
		}
		dsn := func(database string) string {
			return strings.TrimSuffix(b.URL(), "postgres") + database + "?sslmode=disable"
		}
		return &Server{kind: kind, postgres: b, driver: "pgx", dsn: dsn}, nil
	}
	s := &Server{kind: kind}
	if err := s.launch(ctx); err != nil {
		return nil, fmt.Errorf("start %s: %w", kind, errors.Join(err, s.stop()))
	}
	return s, nil
}

func (s *Server) launch(ctx context.Context) (err error) {
	if s.ports, err = testserver.ReservePorts(); err != nil {
		return err
	}
	s.port = s.ports.Take(1)
	if s.dir, err = os.MkdirTemp("", "anymq-"+string(s.kind)+"-"); err != nil {
		return err
	}
	switch s.kind {
	case MariaDB:
		err = s.configureMariaDB(ctx)
	case MySQL:
		err = s.configureMySQL(ctx)
	default:
		err = errors.New("it has no server")
	}
	if err == nil && s.initialize != nil {
		var cmd *exec.Cmd
		if cmd, err = s.command(s.initialize); err == nil {
			_, err = testserver.Run(cmd)
		}
	}
	if err != nil {
		return err
	}
	return s.start(ctx)
}

func (s *Server) command(line []string) (*exec.Cmd, error) {
	cmd := exec.Command(line[0], line[1:]...)
	cmd.Dir, cmd.Env = s.dir, append([]string{"PATH=/usr/bin:/bin", "HOME=" + s.dir}, s.env...)
	return cmd, testserver.DropRoot(cmd)
}

func (s *Server) start(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	cmd, err := s.command(s.serve)
	if err != nil {
		return err
	}
	output, err := os.Create(filepath.Join(s.dir, "output.log"))
	if err != nil {
		return err
	}
	defer output.Close()
	cmd.Stdout, cmd.Stderr = output, output
	if s.process, err = testserver.StartProcess(cmd); err != nil {
		return err
	}
	if err := s.process.Await(ctx, func() bool { return s.administer(ctx, "SELECT 1") == nil }); err != nil {
		s.Kill()
		text, _ := os.ReadFile(output.Name()) // the error stands without it
		return fmt.Errorf("%w; its output ends:\n%s", err, testserver.Tail(string(text)))
	}
	return nil
}

func (s *Server) administer(ctx context.Context, statement string) error {
	db, err := sql.Open(s.driver, s.dsn(""))
	if err != nil {
		return err
	}
	defer db.Close()
	_, err = db.ExecContext(ctx, statement)
	return err
}

// Kill ends the server with SIGKILL, and returns when it is gone.
func (s *Server) Kill() {
	if s.postgres != nil {
		s.postgres.Kill()
	}
	if s.process != nil {
		s.process.Kill()
		s.process = nil
	}
}

// Restart kills the server if it runs, starts it on the same data and port, and returns when it serves clients.
func (s *Server) Restart() error {
	if s.postgres != nil {
		return s.postgres.Restart()
	}
	s.Kill()
	return s.start(context.Background())
}

func (s *Server) stop() error {
	if s.postgres != nil {
		return s.postgres.Stop()
	}
	s.Kill()
	if s.ports != nil {
		s.ports.Release()
	}
	return os.RemoveAll(s.dir)
}
