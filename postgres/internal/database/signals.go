package database

import (
	"context"
	"fmt"
	"hash/crc32"
	"strconv"
	"strings"
	"sync"

	"github.com/anymq/anymq/internal/kit/sqlbroker/sqldb"
)

// maxSignals fit in a notification, which must be under 8,000 bytes.
const maxSignals = 500

// channelOf returns the channel of a namespace's signals. Its name is hashed, since it must be under 64 bytes.
func channelOf(namespace string) string {
	return fmt.Sprintf("anymq_%08x", crc32.ChecksumIEEE([]byte(namespace)))
}

// unsentSignals merges the signals that wait for the next notification.
type unsentSignals struct {
	mu      sync.Mutex
	signals map[sqldb.Signal]struct{}
	some    context.Context
	added   context.CancelFunc
}

func newUnsentSignals() *unsentSignals {
	u := new(unsentSignals)
	u.take()
	return u
}

func (u *unsentSignals) add(signals []sqldb.Signal) {
	if len(signals) == 0 {
		return
	}
	u.mu.Lock()
	defer u.mu.Unlock()
	for _, signal := range signals {
		if len(u.signals) <= maxSignals { // one more already stands for all
			u.signals[signal] = struct{}{}
		}
	}
	u.added()
}

// waiting returns a context that ends as soon as there is a signal to take. It is a context because
// nothing else can interrupt a wait for notifications.
func (u *unsentSignals) waiting() context.Context {
	u.mu.Lock()
	defer u.mu.Unlock()
	return u.some
}

func (u *unsentSignals) take() map[sqldb.Signal]struct{} {
	u.mu.Lock()
	defer u.mu.Unlock()
	taken := u.signals
	u.signals = map[sqldb.Signal]struct{}{}
	u.some, u.added = context.WithCancel(context.Background())
	return taken
}

// encodeSignals returns a notification's payload: numbers in base 36, with a space after each.
func encodeSignals(signals map[sqldb.Signal]struct{}) (payload []byte) {
	if len(signals) > maxSignals {
		signals = map[sqldb.Signal]struct{}{sqldb.Everything: {}}
	}
	for signal := range signals {
		payload = append(strconv.AppendInt(payload, int64(signal), 36), ' ')
	}
	return payload
}

func decodeSignals(payload string, hear func(sqldb.Signal)) {
	for word := range strings.FieldsSeq(payload) {
		if n, err := strconv.ParseInt(word, 36, 64); err == nil {
			hear(sqldb.Signal(n))
		}
	}
}
