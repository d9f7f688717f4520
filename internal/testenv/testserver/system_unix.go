//go:build linux || darwin

package testserver

import (
	"errors"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
)

// joinProcessGroup makes cmd start in the given process group, or in a new one for 0.
func joinProcessGroup(cmd *exec.Cmd, group int) error {
	if cmd.SysProcAttr == nil {
		cmd.SysProcAttr = &syscall.SysProcAttr{}
	}
	cmd.SysProcAttr.Setpgid, cmd.SysProcAttr.Pgid = true, group
	return nil
}

// DropRoot has cmd run as the user nobody, who is given cmd.Dir and its files, if we are root. Databases refuse to run as root.
func DropRoot(cmd *exec.Cmd) error {
	const nobody = 65534
	if os.Geteuid() != 0 {
		return nil
	}
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}}
	entries, err := os.ReadDir(cmd.Dir)
	for _, entry := range entries {
		err = errors.Join(err, os.Lchown(filepath.Join(cmd.Dir, entry.Name()), nobody, nobody))
	}
	return errors.Join(err, os.Chown(cmd.Dir, nobody, nobody))
}

// stopListening frees a port in every process. One that was being started as the listener opened has a copy of it
// until its program is loaded, so closing ours is not enough.
func stopListening(l net.Listener) {
	if raw, err := l.(*net.TCPListener).SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { _ = syscall.Shutdown(int(fd), syscall.SHUT_RDWR) })
	}
}
