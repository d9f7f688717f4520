package testbroker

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

// A portBlock is a run of ports that belongs to one broker. Listening on the first of them keeps other processes
// from choosing the same block.
type portBlock struct {
	claim net.Listener
	last  int
}

func reservePorts() (*portBlock, error) {
	for base := firstPort; base < lastPort; base += blockSize {
		claim, err := net.Listen("tcp", loopback(base))
		if err != nil {
			continue
		}
		block := &portBlock{claim: claim, last: base}
		for port := base + 1; port < base+blockSize && err == nil; port++ {
			err = checkFree(port)
		}
		if err == nil {
			return block, nil
		}
		block.release()
	}
	return nil, errors.New("no free ports on loopback")
}

// take hands out the next n ports, and returns the highest.
func (b *portBlock) take(n int) int {
	b.last += n
	return b.last
}

func (b *portBlock) release() { _ = b.claim.Close() }

func checkFree(port int) error {
	l, err := net.Listen("tcp", loopback(port))
	if err != nil {
		return fmt.Errorf("port %d is taken: %w", port, err)
	}
	return l.Close()
}

func loopback(port int) string { return "127.0.0.1:" + strconv.Itoa(port) }
