package testbroker

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/anymq/anymq/internal/testenv/testnet"
	"github.com/anymq/anymq/internal/testenv/testserver"
)

// patience bounds a start or a rabbitmqctl call. They take seconds, but many more on a loaded machine.
const patience = 3 * time.Minute

// A Node is one server process of a [Broker]. Its methods are safe for concurrent use.
type Node struct {
	name      string
	port      int
	host      *testnet.Host // nil for a node on loopback
	dir       string
	command   []string
	env       []string
	readyLine string      // printed once the node has booted
	usable    func() bool // a last check after that, if set
	ctl       string      // the path of rabbitmqctl, on RabbitMQ nodes
	// timeoutLine, if set, is printed by a node that ends because another process was too slow. It is started again.
	timeoutLine string
	dropsRoot   bool // databases refuse to run as root
	quits       bool // killed for good, it would leave its shared memory behind

	mu      sync.Mutex
	process *testserver.Process // nil while the node is down
}

// Name returns the name that the product knows the node by, such as n0@localhost or b0.
func (n *Node) Name() string { return n.name }

// Addr returns the host:port that the node serves clients on.
func (n *Node) Addr() string {
	if n.host == nil {
		return testserver.Loopback(n.port)
	}
	return net.JoinHostPort(n.host.IP, strconv.Itoa(n.port))
}

// onHost returns the words that run a command where the node is.
func (n *Node) onHost(command ...string) []string {
	if n.host == nil {
		return command
	}
	return append(n.host.Enter(), command...)
}

// Kill ends the node with SIGKILL, and returns when it is gone. It does nothing to a node that is down.
func (n *Node) Kill() {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.process != nil {
		n.process.Kill()
		n.process = nil
	}
}

// quit lets the node end by itself, if it needs that.
func (n *Node) quit() {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.quits && n.process != nil {
		n.process.Quit()
	}
}

// Restart kills the node if it runs, starts it on the same data and ports, and returns when it serves clients.
// The rest of the broker must be up. A name server can take 30 s, as it waits for the brokers to register again.
func (n *Node) Restart() error {
	n.Kill()
	return startNodes(context.Background(), n)
}

// Ctl runs rabbitmqctl against a RabbitMQ node, and returns what it printed.
func (n *Node) Ctl(args ...string) (string, error) {
	if n.ctl == "" {
		return "", fmt.Errorf("rabbitmqctl on %s: %w", n.name, errors.ErrUnsupported)
	}
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	words := append(n.onHost(n.ctl, "--quiet"), args...)
	cmd := exec.CommandContext(ctx, words[0], words[1:]...)
	cmd.Dir, cmd.Env = n.dir, n.env
	return testserver.Run(cmd)
}

// startNodes starts the nodes side by side, because members of a cluster wait for each other.
func startNodes(ctx context.Context, nodes ...*Node) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	errs := make([]error, len(nodes))
	var wg sync.WaitGroup
	for i, n := range nodes {
		wg.Go(func() {
			err := n.start(ctx)
			for err != nil && n.timeoutLine != "" && strings.Contains(err.Error(), n.timeoutLine) && ctx.Err() == nil {
				err = n.start(ctx)
			}
			if err != nil {
				errs[i] = fmt.Errorf("%s: %w", n.name, err)
			}
		})
	}
	wg.Wait()
	return errors.Join(errs...)
}

func (n *Node) start(ctx context.Context) error {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.process != nil {
		return nil
	}
	// A node on a host of its own does not share this process's ports.
	if err := testserver.CheckFree(n.port); err != nil && n.host == nil {
		return err
	}
	output, err := os.Create(n.outputPath())
	if err != nil {
		return err
	}
	defer output.Close()
	words := n.onHost(n.command...)
	cmd := exec.Command(words[0], words[1:]...)
	cmd.Dir, cmd.Env, cmd.Stdout, cmd.Stderr = n.dir, n.env, output, output
	if n.dropsRoot {
		if err := testserver.DropRoot(cmd); err != nil {
			return err
		}
	}
	p, err := testserver.StartProcess(cmd)
	if err != nil {
		return err
	}
	if err := p.Await(ctx, n.ready); err != nil {
		p.Kill()
		return fmt.Errorf("%w; its output ends:\n%s", err, testserver.Tail(n.output()))
	}
	n.process = p
	return nil
}

func (n *Node) ready() bool {
	return strings.Contains(n.output(), n.readyLine) && n.accepts() && (n.usable == nil || n.usable())
}

func (n *Node) accepts() bool {
	conn, err := net.DialTimeout("tcp", n.Addr(), time.Second)
	return err == nil && conn.Close() == nil
}

func (n *Node) outputPath() string { return filepath.Join(n.dir, "output.log") }

func (n *Node) output() string {
	text, _ := os.ReadFile(n.outputPath()) // unreadable is as good as empty: the start times out
	return string(text)
}

func addrs(nodes []*Node) []string {
	list := make([]string, len(nodes))
	for i, n := range nodes {
		list[i] = n.Addr()
	}
	return list
}
