package memory

// smallBuffer is the capacity below which a buffer is not worth shrinking.
const smallBuffer = 1024

// deque is a ring buffer that shrinks as it empties. Its zero value is empty.
type deque[T any] struct {
	ring []T // its length is a power of two
	head int
	len  int
}

func (d *deque[T]) at(i int) *T { return &d.ring[(d.head+i)&(len(d.ring)-1)] }

func (d *deque[T]) pushBack(v T) {
	d.grow()
	*d.at(d.len) = v
	d.len++
}

func (d *deque[T]) pushFront(v T) {
	d.grow()
	d.head = (d.head - 1) & (len(d.ring) - 1)
	d.ring[d.head] = v
	d.len++
}

func (d *deque[T]) popFront() T {
	var zero T
	v := d.ring[d.head]
	d.ring[d.head] = zero
	d.head = (d.head + 1) & (len(d.ring) - 1)
	d.len--
	if len(d.ring) > smallBuffer && d.len < len(d.ring)/8 {
		d.resize(len(d.ring) / 4)
	}
	return v
}

func (d *deque[T]) grow() {
	if d.len == len(d.ring) {
		d.resize(max(2*d.len, 8))
	}
}

func (d *deque[T]) resize(size int) {
	ring := make([]T, size)
	n := copy(ring[:d.len], d.ring[d.head:])
	copy(ring[n:d.len], d.ring)
	d.ring, d.head = ring, 0
}
