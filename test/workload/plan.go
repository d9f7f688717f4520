// Package workload runs producers and consumers as child processes, and keeps a ledger of every message.
//
// Messages are numbered from 1. The children write what they do to one pipe, each line before they act on it, so the
// parent sees events in their true order and a SIGKILL hides none.
package workload

import (
	"bytes"
	"strconv"
	"time"

	"github.com/anymq/anymq/api"
)

// Shape says what the messages look like. They form several sequences, in each of which progress and order are checked:
// message n belongs to sequence n modulo Sequences. The sequences are spread over the routes in the same way.
type Shape struct {
	Sequences int
	Routes    []Route
	// Size is the length of a body.
	Size int
}

// Route is the topic that some sequences are sent to.
type Route struct {
	Topic string
	// Keyed gives the messages of each sequence one key.
	Keyed bool
}

func (s Shape) sequenceOf(n int) int { return n % s.Sequences }

func (s Shape) route(n int) Route { return s.Routes[s.sequenceOf(n)%len(s.Routes)] }

func (s Shape) message(n int) api.Message {
	id, route := strconv.Itoa(n), s.route(n)
	m := api.Message{ID: id, Topic: route.Topic, Body: bytes.Repeat([]byte(id+" "), s.Size/(len(id)+1)+1)[:s.Size]}
	if route.Keyed {
		m.Key = "key-" + strconv.Itoa(s.sequenceOf(n))
	}
	return m
}

// Plan is what one process does.
type Plan struct {
	// URL, if set, replaces the run's, so that the worker can connect through a fault link.
	URL string
	// Clients is how many clients it opens; the default is 1. Each runs every consumer, and they take turns to send.
	Clients int
	// Declare is declared first.
	Declare api.Topology
	// Produce makes it the run's one producer, which sends what [Worker.Send] asks for.
	Produce bool
	// Sent is how many messages a producer leaves out, because an earlier one has sent them.
	Sent      int
	Consumers []Consumer
}

// Style is a way to consume.
type Style string

// The styles.
const (
	Push   Style = "push"
	Batch  Style = "batch"
	Simple Style = "simple"
	Pull   Style = "pull"
	// Broadcast listens to the topic that Consumer.Group names.
	Broadcast Style = "broadcast"
	// Rounds opens a consumer with prefetch 100, acks in fives, closes it after 100 messages, and starts again.
	Rounds Style = "rounds"
)

// Consumer is one consumer of a plan. A zero field keeps the library's default, or turns its behaviour off.
type Consumer struct {
	Style       Style
	Group       string
	Concurrency int
	Retry       api.Retry
	// Lease is also a Simple consumer's window.
	Lease time.Duration

	// Work is how long every message takes.
	Work time.Duration
	// Message number Slow takes SlowFor.
	Slow    int
	SlowFor time.Duration
	// BlockFrom makes the handler hang on this and every later message.
	BlockFrom int
	// Killer is the message that ends the process with SIGKILL.
	Killer int
	// Multiples of FailEvery fail their first attempt, and multiples of RejectEvery are rejected.
	FailEvery, RejectEvery int
}

// assignment is all that a worker is told when it starts.
type assignment struct {
	Plan
	Namespace string
	Shape     Shape
	// ID is that of its first client; the others follow.
	ID int
}

const assignmentVariable = "ANYMQ_TEST_ASSIGNMENT"

// command is one line of a worker's input: to measure itself, or to send.
type command struct {
	Measure    bool
	UpTo, Rate int
}

// Usage is what a worker measures of itself.
type Usage struct {
	Goroutines int
	// Heap is in use after a collection. PeakHeap is the most that was ever seen, garbage included.
	Heap, PeakHeap int
	// Read is how many bytes it has read since it was ready, from sockets above all. It is 0 except on Linux.
	Read int
}
