package push

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"runtime/debug"
	"time"

	"github.com/anymq/anymq/api"
	"github.com/anymq/anymq/driver"
	"github.com/anymq/anymq/internal/batchcall"
	"github.com/anymq/anymq/internal/callinfo"
	"github.com/anymq/anymq/internal/kit"
	"github.com/anymq/anymq/internal/settle"
	"github.com/anymq/anymq/internal/txn"
)

var errGoexit = errors.New("the handler ended its goroutine")

// workerEnv is what all the workers of one call of Run share. It never changes.
type workerEnv struct {
	host     *Host
	cfg      *config
	handlers Handlers
	// handling ends when the handlers must stop, and wire when calls to the broker must.
	handling, wire context.Context
	// finished is [dispatcher.finished].
	finished func(w *worker, outcomes []driver.Outcome, canGoOn bool) bool
	// judge is [dispatcher.judge].
	judge func(w *worker, call tally) time.Duration
}

// worker calls the handler for one job after another, and turns its results into
// outcomes. Its context is the parent of each call's, until a job is cancelled.
type worker struct {
	*workerEnv

	// These are written under the dispatcher's mutex. All but the last two stay as they
	// are during a job, so the worker's goroutine reads them without it.
	job
	group     *group
	ordered   bool
	started   time.Time
	admission api.Call
	ctx       context.Context
	cancel    context.CancelCauseFunc
	position  int // among the pool's busy workers
	abandoned bool

	// During a job, these are the goroutine's own.
	outcomes []driver.Outcome // one for each item
	seen     []int            // the positions of the items that the handler gets
	tx       *txn.Tx
}

// begin prepares a job, under the dispatcher's mutex.
func (w *worker) begin(g *group, j job, now time.Time) {
	ordered := g.buffer.ordered
	if w.ctx == nil || w.ctx.Err() != nil || w.ordered != ordered {
		w.renewContext(ordered)
	}
	w.job, w.group, w.ordered, w.started, w.abandoned = j, g, ordered, now, false
	w.outcomes, w.seen, w.admission = w.outcomes[:0], w.seen[:0], api.Call{Priority: g.priority}
	for i, it := range j.items {
		outcome, hidden := w.cfg.policy.Screen(it.Lease, now)
		if it.lost || i >= j.handled {
			outcome, hidden = settle.Release(it.Receipt), true
		}
		if !hidden {
			outcome = driver.Outcome{Receipt: it.Receipt, Verb: driver.Ack}
		}
		w.outcomes = append(w.outcomes, outcome)
	}
	if w.ordered {
		holdBack(w.items, w.outcomes)
	}
	for i := range w.outcomes {
		if w.outcomes[i].Verb == driver.Ack {
			w.seen = append(w.seen, i)
		}
	}
}

func (w *worker) renewContext(ordered bool) {
	if w.cancel != nil {
		w.cancel(nil)
	}
	info := callinfo.Info{Ordered: ordered, LastAttempt: w.cfg.policy.LastAttempt()}
	if w.cfg.Breaker.FailurePercent > 0 {
		info.LastAttempt = 0 // the breaker may spare any attempt
	}
	if len(w.cfg.CommitOn) > 0 {
		info.Commits = func(err error) bool { return txn.Commits(err, w.cfg.CommitOn) }
	}
	w.ctx, w.cancel = context.WithCancelCause(callinfo.With(w.handling, info))
}

// work is the worker's goroutine, which lasts while the dispatcher has jobs for it.
func (w *worker) work() {
	kit.GrowStack()
	exited := true
	defer func() {
		if exited { // by runtime.Goexit, as t.Fatal does in a handler
			w.finished(w, w.conclude(errGoexit), false)
		}
	}()
	for w.finished(w, w.conclude(w.call()), true) {
	}
	exited = false
}

// timing describes the job, if it ends now.
func (w *worker) timing(now time.Time) timing {
	newest := w.items[len(w.items)-1]
	return timing{messages: w.handled, waited: w.started.Sub(newest.fetched), took: now.Sub(w.started), ended: now}
}

// call runs the handler on the messages that the application may see.
func (w *worker) call() (result error) {
	if len(w.seen) == 0 {
		return nil
	}
	// One allocation serves the context and the first delivery.
	own := new(struct {
		ctx   callContext
		first api.Delivery
	})
	own.ctx.Context = w.ctx
	var ctx context.Context = &own.ctx
	if w.admission != (api.Call{}) {
		ctx = api.WithCall(ctx, w.admission)
	}
	if w.cfg.Timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, w.cfg.Timeout)
		defer cancel()
	}
	if w.cfg.Transacted {
		w.tx = txn.Begin(w.host.Producer)
		ctx = api.WithTx(ctx, w.tx)
	}
	defer func() {
		own.ctx.end()
		if value := recover(); value != nil {
			stack := debug.Stack()
			w.group.log.Error("the handler panicked", "id", w.items[w.seen[0]].Message.ID, "panic", value, "stack", string(stack))
			result = &panicError{fmt.Sprint("panic: ", value), stack}
		}
	}()
	if !w.cfg.batched {
		return probeError(w.handlers.Single(ctx, w.deliver(0, &own.first)))
	}
	ds := make([]*api.Delivery, len(w.seen))
	ds[0] = w.deliver(w.seen[0], &own.first)
	for n := 1; n < len(ds); n++ {
		ds[n] = w.deliver(w.seen[n], new(api.Delivery))
	}
	return probeError(batchcall.Do(ctx, w.handlers.Batch, ds))
}

func (w *worker) deliver(i int, d *api.Delivery) *api.Delivery {
	settle.Deliver(d, w.items[i].Lease, w.group.name)
	d.Namespace = w.host.Namespace
	if source, ok := w.group.source.(driver.JoinSource); ok {
		d.Lease = &settle.Hold{Source: source, Receipt: w.items[i].Receipt}
	}
	return d
}

// panicError has the stack for the dead letter. The log already has it.
type panicError struct {
	text  string
	stack []byte
}

func (e *panicError) Error() string { return e.text + "\n" + string(e.stack) }

func (e *panicError) LogValue() slog.Value { return slog.StringValue(e.text) }

// probeError walks the chain of a handler's error. If an Unwrap method panics, as that
// of a nil pointer may, it does so here, where a panic counts as the handler's failure.
func probeError(result error) error {
	_ = errors.Is(result, errGoexit)
	return result
}

// conclude turns the handler's result into the outcomes that remain to settle.
func (w *worker) conclude(result error) []driver.Outcome {
	each, result := w.split(result)
	var committed bool
	if w.tx != nil {
		committed, each, result = w.endTransaction(each, result)
	}
	var putOff time.Duration
	if w.group.breaker != nil {
		putOff = w.judge(w, w.tally(each, result))
	}
	if committed && w.cfg.Atomic {
		return w.unseenOutcomes()
	}
	if each == nil && result == nil && !w.cfg.broadcast {
		return w.outcomes
	}
	var blocked blockedKeys
	for n, i := range w.seen {
		it, err := w.items[i], resultOf(n, each, result)
		if outcome, behind := blocked.outcomeOf(it); behind {
			w.outcomes[i] = outcome
		} else if err != nil {
			w.outcomes[i] = w.failure(it, spare(err, putOff))
			blocked.note(it, w.outcomes[i])
		}
	}
	if w.cfg.broadcast {
		for i := range w.outcomes {
			w.outcomes[i] = driver.Outcome{Receipt: w.outcomes[i].Receipt, Verb: driver.Ack}
		}
	}
	return w.outcomes
}

// split reads a batch's result as the errors of single messages, or else one
// error for all.
func (w *worker) split(result error) (each map[int]error, all error) {
	if named, own := batchcall.Named(result); own && w.cfg.batched {
		return named.Failed, nil
	}
	return nil, result
}

// resultOf returns the result of the nth message that the handler saw.
func resultOf(n int, each map[int]error, all error) error {
	if own := each[n]; own != nil {
		return own
	}
	return all
}

func (w *worker) failure(it *item, err error) driver.Outcome {
	log := w.group.log
	if w.cfg.broadcast {
		log.Warn("the handler failed on a broadcast", "id", it.Message.ID, "error", err)
		return driver.Outcome{Receipt: it.Receipt, Verb: driver.Ack}
	}
	if w.handling.Err() != nil {
		return settle.Release(it.Receipt) // a stop cut it short, which is no failure
	}
	policy, asked := &w.cfg.policy, api.OutcomeOf(err)
	if longest := policy.MaxDelay(); asked.Delay > longest {
		log.Warn("the handler asks for more than the longest delay", "id", it.Message.ID, "asked", asked.Delay, "used", longest)
	}
	if unsupported := policy.CheckPutOff(); asked.Action == api.ActionPutOff && unsupported != nil {
		log.Warn("putting a message off spends an attempt", "id", it.Message.ID, "error", unsupported)
	}
	outcome := policy.Decide(it.Receipt, it.Attempt, policy.Expiry(it.Lease), err)
	switch outcome.Verb {
	case driver.DeadLetter:
		log.Warn("dead-lettering a message", "id", it.Message.ID, "attempt", it.Attempt, "cause", outcome.Cause)
	case driver.Release:
		log.Debug("putting a message off", "id", it.Message.ID, "attempt", it.Attempt, "for", outcome.Delay, "error", err)
	default:
		log.Info("retrying a message", "id", it.Message.ID, "attempt", it.Attempt, "after", outcome.Delay, "error", err)
	}
	return outcome
}

// abandon returns outcomes for a job whose handler has not returned, under the
// dispatcher's mutex. The handler's own result will be ignored.
func (w *worker) abandon(decide func(*item) driver.Outcome) []driver.Outcome {
	if w.abandoned || w.cfg.broadcast {
		return nil
	}
	w.abandoned = true
	outcomes := make([]driver.Outcome, len(w.items))
	for i, it := range w.items {
		outcomes[i] = decide(it)
	}
	if r := w.items[0].run; r != nil {
		return r.end(outcomes[0])
	}
	if w.ordered {
		holdBack(w.items, outcomes)
	}
	return outcomes
}
