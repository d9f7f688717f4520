package deadletter

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/anymq/anymq/internal/kit"
	"github.com/anymq/anymq/rabbit/internal/format"
	"github.com/anymq/anymq/rabbit/internal/link"
	"github.com/anymq/anymq/rabbit/internal/publish"
)

const (
	// A pass asks for messages in rounds of about this size.
	roundBytes    = 4 << 20
	firstRound    = 4
	maxRound      = 2048
	roundPatience = time.Second
	// handbackPatience is how long to wait for the last pass's messages to return.
	// They never do if someone else is consuming the queue.
	handbackPatience = 2 * time.Second
)

// pass is one reading of a dead-letter queue. The letters that it does not remove go
// back with the session's channel.
//
// A quorum queue counts each such return, and deletes a letter at its delivery limit, which
// a policy can lower on our queues too. So a letter that has a count is replaced: a copy is
// stored and confirmed, and then the letter is acked. So is each letter after it, which keeps
// their order. A classic queue has no counts, and is left as it is.
type pass struct {
	names   format.Names
	sender  Sender
	session *link.Session
	group   format.Group
	// checkWrite fails if copies cannot be stored now.
	checkWrite func() error

	// replacing says that a letter with a count has been seen.
	replacing bool
	// seen holds the numbered letters so far, and whether each was removed. One comes twice
	// if an earlier pass died between a copy and its ack.
	seen map[letterID]bool
	// copies counts the copies that this pass has stored, and has not met again.
	copies map[letterID]int
	// rounds counts the consumers so far.
	rounds int
}

// run shows each the letters that the queue has now, a round at a time.
func (p *pass) run(ctx context.Context, each func([]*heldLetter) error) error {
	s, queue := p.session, p.group.DeadQueue
	p.seen, p.copies = map[letterID]bool{}, map[letterID]int{}
	q, err := InspectUnheld(ctx, s, queue)
	if err == nil && q.Messages == 0 {
		q.Messages, err = s.CountByGet(queue)
	}
	if err == nil && q.Messages > 0 {
		if err = p.takeRounds(ctx, queue, q.Messages, each); !s.Channel.IsClosed() {
			err = cmp.Or(err, SyncAcks(s, queue))
		}
	}
	return err
}

// takeRounds sees that the queue counts a consumer for as long as letters are held, so that
// the next pass waits for them, and nobody takes the rest for all there is.
func (p *pass) takeRounds(ctx context.Context, queue string, left int, each func([]*heldLetter) error) error {
	s, size := p.session, min(firstRound, left)
	next, err := p.openRound(s.Channel, size)
	for err == nil && left > 0 {
		consumer := next
		var round []amqp.Delivery
		if round, err = takeRound(ctx, s, consumer, queue, min(size, left)); err != nil || len(round) == 0 {
			break
		}
		bytes := 1
		for i := range round {
			bytes += len(round[i].Body) + format.SizeOf(round[i].Headers)
		}
		letters := p.hold(round...)
		left -= len(letters)
		if size = min(max(len(round)*roundBytes/bytes, 1), 4*size, maxRound, left); size > 0 {
			next, err = p.openRound(consumer.Channel, size)
		}
		// The last consumer stays, unless acks would have it take the copies. A quorum queue
		// counts a cancelled one while it holds something.
		if err == nil && (left > 0 || p.replacing || slices.ContainsFunc(round, format.HasCount)) {
			err = consumer.Cancel(func(d *amqp.Delivery) {
				late := p.hold(*d)
				letters, left = append(letters, late...), left-len(late)
			})
		}
		if err == nil {
			err = p.show(ctx, letters, each)
		}
	}
	return err
}

// hold leaves out this pass's own copies, which just go back with the channel. One comes ahead of
// older letters if it has a priority, as it may in someone else's queue.
func (p *pass) hold(round ...amqp.Delivery) (letters []*heldLetter) {
	for i := range round {
		if l := holdLetter(p.names, &round[i], p.group, p.session.Conn.FrameMax()); p.copies[l.id] > 0 && !l.Redelivered {
			p.copies[l.id]--
		} else {
			letters = append(letters, l)
		}
	}
	return letters
}

func (p *pass) show(ctx context.Context, letters []*heldLetter, each func([]*heldLetter) error) error {
	var firsts []*heldLetter
	for _, l := range letters {
		if _, twice := p.seen[l.id]; !twice {
			if firsts = append(firsts, l); l.id.number != 0 {
				p.seen[l.id] = false
			}
		}
	}
	err := each(firsts)
	var due []*heldLetter
	for _, l := range letters {
		p.replacing = p.replacing || format.HasCount(*l.Delivery)
		switch {
		case l.removed && l.id.number != 0:
			p.seen[l.id] = true
		case l.removed:
		case p.seen[l.id]:
			err = cmp.Or(err, l.Ack(false))
		case p.replacing:
			due = append(due, l)
		}
	}
	return cmp.Or(err, p.replace(ctx, due))
}

// replace stores copies of letters, and acks the letters. If a queue of ours takes no copy,
// as in an alarm, the letters just go back: the queue has no delivery limit to speak of unless
// a policy sets one, and discarding its letters may be the way to end the alarm.
func (p *pass) replace(ctx context.Context, letters []*heldLetter) (failure error) {
	if len(letters) == 0 || p.checkWrite() != nil {
		return nil
	}
	requests := make([]publish.Request, len(letters))
	for i, l := range letters {
		l.addressCopy(&requests[i], p.group)
		p.seen[l.id] = false
	}
	errs := p.sender.Send(ctx, requests)
	for i, l := range letters {
		switch {
		case errs == nil || errs[i] == nil:
			p.copies[l.id]++
			failure = cmp.Or(failure, l.Ack(false))
		case p.group.Foreign || ctx.Err() != nil:
			failure = cmp.Or(failure, fmt.Errorf("putting a listed dead letter back: %w", errs[i]))
		}
	}
	return failure
}

// InspectUnheld is [link.Session.Inspect], after a wait for the queue's consumers to go.
func InspectUnheld(ctx context.Context, s *link.Session, queue string) (amqp.Queue, error) {
	q, err := s.Inspect(queue)
	for deadline := time.Now().Add(handbackPatience); err == nil && q.Consumers > 0 && time.Now().Before(deadline); {
		if !kit.Sleep(ctx, 10*time.Millisecond) {
			return q, ctx.Err()
		}
		q, err = s.Inspect(queue)
	}
	return q, err
}

// SyncAcks returns once a queue has the channel's acks, which a close could drop.
func SyncAcks(s *link.Session, queue string) error {
	return s.Do(func(ch *link.Channel) error {
		// The first may overtake acks that the broker's side of the channel has kept.
		for range 2 {
			if _, _, err := ch.Get(queue, false); err != nil {
				return err
			}
		}
		return nil
	})
}

// openRound starts a consumer of size messages, on the channel that holds the earlier rounds.
// The tags rise, because RabbitMQ 3 puts the consumers' messages back in the order of their tags.
func (p *pass) openRound(holding *link.Channel, size int) (c *link.Consumer, err error) {
	p.rounds++
	err = p.session.Do(func(ch *link.Channel) (err error) {
		if ch != holding {
			return link.ErrCancelled // what was held has gone back
		}
		c, err = ch.StartConsumer(p.group.DeadQueue, fmt.Sprintf("anymq-%09d", p.rounds), size, nil)
		return err
	})
	return c, err
}

// takeRound waits for count messages, or fewer if someone else has removed them.
func takeRound(ctx context.Context, s *link.Session, consumer *link.Consumer, queue string, count int) (round []amqp.Delivery, err error) {
	for idle := 0; err == nil && len(round) < count && idle < 2; {
		brief, cancel := context.WithTimeout(ctx, roundPatience)
		var d *amqp.Delivery
		d, err = consumer.Next(brief)
		cancel()
		if err == nil {
			round, idle = append(round, *d), 0
		} else if ctx.Err() == nil && errors.Is(err, context.DeadlineExceeded) {
			var q amqp.Queue
			if q, err = s.Inspect(queue); q.Messages == 0 {
				idle++
			}
		}
	}
	return round, err
}
