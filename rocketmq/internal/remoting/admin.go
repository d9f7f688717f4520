package remoting

import (
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/anymq/anymq/api"
	"github.com/anymq/anymq/rocketmq/internal/transport"
)

// onePage is a page size that takes in any list.
const onePage = "1000000000"

func (r requester) Topic(ctx context.Context, name string) (transport.Placement, error) {
	config := queueData{Broker: r.name}
	err := r.ask(ctx, &request{code: getTopic, fields: []field{{"topic", name}}}, &config)
	if errors.Is(err, api.ErrUnknownTopic) {
		err = nil
	}
	return config.placement(), err
}

func (r requester) PutTopic(ctx context.Context, name string, p transport.Placement) error {
	perm := permRead
	if p.Writable {
		perm |= permWrite
	}
	return r.do(ctx, updateTopic, field{"topic", name}, field{"defaultTopic", name},
		number("readQueueNums", p.ReadQueues), number("writeQueueNums", p.WriteQueues), number("perm", perm),
		field{"topicFilterType", "SINGLE_TAG"}, field{"order", "false"})
}

func (r requester) DeleteTopic(ctx context.Context, name string) error {
	return r.do(ctx, deleteTopic, field{"topic", name})
}

func (r requester) Topics(ctx context.Context) ([]string, error) {
	var all struct {
		Topics map[string]struct{} `json:"topicConfigTable"`
	}
	err := r.ask(ctx, &request{code: listTopics, fields: []field{{"topicSeq", "0"}, {"maxTopicNum", onePage}}}, &all)
	return slices.Collect(maps.Keys(all.Topics)), err
}

// HasGroup commits an offset in a topic that never exists: the broker checks the
// group first, and that is its one such check that creates nothing.
func (r requester) HasGroup(ctx context.Context, name string) (bool, error) {
	err := r.Commit(ctx, name, transport.Queue{Topic: name + "%%none"}, 0)
	switch {
	case errors.Is(err, api.ErrUnknownGroup):
		return false, nil
	case err == nil || errors.Is(err, api.ErrUnknownTopic):
		return true, nil
	}
	return false, err
}

type groupConfig struct {
	Name    string            `json:"groupName"`
	Ordered bool              `json:"consumeMessageOrderly"`
	Entries []transport.Entry `json:"subscriptionDataSet,omitempty"`
}

func (r requester) Group(ctx context.Context, name string) (transport.Group, error) {
	var config groupConfig
	err := r.ask(ctx, &request{code: getGroup, fields: []field{{"group", name}}}, &config)
	return transport.Group(config), err
}

func (r requester) PutGroup(ctx context.Context, g transport.Group) error {
	_, err := r.call(ctx, &request{code: updateGroup, body: jsonBody(groupConfig(g))})
	return err
}

func (r requester) DeleteGroup(ctx context.Context, name string) error {
	return r.do(ctx, deleteGroup, field{"groupName", name}, field{"cleanOffset", "true"})
}

func (r requester) Groups(ctx context.Context) ([]transport.Group, error) {
	var all struct {
		Groups map[string]groupConfig `json:"subscriptionGroupTable"`
	}
	err := r.ask(ctx, &request{code: listGroups, fields: []field{{"groupSeq", "0"}, {"maxGroupNum", onePage}}}, &all)
	var groups []transport.Group
	for _, config := range all.Groups {
		groups = append(groups, transport.Group(config))
	}
	return groups, err
}

func (r requester) GroupTopics(ctx context.Context, name string) ([]string, error) {
	var list struct {
		Topics []string `json:"topicList"`
	}
	err := r.ask(ctx, &request{code: listGroupTopics, fields: []field{{"group", name}}}, &list)
	return list.Topics, err
}
