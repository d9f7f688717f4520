//go:build !linux && !darwin

package testbroker

import (
	"errors"
	"fmt"
	"os/exec"
)

var errSystem = fmt.Errorf("brokers start on Linux and macOS only: %w", errors.ErrUnsupported)

func joinProcessGroup(*exec.Cmd, int) error { return errSystem }

func diskUse(string) (float64, error) { return 0, errSystem }
