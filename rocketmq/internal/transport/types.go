package transport

import "time"

// Queue is a topic's queue on one broker.
type Queue struct {
	Topic string
	ID    int
}

// Outgoing is a message to store. Its body is never empty.
type Outgoing struct {
	// Properties are in the broker's stored form: name, 0x01, value, 0x02.
	Properties []byte
	Body       []byte
}

// Codec is how a producer compressed a body.
type Codec int

// The codecs. Any other value is one that is newer than this package.
const (
	Plain Codec = iota
	LZ4
	Zstd
	Zlib
	// Gzip has no number in the broker, and is known only by its first bytes.
	Gzip Codec = -1
)

// Message is a stored message. Its slices share the memory of a whole reply.
type Message struct {
	Queue  int
	Offset int64
	// Host and LogOffset place the message in a broker's commit log. Host is an
	// IP address and four bytes of port.
	Host      []byte
	LogOffset int64
	// BornAt and StoredAt are Unix milliseconds, by the sender's and the broker's clock.
	BornAt, StoredAt int64
	// Redeliveries counts the earlier leases that were not acked.
	Redeliveries int
	Properties   []byte
	Body         []byte
	Codec        Codec
	// Damaged says that the body does not match its checksum.
	Damaged bool
}

// Pulled is the result of a Pull.
type Pulled struct {
	Messages []Message
	// Next is where to go on, and First and End are the queue's bounds.
	Next, First, End int64
}

// GroupTopic is a consumer group of the broker, and a topic that it pops.
type GroupTopic struct {
	Group, Topic string
	// Ordered blocks each queue while it has messages out.
	Ordered bool
}

// AnyQueue lets the broker choose the queues of a Pop.
const AnyQueue = -1

// PopRequest asks for leases. A group with no offset starts at the first message.
type PopRequest struct {
	GroupTopic
	Queue     int
	Limit     int
	Invisible time.Duration
	// Wait is how long the broker waits for a message. That cannot be called off.
	Wait time.Duration
	// AttemptID, if it repeats that of the queue's last ordered Pop, replaces that
	// Pop without counting a delivery.
	AttemptID string
}

// Popped is the result of a Pop.
type Popped struct {
	Messages []Message
	// Handles has one for each message.
	Handles []Handle
	// Rest estimates the messages left.
	Rest int
	// At is the broker's clock, in Unix milliseconds.
	At int64
	// IgnoresSuspend says that the broker counts a delivery even for a message that is given back.
	IgnoresSuspend bool
}

// Handle identifies a lease.
type Handle struct {
	Checkpoint
	Offset int64
}

// Checkpoint is the broker's record of the leases that one Pop took from one queue.
type Checkpoint struct {
	Group, Topic string
	// Revived is 0 for the topic itself, and else the naming version of the retry
	// topic to which the broker moved the message when an earlier lease ran out.
	Revived            int
	Queue, ReviveQueue int
	Start              int64
	PopTime, Invisible int64
}

// Member is a consumer as the broker lists it.
type Member struct {
	ID, Group string
	Pops      bool
	Topics    []string
}

// Group is a consumer group's configuration.
type Group struct {
	Name    string
	Ordered bool
	// Entries are stored by the broker, which does not act on them.
	Entries []Entry
}

// Entry is one of the subscriptions in a group's configuration.
type Entry struct {
	Topic      string `json:"topic"`
	Type       string `json:"expressionType"`
	Expression string `json:"expression"`
	Version    int64  `json:"version"`
}

// Settings are those of a broker's settings that a client acts on.
type Settings struct {
	// Retention is the age from which the broker deletes any message.
	Retention time.Duration
	// MaxDelay is the longest that the timer accepts. It stores a waiting message
	// anew at least every TimerRoll.
	MaxDelay, TimerRoll time.Duration
	// FailsOver says that a replica becomes the master with no operator.
	FailsOver bool
	// ResetsOffsets says that the broker resets a group's offsets itself.
	ResetsOffsets bool

	// The rest are only reported. Version is the broker's release, as in 5.5.0, and the
	// others are flushDiskType, brokerRole, enableControllerMode, allAckInSyncStateSet,
	// timerWheelEnable, flushConsumerOffsetInterval and maxMessageSize.
	Version, FlushDisk, Role  string
	Controller, AllAck, Timer bool
	OffsetFlush               time.Duration
	MaxMessageBytes           int64
}
