package cli

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/anymq/anymq/api"
	"github.com/anymq/anymq/cmd/anymq/internal/render"
)

// handoverPatience is how long a reader waits for messages that the broker has and does
// not deliver. It outlasts the time that another member may take to give up a queue.
const handoverPatience = 45 * time.Second

// idleTimer decides when --idle ends a reader. Silence alone does not show that there is
// nothing to read: the reader may still be getting its queues, or have lost the broker.
// So the timer starts once the reader has joined, and asks the broker when it runs out.
type idleTimer struct {
	limit  time.Duration // zero for none
	status *render.Status
	// unread reports whether the broker has messages for the reader.
	unread func(context.Context) (bool, error)

	quiet atomic.Pointer[silence] // nil while the timer is stopped
}

// A silence is one spell with no message. Only the caller of expired changes it.
type silence struct{ askAt, giveUpAt time.Time }

func (t *idleTimer) restart() { t.quiet.Store(&silence{askAt: time.Now().Add(t.limit)}) }
func (t *idleTimer) stop()    { t.quiet.Store(nil) }

// expired reports whether the reader should end. Its error is that the broker is away.
func (t *idleTimer) expired(ctx context.Context) (bool, error) {
	spell := t.quiet.Load()
	if t.limit == 0 || spell == nil || time.Now().Before(spell.askAt) {
		return false, nil
	}
	// A reader may lack the right to ask, so other errors count as a no.
	unread, err := t.unread(ctx)
	switch now := time.Now(); {
	case t.quiet.Load() != spell || ctx.Err() != nil:
		return false, nil
	case errors.Is(err, api.ErrUnavailable):
		return true, err
	case !unread && spell.giveUpAt.IsZero():
		return true, nil
	case !unread:
		// The messages that waited a moment ago may be on their way to this reader, so ask once more.
		spell.giveUpAt = time.Time{}
	case spell.giveUpAt.IsZero():
		spell.giveUpAt = now.Add(handoverPatience)
	case now.After(spell.giveUpAt):
		t.status.Note("the broker has more messages, but gave none in %s; other members may hold their queues", handoverPatience)
		return true, nil
	}
	spell.askAt = time.Now().Add(time.Second)
	return false, nil
}

// wait returns when the timer has expired, or ctx has ended.
func (t *idleTimer) wait(ctx context.Context) error {
	for tick := time.Tick(pollAwait); ; {
		select {
		case <-ctx.Done():
			return nil
		case <-tick:
		}
		if expired, err := t.expired(ctx); expired {
			return err
		}
	}
}
