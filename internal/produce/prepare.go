package produce

import (
	"context"
	"time"

	"github.com/google/uuid"

	"github.com/anymq/anymq/api"
	"github.com/anymq/anymq/driver"
	"github.com/anymq/anymq/internal/check"
)

// Preparer turns a caller's message into one that a backend may take over.
type Preparer struct {
	Middleware []api.SendMiddleware
	Caps       api.Capabilities
}

// Prepared is a checked copy of a message. Its owner calls Finish once.
type Prepared struct {
	driver.Outgoing
	at    time.Time // SentAt before it was rounded, which spares a send one reading of the clock
	after []func(error)
}

// Finish tells the middleware the result, innermost first.
func (p *Prepared) Finish(err error) {
	for i := len(p.after) - 1; i >= 0; i-- {
		p.after[i](err)
	}
}

// Prepare copies m into out, sets its ID, runs the middleware and checks it.
// After an error there is nothing to finish.
func (p *Preparer) Prepare(ctx context.Context, m *api.Message, out *Prepared) error {
	out.after = nil
	if len(m.Body) > api.MaxBodyBytes && len(p.Middleware) == 0 {
		return p.check(ctx, new(*m)) // not worth copying
	}
	out.Message, out.at = m.Clone(), time.Now()
	if out.ID == "" {
		out.ID = uuid.Must(uuid.NewV7()).String()
	}
	err := p.intercept(ctx, out)
	if err == nil {
		err = p.check(ctx, &out.Message)
	}
	if err != nil {
		out.Finish(err)
		return err
	}
	out.SentAt = time.UnixMilli(out.at.UnixMilli())
	if !out.ExpiresAt.IsZero() {
		out.ExpiresAt = time.UnixMilli(out.ExpiresAt.UnixMilli())
	}
	if !out.DeliverAt.IsZero() {
		// Rounded up, so never early. Stored formats start at 1970.
		out.DeliverAt = time.UnixMilli(max(out.DeliverAt.Add(time.Millisecond-1).UnixMilli(), 1))
	}
	return nil
}

// PrepareAll prepares messages until ctx ends, and puts the errors of those that fail in errs.
// It returns the others, and the position of each in ms.
func (p *Preparer) PrepareAll(ctx context.Context, ms []api.Message, errs []error) (prepared []Prepared, positions []int) {
	prepared, positions = make([]Prepared, len(ms)), make([]int, 0, len(ms))
	for i := 0; i < len(ms) && !GiveUp(ctx, errs[i:]); i++ {
		if errs[i] = p.Prepare(ctx, &ms[i], &prepared[len(positions)]); errs[i] == nil {
			positions = append(positions, i)
		}
	}
	return prepared[:len(positions)], positions
}

func (p *Preparer) intercept(ctx context.Context, out *Prepared) error {
	if len(p.Middleware) == 0 {
		return nil
	}
	for _, middleware := range p.Middleware {
		after, err := middleware(ctx, &out.Message)
		if err != nil {
			return err
		}
		if after != nil {
			out.after = append(out.after, after)
		}
	}
	if out.ID == "" {
		return check.Invalid("a send middleware removed the message's ID")
	}
	// The middleware may have put in memory of its own, and may have taken a while.
	out.Message, out.at = out.Clone(), time.Now()
	return nil
}
