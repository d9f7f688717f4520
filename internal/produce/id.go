package produce

import (
	"encoding/binary"
	"math/rand/v2"
	"sync/atomic"
	"time"

	"github.com/google/uuid"
)

// lastStamp is the time in the latest ID: Unix milliseconds, and then 12 bits for their fraction.
var lastStamp atomic.Int64

// newID returns a version 7 UUID, which sorts after the process's earlier ones. [uuid.NewV7] would
// read the clock again and allocate, which together cost a fifth of a send to memory.
func newID(now time.Time) string {
	stamp := now.UnixMilli()<<12 | int64(now.Nanosecond()%1e6)>>8
	for {
		last := lastStamp.Load()
		if stamp = max(stamp, last+1); lastStamp.CompareAndSwap(last, stamp) {
			break
		}
	}
	const version, variant = 7 << 12, 1 << 63
	var id uuid.UUID
	binary.BigEndian.PutUint64(id[:8], uint64(stamp>>12<<16|version|stamp&0xfff))
	binary.BigEndian.PutUint64(id[8:], variant|rand.Uint64()>>2)
	return id.String()
}
