package memory

import (
	"slices"
	"strconv"
	"time"

	"github.com/anymq/anymq/api"
	"github.com/anymq/anymq/driver"
	"github.com/anymq/anymq/internal/kit"
)

// message is shared by every group and log that has it, and never changes. The
// garbage collector frees it when the last of them lets go.
type message = driver.Outgoing

// everyTag is the route of the subscriptions that name no tag.
const everyTag = ""

type topic struct {
	spec   driver.StoredTopic
	used   bool // a message was sent to it; it then never counts as empty, as on RocketMQ
	queues []*queue
	routes map[string][]*group // by tag
	// patterned holds the groups that have a pattern, with all their tags. They are in no route.
	patterned []patternRoute
	delayed   map[string]int // how many wait for their DeliverAt, by tag
	nextQueue int            // the queue for the next message with no key
	spare     []message      // the unused part of the last block
	halves    []*half
}

type patternRoute struct {
	group *group
	tags  []string
}

// delayed is a message that waits for its DeliverAt, and is routed only then.
type delayed struct {
	topic   *topic
	message *message
}

func (d delayed) fallDue() {
	d.uncount()
	d.topic.route(d.message, d.message.DeliverAt)
}

func (d delayed) uncount() {
	t, m := d.topic, d.message
	if t.delayed[m.Tag]--; t.delayed[m.Tag] == 0 {
		delete(t.delayed, m.Tag)
	}
}

// topicFor finds the topic of a message, or says why it cannot be published.
func (s *store) topicFor(m *driver.Outgoing) (*topic, error) {
	t, err := s.topic(m.Topic)
	if err != nil {
		return nil, err
	}
	if m.Mandatory && !t.spec.Log && len(t.routes[everyTag]) == 0 && len(t.routes[m.Tag]) == 0 &&
		!slices.ContainsFunc(t.patterned, func(r patternRoute) bool { return driver.Selects(r.tags, m.Tag) }) {
		return nil, kit.Unroutable(&m.Message)
	}
	return t, nil
}

func (s *store) publish(t *topic, out *driver.Outgoing) {
	m := t.copyToHeap(out)
	t.used = true
	m.Mandatory = false // it applies to the send only, and consumers do not see it
	if !m.DeliverAt.IsZero() && m.DeliverAt.After(time.Now()) {
		s.delays.add(&event[delayed]{value: delayed{t, m}}, time.Duration(m.DeliverAt.UnixNano()))
		t.delayed[m.Tag]++
		return
	}
	var now time.Time
	if t.spec.Log {
		now = time.Now()
	}
	t.route(m, now)
}

// copyToHeap copies a message to the heap. Small ones share a block, which lives as
// long as any of them, so a waiting message can hold a few kilobytes more.
func (t *topic) copyToHeap(out *driver.Outgoing) *message {
	const block, smallBody = 8, 512
	if len(out.Body) > smallBody || out.Headers != nil {
		return new(*out)
	}
	if len(t.spare) == 0 {
		t.spare = make([]message, block)
	}
	m := &t.spare[0]
	*m, t.spare = *out, t.spare[1:]
	return m
}

// route gives a message to the log, as stored at the given time, and to each
// group that wants it.
func (t *topic) route(m *message, at time.Time) {
	q := t.queueFor(m.Key)
	if t.spec.Log {
		q.append(m, at)
	}
	for _, g := range t.routes[everyTag] {
		g.add(m, q.id)
	}
	if m.Tag != everyTag {
		for _, g := range t.routes[m.Tag] {
			g.add(m, q.id)
		}
	}
	for _, r := range t.patterned {
		if driver.Selects(r.tags, m.Tag) {
			r.group.add(m, q.id)
		}
	}
}

func (t *topic) queueFor(key string) *queue {
	if key == "" {
		q := t.queues[t.nextQueue]
		if t.nextQueue++; t.nextQueue == len(t.queues) {
			t.nextQueue = 0
		}
		return q
	}
	return t.queues[kit.QueueOfKey(key, len(t.queues))]
}

func (t *topic) update(spec driver.StoredTopic) {
	t.spec = spec
	for i := len(t.queues); i < spec.Queues; i++ {
		t.queues = append(t.queues, &queue{topic: t, id: api.Queue{Topic: spec.Name, ID: strconv.Itoa(i)}})
	}
}

func (t *topic) queueIDs() []api.Queue {
	ids := make([]api.Queue, len(t.queues))
	for i, q := range t.queues {
		ids[i] = q.id
	}
	return ids
}

func (t *topic) bind(g *group, tags []string) {
	if slices.ContainsFunc(tags, driver.IsPattern) {
		t.patterned = append(t.patterned, patternRoute{g, tags})
		return
	}
	for _, tag := range routeKeys(tags) {
		t.routes[tag] = append(t.routes[tag], g)
	}
}

func (t *topic) unbind(g *group, tags []string) {
	t.patterned = slices.DeleteFunc(t.patterned, func(r patternRoute) bool { return r.group == g })
	for _, tag := range routeKeys(tags) {
		t.routes[tag] = slices.DeleteFunc(t.routes[tag], func(other *group) bool { return other == g })
		if len(t.routes[tag]) == 0 {
			delete(t.routes, tag)
		}
	}
}

func routeKeys(tags []string) []string {
	if len(tags) == 0 {
		return []string{everyTag}
	}
	return tags
}
