package anymq

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/anymq/anymq/api"
	"github.com/anymq/anymq/driver"
	"github.com/anymq/anymq/internal/check"
)

const (
	// queuesAtOnce bounds the queues that one call asks the broker about at a time.
	queuesAtOnce = 16
	// A broker is given leaveDelay to notice that a member has left, and is asked
	// each recountEvery.
	leaveDelay   = 3 * time.Second
	recountEvery = 100 * time.Millisecond
)

// QueueOffsets says where a Pull group stands in one queue.
type QueueOffsets struct {
	Queue api.Queue
	// First is the oldest offset that the queue keeps, and End the next it will use.
	First, End int64
	// Committed is the next offset that the group reads, or nil if it has stored none.
	Committed *int64
}

// Lag is how many kept offsets the group has yet to read. A group whose offset is
// past the end, as after a broker was restored from a backup, reads them all.
func (o QueueOffsets) Lag() int64 {
	if o.Committed == nil {
		return o.End - o.First
	}
	return driver.Lag(o.First, o.End, *o.Committed)
}

// DescribeGroup returns a group's kind and subscriptions as the broker has them now.
func (c *Client) DescribeGroup(ctx context.Context, group string) (api.Group, error) {
	state, err := c.describe(ctx, driver.Ref{Group: group}, check.Name("group", group, c.caps.Attached))
	return state.Group, err
}

// Queues lists a topic's queues as the broker has them now.
func (c *Client) Queues(ctx context.Context, topic string) ([]api.Queue, error) {
	state, err := c.describe(ctx, driver.Ref{Topic: topic}, check.Name("topic", topic, c.caps.Attached))
	return state.Queues, err
}

func (c *Client) describe(ctx context.Context, ref driver.Ref, invalid error) (state driver.State, err error) {
	if invalid != nil {
		return state, invalid
	}
	err = c.call(ctx, func(ctx context.Context) (err error) {
		state, err = c.broker.Describe(ctx, ref)
		return err
	})
	return state, err
}

// Offsets returns where a Pull group stands in each queue of its topics, in order.
// It does not join the group.
func (c *Client) Offsets(ctx context.Context, group string) ([]QueueOffsets, error) {
	queues, err := c.queuesOfGroup(ctx, group)
	if err != nil {
		return nil, err
	}
	return eachQueue(ctx, c, driver.LogSpec{Group: group}, queues, func(ctx context.Context, log driver.Log, q api.Queue) (QueueOffsets, error) {
		// The end is read last, so that a running group never seems to be past it.
		committed, err := log.Locate(ctx, q, driver.Place{Committed: true})
		if err != nil {
			return QueueOffsets{}, err
		}
		o := QueueOffsets{Queue: q}
		if committed >= 0 {
			o.Committed = &committed
		}
		o.First, o.End, err = bounds(ctx, log, q)
		return o, err
	})
}

// Locate returns the offset that a position has in each of the queues, whose topics
// must keep a log. An offset outside a queue gives its nearer end.
func (c *Client) Locate(ctx context.Context, at api.Position, queues ...api.Queue) (api.Offsets, error) {
	var spec driver.LogSpec
	for _, q := range queues {
		if err := check.Name("topic", q.Topic, c.caps.Attached); err != nil {
			return nil, err
		}
		if !slices.Contains(spec.Topics, q.Topic) {
			spec.Topics = append(spec.Topics, q.Topic)
		}
	}
	offset, _ := at.Offset()
	if err := cmp.Or(check.NotNegative("the offset", offset), check.Feature(api.FeaturePull, c.caps)); err != nil {
		return nil, err
	}
	found, err := eachQueue(ctx, c, spec, queues, func(ctx context.Context, log driver.Log, q api.Queue) (int64, error) {
		return locate(ctx, log, q, at)
	})
	if err != nil {
		return nil, err
	}
	offsets := make(api.Offsets, len(queues))
	for i, q := range queues {
		offsets[q] = found[i]
	}
	return offsets, nil
}

// ResetOffsets moves a Pull group to a position in the given queues, or in all of
// its queues if none is given, and returns the offsets that it stored. A running
// member would read on and commit over them, so while the group has one, it is
// [api.ErrInvalid]. A Manual consumer is no member, and cannot be seen.
func (c *Client) ResetOffsets(ctx context.Context, group string, to api.Position, queues ...api.Queue) (api.Offsets, error) {
	all, err := c.queuesOfGroup(ctx, group)
	if err != nil {
		return nil, err
	}
	for _, q := range queues {
		if !slices.Contains(all, q) {
			return nil, check.Invalid("group %q has no queue %q", group, q)
		}
	}
	if len(queues) == 0 {
		queues = all
	}
	offsets, err := c.Locate(ctx, to, queues...)
	if err != nil || len(offsets) == 0 {
		return offsets, err
	}
	commit := func(ctx context.Context, log driver.Log) error { return commitAlone(ctx, log, group, offsets) }
	if err := c.withLog(ctx, driver.LogSpec{Group: group}, commit); err != nil {
		return nil, err
	}
	return offsets, nil
}

// commitAlone stores the offsets of a group that has no member.
func commitAlone(ctx context.Context, log driver.Log, group string, offsets api.Offsets) error {
	members, err := log.Members(ctx)
	for deadline := time.Now().Add(leaveDelay); err == nil && members > 0; members, err = log.Members(ctx) {
		if time.Now().After(deadline) {
			return check.Invalid("group %q has %d running member(s), which would commit over the new offsets; stop them first", group, members)
		}
		select {
		case <-time.After(recountEvery):
		case <-ctx.Done():
			return fmt.Errorf("%w: group %q has a running member: %w", api.ErrUnavailable, group, ctx.Err())
		}
	}
	if err != nil {
		return err
	}
	if err := log.Commit(ctx, offsets); err != nil {
		return err
	}
	if members, err = log.Members(ctx); err != nil {
		return fmt.Errorf("%w: the offsets were stored, but a member may have joined group %q meanwhile: %w", api.ErrUnknownOutcome, group, err)
	}
	if members > 0 {
		return fmt.Errorf("%w: a member joined group %q while its offsets were moved, and may commit over them; stop it and try again", api.ErrUnknownOutcome, group)
	}
	return nil
}

func (c *Client) queuesOfGroup(ctx context.Context, name string) ([]api.Queue, error) {
	if err := check.Feature(api.FeaturePull, c.caps); err != nil {
		return nil, err
	}
	group, err := c.DescribeGroup(ctx, name)
	if err != nil {
		return nil, err
	}
	if c.caps.Attached && !group.Pull && len(group.Subscriptions) == 0 {
		return nil, check.Invalid("the broker does not say the kind and topics of group %q, so this client must Declare it first", name)
	}
	if !group.Pull {
		return nil, check.Invalid("group %q is not a Pull group, so it has no offsets", name)
	}
	var all []api.Queue
	for _, sub := range group.Subscriptions {
		queues, err := c.Queues(ctx, sub.Topic)
		if err != nil {
			return nil, err
		}
		all = append(all, queues...)
	}
	slices.SortFunc(all, driver.CompareQueues)
	return all, nil
}

func (c *Client) withLog(ctx context.Context, spec driver.LogSpec, use func(context.Context, driver.Log) error) error {
	return c.call(ctx, func(ctx context.Context) error {
		log, err := c.broker.OpenLog(ctx, spec)
		if err != nil {
			return err
		}
		return errors.Join(use(ctx, log), log.Close(ctx))
	})
}

func eachQueue[T any](ctx context.Context, c *Client, spec driver.LogSpec, queues []api.Queue, ask func(context.Context, driver.Log, api.Queue) (T, error)) ([]T, error) {
	if len(queues) == 0 {
		return nil, c.usable(ctx)
	}
	answers := make([]T, len(queues))
	if err := c.withLog(ctx, spec, func(ctx context.Context, log driver.Log) error {
		asking, ctx := errgroup.WithContext(ctx)
		asking.SetLimit(queuesAtOnce)
		for i, q := range queues {
			asking.Go(func() (err error) {
				answers[i], err = ask(ctx, log, q)
				return err
			})
		}
		return asking.Wait()
	}); err != nil {
		return nil, err
	}
	return answers, nil
}

func locate(ctx context.Context, log driver.Log, q api.Queue, at api.Position) (offset int64, err error) {
	offset, literal := at.Offset()
	if !literal {
		if offset, err = log.Locate(ctx, q, driver.Place{Position: at}); err != nil || at == api.First() || at == api.Last() {
			return offset, err
		}
	}
	first, end, err := bounds(ctx, log, q)
	return min(max(offset, first), end), err
}

func bounds(ctx context.Context, log driver.Log, q api.Queue) (first, end int64, err error) {
	if first, err = log.Locate(ctx, q, driver.Place{Position: api.First()}); err == nil {
		end, err = log.Locate(ctx, q, driver.Place{Position: api.Last()})
	}
	return first, end, err
}
