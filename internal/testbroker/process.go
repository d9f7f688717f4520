package testbroker

import (
	"fmt"
	"io"
	"os/exec"
	"strings"
)

// A process is a server that cannot outlive this program.
//
// It shares a process group with a guard: a shell that waits for the end of a pipe from us and then kills the
// group. The pipe ends however we do, by a test timeout or SIGKILL too. Pdeathsig would not serve: it is Linux's
// alone, misses grandchildren, and fires when the starting thread ends, which Go may let happen at any time.
type process struct {
	cmd      *exec.Cmd
	exited   chan struct{}
	guard    *exec.Cmd
	lifeline io.Closer
}

func startProcess(cmd *exec.Cmd) (_ *process, err error) {
	p := &process{cmd: cmd, exited: make(chan struct{}), guard: exec.Command("sh", "-c", "read line; kill -s KILL 0")}
	if err := joinProcessGroup(p.guard, 0); err != nil {
		return nil, err
	}
	if p.lifeline, err = p.guard.StdinPipe(); err != nil {
		return nil, err
	}
	if err := p.guard.Start(); err != nil {
		return nil, err
	}
	if err = joinProcessGroup(cmd, p.guard.Process.Pid); err == nil {
		err = cmd.Start()
	}
	if err != nil {
		p.killGroup()
		return nil, err
	}
	go func() {
		_ = cmd.Wait() // ProcessState tells how it ended
		close(p.exited)
	}()
	return p, nil
}

func (p *process) kill() {
	_ = p.cmd.Process.Kill() // fails only if it has ended already
	p.killGroup()
	<-p.exited
}

func (p *process) killGroup() {
	_ = p.lifeline.Close()
	_ = p.guard.Wait() // always "killed", by its own hand
}

// run runs a tool to its end. An error carries the end of its output.
func run(cmd *exec.Cmd) (string, error) {
	output, err := cmd.CombinedOutput()
	if err != nil {
		err = fmt.Errorf("%s: %w\n%s", cmd, err, tail(string(output)))
	}
	return string(output), err
}

func tail(output string) string {
	lines := strings.Split(strings.TrimSpace(output), "\n")
	return strings.Join(lines[max(0, len(lines)-40):], "\n")
}
