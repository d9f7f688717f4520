package main

import (
	"context"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"runtime"
	"sync/atomic"
	"time"
)

const trialTimeout = 2 * time.Minute

// A contender is one client library. open gives it a fresh topic and group.
type contender struct {
	name string
	open func(ctx context.Context, t *trial) (endpoint, error)
	// slowness divides the number of messages, so that a slow peer does not take most of the time.
	slowness int
}

func (c contender) slower(times int) contender {
	c.slowness = times
	return c
}

// endpoint is a contender's topic and group. Its consuming methods run until ctx
// ends, and ack whatever they have handed over.
type endpoint interface {
	send(ctx context.Context, body []byte) error
	push(ctx context.Context, handle func(body []byte)) error
	close(ctx context.Context) error
}

type batchSender interface {
	sendBatches(ctx context.Context, bodies [][]byte) error
}

// fullEndpoint has the other ways to send and consume, each at its fastest.
type fullEndpoint interface {
	endpoint
	batchSender
	sendAsync(ctx context.Context, bodies [][]byte) error
	simple(ctx context.Context, handle func(body []byte)) error
	pull(ctx context.Context, handle func(body []byte)) error
}

// A script is what a trial does with its endpoint.
type script struct {
	cases   string
	log     bool // the topic is read by offset
	keys    int  // how many different keys the messages have, if any
	ordered bool // the group keeps each key's order
	retries bool // handlers fail
	play    func(ctx context.Context, t *trial, e endpoint) error
}

// trial is one run of a script by one contender.
type trial struct {
	backend     string
	size, count int
	script      script
	contender   contender
	longer      bool         // see [heat.longer]
	afterHeat   func() error // frees what it keeps between rounds, if anything

	url     string
	name    string
	db      *database // if the backend is one
	results []result
}

func (t *trial) label() string {
	return fmt.Sprintf("%s/%s/%d/%s", t.backend, t.script.cases, t.size, t.contender.name)
}

func (t *trial) key(name string) key { return key{t.backend, name, t.size, t.contender.name} }

// prepare gives the trial a fresh name and its broker's URL, and makes its database if it needs one.
func (t *trial) prepare(ctx context.Context) (err error) {
	t.name = "bench" + rand.Text()[:10]
	if !isDatabase(t.backend) {
		t.url, err = brokerURL(t.backend)
	} else if t.db, err = newDatabase(ctx, t.backend, t.name); err == nil {
		t.url = t.db.url
	}
	return err
}

func (t *trial) run(ctx context.Context) (err error) {
	if err := t.prepare(ctx); err != nil {
		return err
	}
	if t.db != nil {
		defer func() { err = errors.Join(err, t.db.close()) }()
	}
	ctx, cancel := context.WithTimeout(ctx, trialTimeout)
	defer cancel()
	e, err := t.contender.open(ctx, t)
	if err != nil {
		return err
	}
	return errors.Join(t.script.play(ctx, t, e), e.close(context.WithoutCancel(ctx)))
}

// bodies returns numbered bodies of random bytes, which no client can compress.
func (t *trial) bodies(count int) [][]byte {
	all := make([]byte, count*t.size)
	_, _ = rand.Read(all)
	bodies := make([][]byte, count)
	for i := range bodies {
		bodies[i] = all[i*t.size : (i+1)*t.size : (i+1)*t.size]
		binary.BigEndian.PutUint64(bodies[i], uint64(i))
	}
	return bodies
}

func numberOf(body []byte) int { return int(binary.BigEndian.Uint64(body)) }

// measure records the work that do does for count messages, unless it has no name.
func (t *trial) measure(name string, count int, do func() error) error {
	runtime.GC()
	defer t.profile(name)()
	start := readMeter()
	err := do()
	if err == nil && name != "" {
		t.record(name, count, start, readMeter())
	}
	return err
}

// record adds the result of handling count messages between two readings.
func (t *trial) record(name string, count int, start, end meter) *result {
	n := float64(count)
	r := result{
		key:    t.key(name),
		Rate:   n / end.at.Sub(start.at).Seconds(),
		CPU:    float64((end.cpu - start.cpu).Microseconds()) / n,
		Allocs: float64(end.allocs-start.allocs) / n,
	}
	if t.backend != "memory" && t.backend != "sqlite" {
		r.Broker = float64(end.othersSince(start).Microseconds()) / n
	}
	t.results = append(t.results, r)
	return &t.results[len(t.results)-1]
}

// note adds a result that is a single figure.
func (t *trial) note(name string, figure float64) {
	t.results = append(t.results, result{key: t.key(name), Note: figure})
}

// ledger checks that every numbered body arrives, and meters the arrivals from
// the first to the last, which leaves out a consumer's start-up.
type ledger struct {
	seen        []atomic.Bool
	arrived     atomic.Int64
	first, last meter
	complete    chan struct{}
}

func newLedger(count int) *ledger {
	return &ledger{seen: make([]atomic.Bool, count), complete: make(chan struct{})}
}

func (l *ledger) note(body []byte) {
	if !l.seen[numberOf(body)].Swap(true) {
		l.count()
	}
}

func (l *ledger) count() {
	n := int(l.arrived.Add(1))
	if n == 1 {
		l.first = readMeter()
	}
	if n == len(l.seen) {
		l.last = readMeter()
		close(l.complete)
	}
}

type consumeFunc func(ctx context.Context, handle func([]byte)) error

// collect consumes until every body has arrived, while alongside runs.
func (l *ledger) collect(ctx context.Context, consume consumeFunc, handle func([]byte), alongside func() error) error {
	consuming, stop := context.WithCancel(ctx)
	defer stop()
	ended := make(chan error, 1)
	go func() { ended <- consume(consuming, handle) }()
	if alongside != nil {
		if err := alongside(); err != nil {
			stop()
			return errors.Join(err, <-ended)
		}
	}
	select {
	case <-l.complete:
		stop()
		if err := <-ended; !errors.Is(err, context.Canceled) {
			return err
		}
		return nil
	case err := <-ended:
		return errors.Join(fmt.Errorf("only %d of %d messages arrived", l.arrived.Load(), len(l.seen)), err)
	}
}
