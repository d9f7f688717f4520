package workload

import (
	"bufio"
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/anymq/anymq"
	"github.com/anymq/anymq/api"
	"github.com/anymq/anymq/internal/testenv/testchild"
	"github.com/anymq/anymq/internal/testenv/testserver"
	_ "github.com/anymq/anymq/postgres"       // registers postgres
	_ "github.com/anymq/anymq/rabbit"         // registers amqp
	_ "github.com/anymq/anymq/rocketmq"       // registers rocketmq
	_ "github.com/anymq/anymq/rocketmq/proxy" // registers rocketmq+grpc
	_ "github.com/anymq/anymq/sqlite"         // registers sqlite
)

// patience is how long a wait goes on while no message makes progress.
const patience = 2 * time.Minute

// Build compiles the workers' program into dir, and returns its path.
func Build(ctx context.Context, dir string) (string, error) {
	return testchild.Build(ctx, dir, "github.com/anymq/anymq/test/workload/cmd/worker")
}

// A Run is a set of workers in a fresh namespace. One goroutine drives it.
type Run struct {
	// Namespace is where the run's topics and groups are.
	Namespace string
	// Lateness is added to the two minutes that a wait goes on while no message makes progress.
	Lateness time.Duration

	program, url string
	shape        Shape
	journal      *os.File
	read         chan struct{}
	workers      []*Worker
	nextID       int

	mu      sync.Mutex
	ledger  *Ledger
	watcher func(Event)
	failure error
}

// NewRun prepares a run on the broker at url, with the program from [Build]. The caller must close it.
func NewRun(program, url string, shape Shape) (*Run, error) {
	events, journal, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	r := &Run{
		Namespace: "system-" + rand.Text()[:8],
		program:   program, url: url, shape: shape,
		journal: journal, read: make(chan struct{}), ledger: newLedger(shape), nextID: 1,
	}
	go r.readJournal(events)
	return r, nil
}

func (r *Run) readJournal(events *os.File) {
	defer close(r.read)
	defer events.Close()
	for lines := bufio.NewScanner(events); lines.Scan(); {
		e, err := parseEvent(lines.Text())
		r.mu.Lock()
		r.failure = cmp.Or(r.failure, err)
		r.ledger.record(e)
		if r.watcher != nil {
			r.watcher(e)
		}
		r.mu.Unlock()
	}
}

// Watch has every later event shown to watcher, which never runs at the same time as a function given to Look or Await.
func (r *Run) Watch(watcher func(Event)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.watcher = watcher
}

// Look calls look with the ledger, once the ledger holds every event that was written before the call. To know when
// that is, it writes an event of its own and waits to read it back.
func (r *Run) Look(look func(*Ledger)) {
	r.mu.Lock()
	marks := r.ledger.Count(flushed, Anyone)
	r.mu.Unlock()
	Event{Kind: flushed, Client: -1}.write(r.journal)
	for done := false; !done; time.Sleep(time.Millisecond) {
		r.mu.Lock()
		if done = r.ledger.Count(flushed, Anyone) > marks; done {
			look(r.ledger)
		}
		r.mu.Unlock()
	}
}

// Await waits until done is true. It fails if a worker ends by itself, or if no message makes progress for long.
func (r *Run) Await(ctx context.Context, what string, done func(*Ledger) bool) error {
	progress, deadline := -1, time.Time{}
	for ; ; time.Sleep(10 * time.Millisecond) {
		r.mu.Lock()
		ok, now, err := done(r.ledger), r.ledger.confirmed+r.ledger.finished, r.failure
		r.mu.Unlock()
		if now > progress {
			progress, deadline = now, time.Now().Add(patience+r.Lateness)
		}
		if err = cmp.Or(err, r.checkWorkers(), ctx.Err()); err == nil && ok {
			return nil
		}
		if err == nil && time.Now().After(deadline) {
			err = fmt.Errorf("no progress for %v\n%s", patience+r.Lateness, r.Describe())
		}
		if err != nil {
			return fmt.Errorf("waiting for %s: %w", what, err)
		}
	}
}

// AwaitAll waits until n messages are confirmed, and each was handled or rejected.
func (r *Run) AwaitAll(ctx context.Context, n int) error {
	return r.Await(ctx, fmt.Sprint(n, " messages"), func(l *Ledger) bool { return l.confirmed >= n && l.pending == 0 })
}

// Totals sums up the ledger. Dead letters count once [Run.DeadLetters] has found them.
func (r *Run) Totals() (t Totals) {
	r.Look(func(l *Ledger) { t = l.totals() })
	return t
}

// Describe says which messages are missing or out of order, and how each worker's log ends.
func (r *Run) Describe() string {
	var text strings.Builder
	r.Look(func(l *Ledger) { fmt.Fprintln(&text, l.totals(), strings.Join(l.firstProblems(), "; ")) })
	for _, w := range r.workers {
		if log := w.child.Stderr(); log != "" && !w.stopped {
			fmt.Fprintf(&text, "worker %d:\n%s\n", w.ID, testserver.Tail(log))
		}
	}
	return text.String()
}

// Open opens a client of the caller's own in the run's namespace.
func (r *Run) Open(ctx context.Context) (*anymq.Client, error) {
	return anymq.Open(ctx, r.url, &anymq.Options{Namespace: r.Namespace})
}

// DeadLetters lists the groups' dead letters, and enters them in the ledger.
func (r *Run) DeadLetters(ctx context.Context, groups ...string) (letters []*api.DeadLetter, err error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	client, err := r.Open(ctx)
	if err != nil {
		return nil, err
	}
	defer client.Close(ctx)
	for _, group := range groups {
		for letter, err := range client.DeadLetters(ctx, group) {
			if err != nil {
				return nil, err
			}
			n, err := r.shape.numberOf(letter.Message)
			if err != nil {
				return nil, err
			}
			r.Look(func(l *Ledger) { l.history(n).dead = true })
			letters = append(letters, letter)
		}
	}
	return letters, nil
}

// numberOf fails unless m is one of the messages, unchanged.
func (s Shape) numberOf(m api.Message) (int, error) {
	n, err := strconv.Atoi(m.ID)
	if err != nil || n < 1 {
		return 0, fmt.Errorf("nobody sent a message with the ID %q", m.ID)
	}
	if sent := s.message(n); m.Topic != sent.Topic || m.Key != sent.Key || string(m.Body) != string(sent.Body) {
		return 0, fmt.Errorf("message %d arrived with topic %q, key %q and body %.40q", n, m.Topic, m.Key, m.Body)
	}
	return n, nil
}

// Close kills the workers that still run. It leaves the broker alone; see [Run.RemoveNamespace].
func (r *Run) Close() {
	for _, w := range r.workers {
		w.Kill()
	}
	r.journal.Close()
	<-r.read
}

// RemoveNamespace deletes all that a closed run created in the broker.
func (r *Run) RemoveNamespace() error {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	client, err := r.Open(ctx)
	if err != nil {
		return err
	}
	return errors.Join(client.DeleteNamespace(ctx), client.Close(ctx))
}
