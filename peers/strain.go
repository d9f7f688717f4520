package main

import (
	"context"
	"database/sql"
	"errors"
	"runtime"
)

// These cases put a database in a state that is known to slow a queue, and time anymq's Push there. The peer is anymq
// in the usual state: with just the trial's messages, and fresh statistics.
const (
	deepBacklog = 1_000_000
	// beforeBurst is how many messages pass one by one, so that statements are planned for an empty table.
	beforeBurst = 20
	// passesUnderSnapshot is how often the trial's number of messages pass before those that are timed.
	passesUnderSnapshot = 3
)

var usualOf = contender{name: "usual", open: anymqOf.open}

// strained returns a script that brings about the state with strain, whose result undoes it.
func strained(name string, strain func(ctx context.Context, t *trial, e *anymqEndpoint) (undo func() error, err error)) script {
	return ownScript(name, func(ctx context.Context, t *trial, e *anymqEndpoint, name string) (err error) {
		if t.contender.name == usualOf.name {
			return t.fillThenDrain(ctx, "", e.sendBatches, name, func(ctx context.Context, handle func([]byte)) error {
				return errors.Join(t.db.analyze(ctx), e.push(ctx, handle))
			})
		}
		undo, err := strain(ctx, t, e)
		if err != nil {
			return err
		}
		return errors.Join(t.fillThenDrain(ctx, "", e.sendBatches, name, e.push), undo())
	})
}

var burst = strained("burst", func(ctx context.Context, t *trial, e *anymqEndpoint) (func() error, error) {
	if err := t.db.analyze(ctx); err != nil {
		return nil, err
	}
	l, arrived := newLedger(beforeBurst), make(chan struct{}, beforeBurst)
	return func() error { return nil }, l.collect(ctx, e.push, func(body []byte) { l.note(body); arrived <- struct{}{} }, func() error {
		for _, body := range t.bodies(beforeBurst) {
			if err := e.send(ctx, body); err != nil {
				return err
			}
			select {
			case <-arrived:
			case <-ctx.Done():
				return ctx.Err()
			}
		}
		return nil
	})
})

// oldSnapshot keeps a reading transaction open, so that the database cannot drop the rows that are deleted meanwhile.
var oldSnapshot = strained("snapshot", func(ctx context.Context, t *trial, e *anymqEndpoint) (func() error, error) {
	var options sql.TxOptions
	if t.backend == "postgres" {
		options.Isolation = sql.LevelRepeatableRead
	}
	tx, err := t.db.BeginTx(ctx, &options) // which is rolled back when the trial's ctx ends
	if err != nil {
		return nil, err
	}
	err = tx.QueryRowContext(ctx, "SELECT COUNT(*) FROM anymq_messages").Scan(new(int))
	for pass := 0; pass < passesUnderSnapshot && err == nil; pass++ {
		err = t.fillThenDrain(ctx, "", e.sendBatches, "", e.push)
	}
	return tx.Rollback, err
})

// backlogHeat fills its deep backlog once, since that takes longer than all the rounds. Each round then adds as many
// messages as it takes.
func backlogHeat(backend string, count int) heat {
	var deep *trial
	var kept *anymqEndpoint
	fill := func(ctx context.Context, t *trial) (err error) {
		if err := t.prepare(ctx); err != nil {
			return err
		}
		deep = t
		if kept, err = openAnymq(ctx, t); err != nil {
			return err
		}
		bodies := t.bodies(t.count)
		for left := int(deepBacklog * *scale); left > 0 && err == nil; left -= len(bodies) {
			err = kept.sendBatches(ctx, bodies[:min(left, len(bodies))])
		}
		return err
	}
	h := heatOf(backend, small, count, strained("backlog", nil), anymqOf, usualOf)
	h[0].script.play = func(ctx context.Context, t *trial, _ endpoint) error {
		if deep == nil {
			own := *t
			if err := fill(ctx, &own); err != nil {
				return err
			}
		}
		return t.takeFromBacklog(ctx, kept)
	}
	h[0].afterHeat = func() (err error) {
		if kept != nil {
			err = kept.close(context.Background())
		}
		if deep != nil {
			err = errors.Join(err, deep.db.close())
		}
		return err
	}
	return h
}

// takeFromBacklog only counts the messages, since it gets older ones than it has sent.
func (t *trial) takeFromBacklog(ctx context.Context, e *anymqEndpoint) error {
	if err := e.sendBatches(ctx, t.bodies(t.count)); err != nil {
		return err
	}
	l := newLedger(t.count)
	runtime.GC()
	defer t.profile("backlog")()
	if err := l.collect(ctx, e.push, func([]byte) { l.count() }, nil); err != nil {
		return err
	}
	t.record("backlog", t.count, l.first, l.last)
	return nil
}
