package pop

import (
	"context"

	"github.com/anymq/anymq/driver"
	"github.com/anymq/anymq/rocketmq/internal/format"
	"github.com/anymq/anymq/rocketmq/internal/transport"
)

// followers is what the broker's notes say of messages that an earlier batch settled
// behind one that stayed in its ordered queue.
type followers struct {
	format.Followers
	// end is the commit-log offset of the last of them.
	end int64
	// known is false until the notes have been read, or are sure to say nothing of this run.
	known bool
}

// read looks the notes up once, for a run that starts with first.
func (f *followers) read(ctx context.Context, p *poller, first *transport.Message) error {
	if f.known {
		return nil
	}
	q := p.queue(first.Queue)
	packed, err := p.broker.Committed(ctx, p.from.Group, format.FollowersNote(q))
	if err != nil {
		return err
	}
	if note := format.UnpackFollowers(packed); note.Covers(first.Offset) {
		end, err := p.broker.Committed(ctx, p.from.Group, format.FollowersEndNote(q))
		if err != nil {
			return err
		}
		if first.LogOffset <= end {
			f.Followers, f.end = note, end
		}
	}
	f.known = true
	return nil
}

// after returns the notes for a run of which rest stays in its queue, or nil if the
// stored ones say as much.
func (f followers) after(rest []*lease) *followers {
	stored := f.Behind(rest[0].handle.Offset)
	next := followers{Followers: stored, end: max(f.end, rest[len(rest)-1].logOffset)}
	for _, l := range rest[1:] {
		switch {
		case l.outcome == nil || l.outcome.Verb == driver.Release:
		case l.outcome.Verb == driver.Retry:
			next.MarkRetried(l.handle.Offset)
		default:
			next.MarkDone(l.handle.Offset)
		}
	}
	if next.Followers == stored {
		return nil
	}
	return &next
}

// write stores the end last, since a new end beside an old note would apply that note to new messages.
func (f *followers) write(ctx context.Context, p *poller, q transport.Queue) error {
	if err := p.broker.Commit(ctx, p.from.Group, format.FollowersNote(q), f.Pack()); err != nil {
		return err
	}
	return p.broker.Commit(ctx, p.from.Group, format.FollowersEndNote(q), f.end)
}
