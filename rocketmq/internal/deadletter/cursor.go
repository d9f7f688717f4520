package deadletter

import (
	"context"
	"slices"

	"github.com/anymq/anymq/rocketmq/internal/format"
	"github.com/anymq/anymq/rocketmq/internal/parallel"
	"github.com/anymq/anymq/rocketmq/internal/topology"
	"github.com/anymq/anymq/rocketmq/internal/transport"
)

// maxAhead bounds the requests of a cursor, each of which brings at most 32 letters.
const maxAhead = 7

// cursor reads a group's dead letters on one broker. A broker cannot delete one message,
// so a second queue lists the removed. A removal is younger than its letter, so retention
// never deletes it first.
type cursor struct {
	broker transport.Broker
	topic  topology.DeadLetterTopic
	// The letters from next up to end are yet to be pulled.
	next, end int64
	removed   map[int64]bool
	// page holds those that are pulled and not yet visited.
	page []transport.Message
	// ahead is how many requests the next pull makes beyond its first.
	ahead int
}

func (c *cursor) queue(id int) transport.Queue { return transport.Queue{Topic: c.topic.Name, ID: id} }

// open finds the letters' bounds, and reads all the removals.
func (c *cursor) open(ctx context.Context) error {
	if err := c.broker.AwaitIndexed(ctx); err != nil {
		return err
	}
	var err error
	if c.next, err = c.broker.FirstOffset(ctx, c.queue(format.LetterQueue)); err != nil {
		return err
	}
	if c.end, err = c.broker.EndOffset(ctx, c.queue(format.LetterQueue)); err != nil || !c.topic.Removable {
		return err
	}
	for offset, end := int64(0), int64(1); offset < end && c.next < c.end; {
		pulled, err := c.broker.Pull(ctx, c.topic.PullAs, c.queue(format.RemovalQueue), offset, transport.MaxPop, 0)
		if err != nil {
			return err
		}
		for _, m := range pulled.Messages {
			for _, removed := range format.ParseRemoval(m.Body) {
				if removed >= c.next && removed < c.end {
					c.removed[removed] = true
				}
			}
		}
		offset, end = max(pulled.Next, offset+1), pulled.End
	}
	return nil
}

// fill pulls until the page has a letter, or there is none left.
func (c *cursor) fill(ctx context.Context) error {
	for len(c.page) == 0 {
		for c.removed[c.next] {
			c.next++
		}
		if c.next >= c.end {
			return nil
		}
		if err := c.pull(ctx); err != nil {
			return err
		}
		c.page = slices.DeleteFunc(c.page, func(m transport.Message) bool { return m.Offset >= c.end || c.removed[m.Offset] })
	}
	return nil
}

// pull reads consecutive stretches of letters side by side. The broker cuts a stretch of
// large letters short, and then the later ones are dropped and the next pull asks for one.
func (c *cursor) pull(ctx context.Context) error {
	var starts []int64
	for start := c.next; start < c.end && len(starts) <= c.ahead; start += transport.MaxPop {
		starts = append(starts, start)
	}
	stretches := make([]transport.Pulled, len(starts))
	if err := parallel.Each(starts, func(i int, start int64) (err error) {
		stretches[i], err = c.broker.Pull(ctx, c.topic.PullAs, c.queue(format.LetterQueue), start, transport.MaxPop, 0)
		return err
	}); err != nil {
		return err
	}
	c.ahead = min(2*c.ahead+1, maxAhead)
	for i, pulled := range stretches {
		c.page, c.next = append(c.page, pulled.Messages...), max(pulled.Next, c.next+1)
		if c.next != starts[i]+transport.MaxPop {
			c.ahead = 0
			break
		}
	}
	return nil
}
