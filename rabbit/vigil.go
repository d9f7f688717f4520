package rabbit

import (
	"context"
	"sync"
)

// vigil gives up shipments when their contexts end. Concurrent sends mostly have
// the same context, and watching it once is much cheaper than for each of them.
type vigil struct {
	giveUp func(context.Context, *shipment)

	mu      sync.Mutex
	watches map[<-chan struct{}]*watch
}

// watch is the unfinished shipments of one context.
type watch struct {
	vigil *vigil
	done  <-chan struct{}
	stop  func() bool
	// shipments is nil once the watch is over.
	shipments []*shipment
}

func (v *vigil) add(ctx context.Context, s *shipment) {
	done := ctx.Done()
	if done == nil {
		return
	}
	v.mu.Lock()
	defer v.mu.Unlock()
	w := v.watches[done]
	if w == nil {
		w = v.begin(ctx)
	}
	s.watch, s.place = w, len(w.shipments)
	w.shipments = append(w.shipments, s)
}

func (v *vigil) begin(ctx context.Context) *watch {
	w := &watch{vigil: v, done: ctx.Done()}
	v.watches[w.done] = w
	w.stop = context.AfterFunc(ctx, func() {
		v.mu.Lock()
		abandoned := w.shipments
		w.end()
		v.mu.Unlock()
		for _, s := range abandoned {
			v.giveUp(ctx, s)
		}
	})
	return w
}

func (w *watch) remove(s *shipment) {
	w.vigil.mu.Lock()
	defer w.vigil.mu.Unlock()
	last := len(w.shipments) - 1
	switch {
	case last > 0:
		moved := w.shipments[last]
		w.shipments[s.place], moved.place = moved, s.place
		w.shipments[last], w.shipments = nil, w.shipments[:last]
	case last == 0:
		w.stop()
		w.end()
	}
}

func (w *watch) end() {
	if w.shipments != nil {
		w.shipments = nil
		delete(w.vigil.watches, w.done)
	}
}
