package cli

import (
	"context"
	"errors"
	"slices"

	"github.com/anymq/anymq/api"
)

// describeFromConfig tells an attached client the kind and topics of the named groups, where
// the broker does not, as RocketMQ's proxy never does. Such a client's Declare creates nothing.
func (a *app) describeFromConfig(ctx context.Context, names ...string) error {
	if !a.client.Capabilities().Attached {
		return nil
	}
	var errs []error
	for _, want := range a.cfg.Topology().Groups {
		if !slices.Contains(names, want.Name) {
			continue
		}
		have, err := a.client.DescribeGroup(ctx, want.Name)
		if errors.Is(err, api.ErrUnknownGroup) || err == nil && len(have.Subscriptions) == 0 {
			err = a.client.Declare(ctx, api.Topology{Groups: []api.Group{want}})
		}
		errs = append(errs, err)
	}
	return errors.Join(errs...)
}

// describeToCount is describeFromConfig for counting groups, which goes on if some of them fail.
func (a *app) describeToCount(ctx context.Context, names []string) {
	if err := a.describeFromConfig(ctx, names...); err != nil {
		a.status.Note("%v", err)
	}
}
