package main

import (
	"bufio"
	"context"
	"embed"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/anymq/anymq/driver"
	"github.com/anymq/anymq/internal/testenv/testserver"
)

const proxyBackend = "rocketmq-proxy"

//go:embed java
var javaSources embed.FS

var javaOf = contender{name: "java", open: func(ctx context.Context, t *trial) (endpoint, error) {
	operator, addr, err := declareForProxy(ctx, t)
	return &javaEndpoint{operator, addr}, err
}}

var sendThenSimple = script{cases: "send,simple", play: func(ctx context.Context, t *trial, e endpoint) error {
	if java, ok := e.(*javaEndpoint); ok {
		return java.play(ctx, t)
	}
	return t.fillThenDrain(ctx, "send", concurrently(e, senders), "simple", e.(fullEndpoint).simple)
}}

// declareForProxy makes the trial's topic and group through the name server. It also returns the proxy's port for
// gRPC alone, which is the one that the proxy's routes send Apache's client to.
func declareForProxy(ctx context.Context, t *trial) (operator *anymqEndpoint, addr string, err error) {
	cfg, err := driver.ParseURL(t.url)
	if err != nil {
		return nil, "", err
	}
	host, port, _ := net.SplitHostPort(cfg.Addrs[0]) // the parser has checked it
	number, _ := strconv.Atoi(port)
	direct := *t
	if direct.url, err = brokerURL("rocketmq"); err != nil {
		return nil, "", err
	}
	operator, err = openAnymq(ctx, &direct)
	return operator, net.JoinHostPort(host, strconv.Itoa(number+1)), err
}

// proxiedEndpoint is anymq through the proxy.
type proxiedEndpoint struct {
	*anymqEndpoint
	operator *anymqEndpoint
}

func openProxied(ctx context.Context, t *trial) (endpoint, error) {
	operator, addr, err := declareForProxy(ctx, t)
	if err != nil {
		return nil, err
	}
	proxied := *t
	proxied.url = "rocketmq+grpc://" + addr
	e, err := openAnymq(ctx, &proxied)
	if err != nil {
		return nil, errors.Join(err, operator.close(ctx))
	}
	return proxiedEndpoint{e, operator}, nil
}

func (e proxiedEndpoint) close(ctx context.Context) error {
	return errors.Join(e.client.Close(ctx), e.operator.close(ctx))
}

// javaEndpoint is Apache's Java client, in a process of its own. Of the endpoint it embeds, only close is used.
type javaEndpoint struct {
	*anymqEndpoint
	addr string
}

func (e *javaEndpoint) play(ctx context.Context, t *trial) error {
	dir, err := installJavaPeer(ctx)
	if err != nil {
		return err
	}
	home, err := os.MkdirTemp("", "anymq-java-") // for the client's log
	if err != nil {
		return err
	}
	defer os.RemoveAll(home)
	cmd := exec.CommandContext(ctx, "java", "-cp", dir+string(os.PathListSeparator)+filepath.Join(dir, "lib", "*"), "-Duser.home="+home,
		"Peer", e.addr, t.name)
	for _, n := range []int{t.size, t.count, senders, prefetch / perFetch, perFetch} {
		cmd.Args = append(cmd.Args, strconv.Itoa(n))
	}
	var complaints strings.Builder
	cmd.Stderr = &complaints
	out, err := cmd.StdoutPipe()
	if err := errors.Join(err, cmd.Start()); err != nil {
		return err
	}
	var marks []meter
	for lines := bufio.NewScanner(out); lines.Scan(); {
		var cpu time.Duration
		if _, err := fmt.Sscanf(lines.Text(), "mark %d", &cpu); err == nil {
			m := readMeter()
			m.cpu, m.allocs = cpu, 0
			marks = append(marks, m)
		}
	}
	if err := cmd.Wait(); err != nil || len(marks) != 4 {
		return errors.Join(fmt.Errorf("the Java client made %d of 4 marks: %s", len(marks), testserver.Tail(complaints.String())), err)
	}
	t.record("send", t.count, marks[0], marks[1])
	t.record("simple", t.count, marks[2], marks[3])
	return nil
}

func installJavaPeer(ctx context.Context) (string, error) {
	return testserver.InstallOnce(ctx, "rocketmq-client-java-5.1.0", func(dir string) error {
		sources, err := fs.Sub(javaSources, "java")
		if err := errors.Join(err, os.CopyFS(dir, sources)); err != nil {
			return err
		}
		return testserver.RunIn(ctx, dir,
			[]string{"mvn", "--batch-mode", "--quiet", "dependency:copy-dependencies", "-DincludeScope=runtime", "-DoutputDirectory=lib"},
			[]string{"javac", "-proc:none", "-cp", "lib/*", "Peer.java"})
	})
}
