package pop

import (
	"context"

	"github.com/anymq/anymq/internal/kit"
	"github.com/anymq/anymq/rocketmq/internal/format"
	"github.com/anymq/anymq/rocketmq/internal/transport"
)

// When a run's holder crashes, the broker counts a delivery only for the head, which comes
// again alone. A follower that kills its consumers would so be delivered far more often than
// its Attempt says. The end of each run is therefore noted before the run is handed out.

// noteRunEnd stores the queue's [format.RunEndNote]. If the client may not write it, the
// followers of a lost run come again as if unseen.
func (p *poller) noteRunEnd(ctx context.Context, q transport.Queue, logOffset int64) error {
	if err := p.broker.Commit(ctx, p.from.Group, format.RunEndNote(q), logOffset); kit.IsTemporary(err) {
		return err
	}
	return nil
}

// inLostRun reports whether a message that comes again was in a run that was never settled.
// If it was that run's head, it notes that the followers have used an attempt.
func (p *poller) inLostRun(ctx context.Context, l *lease, noted *followers) (bool, error) {
	q, offset := p.queue(l.handle.Queue), l.handle.Offset
	end, err := p.broker.Committed(ctx, p.from.Group, format.RunEndNote(q))
	if err != nil || end <= 0 || l.logOffset > end {
		return false, err
	}
	if l.logOffset == end || noted.Retried(offset) {
		return true, nil
	}
	// The end keeps the note from the messages that lay beyond the run.
	lost := followers{Followers: noted.Behind(offset), end: max(noted.end, end), known: true}
	lost.MarkRetried(offset + transport.MaxPop - 1)
	if err := lost.write(ctx, p, q); kit.IsTemporary(err) {
		return false, err
	}
	*noted = lost
	return true, nil
}

// openEnd returns the commit-log offset of the last of the leases that has no outcome, or 0.
func openEnd(ls []*lease) (logOffset int64) {
	for _, l := range ls {
		if l.outcome == nil {
			logOffset = l.logOffset
		}
	}
	return logOffset
}
