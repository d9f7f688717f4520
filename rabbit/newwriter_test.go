package rabbit

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/anymq/anymq/api"
	"github.com/anymq/anymq/driver"
)

// When a stream's writer changes under an unconfirmed message, RabbitMQ 3 never confirms that
// message, and confirms some of the channel's later ones without storing them.
func (p private) testStreamsNewWriter(t *testing.T) {
	const perStep, steps = 40, 3
	r := newRig(t, p.config(t))
	require.NoError(t, r.Declare(r.ctx, topologyOf(2, api.Group{Name: "g", Pull: true})))
	results, sent := make(chan error, perStep*steps), 0
	sendStep := func() {
		ms := make([]driver.Outgoing, perStep)
		for i := range ms {
			sent++
			ms[i].Message = api.Message{Topic: "t", ID: fmt.Sprint(sent), Key: fmt.Sprint(sent)}
		}
		r.Publish(r.ctx, ms, func(_ int, err error) { results <- err })
	}
	awaitSteps := func(n int) {
		for range n * perStep {
			require.NoError(t, <-results)
		}
	}
	sendStep()
	awaitSteps(1)
	writer := lookUpQ(r.names.Log(firstQueue)) + ", Writer = amqqueue:get_pid(Q)"
	old := p.eval(t, writer, "ok = sys:suspend(Writer)", "Writer")
	sendStep()
	p.eval(t, writer, "exit(Writer, kill)")
	r.eventually("a new writer", func() bool { return p.eval(t, writer, "Writer") != old })
	sendStep()
	awaitSteps(2)

	other := r.another()
	for key := range perStep { // enough to reach both queues
		other.send(api.Message{ID: "end", Key: fmt.Sprint(key)})
	}
	log, stored := r.openLog(driver.LogSpec{Topics: []string{"t"}}), map[string]bool{}
	for _, id := range []string{"0", "1"} {
		span := driver.Span{Queue: api.Queue{Topic: "t", ID: id}, Max: perStep}
		for delete(stored, "end"); !stored["end"]; {
			page, err := log.Read(r.ctx, span)
			require.NoError(t, err)
			for _, record := range page.Records {
				stored[record.ID] = true
			}
			span.Offset = page.End()
		}
	}
	assert.Equal(t, sent, len(stored)-1, "confirmed messages that the log has")
}
