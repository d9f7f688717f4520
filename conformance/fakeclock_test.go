package conformance

import (
	"context"
	"testing"
	"testing/synctest"

	"github.com/anymq/anymq/driver"
	_ "github.com/anymq/anymq/memory"
)

// This also covers a harness with no URL, shows that no clause leaves a goroutine behind, and is the control for the
// broken drivers.
func TestMemoryOnAFakeClock(t *testing.T) {
	t.Parallel()
	Run(t, onFakeClock(defect{}))
}

func onFakeClock(d defect) Harness {
	return Harness{
		Parallel: 2,
		enclose:  synctest.Test,
		Open: func(ctx context.Context, namespace string) (driver.Broker, error) {
			// Bubbles cannot share a broker. A clause's further namespaces begin like its first.
			broker, err := (&suite{}).dial(ctx, "mem://"+namespace[:len(freshNamespace())], namespace)
			if err != nil {
				return nil, err
			}
			return &brokenBroker{broker, d}, nil
		},
	}
}
