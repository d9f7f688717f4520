package remoting

import (
	"errors"
	"fmt"
)

// Every reply has the number of its server's release.
const (
	// oldestBroker is 5.1.4, the first in which batch acks and ordered POP do what the backend needs.
	oldestBroker = 441
	// checksGroups is 5.3.0, from which a commit is refused for an unknown group.
	checksGroups = 473
	// heedsSuspend is 5.5.0, from which a message can be given back without a delivery being counted.
	heedsSuspend = 513
)

func checkVersion(c *conn) error {
	if c.version >= oldestBroker {
		return nil
	}
	return fmt.Errorf("%w: %s is older than RocketMQ 5.1.4, which anymq needs (its version number is %d, and that of 5.1.4 is %d)",
		errors.ErrUnsupported, c.server, c.version, oldestBroker)
}

// releaseName reads a number from 5.0.0 on. The numbers count ten patch releases to a minor
// one and ten of those to a major one, with a snapshot before each.
func releaseName(version int) string {
	const release5 = 413
	n := (version - release5 + 1) / 2
	return fmt.Sprintf("%d.%d.%d", 5+n/100, n/10%10, n%10)
}
