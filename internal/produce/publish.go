package produce

import (
	"context"
	"slices"
	"sync"
)

// A batch goes out in parts, each with a send timeout of its own, so that a large
// one does not fail on a broker that is slow but steady.
const (
	partSize      = 1000
	partsInFlight = 2
)

type part struct {
	bound    *deadline
	errs     []error
	confirms sync.WaitGroup
}

// Publish sends prepared messages and returns the result of each. It leaves
// finishing them to the caller.
func (p *Producer) Publish(ctx context.Context, prepared []Prepared) []error {
	errs := make([]error, len(prepared))
	var flying []*part
	var expired context.Context
	land := func() {
		first := flying[0]
		flying = flying[1:]
		first.confirms.Wait()
		if first.bound.ctx.Err() != nil && slices.ContainsFunc(first.errs, func(err error) bool { return err != nil }) {
			expired = first.bound.ctx
		}
		p.deadlines.release(first.bound)
	}
	for start := 0; start < len(prepared); start += partSize {
		if len(flying) == partsInFlight {
			land()
		}
		if expired != nil {
			for i := start; i < len(errs); i++ {
				errs[i] = notSent(expired.Err())
			}
			break
		}
		end := min(start+partSize, len(prepared))
		next := &part{bound: p.deadlines.acquire(ctx), errs: errs[start:end]}
		next.confirms.Add(end - start)
		flying = append(flying, next)
		p.broker.Publish(next.bound.ctx, Outgoing(prepared[start:end]), func(i int, err error) {
			next.errs[i] = err
			next.confirms.Done()
		})
	}
	for len(flying) > 0 {
		land()
	}
	return errs
}
