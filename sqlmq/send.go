package sqlmq

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/cenkalti/backoff/v5"

	"github.com/anymq/anymq/api"
)

// A failure is a message that was not confirmed.
type failure struct {
	*record
	err error
	// own is false if the producer failed the whole call, and not this message.
	own bool
}

// sendInOrder sends a batch in waves that have one message of each key. A broker
// may refuse one message and take the next, so only a confirm lets the next go;
// after a failure, the rest of that key is left. Once stop is closed, no wave starts.
func sendInOrder(ctx context.Context, stop <-chan struct{}, to api.Producer, batch []record) (confirmed []*record, failures []failure) {
	failed := map[orderKey]bool{}
	fail := func(f failure) {
		failures = append(failures, f)
		if f.Key != "" {
			failed[orderKey{f.Topic, f.Key}] = true
		}
	}
	for _, wave := range waves(batch) {
		select {
		case <-stop:
			return confirmed, failures
		default:
		}
		var sent []*record
		messages := make([]api.Message, 0, len(wave))
		for _, r := range wave {
			switch {
			case failed[orderKey{r.Topic, r.Key}]:
			case r.unreadable != nil:
				fail(failure{r, r.unreadable, true})
			default:
				sent, messages = append(sent, r), append(messages, r.Message)
			}
		}
		if len(sent) == 0 {
			continue
		}
		_, err := to.SendBatch(ctx, messages)
		named, each := errors.AsType[*api.BatchError](err)
		for i, r := range sent {
			if each {
				err = named.Failed[i]
			}
			if err == nil {
				confirmed = append(confirmed, r)
			} else {
				fail(failure{r, err, each})
			}
		}
	}
	return confirmed, failures
}

// waves puts the nth message of each key in the nth wave, and those with no key in the first.
func waves(batch []record) [][]*record {
	var waves [][]*record
	counts := make(map[orderKey]int, len(batch))
	for i := range batch {
		r := &batch[i]
		key := orderKey{r.Topic, r.Key}
		n := counts[key]
		if r.Key != "" {
			counts[key]++
		}
		if n == len(waves) {
			waves = append(waves, nil)
		}
		waves[n] = append(waves[n], r)
	}
	return waves
}

var (
	// passing errors are no fault of the message, however long they last.
	passing = []error{api.ErrUnavailable, api.ErrUnknownOutcome, api.ErrDenied, context.Canceled, context.DeadlineExceeded}
	// lasting errors come again until someone changes the message or the topology.
	lasting = []error{api.ErrInvalid, api.ErrTooLarge, api.ErrUnknownTopic, api.ErrUnroutable, errors.ErrUnsupported}
)

// maxRefusals is how often a message may fail with an error of neither kind,
// such as a middleware's, before it is set aside.
const maxRefusals = 8

// troubles remembers a lane's recent failures. A topic whose send failed rests,
// so that its messages do not fill every batch and keep out those of other topics.
type troubles struct {
	topics   map[string]*rest
	refusals map[int64]int
}

type rest struct {
	until   time.Time
	backoff *backoff.ExponentialBackOff
}

func newTroubles() troubles { return troubles{map[string]*rest{}, map[int64]int{}} }

// isHopeless counts a failure, and reports whether to set its message aside.
func (t troubles) isHopeless(f failure) bool {
	is := func(target error) bool { return errors.Is(f.err, target) }
	if !f.own || slices.ContainsFunc(passing, is) {
		return false
	}
	t.refusals[f.id]++
	if t.refusals[f.id] < maxRefusals && !slices.ContainsFunc(lasting, is) && api.OutcomeOf(f.err).Action != api.ActionReject {
		return false
	}
	delete(t.refusals, f.id)
	return true
}

// rest starts a topic's rest and returns its length, or 0 if it rests already.
func (t troubles) rest(topic string) time.Duration {
	now := time.Now()
	r := t.topics[topic]
	if r == nil {
		r = &rest{backoff: newBackoff()}
		t.topics[topic] = r
	}
	if r.until.After(now) {
		return 0
	}
	wait := r.backoff.NextBackOff()
	r.until = now.Add(wait)
	return wait
}

// resting lists the topics to leave alone, as many as a statement can name.
func (t troubles) resting() []string {
	var topics []string
	now := time.Now()
	for topic, r := range t.topics {
		if r.until.After(now) && len(topics) < maxParameters/2 {
			topics = append(topics, topic)
		}
	}
	return topics
}

func (t troubles) forget(confirmed []*record) {
	for _, r := range confirmed {
		delete(t.topics, r.Topic)
		delete(t.refusals, r.id)
	}
}
