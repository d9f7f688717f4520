package rabbit

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/anymq/anymq/api"
	"github.com/anymq/anymq/rabbit/internal/link"
)

var lastingErrors = []error{
	api.ErrClosed, api.ErrInvalid, api.ErrTooLarge, api.ErrUnknownTopic, api.ErrUnknownGroup,
	api.ErrUnroutable, api.ErrDenied, api.ErrLeaseLost, errors.ErrUnsupported, errRefused, errSpool,
}

// lasting returns err, with its sentinel, if trying again cannot help. For
// anything else it returns nil.
func lasting(err error) error {
	if slices.ContainsFunc(lastingErrors, func(sentinel error) bool { return errors.Is(err, sentinel) }) {
		return err
	}
	switch link.Code(err) {
	case amqp.AccessRefused:
		return fmt.Errorf("%w: %w", api.ErrDenied, err)
	case amqp.NotImplemented:
		return fmt.Errorf("%w: %w", errors.ErrUnsupported, err)
	case amqp.ResourceLocked:
		return fmt.Errorf("%w: %w", api.ErrInvalid, err)
	}
	if errors.Is(err, amqp.ErrChannelMax) {
		return fmt.Errorf("%w: the broker's channel_max is below the number of queues: %w", api.ErrInvalid, err)
	}
	return nil
}

// missing reports whether the broker said that an object does not exist. It
// uses the same code for a queue whose node is down.
func missing(err error) bool {
	return link.Code(err) == amqp.NotFound && strings.Contains(err.Error(), "NOT_FOUND - no ")
}

func missingExchange(err error) bool {
	return missing(err) && strings.Contains(err.Error(), "NOT_FOUND - no exchange")
}

func unknownGroup(group string, cause error) error { return unknown(api.ErrUnknownGroup, group, cause) }
func unknownTopic(topic string, cause error) error { return unknown(api.ErrUnknownTopic, topic, cause) }

func unknown(sentinel error, name string, cause error) error {
	if cause == nil {
		return fmt.Errorf("%w %q", sentinel, name)
	}
	return fmt.Errorf("%w %q: %w", sentinel, name, cause)
}

// interrupted is the error of a call whose context has ended. last, which may be
// nil, is what it was waiting out.
func interrupted(ctx context.Context, sentinel, last error) error {
	if errors.Is(context.Cause(ctx), api.ErrClosed) {
		return closedError(sentinel)
	}
	if last == nil || errors.Is(last, ctx.Err()) {
		return fmt.Errorf("%w: %w", sentinel, ctx.Err())
	}
	return fmt.Errorf("%w: %w: %w", sentinel, ctx.Err(), hideSentinel{last})
}

// closedError is the error of a call that Close has cut short.
func closedError(sentinel error) error {
	if errors.Is(sentinel, api.ErrUnknownOutcome) {
		return fmt.Errorf("%w: %w", api.ErrClosed, sentinel)
	}
	return api.ErrClosed
}

// hideSentinel keeps an error's text and the broker's error in it, so that no
// error says both "not done" and "perhaps done".
type hideSentinel struct{ error }

func (h hideSentinel) Error() string {
	return strings.TrimPrefix(h.error.Error(), api.ErrUnavailable.Error()+": ")
}

func (h hideSentinel) Unwrap() error {
	if e, ok := errors.AsType[*amqp.Error](h.error); ok {
		return e
	}
	return nil
}

// failures collects the result of a batch: nil until a position fails.
type failures struct {
	errs []error
	size int
}

func (f *failures) set(i int, err error) {
	if err == nil {
		return
	}
	if f.errs == nil {
		f.errs = make([]error, f.size)
	}
	f.errs[i] = err
}

// fill gives err to each position that has none.
func (f *failures) fill(err error) []error {
	for i := range f.size {
		if f.errs == nil || f.errs[i] == nil {
			f.set(i, err)
		}
	}
	return f.errs
}
