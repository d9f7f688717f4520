package conformance

import (
	"context"
	"slices"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/anymq/anymq/api"
)

// aQuickHandlerKeepsTheOrderWhateverInterruptsIt has enough quick messages for the engine to
// ask for long runs, and then ends runs in each of the ways that it can.
func aQuickHandlerKeepsTheOrderWhateverInterruptsIt(f *fixture) {
	f.declareOrdered(1)
	ids := f.sendKeyed(1, 300)
	failed, rejected, stopped, slow := ids[100], ids[130], ids[160], ids[270]
	j, opts := f.journal(), api.PushOptions{Retry: quickRetry(0)}
	handler := func(_ context.Context, d *api.Delivery) error {
		switch {
		case d.ID == failed && d.Attempt == 1:
			return errHandler
		case d.ID == rejected:
			return api.Reject(errHandler)
		case d.ID == slow:
			time.Sleep(300 * time.Millisecond)
		}
		return nil
	}
	first := j.push(f.client, opts, handler)
	j.await(stopped)
	first.stop()
	j.push(f.client, opts, handler)
	j.await(ids...)

	assert.Equal(f, slices.Insert(slices.Clone(ids), 100, failed), j.ids(), "out of order, or repeated")
	for _, id := range slices.Concat(ids[:100], ids[101:161]) {
		assert.Equal(f, []int{1}, j.attemptsOf(id), "waiting behind a failure spends no attempt")
	}
	f.expectDead(billing, rejected)
}
