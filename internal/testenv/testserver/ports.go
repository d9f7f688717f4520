package testserver

import (
	"errors"
	"fmt"
	"net"
	"strconv"
)

// Ports come from below every system's ephemeral range. One that the kernel picked could be given to an outgoing
// connection while its node is down, and the restart would fail.
const (
	firstPort = 20000
	lastPort  = 25000
	blockSize = 10
)

// A PortBlock is a run of ports that belongs to one server. Listening on the first of them keeps other processes
// from choosing the same block.
type PortBlock struct {
	claim net.Listener
	last  int
}

// ReservePorts claims a block of free ports on loopback.
func ReservePorts() (*PortBlock, error) {
	for base := firstPort; base < lastPort; base += blockSize {
		claim, err := net.Listen("tcp", Loopback(base))
		if err != nil {
			continue
		}
		block := &PortBlock{claim: claim, last: base}
		for port := base + 1; port < base+blockSize && err == nil; port++ {
			err = CheckFree(port)
		}
		if err == nil {
			return block, nil
		}
		block.Release()
	}
	return nil, errors.New("no free ports on loopback")
}

// Take hands out the next n ports, and returns the highest.
func (b *PortBlock) Take(n int) int {
	b.last += n
	return b.last
}

// Release gives the block up.
func (b *PortBlock) Release() { _ = b.claim.Close() }

// CheckFree fails if something listens on the port.
func CheckFree(port int) error {
	l, err := net.Listen("tcp", Loopback(port))
	if err != nil {
		return fmt.Errorf("port %d is taken: %w", port, err)
	}
	stopListening(l)
	return l.Close()
}

// Loopback returns the port's address.
func Loopback(port int) string { return "127.0.0.1:" + strconv.Itoa(port) }
