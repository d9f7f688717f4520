package conformance_test

import (
	"errors"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"

	"github.com/anymq/anymq/api"
	"github.com/anymq/anymq/conformance"
	"github.com/anymq/anymq/internal/testenv/testbroker"
	"github.com/anymq/anymq/internal/testenv/testserver"
	_ "github.com/anymq/anymq/rabbit"
)

func TestRabbitMQ(t *testing.T) {
	h := harness(t, testbroker.Rabbit)
	// Creating queues is what takes the time, and more clauses at once would only wait longer for it.
	h.Parallel = 16
	conformance.Run(t, h)
}

func TestRabbitMQAttached(t *testing.T) {
	t.Parallel()
	url := testbroker.URL(t, testbroker.Rabbit)
	for queueType, killerCaveat := range map[string]string{
		amqp.QueueTypeClassic: "a classic queue counts no more than one crash",
		amqp.QueueTypeQuorum:  "three times more than MaxDeliveries",
	} {
		t.Run(queueType, func(t *testing.T) {
			if queueType == amqp.QueueTypeQuorum && !testserver.Slow() {
				t.Skip("set ANYMQ_TEST_SLOW; the run on classic queues is the quick form")
			}
			excused := map[string]string{
				"AKillerMessageDiesAlone": killerCaveat,
				"ListingConsumesNothing":  "while another process lists them, they are hidden",
				// Backlog counts a retry that a stopped consumer has put back.
				"StatsCountAGroupsMessages": "a retry goes to the back of its queue",
			}
			if queueType == amqp.QueueTypeQuorum {
				excused["OneMeansOnceWhateverTheResult"] = killerCaveat
			}
			create := func(t *testing.T, topology api.Topology) error { return createOnRabbit(t, url, queueType, topology) }
			runAttached(t, url, conformance.Attach{Create: create, Excused: excused})
		})
	}
}

// createOnRabbit makes what an application without anymq would have: topic exchanges, and queues of one type.
func createOnRabbit(t *testing.T, url, queueType string, topology api.Topology) error {
	// The broker answers some failures by closing the connection, which must not fail the other clauses.
	owner, err := amqp.Dial(url)
	if err != nil {
		return err
	}
	t.Cleanup(func() { assert.NoError(t, owner.Close()) })
	ch, err := owner.Channel()
	if err != nil {
		return err
	}
	var errs []error
	for _, topic := range topology.Topics {
		errs = append(errs, ch.ExchangeDeclare(topic.Name, amqp.ExchangeTopic, true, false, false, false, nil))
		t.Cleanup(func() { assert.NoError(t, ch.ExchangeDelete(topic.Name, false, false)) })
	}
	for _, g := range topology.Groups {
		for _, queue := range []string{g.Name, g.Name + ".dead"} {
			_, err := ch.QueueDeclare(queue, true, false, false, false, amqp.Table{amqp.QueueTypeArg: queueType})
			errs = append(errs, err)
			t.Cleanup(func() {
				_, err := ch.QueueDelete(queue, false, false, false)
				assert.NoError(t, err)
			})
		}
		for _, sub := range g.Subscriptions {
			keys := sub.Tags
			if len(keys) == 0 {
				keys = []string{"#"}
			}
			for _, key := range keys {
				errs = append(errs, ch.QueueBind(g.Name, key, sub.Topic, false, nil))
			}
		}
	}
	return errors.Join(errs...)
}
