package api

import (
	"context"
	"errors"
	"fmt"
)

// Tx collects sends and acks, which take effect only if it commits. Its sends
// return once the message is checked; a SendAsync callback runs when the
// transaction ends, and Flush does not wait for that. After the end, every call
// gives [ErrClosed]. A client's Join says how its result differs.
type Tx interface {
	Producer
	// Ack adds deliveries of the client's Simple consumers. A commit acks them;
	// a rollback retries or dead-letters them by their consumer's policy, so add
	// them first.
	Ack(ctx context.Context, ds ...*Delivery) error
}

// ErrRolledBack is what send middleware and callbacks are told of a send whose
// transaction rolled back. Since the message was certainly not sent, that error also
// matches [ErrUnavailable].
var ErrRolledBack = errors.New("anymq: the transaction rolled back")

type txKey struct{}

// WithTx returns a context that carries tx, as a transacted handler's does.
func WithTx(ctx context.Context, tx Tx) context.Context {
	return context.WithValue(ctx, txKey{}, tx)
}

// TxOf returns the transaction of a transacted handler's context. For any other
// context it returns one whose every call gives [ErrInvalid].
func TxOf(ctx context.Context) Tx {
	if tx, ok := ctx.Value(txKey{}).(Tx); ok {
		return tx
	}
	return noTx{}
}

var errNoTx = fmt.Errorf("%w: the context has no transaction; set PushOptions.Transacted", ErrInvalid)

type noTx struct{}

func (noTx) Send(context.Context, Message) (string, error)                 { return "", errNoTx }
func (noTx) SendBatch(context.Context, []Message) ([]string, error)        { return nil, errNoTx }
func (noTx) SendAsync(context.Context, Message, func(string, error)) error { return errNoTx }
func (noTx) Flush(context.Context) error                                   { return errNoTx }
func (noTx) Ack(context.Context, ...*Delivery) error                       { return errNoTx }
