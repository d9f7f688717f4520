package link

import (
	"strconv"
	"sync"

	amqp "github.com/rabbitmq/amqp091-go"
)

// Subscription is a basic.consume whose deliveries go straight from the socket to a function.
// amqp091 would allocate each body twice, make some thirty more allocations, and pass the
// message through two goroutines. It still starts and cancels the consumer.
type Subscription struct {
	Tag     string
	channel *Channel
	deliver func(*amqp.Delivery)
	// library gets no deliveries, and is closed by amqp091 when the consumer has ended.
	library <-chan amqp.Delivery
}

// Subscribe starts a consumer with a prefetch of its own, and a tag that starts with label.
// deliver may be called before it returns. It runs on the goroutine that reads the connection,
// so it must not wait for the broker, and it must copy the Delivery to keep it.
func (ch *Channel) Subscribe(queue, label string, prefetch int, args amqp.Table, deliver func(*amqp.Delivery)) (*Subscription, error) {
	err := ch.setPrefetch(prefetch)
	if err != nil {
		return nil, err
	}
	s := &Subscription{channel: ch, deliver: deliver}
	ch.Conn.subscriptions.add(s, label)
	if s.library, err = ch.Consume(queue, s.Tag, false, false, false, false, args); err != nil {
		ch.Conn.subscriptions.remove(s)
		return nil, err
	}
	return s, nil
}

// Wait blocks until either side has cancelled the consumer, or its channel has closed. After a
// cancel, all its deliveries have been made. The owner must call it, to free the subscription.
func (s *Subscription) Wait() {
	<-s.library
	s.channel.Conn.subscriptions.remove(s)
}

// subscriptions holds a connection's subscriptions by their tags. These are unique in the
// connection, since amqp091 does not tell a channel's number.
type subscriptions struct {
	mu    sync.Mutex
	byTag map[string]*Subscription
	added int
}

func (all *subscriptions) add(s *Subscription, label string) {
	all.mu.Lock()
	defer all.mu.Unlock()
	if all.byTag == nil {
		all.byTag = map[string]*Subscription{}
	}
	all.added++
	s.Tag = label + "-" + strconv.Itoa(all.added)
	all.byTag[s.Tag] = s
}

func (all *subscriptions) remove(s *Subscription) {
	all.mu.Lock()
	defer all.mu.Unlock()
	delete(all.byTag, s.Tag)
}

func (all *subscriptions) find(tag []byte) *Subscription {
	all.mu.Lock()
	defer all.mu.Unlock()
	return all.byTag[string(tag)]
}
