// Package conformance tests a backend against anymq's contract.
//
// The author of a backend calls [Run] from a test, and so can a user who wants
// to know that their own broker keeps the promises:
//
//	func TestBroker(t *testing.T) {
//		conformance.Run(t, conformance.Harness{URL: "amqp://guest:guest@localhost/"})
//	}
//
// Each rule of the contract is a subtest, such as Rule14_InvisibleWindow, with a
// subtest for each of its clauses. Every clause works in a fresh namespace and
// removes it, so the broker may be in use for other things. A clause that needs
// what the backend lacks is left out, and the test's log names it.
package conformance

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/anymq/anymq/api"
	"github.com/anymq/anymq/conformance/faultlink"
	"github.com/anymq/anymq/driver"
)

// Harness says which broker to test and which faults it can suffer. Set URL or
// Open. The rest is optional: a clause that needs a missing hook is left out, and
// the test's log names it.
type Harness struct {
	// URL names the broker, whose backend must be imported. Clients that open it
	// must meet each other, so for memory it is mem://name. The suite replaces
	// its namespace.
	URL string
	// Open connects to the broker in the given namespace, for a driver that has
	// no URL or is wrapped. It is called concurrently. With Attach, the namespace
	// is empty.
	Open func(ctx context.Context, namespace string) (driver.Broker, error)

	// DeniedURL names a broker with credentials that it refuses.
	DeniedURL string

	// NewLink makes a route to the broker that one test has to itself, and frees
	// it when that test ends. It is called concurrently. [FaultLinks] makes one
	// for a broker that is reached over TCP.
	NewLink func(t *testing.T) Link

	// Kill ends the broker with no warning, and returns when it is gone. Restart
	// starts it on the same data and addresses, and returns when it is usable.
	// Set both or neither. Each is called once, for all the tests that need it.
	Kill, Restart func() error
	// KillURL names the broker that Kill ends, if that is a second one. Otherwise
	// the tests that kill the broker wait until all the others have ended.
	KillURL string

	// Attach must be set exactly when the clients are attached, as with attach=true
	// in every URL of the harness.
	Attach *Attach

	// Parallel is how many tests run at once, whatever the -parallel flag says.
	// The few that need a hook run besides. The default is 32.
	Parallel int
	// Timeout is how long a test waits for something that must happen. The
	// default is one minute.
	Timeout time.Duration

	// enclose runs each clause, if set. It lets this package's tests supply a fake clock.
	enclose func(t *testing.T, clause func(*testing.T))
}

// Attach lets the suite test an attached client, which declares nothing. Such a
// client gets no namespace: the suite starts each name with a fresh prefix instead.
type Attach struct {
	// Create makes the topics and groups as their owner would, and removes them when
	// the test ends. None of them exists yet, though a group may subscribe to a topic
	// of an earlier call. Every topic has its Queues. It is called concurrently.
	Create func(t *testing.T, topology api.Topology) error
	// Redeclare has every client declare the clause's topology as it opens. It is for a
	// backend that learns a group's subscriptions from Declare alone.
	Redeclare bool
	// Missing lists the features that these objects lack, though the backend's
	// Capabilities claim them because other objects have them.
	Missing []api.Feature
	// Excused maps the name of a clause, such as "AKillerMessageDiesAlone", to words
	// from the one of Capabilities.Caveats that rules it out. The clause is left out.
	// Words that no caveat holds fail the suite.
	Excused map[string]string
	// CountsGiveBacks says that the broker spends an attempt of a message that a consumer gives
	// back unseen. The clauses then check all but that a message's first Attempt is 1.
	CountsGiveBacks bool
}

func (h Harness) validate() error {
	switch {
	case (h.URL == "") == (h.Open == nil):
		return errors.New("set one of Harness.URL and Harness.Open")
	case (h.Kill == nil) != (h.Restart == nil):
		return errors.New("set both of Harness.Kill and Harness.Restart, or neither")
	case h.KillURL != "" && h.Kill == nil:
		return errors.New("set Harness.Kill along with Harness.KillURL")
	case h.Attach != nil && h.Attach.Create == nil:
		return errors.New("set Harness.Attach.Create")
	case h.Parallel < 0 || h.Timeout < 0:
		return errors.New("neither Harness.Parallel nor Harness.Timeout can be negative")
	}
	return nil
}

// Link is a route to the broker that can be broken. Every field must be set.
// Each fault lasts until the next call.
type Link struct {
	// URL reaches the broker through the link alone.
	URL string
	// Cut closes every connection, and each new one as it is accepted.
	Cut func()
	// Stall stops reading from every connection, so that writers block. Nothing
	// is lost, and Heal lets it all through.
	Stall func()
	// Blackhole drops all that is sent, and tells neither end when the other
	// closes. A connection that meets it stays silent for good, even after Heal.
	Blackhole func()
	// Heal ends the fault.
	Heal func()
	// Connections counts those that clients have made so far, and those among
	// them that are still open.
	Connections func() (made, open int)
}

// FaultLinks returns a [Harness.NewLink] that reaches the broker at url through
// a new [faultlink.Link] each time.
func FaultLinks(url string) func(*testing.T) Link {
	return func(t *testing.T) Link {
		l := faultlink.Start(t, url)
		return Link{URL: l.URL(), Cut: l.Cut, Stall: l.Stall, Blackhole: l.Blackhole, Heal: l.Heal, Connections: l.Connections}
	}
}
