package format

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"math"
	"testing"
	"time"
	"unicode/utf8"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"

	"github.com/anymq/anymq/api"
	"github.com/anymq/anymq/driver"
)

// valueOf makes a header value of any AMQP type.
func valueOf(kind byte, data []byte) any {
	n := binary.BigEndian.Uint64(append(data[:len(data):len(data)], make([]byte, 8)...))
	scalars := []any{
		nil, n%2 == 0, byte(n), int8(n), int16(n), uint16(n), int32(n), uint32(n), int64(n), math.Float32frombits(uint32(n)),
		math.Float64frombits(n), amqp.Decimal{Scale: uint8(n), Value: int32(n >> 8)}, time.Unix(int64(n), 0), string(data), data,
	}
	switch i := int(kind) % (len(scalars) + 2); i {
	case len(scalars):
		return scalars
	case len(scalars) + 1:
		return amqp.Table{string(data): scalars, "inner": valueOf(kind/17, data)}
	default:
		return scalars[i]
	}
}

func FuzzDelivery(f *testing.F) {
	for kind := range byte(17) {
		for _, name := range []string{"any", HeaderAttempt, HeaderSentAt, HeaderDeliveryCount, HeaderDeadAt, headerKey, HeaderOrphaned, HeaderExpiresAt, HeaderDeaths} {
			f.Add(name, kind, []byte{0xff, 0xf8, kind}, "", true)
		}
	}
	f.Add("any", byte(0), []byte("id"), "\xc3", false)
	f.Fuzz(func(t *testing.T, name string, kind byte, data []byte, exchange string, redelivered bool) {
		d := &amqp.Delivery{
			Exchange: exchange, RoutingKey: name, MessageId: string(data), Redelivered: redelivered,
			Headers: amqp.Table{name: valueOf(kind, data)},
		}
		for _, n := range []Names{shop, {}} {
			lease := n.Decode(d)
			m := lease.Message
			require.True(t, lease.Attempt >= 1 && lease.Attempt <= math.MaxInt32)
			require.True(t, utf8.ValidString(m.ID+" "+m.Topic+" "+m.Tag+" "+m.Key+" "+n.DecodeDead(d, "g").Cause))
			for name, value := range m.Headers {
				require.True(t, utf8.ValidString(name+" "+value))
			}
			_, err := json.Marshal(n.DecodeDead(d, "g"))
			require.NoError(t, err)
			stored := Recopy(d, &m)
			require.NoError(t, stored.Headers.Validate())
			if len(data) < 1<<10 {
				require.Equal(t, m, n.Decode(&amqp.Delivery{MessageId: stored.MessageId, Headers: stored.Headers}).Message)
			}
			Fingerprint(d)
		}
	})
}

func FuzzHeaders(f *testing.F) {
	for _, name := range []string{"", "BCC", "x-death", "anymq-", "anymq-h-", "anymq-h-CC", HeaderAttempt, HeaderMarker} {
		f.Add(name, "CC")
	}
	f.Fuzz(func(t *testing.T, one, other string) {
		if !utf8.ValidString(one) || !utf8.ValidString(other) {
			t.Skip()
		}
		m := api.Message{ID: "id", Topic: "t", Headers: map[string]string{one: other, other: one}}
		stored := Encode(&driver.Outgoing{Message: m})
		d := &amqp.Delivery{Exchange: shop.Topic("t"), MessageId: stored.MessageId, Headers: stored.Headers}
		require.Equal(t, driver.Lease{Message: m, Attempt: 1}, shop.Decode(d))
		require.False(t, IsMarker(d))
	})
}

func FuzzRecords(f *testing.F) {
	for _, name := range []string{"catalog.json", "offset.json", "ordered-state.json"} {
		f.Add(fixture(f, name))
	}
	f.Add([]byte(`{"v":1,"topics":{"t":{"queues":1000000000}},"groups":{"g":{"kind":"ordered","queues":{"t":-1}}}}`))
	f.Fuzz(func(t *testing.T, body []byte) {
		if c, err := DecodeCatalog("catalog", body); err == nil {
			next, err := c.With(api.Topology{})
			require.NoError(t, err)
			shop.LayoutOf(next, LatestFormat).All()
		} else if !errors.Is(err, errors.ErrUnsupported) {
			require.ErrorIs(t, err, api.ErrInvalid)
		}
		if offset, err := DecodeOffset("state", &amqp.Delivery{Body: body}); err == nil {
			require.GreaterOrEqual(t, offset, int64(0))
		}
	})
}
