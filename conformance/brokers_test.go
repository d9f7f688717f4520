package conformance_test

import (
	"net/url"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/anymq/anymq/conformance"
	"github.com/anymq/anymq/internal/testenv/testbroker"
	"github.com/anymq/anymq/internal/testenv/testserver"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// harness runs the suite on the shared broker, and kills a private one if the environment allows that.
func harness(t *testing.T, kind testbroker.Kind) conformance.Harness {
	shared := testbroker.URL(t, kind)
	h := conformance.Harness{URL: shared, NewLink: conformance.FaultLinks(shared)}
	if os.Getenv(testserver.StartVariable) != "1" && os.Getenv("CI") == "" {
		t.Logf("%s is not 1, so no broker is killed and no password is refused", testserver.StartVariable)
		return h
	}

	// The kill may come as a delay is ending, which RabbitMQ then repeats by its dead-letter timer.
	options := testbroker.Options{ACL: true, QuickDeadLetterRetry: true}
	if kind == testbroker.Rabbit {
		h.Timeout = time.Minute + options.DeadLetterRetry()
	}
	private := testbroker.Start(t, kind, &options)
	h.KillURL, h.Restart = private.URL(), private.Restart
	h.Kill = func() error {
		private.Kill()
		return nil
	}
	denied, err := url.Parse(private.URL())
	require.NoError(t, err)
	denied.User = url.UserPassword(denied.User.Username(), "not-the-password")
	h.DeniedURL = denied.String()
	return h
}

// runAttached runs the suite with attached clients on the shared broker. The whole of it takes minutes, so by default
// it runs the clauses in which an attached backend works in another way: those about routing, attempts, retries, dead
// letters and a Pull group's start.
func runAttached(t *testing.T, shared string, attach conformance.Attach) {
	attached, err := url.Parse(shared)
	require.NoError(t, err)
	options := attached.Query()
	options.Set("attach", "true")
	attached.RawQuery = options.Encode()
	// RocketMQ brings a foreign group's retries back 2 to 3 s late, and one clause waits for 24 in a row.
	h := conformance.Harness{URL: attached.String(), Attach: &attach, Timeout: 2 * time.Minute}
	if testserver.Slow() {
		h.NewLink = conformance.FaultLinks(h.URL)
		conformance.Run(t, h)
		return
	}
	conformance.RunOnly(t, h, `^Rule(03|05|07|09|10|11|14|15|28)_|^Administration/|^PuttingOff/PuttingOff|^Rule12.*/AFailure|^Rule23.*/.*Start`)
}
