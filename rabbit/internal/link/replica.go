package link

import (
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/anymq/anymq/api"
)

// A stream is read only through a node that has a replica of it, and a node that joins a
// cluster gets none. The broker refuses in the same words while a replica is starting.
const (
	// replicaPatience is how long a node has to start its replica before another is tried.
	replicaPatience = 3 * time.Second
	// replicaLimit is how long a new client goes on trying once each address has had its turn.
	replicaLimit = 12 * time.Second
)

// errNoReplica says that a client has found no node through which it can read streams.
var errNoReplica = fmt.Errorf("%w: no address of the URL leads to a node with a running replica", api.ErrInvalid)

// replicas is what a client has found out about where streams can be read.
type replicas struct {
	mu sync.Mutex
	// missing has the time of the first refusal that no success has followed.
	missing map[replica]time.Time
	// found says that some stream has been read, so that refusals may be an outage.
	found        bool
	firstRefusal time.Time
}

type replica struct {
	addr   int
	stream string
}

// NoteStreamRead takes the result of starting to consume a stream, and returns the error
// to go on with. If the node keeps lacking a replica, it ends the connection, so that
// whoever redials reaches the next address, or another node behind a load balancer.
func (c *Conn) NoteStreamRead(stream string, err error) error {
	d, at := c.dialer, replica{c.addr, stream}
	if err == nil {
		d.replicas.succeed(at)
	}
	if !lacksReplica(err) {
		return err
	}
	here, everywhere := d.replicas.refuse(at)
	if here < replicaPatience {
		return err
	}
	const remedy = "add one with rabbitmq-streams add_replica, or list a node that has one in the URL"
	addr := d.cfg.Addrs[c.addr]
	if everywhere >= replicaLimit+time.Duration(len(d.cfg.Addrs))*replicaPatience {
		return fmt.Errorf("%w of the stream %q; %s", errNoReplica, stream, remedy)
	}
	d.cfg.Logger.Warn("anymq: a node has no running replica of a stream, so the client connects again; if this lasts, "+remedy, "address", addr, "stream", stream)
	d.passOver(c.addr)
	err = errors.New(addr + " has no running replica of the stream " + stream)
	c.abortWith(err)
	return err
}

func (r *replicas) succeed(at replica) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.found = true
	delete(r.missing, at)
}

// refuse returns for how long a replica has been missing, and for how long every one
// has been, which is zero once any was found.
func (r *replicas) refuse(at replica) (here, everywhere time.Duration) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.missing == nil {
		r.missing, r.firstRefusal = map[replica]time.Time{}, time.Now()
	}
	if r.missing[at].IsZero() {
		r.missing[at] = time.Now()
	}
	if !r.found {
		everywhere = time.Since(r.firstRefusal)
	}
	return time.Since(r.missing[at]), everywhere
}

// passOver has the next dial begin after an address.
func (d *Dialer) passOver(addr int) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.next == addr {
		d.next = (addr + 1) % len(d.cfg.Addrs)
	}
}

func lacksReplica(err error) bool {
	// The rest of the text, "does not have a running replica", is cut off after a long name.
	// RabbitMQ 3 calls the stream a queue, twice over.
	return Code(err) == amqp.PreconditionFailed &&
		(strings.Contains(err.Error(), "PRECONDITION_FAILED - stream ") || strings.Contains(err.Error(), "PRECONDITION_FAILED - queue 'queue '"))
}
