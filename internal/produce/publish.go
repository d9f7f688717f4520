package produce

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/anymq/anymq/api"
)

// A batch goes out in parts, each with a send timeout of its own, so that a large
// one does not fail on a broker that is slow but steady.
const (
	partSize      = 1000
	partsInFlight = 2
	// partBytes ends a part of SendBatch early, since the broker idles while the first is copied.
	partBytes = 2 << 20
)

// SendBatch implements [api.Producer]. It prepares each part just before it goes out, so
// that it holds few copies, and has little to undo when ctx ends.
func (p *Producer) SendBatch(ctx context.Context, ms []api.Message) ([]string, error) {
	ids, errs := make([]string, len(ms)), make([]error, len(ms))
	line := pipeline{producer: p}
	for start := 0; start < len(ms); {
		if err := line.makeRoom(ctx); err != nil {
			fill(errs[start:], err)
			break
		}
		end := start + partLength(ms[start:])
		partIDs, partErrs := ids[start:end], errs[start:end]
		prepared, positions := p.PrepareAll(ctx, ms[start:end], partErrs)
		line.send(ctx, prepared, func(results []error) {
			for j, err := range results {
				partIDs[positions[j]], partErrs[positions[j]] = prepared[j].ID, err
				prepared[j].Finish(err)
			}
		})
		start = end
	}
	line.drain()
	return ids, BatchError(errs)
}

// partLength is how many of the messages make the next part.
func partLength(ms []api.Message) (n int) {
	for bytes := 0; n < min(len(ms), partSize) && bytes < partBytes; n++ {
		bytes += len(ms[n].Body)
	}
	return n
}

// Publish sends prepared messages and returns the result of each. It leaves
// finishing them to the caller.
func (p *Producer) Publish(ctx context.Context, prepared []Prepared) []error {
	errs := make([]error, len(prepared))
	line := pipeline{producer: p}
	for start := 0; start < len(prepared); start += partSize {
		if err := line.makeRoom(ctx); err != nil {
			fill(errs[start:], err)
			break
		}
		line.send(ctx, prepared[start:min(start+partSize, len(prepared))], func(results []error) { copy(errs[start:], results) })
	}
	line.drain()
	return errs
}

// pipeline holds the parts of one batch that are in flight.
type pipeline struct {
	producer *Producer
	parts    []*part
	timedOut error
}

type part struct {
	bound    *deadline
	errs     []error
	confirms sync.WaitGroup
	report   func(results []error)
}

// makeRoom waits until another part may go out, or says why no more will.
func (l *pipeline) makeRoom(ctx context.Context) error {
	if len(l.parts) == partsInFlight {
		l.awaitOldest()
	}
	if l.timedOut != nil {
		return notSent(l.timedOut)
	}
	return l.producer.admit(ctx)
}

// send starts a part. report runs within a later makeRoom or drain.
func (l *pipeline) send(ctx context.Context, prepared []Prepared, report func(results []error)) {
	if len(prepared) == 0 {
		return
	}
	next := &part{bound: l.producer.deadlines.acquire(ctx, time.Now()), errs: make([]error, len(prepared)), report: report}
	next.confirms.Add(len(prepared))
	l.parts = append(l.parts, next)
	l.producer.broker.Publish(next.bound.ctx, Outgoing(prepared), func(i int, err error) {
		next.errs[i] = err
		next.confirms.Done()
	})
}

func (l *pipeline) drain() {
	for len(l.parts) > 0 {
		l.awaitOldest()
	}
}

func (l *pipeline) awaitOldest() {
	oldest := l.parts[0]
	l.parts = l.parts[1:]
	oldest.confirms.Wait()
	if err := oldest.bound.ctx.Err(); err != nil && slices.ContainsFunc(oldest.errs, func(err error) bool { return err != nil }) {
		l.timedOut = err
	}
	l.producer.deadlines.release(oldest.bound)
	oldest.report(oldest.errs)
}
