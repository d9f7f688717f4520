package txn

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"sync"

	"github.com/anymq/anymq/api"
	"github.com/anymq/anymq/driver"
	"github.com/anymq/anymq/internal/check"
	"github.com/anymq/anymq/internal/kit"
	"github.com/anymq/anymq/internal/produce"
	"github.com/anymq/anymq/internal/settle"
	"github.com/anymq/anymq/internal/simple"
)

// ErrCannotJoin is the refusal of a backend whose capabilities lack Join.
var ErrCannotJoin = fmt.Errorf("%w: only a backend that keeps its messages in the application's database can join a transaction; "+
	"the outbox and the inbox of package sqlmq work on every backend", errors.ErrUnsupported)

// joined is an [api.Tx] whose sends and acks are statements of a database transaction.
type joined struct {
	producer *produce.Producer
	joiner   driver.Joiner
	tx       api.Execer
	// refusal, unless nil, is the result of every call.
	refusal error
	// mu makes calls take turns, as a pgx.Tx needs.
	mu sync.Mutex
}

// Join returns the sends and acks of tx.
func Join(producer *produce.Producer, broker driver.Broker, tx api.Execer) api.Tx {
	j := &joined{producer: producer, tx: tx}
	j.joiner, _ = driver.As[driver.Joiner](broker)
	_, isPool := tx.(*sql.DB)
	switch {
	case j.joiner == nil || !producer.Caps.Join:
		j.refusal = ErrCannotJoin
	case tx == nil || tx == api.Execer((*sql.Tx)(nil)):
		j.refusal = check.Invalid("the transaction to join is nil")
	case isPool:
		j.refusal = check.Invalid("a *sql.DB is no transaction; join the *sql.Tx from its BeginTx")
	}
	return j
}

// Send implements [api.Producer].
func (j *joined) Send(ctx context.Context, m api.Message) (string, error) {
	if j.refusal != nil {
		return "", j.refusal
	}
	ids, errs := j.send(ctx, []api.Message{m})
	return ids[0], errs[0]
}

// SendBatch implements [api.Producer].
func (j *joined) SendBatch(ctx context.Context, ms []api.Message) ([]string, error) {
	if j.refusal != nil {
		return nil, j.refusal
	}
	ids, errs := j.send(ctx, ms)
	return ids, produce.BatchError(errs)
}

// SendAsync implements [api.Producer].
func (j *joined) SendAsync(ctx context.Context, m api.Message, done func(string, error)) error {
	if done == nil {
		return produce.ErrNoCallback
	}
	id, err := j.Send(ctx, m)
	if err == nil {
		j.atEnd(func(err error) { done(id, err) })
	}
	return err
}

// Flush implements [api.Producer].
func (j *joined) Flush(context.Context) error { return j.refusal }

func (j *joined) send(ctx context.Context, ms []api.Message) (ids []string, errs []error) {
	ids, errs = make([]string, len(ms)), make([]error, len(ms))
	prepared, positions := j.producer.PrepareAll(ctx, ms, errs)
	for n, err := range j.publish(ctx, prepared) {
		if send := &prepared[n]; err == nil {
			ids[positions[n]] = send.ID
			j.atEnd(send.Finish)
		} else {
			errs[positions[n]] = asClosed(err)
			send.Finish(errs[positions[n]])
		}
	}
	return ids, errs
}

func (j *joined) publish(ctx context.Context, prepared []produce.Prepared) []error {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.producer.PublishIn(ctx, j.joiner, j.tx, prepared)
}

// atEnd reports a stored send: when the transaction ends if that can be seen, and otherwise now.
func (j *joined) atEnd(report func(error)) {
	if watched, ok := j.tx.(kit.WatchedTx); ok {
		watched.OnEnd(report)
	} else {
		report(nil)
	}
}

// Ack implements [api.Tx].
func (j *joined) Ack(ctx context.Context, ds ...*api.Delivery) error {
	if j.refusal != nil {
		return j.refusal
	}
	receipts := map[driver.JoinSource][]driver.Receipt{}
	for _, d := range ds {
		hold, err := holdOf(d)
		if err != nil {
			return err
		}
		receipts[hold.Source] = append(receipts[hold.Source], hold.Receipt)
	}
	ctx, cancel := context.WithTimeout(ctx, j.producer.Timeout())
	defer cancel()
	j.mu.Lock()
	defer j.mu.Unlock()
	for source, rs := range receipts {
		if err := source.AckIn(ctx, j.tx, rs); err != nil {
			return asClosed(err)
		}
	}
	return nil
}

func holdOf(d *api.Delivery) (*settle.Hold, error) {
	if d == nil {
		return nil, check.Invalid("the delivery is nil")
	}
	switch lease := d.Lease.(type) {
	case *settle.Hold:
		return lease, nil
	case *simple.Lease:
		if hold := lease.Hold(); hold != nil {
			return hold, lease.Err()
		}
	}
	return nil, check.Invalid("message %q did not come from this database, or its Delivery was copied without its Lease", d.ID)
}

func asClosed(err error) error {
	if errors.Is(err, sql.ErrTxDone) {
		return fmt.Errorf("%w: %w", errEnded, err)
	}
	return err
}
