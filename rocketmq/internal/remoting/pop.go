package remoting

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/anymq/anymq/api"
	"github.com/anymq/anymq/internal/kit"
	"github.com/anymq/anymq/rocketmq/internal/transport"
)

// ackEntries bounds the checkpoints in one request, as each is a write in the broker.
const ackEntries = 256

// A request's bornTime starts its wait. With brokersClock, the broker puts in its own
// time; but 5.3 with ACL does so too late for a POP, and finds it overdue. So a POP
// that does not wait is born farInTheFuture. One that waits may return at once on such
// a broker, and its caller then falls back on AwaitMessage.
const (
	brokersClock   = "0"
	farInTheFuture = "9000000000000"
)

func popFields(from transport.GroupTopic, queue int, wait time.Duration, more ...field) []field {
	born := brokersClock
	if wait.Milliseconds() == 0 {
		born = farInTheFuture
	}
	return append(append(make([]field, 0, len(more)+8),
		field{"consumerGroup", from.Group}, field{"topic", from.Topic}, number("queueId", queue), field{"bornTime", born},
		number("pollTime", wait.Milliseconds()), field{"order", strconv.FormatBool(from.Ordered)}), more...)
}

func (r requester) AwaitMessage(ctx context.Context, from transport.GroupTopic, wait time.Duration) (bool, error) {
	reply, err := r.call(ctx, &request{code: notification, wait: wait, fields: popFields(from, transport.AnyQueue, wait)})
	switch {
	case err != nil:
		return false, err
	case reply.Fields["pollingFull"] == "true":
		return false, fmt.Errorf("%w: %w: it holds too many polls", api.ErrUnavailable, kit.ErrBusy)
	}
	return reply.Fields["hasMsg"] == "true", nil
}

func (r requester) Pop(ctx context.Context, req transport.PopRequest) (transport.Popped, error) {
	if strings.HasPrefix(req.Topic, "%RETRY%") {
		// The broker cannot parse such a lease, and then revives no later one of any group in that revive queue.
		return transport.Popped{}, fmt.Errorf("%w: a POP of retry topic %s would harm the broker", api.ErrInvalid, req.Topic)
	}
	fields := popFields(req.GroupTopic, req.Queue, req.Wait,
		number("maxMsgNums", req.Limit), number("invisibleTime", req.Invisible.Milliseconds()), field{"initMode", "0"})
	if req.AttemptID != "" {
		fields = append(fields, field{"attemptId", req.AttemptID})
	}
	reply, err := r.call(ctx, &request{code: popMessage, wait: req.Wait, fields: fields}, pollingTimeout, pullNotFound)
	if err != nil {
		return transport.Popped{}, err
	}
	return parsePop(reply, req.GroupTopic)
}

func parsePop(reply *frame, from transport.GroupTopic) (popped transport.Popped, err error) {
	rest, _ := strconv.Atoi(reply.Fields["restNum"]) // only a hint, and absent from some empty replies
	popped.Rest = max(rest, 0)
	if len(reply.body) == 0 {
		return popped, nil
	}
	common, err := parseCheckpoint(reply, transport.Checkpoint{Group: from.Group, Topic: from.Topic})
	if err != nil {
		return popped, err
	}
	popped.At, popped.IgnoresSuspend = common.PopTime, reply.Version < heedsSuspend
	if popped.Messages, err = parseMessages(reply.body); err != nil {
		return popped, err
	}
	listed, err := parseHandles(common, reply.Fields["startOffsetInfo"], reply.Fields["msgOffsetInfo"])
	if err != nil {
		return popped, badReply(err)
	}
	// Handles come from the reply's header alone, in the order of the messages.
	// The POP_CK property is no guide: one engine omits it, and a producer can set it.
	popped.Handles = listed[:0]
	for i := range popped.Messages {
		m := &popped.Messages[i]
		at := slices.IndexFunc(listed, func(h transport.Handle) bool { return h.Queue == m.Queue && h.Offset == m.Offset })
		if at < 0 {
			return popped, badReply(fmt.Errorf("no handle for offset %d of queue %d", m.Offset, m.Queue))
		}
		h := listed[at]
		popped.Handles, listed = append(popped.Handles, h), listed[at+1:]
		if from.Ordered {
			m.Redeliveries = orderedCount(reply.Fields["orderCountInfo"], h)
		} else if h.Revived == 0 {
			m.Redeliveries = 0 // whatever the producer claimed
		}
	}
	return popped, nil
}

func parseCheckpoint(reply *frame, c transport.Checkpoint) (transport.Checkpoint, error) {
	var reviveQueue int64
	err := reply.numbers(map[string]*int64{"popTime": &c.PopTime, "invisibleTime": &c.Invisible, "reviveQid": &reviveQueue})
	c.ReviveQueue = int(reviveQueue)
	return c, err
}

// parseHandles reads two lists with an entry for each queue:
// "mark queue start;…" and "mark queue offset,offset;…".
func parseHandles(common transport.Checkpoint, starts, offsets string) ([]transport.Handle, error) {
	handles := make([]transport.Handle, 0, transport.MaxPop)
	for entry := range strings.SplitSeq(offsets, ";") {
		var start string
		start, starts, _ = strings.Cut(starts, ";")
		head, list := strings.Fields(start), strings.Fields(entry)
		if len(head) != 3 || len(list) != 3 || !slices.Equal(head[:2], list[:2]) {
			return nil, fmt.Errorf("offset lists %q and %q disagree", start, entry)
		}
		c := common
		var errs [3]error
		c.Revived, errs[0] = strconv.Atoi(head[0])
		c.Queue, errs[1] = strconv.Atoi(head[1])
		c.Start, errs[2] = strconv.ParseInt(head[2], 10, 64)
		if err := errors.Join(errs[:]...); err != nil {
			return nil, err
		}
		for text := range strings.SplitSeq(list[2], ",") {
			offset, err := strconv.ParseInt(text, 10, 64)
			if err != nil || c.Start < 0 || offset < 0 {
				return nil, fmt.Errorf("bad offset in %q", entry)
			}
			handles = append(handles, transport.Handle{Checkpoint: c, Offset: offset})
		}
	}
	return handles, nil
}

// orderedCount finds a message's entry, "mark qoQUEUE%OFFSET count". One that is
// delivered for the first time has none.
func orderedCount(info string, h transport.Handle) int {
	if !strings.Contains(info, "qo") {
		return 0
	}
	prefix := fmt.Sprintf("%d qo%d%%%d ", h.Revived, h.Queue, h.Offset)
	for entry := range strings.SplitSeq(info, ";") {
		if text, ok := strings.CutPrefix(entry, prefix); ok {
			count, _ := strconv.Atoi(text)
			return max(count, 0)
		}
	}
	return 0
}

// maxAckSpread bounds the bit set of a batch ack, which starts at the checkpoint.
// A message lies further off only when retention has removed what was between.
const maxAckSpread = 1 << 12

func (r requester) Ack(ctx context.Context, hs []transport.Handle) error {
	var order []transport.Checkpoint
	bitSets := map[transport.Checkpoint][]byte{}
	for _, h := range hs {
		bit := h.Offset - h.Start
		if bit < 0 || bit > maxAckSpread {
			if err := r.do(ctx, ackMessage, r.handleFields(h)...); err != nil && !errors.Is(err, api.ErrLeaseLost) {
				return err
			}
			continue
		}
		bits, seen := bitSets[h.Checkpoint]
		if !seen {
			order = append(order, h.Checkpoint)
		}
		if missing := int(bit/8) + 1 - len(bits); missing > 0 {
			bits = append(bits, make([]byte, missing)...)
			bitSets[h.Checkpoint] = bits
		}
		bits[bit/8] |= 1 << (bit % 8)
	}
	for chunk := range slices.Chunk(order, ackEntries) {
		body := append(appendJSONString(append(make([]byte, 0, 64+256*len(chunk)), `{"brokerName":`...), r.name), `,"acks":[`...)
		for _, c := range chunk {
			body = appendJSONString(append(body, `{"c":`...), c.Group)
			body = appendJSONString(append(body, `,"t":`...), c.Topic)
			body = fmt.Appendf(body, `,"r":"%d","so":%d,"q":%d,"rq":%d,"pt":%d,"it":%d,"b":"`,
				c.Revived, c.Start, c.Queue, c.ReviveQueue, c.PopTime, c.Invisible)
			body = append(base64.StdEncoding.AppendEncode(body, bitSets[c]), `"},`...)
		}
		if _, err := r.call(ctx, &request{code: batchAck, body: append(body[:len(body)-1], "]}"...)}); err != nil {
			return err
		}
	}
	return nil
}

func (r requester) handleFields(h transport.Handle) []field {
	topic := h.Topic
	switch h.Revived {
	case 1:
		topic = "%RETRY%" + h.Group + "_" + h.Topic
	case 2:
		topic = "%RETRY%" + h.Group + "+" + h.Topic
	}
	info := fmt.Sprintf("%d %d %d %d %d %s %d %d", h.Start, h.PopTime, h.Invisible, h.ReviveQueue, h.Revived, r.name, h.Queue, h.Offset)
	return queueFields(transport.Queue{Topic: topic, ID: h.Queue},
		field{"consumerGroup", h.Group}, field{"extraInfo", info}, number("offset", h.Offset))
}

func (r requester) ChangeInvisible(ctx context.Context, h transport.Handle, d time.Duration, suspend bool) (transport.Handle, error) {
	fields := append(r.handleFields(h), number("invisibleTime", d.Milliseconds()), field{"suspend", strconv.FormatBool(suspend)})
	reply, err := r.call(ctx, &request{code: changeInvisible, fields: fields})
	if err != nil {
		return h, err
	}
	// The broker answers an ordered message that it has passed with no fields.
	if reply.Fields["popTime"] == "0" {
		return h, fmt.Errorf("%w: its queue has moved on", api.ErrLeaseLost)
	}
	renewed := transport.Handle{Offset: h.Offset}
	renewed.Checkpoint, err = parseCheckpoint(reply, h.Checkpoint)
	renewed.Start = h.Offset
	return renewed, err
}

func (r requester) SendBackDead(ctx context.Context, from transport.GroupTopic, logOffset int64) error {
	return r.do(ctx, sendBack, field{"group", from.Group}, field{"originTopic", from.Topic}, number("offset", logOffset), field{"delayLevel", "-1"},
		field{"maxReconsumeTimes", "0"}, field{"unitMode", "false"})
}
