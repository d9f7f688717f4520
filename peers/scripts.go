package main

import (
	"context"
	"runtime"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
)

var (
	sendThenPush = script{cases: "send,push", play: func(ctx context.Context, t *trial, e endpoint) error {
		return t.fillThenDrain(ctx, "send", concurrently(e, senders), "push", e.push)
	}}
	sendOnly = script{cases: "send", play: func(ctx context.Context, t *trial, e endpoint) error {
		return t.fillThenDrain(ctx, "send", concurrently(e, senders), "", e.push)
	}}
	pushOnly = script{cases: "push", play: func(ctx context.Context, t *trial, e endpoint) error {
		return t.fillThenDrain(ctx, "", e.(batchSender).sendBatches, "push", e.push)
	}}
	asyncThenSimple = script{cases: "async,simple", play: func(ctx context.Context, t *trial, e endpoint) error {
		return t.fillThenDrain(ctx, "async", e.(fullEndpoint).sendAsync, "simple", e.(fullEndpoint).simple)
	}}
	batchOnly = script{cases: "batch", play: func(ctx context.Context, t *trial, e endpoint) error {
		return t.fillThenDrain(ctx, "batch", e.(fullEndpoint).sendBatches, "", e.push)
	}}
	pullOnly = script{cases: "pull", log: true, play: func(ctx context.Context, t *trial, e endpoint) error {
		return t.fillThenDrain(ctx, "", e.(fullEndpoint).sendBatches, "pull", e.(fullEndpoint).pull)
	}}
	sendToAck = script{cases: "push", play: playSendToAck}
	latency   = script{cases: "single,steady", play: playLatency}
)

type fillFunc func(ctx context.Context, bodies [][]byte) error

// concurrently sends from goroutines that each wait for their confirm.
func concurrently(e endpoint, goroutines int) fillFunc {
	return func(ctx context.Context, bodies [][]byte) error {
		var next atomic.Int64
		var group errgroup.Group
		for range goroutines {
			group.Go(func() error {
				for i := next.Add(1); i <= int64(len(bodies)); i = next.Add(1) {
					if err := e.send(ctx, bodies[i-1]); err != nil {
						return err
					}
				}
				return nil
			})
		}
		return group.Wait()
	}
}

// warmUp is how many messages go before the measured ones, so that connections and routes are in place.
const warmUp = 4 * senders

// fillThenDrain measures the steps that have a name.
func (t *trial) fillThenDrain(ctx context.Context, fillCase string, fill fillFunc, drainCase string, drain consumeFunc) error {
	bodies := t.bodies(warmUp + t.count)
	if err := fill(ctx, bodies[:warmUp]); err != nil {
		return err
	}
	if err := t.measure(fillCase, t.count, func() error { return fill(ctx, bodies[warmUp:]) }); err != nil {
		return err
	}
	l := newLedger(len(bodies))
	runtime.GC()
	defer t.profile(drainCase)()
	if err := l.collect(ctx, drain, l.note, nil); err != nil {
		return err
	}
	if drainCase != "" {
		t.record(drainCase, len(l.seen), l.first, l.last)
	}
	return nil
}

func playSendToAck(ctx context.Context, t *trial, e endpoint) error {
	bodies := t.bodies(t.count)
	l := newLedger(t.count)
	runtime.GC()
	defer t.profile("push")()
	start := readMeter()
	if err := l.collect(ctx, e.push, l.note, func() error { return concurrently(e, 1)(ctx, bodies) }); err != nil {
		return err
	}
	t.record("push", t.count, start, l.last)
	return nil
}

// playLatency times messages from the call that sends them to their handler:
// one at a time, and then at a steady 1,000 a second.
func playLatency(ctx context.Context, t *trial, e endpoint) error {
	const warmUp, interval = 50, time.Millisecond
	singles := warmUp + max(t.count/4, 1)
	bodies := t.bodies(singles + t.count)
	l := newLedger(len(bodies))
	sent := make([]atomic.Int64, len(bodies))
	took := make([]float64, len(bodies))
	arrived := make(chan struct{}, len(bodies))
	epoch := time.Now()
	send := func(i int) error {
		sent[i].Store(int64(time.Since(epoch)))
		return e.send(ctx, bodies[i])
	}
	handle := func(body []byte) {
		i := numberOf(body)
		took[i] = float64(time.Since(epoch)-time.Duration(sent[i].Load())) / float64(time.Millisecond)
		l.note(body)
		arrived <- struct{}{}
	}
	var start, middle meter
	defer t.profile("single")()
	err := l.collect(ctx, e.push, handle, func() error {
		for i := range singles {
			if i == warmUp {
				start = startMeter()
			}
			if err := send(i); err != nil {
				return err
			}
			select {
			case <-arrived:
			case <-ctx.Done():
				return ctx.Err()
			}
		}
		middle = readMeter()
		var group errgroup.Group
		for i := singles; i < len(bodies); i++ {
			time.Sleep(time.Until(middle.at.Add(time.Duration(i-singles) * interval)))
			group.Go(func() error { return send(i) })
		}
		return group.Wait()
	})
	if err != nil {
		return err
	}
	t.record("single", singles-warmUp, start, middle).setLatency(took[warmUp:singles])
	t.record("steady", t.count, middle, l.last).setLatency(took[singles:])
	return nil
}
