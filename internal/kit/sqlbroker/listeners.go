package sqlbroker

import (
	"context"
	"sync"
	"time"

	"github.com/anymq/anymq/internal/kit"
	"github.com/anymq/anymq/internal/kit/sqlbroker/sqldb"
)

// listeners passes the database's signals to the calls that wait for them.
type listeners struct {
	mu       sync.Mutex
	bySignal map[sqldb.Signal]map[*listener]struct{}
}

// listener remembers a signal until its next wait, so a call that listens before it
// looks at the tables misses nothing.
type listener struct {
	of      *listeners
	signals []sqldb.Signal
	heard   kit.WakeOne
}

func (ls *listeners) add(signals ...sqldb.Signal) *listener {
	l := &listener{of: ls, signals: signals, heard: kit.NewWakeOne()}
	ls.mu.Lock()
	defer ls.mu.Unlock()
	if ls.bySignal == nil {
		ls.bySignal = map[sqldb.Signal]map[*listener]struct{}{}
	}
	for _, s := range signals {
		if ls.bySignal[s] == nil {
			ls.bySignal[s] = map[*listener]struct{}{}
		}
		ls.bySignal[s][l] = struct{}{}
	}
	return l
}

func (ls *listeners) wake(s sqldb.Signal) {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	for l := range ls.bySignal[s] {
		l.heard.Wake()
	}
	if s == sqldb.Everything {
		for _, set := range ls.bySignal {
			for l := range set {
				l.heard.Wake()
			}
		}
	}
}

func (l *listener) stop() {
	l.of.mu.Lock()
	defer l.of.mu.Unlock()
	for _, s := range l.signals {
		if delete(l.of.bySignal[s], l); len(l.of.bySignal[s]) == 0 {
			delete(l.of.bySignal, s)
		}
	}
}

// wait returns at a signal, after d, or when ctx ends.
func (l *listener) wait(ctx context.Context, d time.Duration) {
	select {
	case <-l.heard:
	case <-time.After(d):
	case <-ctx.Done():
	}
}
