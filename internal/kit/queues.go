package kit

import (
	"hash/fnv"
	"slices"

	"github.com/anymq/anymq/api"
	"github.com/anymq/anymq/driver"
)

// EvenShare cuts a list of queues into a run for each member, and returns where the
// run of the member with that rank starts, and its size. The first runs are one longer
// if the queues do not divide evenly, as with RocketMQ's own clients.
func EvenShare(queues, members, rank int) (from, size int) {
	size, extra := queues/members, queues%members
	from = rank*size + min(rank, extra)
	if rank < extra {
		size++
	}
	return from, size
}

// HasQueue reports whether q is in a list that is sorted by [driver.CompareQueues].
func HasQueue(sorted []api.Queue, q api.Queue) bool {
	_, found := slices.BinarySearchFunc(sorted, q, driver.CompareQueues)
	return found
}

// QueueOfKey returns which of a topic's queues a key goes to. The SQL tables depend on it,
// so it is a stored format.
func QueueOfKey(key string, queues int) int {
	h := fnv.New32a()
	_, _ = h.Write([]byte(key))
	// FNV's low bits depend only on the low bits of each byte, so fold the rest in.
	sum := h.Sum32()
	return int((sum>>16^sum)&0xffff) % queues
}
