package remoting

import (
	"errors"
	"fmt"
	"strings"

	"github.com/anymq/anymq/api"
	"github.com/anymq/anymq/rocketmq/internal/transport"
)

// Request codes.
const (
	pullMessage     = 11
	queryOffset     = 14
	updateOffset    = 15
	updateTopic     = 17
	listTopics      = 21
	runtimeInfo     = 28
	searchOffset    = 29
	maxOffset       = 30
	minOffset       = 31
	heartbeat       = 34
	unregister      = 35
	sendBack        = 36
	listMembers     = 38
	membersChanged  = 40
	lockQueues      = 41
	unlockQueues    = 42
	getRoute        = 105
	getCluster      = 106
	updateGroup     = 200
	listGroups      = 201
	deleteGroup     = 207
	consumeStats    = 208
	deleteTopic     = 215
	deleteRoute     = 216
	resetOffset     = 222
	sendMessage     = 310
	sendBatch       = 320
	listGroupTopics = 343
	getTopic        = 351
	getGroup        = 352
	popMessage      = 200050
	ackMessage      = 200051
	changeInvisible = 200053
	notification    = 200054
	batchAck        = 200151
)

// Reply codes.
const (
	success         = 0
	systemBusy      = 2
	notSupported    = 3
	flushTimeout    = 10
	noReplica       = 11
	replicaTimeout  = 12
	messageIllegal  = 13
	notAvailable    = 14
	noPermission    = 16
	noTopic         = 17
	pullNotFound    = 19
	pullAgain       = 20
	pullOffsetMoved = 21
	queryNotFound   = 22
	badFilter       = 23
	noGroup         = 26
	badParameter    = 29
	noMessage       = 208
	pollingFull     = 209
	pollingTimeout  = 210
	flowControl     = 215
	goAway          = 1500
)

// refusal is a reply that reports an error.
type refusal struct {
	server string
	code   int
	remark string
}

func (r *refusal) Error() string {
	return fmt.Sprintf("%v: %s answered code %d: %s", r.Unwrap()[0], r.server, r.code, r.remark)
}

func (r *refusal) Unwrap() []error {
	switch r.code {
	case systemBusy, notAvailable, pollingFull, flowControl:
		return []error{api.ErrUnavailable, transport.ErrBusy}
	case goAway:
		return []error{api.ErrUnavailable}
	case flushTimeout, noReplica, replicaTimeout:
		return []error{api.ErrUnknownOutcome, transport.ErrLagging}
	case notSupported:
		return []error{errors.ErrUnsupported}
	case noPermission:
		return []error{api.ErrDenied}
	case noTopic:
		return []error{api.ErrUnknownTopic}
	case noGroup:
		return []error{api.ErrUnknownGroup}
	case noMessage:
		return []error{api.ErrLeaseLost}
	case messageIllegal, badFilter, badParameter:
		if strings.Contains(r.remark, "length") {
			return []error{api.ErrTooLarge}
		}
		return []error{api.ErrInvalid}
	}
	if strings.Contains(r.remark, "timerWheelEnable") {
		return []error{errors.ErrUnsupported}
	}
	return []error{api.ErrUnavailable, transport.ErrFailed}
}

func badReply(err error) error {
	return fmt.Errorf("%w: %w: bad reply: %w", api.ErrUnknownOutcome, transport.ErrFailed, err)
}
