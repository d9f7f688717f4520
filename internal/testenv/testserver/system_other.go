//go:build !linux && !darwin

package testserver

import (
	"errors"
	"fmt"
	"net"
	"os/exec"
)

var errSystem = fmt.Errorf("servers start on Linux and macOS only: %w", errors.ErrUnsupported)

func joinProcessGroup(*exec.Cmd, int) error { return errSystem }

// DropRoot is not supported here.
func DropRoot(*exec.Cmd) error { return errSystem }

func stopListening(net.Listener) {}
