package rabbit

import (
	"context"
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/anymq/anymq/api"
	"github.com/anymq/anymq/driver"
	"github.com/anymq/anymq/rabbit/internal/format"
)

// pastDeliveryLimit is more deliveries than a quorum queue allows by default.
const pastDeliveryLimit = 25

// rejected has a plain client reject messages in an existing queue, so that the
// broker moves them to NAME.dead. It returns their IDs in order.
func (r *rig) rejected(name string, n int) (ids []string) {
	raw := r.raw()
	for i := range n {
		ids = append(ids, strconv.Itoa(i))
		r.publishRaw(raw, name, "k", amqp.Publishing{
			MessageId: ids[i], ContentType: "text/plain", Headers: amqp.Table{"n": int32(i)}, Body: []byte("body"),
		})
	}
	for range n {
		d, found, err := raw.Get(name, false)
		require.NoError(r.t, err)
		require.True(r.t, found)
		require.NoError(r.t, d.Reject(false))
	}
	r.eventually("the dead letters", func() bool {
		q, err := raw.QueueDeclarePassive(name+".dead", false, false, false, false, nil)
		require.NoError(r.t, err)
		return q.Messages == n
	})
	return ids
}

// statsOf returns the counts of the backlog and the dead letters.
func (r *rig) statsOf(group string) api.Stats {
	r.t.Helper()
	state, err := r.Describe(r.ctx, driver.Ref{Group: group, Stats: true})
	require.NoError(r.t, err)
	return api.Stats{Backlog: state.Stats.Backlog, DeadLetters: state.Stats.DeadLetters}
}

func TestListingSomeoneElsesQuorumQueueCostsNoLetter(t *testing.T) {
	owner := shared(t)
	name, r := owner.existing(amqp.QueueTypeQuorum), owner.attached("")
	ids := owner.rejected(name, 30)
	first := r.deadLetters(name, driver.Keep)
	require.Equal(t, ids, idsOf(first))
	for i := range pastDeliveryLimit {
		require.Equal(t, first, r.deadLetters(name, driver.Keep), "listing %d", i+2)
	}
	assert.Equal(t, api.Message{ID: "0", Topic: name, Tag: "k", Headers: map[string]string{"n": "0"}, Body: []byte("body"), ContentType: "text/plain"},
		first[0].Message)
	assert.Equal(t, api.ReasonRejected, first[0].Reason)
	assert.WithinDuration(t, time.Now(), first[0].DeadAt, time.Hour)

	require.NoError(t, r.DeadLetters(r.ctx, name, func(d *api.DeadLetter) driver.DeadAction {
		if d.ID == "7" {
			return driver.Redrive
		}
		return driver.Keep
	}))
	assert.Equal(t, first[7].Message, r.takeOne(r.consume(name)).Message)

	// The queue's owner finds the others once each, in order, and as they were.
	raw := r.raw()
	for _, id := range slices.Delete(ids, 7, 8) {
		d := r.getRaw(raw, name+".dead")
		require.Equal(t, []string{id, "text/plain"}, []string{d.MessageId, d.ContentType})
		require.IsType(t, int32(0), d.Headers["n"])
		require.Contains(t, d.Headers, format.HeaderDeaths)
	}
	assert.Empty(t, r.deadLetters(name, driver.Keep))
}

// A quorum queue gives out the copy of an urgent letter before the letters that a listing has yet to see.
func TestAListingShowsTheLettersBehindUrgentOnes(t *testing.T) {
	owner := shared(t)
	name, r := owner.existing(amqp.QueueTypeQuorum), owner.attached("")
	raw := owner.raw()
	var ids []string
	for i := range 30 {
		letter := amqp.Publishing{MessageId: strconv.Itoa(i)}
		if i < 3 {
			letter.Priority = 9
		}
		ids = append(ids, letter.MessageId)
		owner.publishRaw(raw, "", name+".dead", letter)
	}
	owner.eventually("the dead letters", func() bool { return *r.statsOf(name).DeadLetters == 30 })
	for i := range pastDeliveryLimit {
		require.ElementsMatch(t, ids, idsOf(r.deadLetters(name, driver.Keep)), "listing %d", i+1)
	}
}

// The end of a listing's context cuts its connection, as the death of its process would.
func TestListingsThatAreCutShortLoseNothing(t *testing.T) {
	owner := shared(t)
	name, r := owner.existing(amqp.QueueTypeQuorum), owner.attached("")
	ids := owner.rejected(name, 30)
	r.deadLetters(name, driver.Keep)
	began := time.Now()
	r.deadLetters(name, driver.Keep)
	whole := time.Since(began)

	random := rand.New(rand.NewPCG(1, 2))
	for range 2 * pastDeliveryLimit {
		brief, cancel := context.WithTimeout(r.ctx, time.Duration(random.Float64()*float64(whole)))
		if err := r.DeadLetters(brief, name, func(*api.DeadLetter) driver.DeadAction { return driver.Keep }); err != nil {
			require.ErrorIs(t, err, context.DeadlineExceeded)
		}
		cancel()
	}
	assert.Equal(t, ids, idsOf(r.deadLetters(name, driver.Keep)))
}

// A listing that dies between storing a letter again and acking it leaves it twice.
func TestALetterThatIsStoredTwiceIsListedAndRedrivenOnce(t *testing.T) {
	r := shared(t)
	ids := r.buried(numbered(3))
	raw := r.raw()
	d, found, err := raw.Get(r.names.Dead("g"), false)
	require.NoError(t, err)
	require.True(t, found)
	r.publishRaw(raw, d.Exchange, d.RoutingKey, amqp.Publishing{MessageId: d.MessageId, Timestamp: d.Timestamp, Headers: d.Headers})
	require.NoError(t, raw.Close())

	assert.Equal(t, ids, idsOf(r.deadLetters("g", driver.Redrive)))
	assert.Equal(t, api.Stats{Backlog: new(int64(3)), DeadLetters: new(int64(0))}, r.statsOf("g"))
}
