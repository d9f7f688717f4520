package rocketmq

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/anymq/anymq/api"
	"github.com/anymq/anymq/rocketmq/internal/format"
	"github.com/anymq/anymq/rocketmq/internal/transport"
)

const (
	// trustAge is how old a record may be when a client acts on it. Whoever takes
	// something away waits that long, so that nobody still relies on it.
	trustAge = 1500 * time.Millisecond
	// refreshEvery keeps a running consumer's record within trustAge.
	refreshEvery = time.Second
	// hedgeAfter is how long one broker has to give a record before all are asked.
	hedgeAfter = 500 * time.Millisecond

	// A broker's lock lasts a minute, and a change must end well within it.
	lockLife      = time.Minute
	changeTimeout = 45 * time.Second
)

func readCopy(ctx context.Context, broker transport.Broker, name string) (*format.Record, error) {
	if exists, err := broker.HasGroup(ctx, name); !exists {
		return nil, err
	}
	config, err := broker.Group(ctx, name)
	if errors.Is(err, api.ErrUnknownGroup) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	return format.ParseRecord(config)
}

// survey is what the brokers that are up have of one record.
type survey struct {
	name string
	live []transport.Broker
	// latest is nil if there is no copy, and may be marked as deleted.
	latest *format.Record
	// even says that no change was left half written.
	even bool
	// rival is a copy of another group of this name, with retries and dead letters
	// of its own.
	rival *format.Record
}

// current returns the record, or nil if there is no such topic or group.
func (s survey) current() *format.Record {
	if s.latest == nil || s.latest.Deleted {
		return nil
	}
	return s.latest
}

func (s survey) has(broker string) bool {
	return slices.ContainsFunc(s.live, func(b transport.Broker) bool { return b.Name() == broker })
}

// survey reads every copy. With hurry it is content with the first that it finds.
func (b *backend) survey(ctx context.Context, name string, hurry bool) (survey, error) {
	brokers := b.cluster.Brokers(ctx)
	copies, errs := make([]*format.Record, len(brokers)), make([]error, len(brokers))
	reading, stop := context.WithCancel(ctx)
	defer stop()
	_ = each(brokers, func(i int, broker transport.Broker) error {
		if copies[i], errs[i] = readCopy(reading, broker, name); hurry && copies[i] != nil {
			stop()
		}
		return nil
	})
	s := survey{name: name, even: true}
	for i, r := range copies {
		if errs[i] == nil {
			s.live = append(s.live, brokers[i])
		}
		if r != nil && (s.latest == nil || r.Supersedes(s.latest)) {
			s.latest = r
		}
	}
	if hurry && s.latest != nil {
		return s, nil
	}
	for i, err := range errs {
		if err != nil && (len(s.live) == 0 || !errors.Is(err, transport.ErrDown)) {
			return s, err
		}
		if err == nil && s.latest != nil && slices.Contains(s.latest.Brokers, brokers[i].Name()) {
			s.even = s.even && copies[i] != nil && copies[i].Revision == s.latest.Revision
		}
		if r := copies[i]; r != nil && r.Rivals(s.latest) {
			if s.even = false; r.Kind != "" {
				s.rival = r
			}
		}
	}
	return s, nil
}

// readRecord returns a record, or nil if there is none. Any copy will do, as a
// change returns only when all are written. Known is the last one read, or nil.
func (b *backend) readRecord(ctx context.Context, name string, known *format.Record) (*format.Record, error) {
	var s survey
	if known != nil {
		s.latest = b.readNearest(ctx, name, known.Brokers)
	}
	if s.latest == nil {
		var err error
		if s, err = b.survey(ctx, name, true); err != nil {
			return nil, err
		}
	}
	switch {
	case known == nil:
	case s.latest == nil && !slices.ContainsFunc(known.Brokers, s.has):
		return nil, fmt.Errorf("%w: %w to any of the brokers %v", api.ErrUnavailable, transport.ErrDown, known.Brokers)
	case s.latest != nil && s.latest.ID != "" && s.latest.ID == known.ID && s.latest.Revision < known.Revision:
		return known, nil
	}
	return s.current(), nil
}

func (b *backend) readNearest(ctx context.Context, name string, brokers []string) *format.Record {
	for _, broker := range b.brokers(brokers) {
		if broker.Up() {
			ctx, cancel := context.WithTimeout(ctx, hedgeAfter)
			r, _ := readCopy(ctx, broker, name) // the survey that follows meets the error again
			cancel()
			return r
		}
	}
	return nil
}

// brokers returns those of the named brokers that are not retired.
func (b *backend) brokers(names []string) []transport.Broker {
	var brokers []transport.Broker
	for _, name := range names {
		if !slices.Contains(b.retired, name) {
			brokers = append(brokers, b.cluster.Broker(name))
		}
	}
	return brokers
}

// change runs apply while no other client changes the record, and with every
// broker that has a copy at hand. After a passing failure it starts again.
func (b *backend) change(ctx context.Context, name string, apply func(context.Context, survey) error) error {
	owner, lock := "", []transport.Queue{{Topic: name}}
	var locked []transport.Broker
	defer func() { b.unlock(ctx, locked, name, owner, lock) }()
	return b.tasks.retry(ctx, func(ctx context.Context) error {
		ctx, cancel := context.WithTimeout(ctx, changeTimeout)
		defer cancel()
		// Everyone locks in the order of the brokers' names. What is kept from an
		// earlier round would break that order.
		b.unlock(ctx, locked, name, owner, lock)
		locked, owner = nil, b.clientID("")
		for _, broker := range b.cluster.Brokers(ctx) {
			got, err := broker.Lock(ctx, name, owner, lock)
			if len(got) > 0 || errors.Is(err, api.ErrUnknownOutcome) {
				locked = append(locked, broker)
			}
			if err == nil && len(got) == 0 {
				err = fmt.Errorf("%w: another client is changing %s", api.ErrUnavailable, name)
			}
			if err != nil && (errors.Is(err, api.ErrUnknownOutcome) || !errors.Is(err, transport.ErrDown)) {
				return err
			}
		}
		s, err := b.survey(ctx, name, false)
		if err == nil {
			err = b.complete(s, locked)
		}
		if err != nil {
			return err
		}
		return apply(ctx, s)
	})
}

func (b *backend) complete(s survey, locked []transport.Broker) error {
	needed := s.live
	if s.latest != nil {
		needed = slices.Concat(needed, b.brokers(s.latest.Brokers))
	}
	for _, broker := range needed {
		if !s.has(broker.Name()) || !slices.Contains(locked, broker) {
			return fmt.Errorf("%w: changing %s needs broker %s, which is down", api.ErrUnavailable, s.name, broker.Name())
		}
	}
	return nil
}

// unlock goes on in the background if it must, since a lock that is left holds
// up other clients for a minute.
func (b *backend) unlock(ctx context.Context, brokers []transport.Broker, name, owner string, lock []transport.Queue) {
	if len(brokers) == 0 {
		return
	}
	tried := make(chan struct{})
	started := b.tasks.start(func() {
		ctx, cancel := context.WithTimeout(b.tasks.ctx, lockLife)
		defer cancel()
		errs := make([]error, len(brokers))
		_ = each(brokers, func(i int, broker transport.Broker) error {
			errs[i] = broker.Unlock(ctx, name, owner, lock)
			return nil
		})
		close(tried)
		for i, broker := range brokers {
			if passing(errs[i]) {
				_ = b.tasks.retry(ctx, func(ctx context.Context) error { return broker.Unlock(ctx, name, owner, lock) })
			}
		}
	})
	if !started {
		return
	}
	select {
	case <-tried:
	case <-ctx.Done():
		select {
		case <-tried:
		case <-time.After(200 * time.Millisecond):
		}
	}
}

// write stores the next revision of a record on every broker that is up.
func (s survey) write(ctx context.Context, r format.Record) error {
	if s.rival != nil && !r.Deleted {
		return fmt.Errorf("%w: %s was declared apart on brokers %v and %v; drain each with the other brokers retired, then delete the group and declare it again",
			api.ErrInvalid, s.name, s.latest.Brokers, s.rival.Brokers)
	}
	r.Revision, r.Brokers = 1, nil
	if s.latest != nil {
		if err := s.latest.CheckWritable(s.name); err != nil {
			return err
		}
		r.Revision = s.latest.Revision + 1
	}
	for _, broker := range s.live {
		r.Brokers = append(r.Brokers, broker.Name())
	}
	config := r.Config(s.name)
	return each(s.live, func(_ int, broker transport.Broker) error { return broker.PutGroup(ctx, config) })
}

// outlast waits until no client trusts a record that was read before now.
func outlast(ctx context.Context) error {
	if !sleep(ctx, trustAge) {
		return interrupted(ctx, true, nil)
	}
	return nil
}
