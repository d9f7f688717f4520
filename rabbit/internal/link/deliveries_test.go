package link

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func frameOf(kind, channel byte, payload ...string) []byte {
	return slices.Concat([]byte{kind, 0, channel}, withSize([]byte(joined(payload...))), []byte{frameEnd})
}

func joined(parts ...string) string { return strings.Join(parts, "") }
func short(s string) string         { return string([]byte{byte(len(s))}) + s }
func long(parts ...string) string   { return string(withSize([]byte(joined(parts...)))) }
func wide(n uint64) string          { return string(binary.BigEndian.AppendUint64(nil, n)) }

func deliverFrame(channel byte, consumer string, tag uint64) []byte {
	return frameOf(methodFrame, channel, string(basicDeliver), short(consumer), wide(tag), "\x01", short("exchange"), short("key"))
}

// contentFrame is a content header, whose properties start with their flags.
func contentFrame(channel byte, bodySize uint64, properties string) []byte {
	return frameOf(headerFrame, channel, "\x00\x3c\x00\x00", wide(bodySize), properties)
}

const noProperties = "\x00\x00"

// everyProperty has a header of every type too.
var everyProperty = joined("\xff\xf8", short("type"), short("encoding"), long(
	"\x01tt\x01", "\x01bb\xff", "\x01BB\xff", "\x01ss\xff\x01", "\x01uu\xff\x01", "\x01II\xff\x01\x02\x03", "\x01ii\xff\x01\x02\x03",
	"\x01ll", wide(1<<63+5), "\x01ff\x40\x49\x0f\xdb", "\x01dd", wide(0x400921fb54442d18), "\x01DD\x02\xff\x01\x02\x03", "\x01TT", wide(1e9),
	"\x01SS", long("text"), "\x01xx", long("\xff"), "\x01yx", long(), "\x01VV", "\x01AA", long("V", "A", long(), "F", long()), "\x01FF", long("\x01aS", long("b")),
), "\x02\x09", short("correlation"), short("reply"), short("1000"), short("id"), wide(2e9), short("kind"), short("user"), short("app"))

// parsedByLibrary returns what amqp091 makes of a content header, or nil if it refuses it.
func parsedByLibrary(t *testing.T, content []byte) *amqp.Delivery {
	client, server := net.Pipe()
	sock := newSocket(client, client)
	defer func() { sock.Close(); <-sock.stopped }()
	go func() {
		defer server.Close()
		_, _ = io.CopyN(io.Discard, server, 8) // the protocol's name
		answers := [][]byte{
			frameOf(methodFrame, 0, "\x00\x0a\x00\x0a\x00\x09", long(), long("PLAIN"), long("en_US")),
			frameOf(methodFrame, 0, "\x00\x0a\x00\x1e", wide(0)),
			nil, // to tune-ok
			frameOf(methodFrame, 0, "\x00\x0a\x00\x29", short("")),
			frameOf(methodFrame, 1, "\x00\x14\x00\x0b", long()),
			slices.Concat(frameOf(methodFrame, 1, "\x00\x3c\x00\x47", wide(1), "\x01", short("exchange"), short("key"), long()), content),
		}
		for i, answer := range answers {
			if i > 0 {
				head := make([]byte, frameHead)
				_, _ = io.ReadFull(server, head)
				_, _ = io.CopyN(io.Discard, server, int64(binary.BigEndian.Uint32(head[3:]))+1)
			}
			if answer != nil {
				_, _ = server.Write(answer)
			}
		}
		_, _ = io.Copy(io.Discard, server)
	}()
	conn, err := amqp.Open(newLenientSocket(sock, new(subscriptions)), amqp.Config{SASL: []amqp.Authentication{&amqp.PlainAuth{}}})
	require.NoError(t, err)
	ch, err := conn.Channel()
	require.NoError(t, err)
	d, ok, _ := ch.Get("queue", false)
	if !ok {
		return nil
	}
	return &d
}

// readFrames returns the deliveries of the subscription "ours-1", and what is left for amqp091.
func readFrames(frames io.Reader) (deliveries []amqp.Delivery, left []byte, err error) {
	subs := new(subscriptions)
	subs.add(&Subscription{channel: new(Channel), deliver: func(d *amqp.Delivery) { deliveries = append(deliveries, *d) }}, "ours")
	left, err = io.ReadAll(newLenientSocket(&socket{in: bufio.NewReaderSize(frames, readBuffer)}, subs))
	return deliveries, left, err
}

// requireSameAsLibrary reports whether both took the properties.
func requireSameAsLibrary(t *testing.T, properties string) bool {
	content := contentFrame(1, 0, properties)
	ours, _, _ := readFrames(bytes.NewReader(slices.Concat(deliverFrame(1, "ours-1", 1), content)))
	if len(ours) == 0 {
		return false
	}
	theirs := parsedByLibrary(t, content)
	if theirs == nil {
		return false
	}
	theirs.Acknowledger, theirs.ConsumerTag, theirs.Body = ours[0].Acknowledger, "ours-1", nil
	require.Equal(t, fmt.Sprintf("%#v", *theirs), fmt.Sprintf("%#v", ours[0])) // as text, for NaN's sake
	return true
}

func TestASubscriptionGetsWhatTheLibraryWouldGive(t *testing.T) {
	deep := "V"
	for range 2 * maxDepth {
		deep = "A" + long(deep)
	}
	var many []byte
	for i := range maxEntries + 1 {
		many = append(many, short(fmt.Sprint("header", i))+"V"...)
	}
	require.Greater(t, len(many), readBuffer)
	for name, properties := range map[string]string{
		"none": noProperties, "all": everyProperty, "too deep": "\x20\x00" + long("\x01a", deep), "too many": "\x20\x00" + long(string(many)),
	} {
		assert.True(t, requireSameAsLibrary(t, properties), name)
	}
}

func FuzzPropertiesAreReadAsTheLibraryReadsThem(f *testing.F) {
	f.Add(everyProperty)
	f.Fuzz(func(t *testing.T, properties string) { requireSameAsLibrary(t, properties) })
}

func TestMessagesArePickedOutFromAmongOtherFrames(t *testing.T) {
	large := strings.Repeat("0123456", readBuffer/3)
	heartbeat := frameOf(8, 0)
	foreign := slices.Concat(deliverFrame(3, "theirs", 1), contentFrame(3, 1, noProperties), frameOf(bodyFrame, 3, "x"))
	closing := frameOf(methodFrame, 1, "\x00\x14\x00\x28")
	frames := slices.Concat(
		deliverFrame(1, "ours-1", 1), heartbeat, contentFrame(1, uint64(len(large))+3, everyProperty), frameOf(bodyFrame, 1, large),
		foreign, deliverFrame(2, "ours-1", 2), contentFrame(2, 0, noProperties),
		frameOf(bodyFrame, 1, "end"),
		deliverFrame(1, "ours-1", 3), contentFrame(1, 5, everyProperty), frameOf(bodyFrame, 1, "cut"), closing,
		deliverFrame(1, "ours-1", 4), contentFrame(1, 4, noProperties), frameOf(bodyFrame, 1, "next"),
	)
	for _, in := range []io.Reader{bytes.NewReader(frames), iotest.OneByteReader(bytes.NewReader(frames))} {
		ds, left, err := readFrames(in)
		require.NoError(t, err)
		assert.Equal(t, slices.Concat(heartbeat, foreign, closing), left)
		require.Len(t, ds, 3)
		for i, want := range [][]any{{uint64(2), "", ""}, {uint64(1), "id", large + "end"}, {uint64(4), "", "next"}} {
			assert.Equal(t, want, []any{ds[i].DeliveryTag, ds[i].MessageId, string(ds[i].Body)})
			assert.Equal(t, "exchange", ds[i].Exchange)
		}
	}
}

func TestAMalformedMessageEndsTheConnection(t *testing.T) {
	deliver, content := deliverFrame(1, "ours-1", 1), contentFrame(1, 2, noProperties)
	unmarked := func(frame []byte) []byte { return append(slices.Clone(frame[:len(frame)-1]), 0) }
	for name, frames := range map[string][][]byte{
		"short method":      {frameOf(methodFrame, 1, string(basicDeliver), short("ours-1"))},
		"short properties":  {deliver, contentFrame(1, 0, everyProperty[:len(everyProperty)-1])},
		"unknown type":      {deliver, contentFrame(1, 0, "\x20\x00"+long("\x01a?"))},
		"no header":         {deliver, frameOf(bodyFrame, 1, "ab")},
		"two headers":       {deliver, content, content},
		"long body":         {deliver, content, frameOf(bodyFrame, 1, "abc")},
		"method has no end": {unmarked(deliver)},
		"header has no end": {deliver, unmarked(content)},
		"body has no end":   {deliver, content, unmarked(frameOf(bodyFrame, 1, "ab"))},
	} {
		ds, _, err := readFrames(bytes.NewReader(slices.Concat(frames...)))
		assert.Error(t, err, name)
		assert.Empty(t, ds, name)
	}
}

func FuzzNoFramesMakeTheReaderPanic(f *testing.F) {
	f.Add(slices.Concat(deliverFrame(1, "ours-1", 1), contentFrame(1, 2, everyProperty), frameOf(bodyFrame, 1, "ab")))
	f.Add(slices.Concat(deliverFrame(1, "ours-1", 1), contentFrame(1, 1<<63, noProperties), frameOf(bodyFrame, 1, "ab")))
	f.Fuzz(func(t *testing.T, frames []byte) {
		ds, _, _ := readFrames(bytes.NewReader(frames))
		for _, d := range ds {
			require.Less(t, len(d.Body), len(frames))
		}
	})
}
