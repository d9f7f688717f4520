package pull

import (
	"sync"

	"github.com/anymq/anymq/internal/kit"
)

// arrivals passes a stream's records from the connection, which must never wait, to their
// reader. The consumer's prefetch bounds them.
type arrivals struct {
	// wake follows each change.
	wake kit.WakeOne

	mu      sync.Mutex
	records []record
	ended   bool
}

func (a *arrivals) add(rec *record) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.records = append(a.records, *rec); len(a.records) == 1 {
		a.wake.Wake()
	}
}

// end says that no more will come.
func (a *arrivals) end() {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.ended = true
	a.wake.Wake()
}

// take returns all that have arrived, in exchange for the last call's slice.
func (a *arrivals) take(used []record) (records []record, ended bool) {
	clear(used)
	a.mu.Lock()
	defer a.mu.Unlock()
	records, a.records = a.records, used[:0]
	return records, a.ended
}
