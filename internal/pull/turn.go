package pull

import "context"

// turn is a lock that is held across calls to the broker or the application, so
// waiting for it must end with a context.
type turn chan struct{}

func newTurn() turn { return make(turn, 1) }

func (t turn) tryTake() bool {
	select {
	case t <- struct{}{}:
		return true
	default:
		return false
	}
}

// take gets a free turn even if ctx has ended.
func (t turn) take(ctx context.Context) bool {
	if t.tryTake() {
		return true
	}
	select {
	case t <- struct{}{}:
		return true
	case <-ctx.Done():
		return false
	}
}

func (t turn) release() { <-t }

// signal tells one goroutine to look at the state again.
type signal chan struct{}

func newSignal() signal { return make(signal, 1) }

func (s signal) raise() {
	select {
	case s <- struct{}{}:
	default:
	}
}
