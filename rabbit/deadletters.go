package rabbit

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/anymq/anymq/api"
	"github.com/anymq/anymq/driver"
	"github.com/anymq/anymq/rabbit/internal/link"
)

// A queue can only be read by holding its messages, which hides them from other
// readers. So a visit copies the dead letters out under a lock, gives them back,
// and shows the application the copy. A second pass under the lock does what it
// asked for. No lock is held while the application runs, so visits may even nest.
const (
	// A pass asks for messages in rounds of about this size.
	roundBytes    = 8 << 20
	firstRound    = 4
	maxRound      = 2048
	roundPatience = time.Second
	// handbackPatience is how long a pass waits for the last one's messages to
	// return. They never do if someone else is consuming the queue.
	handbackPatience = 2 * time.Second
)

// DeadLetters implements [driver.Broker].
func (b *broker) DeadLetters(ctx context.Context, name string, visit func(*api.DeadLetter) driver.DeadAction) error {
	g, err := b.findGroup(ctx, name)
	if err != nil || g.Kind == pullGroup {
		return err
	}
	if b.deadQueue(name) == "" {
		return errAttached("list dead letters that it rejects")
	}
	var copies *spool
	defer func() { copies.close() }()
	err = b.exclusively(ctx, b.names.lock("dead", name), func(ctx context.Context, s *session) error {
		copies.close()
		copies = &spool{}
		return b.passOver(ctx, s, g, func(round []amqp.Delivery) error {
			for i := range round {
				if err := copies.add(letterFingerprint(&round[i]), b.decodeDead(&round[i], name)); err != nil {
					return err
				}
			}
			return nil
		})
	})
	if err != nil {
		return err
	}
	// Identical letters from a plain client share a fingerprint.
	actions := map[string][]driver.DeadAction{}
	for _, item := range copies.oldestFirst() {
		if ctx.Err() != nil {
			return interrupted(ctx, api.ErrUnavailable, nil)
		}
		letter, err := copies.read(item)
		if err != nil {
			return err
		}
		action := visit(letter)
		if action == driver.Stop {
			break
		}
		if action != driver.Keep {
			actions[item.fingerprint] = append(actions[item.fingerprint], action)
		}
	}
	if len(actions) == 0 {
		return nil
	}
	return b.exclusively(ctx, b.names.lock("dead", name), func(ctx context.Context, s *session) error {
		seen := map[string]int{}
		for key := range actions { // an earlier try may have spent some
			actions[key] = slices.DeleteFunc(actions[key], func(a driver.DeadAction) bool { return a == driver.Keep })
		}
		return b.passOver(ctx, s, g, func(round []amqp.Delivery) error { return b.act(ctx, g, round, actions, seen) })
	})
}

// letterFingerprint covers all that a visitor can tell two letters apart by, since
// a foreign one may have no ID.
func letterFingerprint(d *amqp.Delivery) string {
	headers := amqp.Table{}
	maps.Copy(headers, d.Headers)
	delete(headers, headerDeliveryCount)
	delete(headers, headerAcquiredCount)
	sum := sha256.New()
	fmt.Fprintf(sum, "%q %d %d %#v", []string{
		fingerprint(d), d.Exchange, d.RoutingKey, d.ContentType, d.ContentEncoding, d.CorrelationId, d.ReplyTo, d.Type, d.UserId, d.AppId,
	}, d.Priority, d.Timestamp.Unix(), headers)
	return string(sum.Sum(nil)[:16])
}

func (b *broker) decodeDead(d *amqp.Delivery, group string) *api.DeadLetter {
	lease := b.names.decode(d)
	letter := &api.DeadLetter{
		Message: lease.Message, Group: group, SentAt: lease.SentAt,
		Attempts: countOf(d.Headers[headerDeadAttempts]), Cause: text(d.Headers[headerDeadCause]),
		Reason: cmp.Or(api.Reason(text(d.Headers[headerDeadReason])), api.ReasonRejected),
	}
	if micros, ok := integerOf(d.Headers[headerDeadAt]); ok {
		letter.DeadAt = time.UnixMicro(micros)
	}
	return letter
}

// passOver shows each the messages that the dead-letter queue has now, a round
// at a time. Those that it does not ack go back with the session's channel.
func (b *broker) passOver(ctx context.Context, s *session, g group, each func([]amqp.Delivery) error) (err error) {
	queue := b.deadQueue(g.name)
	defer func() {
		if b.names.attached() && missing(err) {
			err = fmt.Errorf("%w: there is no dead-letter queue %q: %w", api.ErrInvalid, queue, err)
		}
		err = groupError(g.name, err)
	}()
	q, err := s.inspect(queue)
	for deadline := time.Now().Add(handbackPatience); err == nil && q.Consumers > 0 && time.Now().Before(deadline); {
		link.Sleep(ctx, 10*time.Millisecond)
		q, err = s.inspect(queue)
	}
	if err == nil && q.Messages == 0 {
		q.Messages, err = s.countByGet(queue)
	}
	for size, left := firstRound, q.Messages; err == nil && left > 0; {
		var round []amqp.Delivery
		f := &feed{ch: s.ch, tag: "anymq-" + strconv.Itoa(left)}
		if round, err = s.takeRound(ctx, f, queue, min(size, left)); err != nil || len(round) == 0 {
			break
		}
		// The last round's consumer stays until the channel closes, so the next pass
		// sees a consumer until the queue has all its messages back.
		if left -= len(round); left > 0 {
			err = f.stop(func(d *amqp.Delivery) { round, left = append(round, *d), left-1 })
		}
		if err == nil {
			err = each(round)
		}
		bytes := 1
		for i := range round {
			bytes += len(round[i].Body)
		}
		size = min(max(len(round)*roundBytes/bytes, 1), 4*size, maxRound)
	}
	if q.Messages > 0 && s.ch != nil && !s.ch.IsClosed() {
		err = cmp.Or(err, s.syncAcks(queue))
	}
	return err
}

// countByGet tells an empty queue from one that is busy or has no leader, which also counts zero.
func (s *session) countByGet(queue string) (messages int, err error) {
	err = s.do(func(ch *link.Channel) error {
		d, found, err := ch.Get(queue, false)
		if !found {
			return err
		}
		messages = int(d.MessageCount) + 1
		return d.Nack(false, true)
	})
	return messages, err
}

// syncAcks returns once a queue has the channel's acks, which a close could drop.
func (s *session) syncAcks(queue string) error {
	return s.do(func(ch *link.Channel) error {
		// The first may overtake acks that the broker's side of the channel has kept.
		for range 2 {
			if _, _, err := ch.Get(queue, false); err != nil {
				return err
			}
		}
		return nil
	})
}

// takeRound consumes count messages, or fewer if someone else has removed them.
func (s *session) takeRound(ctx context.Context, f *feed, queue string, count int) (round []amqp.Delivery, err error) {
	err = s.do(func(ch *link.Channel) (err error) {
		if ch != f.ch {
			return errCancelled // what was held has gone back
		}
		if err = ch.Qos(count, 0, false); err == nil {
			f.deliveries, err = ch.Consume(queue, f.tag, false, false, false, false, nil)
		}
		return err
	})
	for idle := 0; err == nil && len(round) < count && idle < 2; {
		brief, cancel := context.WithTimeout(ctx, roundPatience)
		var d *amqp.Delivery
		d, err = f.next(brief)
		cancel()
		if err == nil {
			round, idle = append(round, *d), 0
		} else if ctx.Err() == nil && errors.Is(err, context.DeadlineExceeded) {
			var q amqp.Queue
			if q, err = s.inspect(queue); q.Messages == 0 {
				idle++
			}
		}
	}
	return round, err
}

// act discards and redrives the letters of a round that actions lists. One that
// is redriven is then only to be discarded, should the pass have to be repeated.
func (b *broker) act(ctx context.Context, g group, round []amqp.Delivery, actions map[string][]driver.DeadAction, seen map[string]int) error {
	type chosen struct {
		*amqp.Delivery
		action *driver.DeadAction
	}
	var letters, redriven []chosen
	parcels := make([]parcel, 0, len(round))
	for i := range round {
		key := letterFingerprint(&round[i])
		if seen[key] >= len(actions[key]) {
			continue
		}
		letter := chosen{&round[i], &actions[key][seen[key]]}
		seen[key]++
		if letters = append(letters, letter); *letter.action == driver.Redrive {
			parcels, redriven = parcels[:len(parcels)+1], append(redriven, letter)
			b.wrapRedrive(&parcels[len(parcels)-1], g, letter.Delivery)
		}
	}
	errs := b.publisher.send(ctx, parcels)
	var failure error
	for i, letter := range redriven {
		switch {
		case errs == nil || errs[i] == nil:
			*letter.action = driver.Discard
		case errors.Is(errs[i], api.ErrUnknownTopic) || errors.Is(errs[i], api.ErrUnroutable):
			failure = unknownGroup(g.name, nil)
		default:
			failure = errs[i]
		}
	}
	for _, letter := range letters {
		if *letter.action != driver.Discard {
			continue
		}
		err := letter.Ack(false)
		if err == nil && exactSentAt(letter.Delivery).IsZero() {
			*letter.action = driver.Keep // a repeat could take its identical twin
		}
		failure = cmp.Or(err, failure)
	}
	return failure
}

func (b *broker) wrapRedrive(p *parcel, g group, d *amqp.Delivery) {
	m := b.names.decode(d).Message
	p.msg = recopy(d, &m)
	delete(p.msg.Headers, headerDeliverAt)
	delete(p.msg.Headers, headerExpiresAt)
	p.msg.Timestamp = time.Now()
	setTime(p.msg.Headers, headerSentAt, p.msg.Timestamp)
	queues := b.backlogQueues(g)
	if count := g.Queues[m.Topic]; count > 0 {
		if topic, ok := g.topics[m.Topic]; ok {
			count = min(count, topic.Queues)
		}
		queues = []string{b.names.ordered(g.name, api.Queue{Topic: m.Topic, ID: strconv.Itoa(queueOfSlot(b.slots.slot(m.Key), count))})}
	}
	p.addressTo(g, slices.Concat(queues, []string{""})[0])
}
